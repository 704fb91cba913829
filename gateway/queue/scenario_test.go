package queue

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
)

var update = flag.Bool("update", false, "rewrite the scenarios' expected output")

// Each line of a scenario is a comment, a command, or, indented, what the
// command above it caused. A message is named by its key and a digit.
func TestScenarios(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.txt")
	if len(files) == 0 {
		t.Fatal("no scenarios")
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			want := strings.Split(strings.ReplaceAll(string(text), "\r", ""), "\n")
			got := playScenario(t, want)
			if *update {
				err = os.WriteFile(file, []byte(strings.Join(got, "\n")), 0o600)
			} else if !slices.Equal(got, want) {
				err = fmt.Errorf("got instead:\n%s", strings.Join(got, "\n"))
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
}

type scenario struct {
	*rig
	t         *testing.T
	consumers map[string]ConsumerID
	receipts  map[string]Receipt
	// began is when the current command did.
	began int64
	lines []string
}

func playScenario(t *testing.T, lines []string) []string {
	s := &scenario{t: t, consumers: map[string]ConsumerID{}, receipts: map[string]Receipt{}}
	s.rig = newRig(store.DefaultLimits, Definition{Settings: compile(t, `{}`)})
	s.onAlert = func(a Alert) {
		s.say("%s %s: %s", map[bool]string{true: "raise", false: "clear"}[a.Raised], a.Kind, a.Detail)
	}
	for _, line := range lines {
		if strings.HasPrefix(line, " ") {
			continue
		}
		s.lines = append(s.lines, line)
		if line != "" && line[0] != '#' {
			s.began = s.now
			verb, rest, _ := strings.Cut(line, " ")
			s.do(verb, rest)
			s.settle()
		}
	}
	return s.lines
}

func (s *scenario) say(format string, args ...any) {
	if passed := time.Duration(s.now - s.began).Round(10 * time.Millisecond); passed > 0 {
		format = "after " + passed.String() + ": " + format
	}
	s.lines = append(s.lines, "  "+fmt.Sprintf(format, args...))
}

func (s *scenario) do(verb, rest string) {
	switch verb {
	case "set":
		s.call().Change(compileOn(s.t, s.q.Settings.Config, rest))
	case "wait":
		d, _ := time.ParseDuration(rest)
		s.wait(d)
	case "restart":
		s.now += int64(time.Millisecond)
		s.start(s.q.Definition)
	case "purge":
		s.call().Purge()
	case "browse":
		s.showMessages()
	case "owners":
		for _, c := range s.q.Stats(true).PerConsumer {
			s.say("%s: partitions %v, standby %v", c.Name, c.Partitions, c.Standby)
		}
	default:
		for name := range strings.FieldsSeq(rest) {
			s.doTo(verb, name)
		}
	}
}

func (s *scenario) doTo(verb, name string) {
	switch verb {
	case "publish":
		s.publishNamed(name)
	case "bind":
		s.bind(name)
	case "pull":
		s.call().Pull(s.nextID(), &Pull{Max: 1, Wait: 5 * time.Second, Answer: func(p Pulled) {
			s.say("%s pulls %d messages", name, len(p.Deliveries))
		}})
	case "stop":
		s.call().Stop(s.consumers[name])
	case "unbind", "lose":
		s.call().Unbind(s.consumers[name], verb == "lose")
	case "ack", "fail", "reject":
		outcome := map[string]Outcome{"ack": Ack, "fail": Fail, "reject": Reject}[verb]
		if !s.call().Settle(&Settlement{Receipt: s.receipts[name], Outcome: outcome}) {
			s.say("%s is stale", name)
		}
	default:
		s.t.Fatalf("no command %q", verb)
	}
}

// publishNamed takes a name, or name:size.
func (s *scenario) publishNamed(text string) {
	name, sizeText, _ := strings.Cut(text, ":")
	size, _ := strconv.Atoi(sizeText)
	m := &message.Message{Client: name, Key: name[:1], Payload: make([]byte, max(size-1, 0)), PublishedAt: s.now}
	if verdict := s.publish(&Arrival{Message: m}); verdict != Accept {
		s.say("%s: %s", name, [...]string{Skip: "skipped", Refuse: "refused", Hold: "held", Never: "never fits"}[verdict])
	}
}

func (s *scenario) bind(name string) {
	s.consumers[name] = s.nextID()
	err := s.call().Bind(s.consumers[name], ConsumerOptions{Name: name}, sinkFuncs{
		unbound: func(reason error) { s.say("%s is unbound: %v", name, reason) },
		deliver: func(deliveries []Delivery) {
			var names []string
			for _, d := range deliveries {
				s.receipts[d.Message.Client] = d.Receipt
				names = append(names, strings.TrimSuffix(fmt.Sprintf("%s#%d", d.Message.Client, d.Receipt.Attempt), "#1"))
			}
			s.say("%s gets %s", name, strings.Join(names, " "))
		},
	})
	if err != nil {
		s.say("%v", err)
	}
}

func (s *scenario) showMessages() {
	for _, item := range s.browse(Browse{Limit: 100}) {
		switch m := item.Message; {
		case m.Dead != nil:
			s.say("%s: %s, %s, failures %d", m.Client, item.State, m.Dead.Reason, m.Dead.Failures)
		case item.Partition >= 0:
			s.say("%s: %s, partition %d", m.Client, item.State, item.Partition)
		default:
			s.say("%s: %s, failures %d", m.Client, item.State, item.Failures)
		}
	}
}
