//go:build endurance

package e2e

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	paho3 "github.com/eclipse/paho.mqtt.golang"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

// TestEndurance keeps one process under mixed load, churn and faults for
// SLUICE_ENDURANCE. Nothing may be lost, and nothing that it holds may grow.
func TestEndurance(t *testing.T) {
	length, err := time.ParseDuration(cmp.Or(os.Getenv("SLUICE_ENDURANCE"), "20m"))
	if err != nil {
		t.Fatalf("SLUICE_ENDURANCE: %v", err)
	}
	eachSpool(t, func(t *testing.T, kind spoolKind) {
		e := &endurance{profiler: freeAddress(t), acked: map[string]bool{}, seen: map[string]map[string]bool{}}
		e.broker = startBroker(t, kind, "--pprof", e.profiler, "--node-timeout", "20s")
		if kind == redisSpool {
			e.second = e.join("second", "--node-timeout", "5s")
		}
		e.run(length)
	})
}

type endurance struct {
	*broker
	// second is a node that comes and goes.
	second   *broker
	profiler string

	mu    sync.Mutex
	acked map[string]bool
	// seen holds, by filter, the payloads that consumers have had.
	seen map[string]map[string]bool
}

var enduringQueues = map[string]string{
	"exclusive":   `"dedup_window": "30s"`,
	"partitioned": `"partitions": 16, "retention": "30s"`,
	"turns":       `"access": "round-robin", "type": "priority", "delivery_delay": "100ms"`,
}

func (e *endurance) run(length time.Duration) {
	consuming, stopConsuming := context.WithCancel(e.t.Context())
	loading, stopLoading := context.WithTimeout(consuming, length)
	var consumers, load sync.WaitGroup
	defer consumers.Wait()
	defer stopConsuming()
	defer stopLoading()

	e.api().putQueue("unread", `{"subscriptions": ["load/#"], "max_ttl": "5s", "dead_queue": "ring"}`)
	e.api().putQueue("ring", `{"max_messages": 1000, "overflow": "ring"}`)
	e.dial5().Connect("session", mqtttest.Persistent).Subscribe("load/#", 1).Disconnect()
	filters := map[string]string{"session": "load/#"}
	for name, settings := range enduringQueues {
		e.api().putQueue(name, `{"subscriptions": ["load/#"], `+settings+`}`)
		filters[name+"0"], filters[name+"1"] = "$share/"+name+"/load/#", "$share/"+name+"/load/#"
	}
	for _, filter := range filters {
		e.seen[filter] = map[string]bool{}
	}
	for id, filter := range filters {
		consumers.Go(func() { e.consume(consuming, id, filter) })
	}
	load.Go(func() { e.publish(loading) })
	load.Go(func() { e.meddle(loading) })

	const samples = 40
	figures := map[string][]float64{}
	for i := range samples {
		time.Sleep(time.Until(deadlineOf(loading)) / time.Duration(samples-i))
		for name, value := range e.measure() {
			figures[name] = append(figures[name], value)
		}
		if i%2 == 0 {
			e.suffer(i / 2)
		}
	}
	load.Wait()
	eventually(e.t, "every acknowledged message to reach every consumer", func() bool { return e.missing() == 0 })
	e.t.Logf("%d messages were acknowledged, and none is missing", len(e.acked))
	for name, values := range figures {
		// Many rise and fall, as logs are compacted and garbage is collected.
		early, late := slices.Max(values[samples/8:samples/2]), slices.Min(values[samples*3/4:])
		e.t.Logf("%s: %.0f", name, values)
		if late > early*1.1 {
			e.t.Errorf("%s grew from at most %.0f to at least %.0f", name, early, late)
		}
	}
}

func deadlineOf(ctx context.Context) time.Time {
	deadline, _ := ctx.Deadline()
	return deadline
}

func (e *endurance) missing() (count int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, seen := range e.seen {
		for payload := range e.acked {
			if !seen[payload] {
				count++
			}
		}
	}
	return count
}

func (e *endurance) note(in map[string]bool, payload string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	in[strings.TrimSpace(payload)] = true
}

// visit connects, works and leaves, again and again.
func (e *endurance) visit(ctx context.Context, options *paho3.ClientOptions, work func(paho3.Client)) {
	for ctx.Err() == nil {
		c := paho3.NewClient(options.AddBroker("tcp://" + e.mqtt).SetAutoReconnect(false).SetProtocolVersion(4))
		if token := c.Connect(); token.Wait() && token.Error() == nil {
			work(c)
			c.Disconnect(100)
		}
		options.Servers = nil
		time.Sleep(rand.N(200 * time.Millisecond))
	}
}

func (e *endurance) consume(ctx context.Context, id, filter string) {
	options := paho3.NewClientOptions().SetClientID(id).SetCleanSession(id != "session").SetWill("gone/"+id, "gone", 1, true).
		SetDefaultPublishHandler(func(_ paho3.Client, m paho3.Message) { e.note(e.seen[filter], string(m.Payload())) })
	e.visit(ctx, options, func(c paho3.Client) {
		c.Subscribe(filter, 1, nil)
		time.Sleep(rand.N(5 * time.Second))
	})
}

func (e *endurance) publish(ctx context.Context) {
	const burst, keys = 50, 200
	sent := 0
	e.visit(ctx, paho3.NewClientOptions().SetClientID("publisher"), func(c paho3.Client) {
		for c.IsConnectionOpen() && ctx.Err() == nil {
			tokens := map[string]paho3.Token{}
			for range burst {
				sent++
				payload := fmt.Sprintf("%-256d", sent)
				tokens[payload] = c.Publish("load/"+strconv.Itoa(sent%keys), 1+byte(sent%10/9), sent%25 == 0, payload)
			}
			for payload, token := range tokens {
				if c.IsConnectionOpen() && token.WaitTimeout(patience) && token.Error() == nil {
					e.note(e.acked, payload)
				}
			}
			time.Sleep(100 * time.Millisecond)
		}
	})
}

// meddle publishes over HTTP, and makes and deletes queues. A call may fail during a fault.
func (e *endurance) meddle(ctx context.Context) {
	for i := 0; ctx.Err() == nil; i++ {
		id := "http" + strconv.Itoa(i)
		_, _ = e.api().try("PUT", "/v1/queues/brief"+strconv.Itoa(i%7), `{"subscriptions": ["load/#"], "partitions": 4, "max_ttl": "5s", "dead_queue": "none"}`)
		if r, err := e.api().try("POST", "/v1/topics/load/http", id, "Idempotency-Key: "+id); err == nil && r.status == 200 {
			e.note(e.acked, id)
		}
		_, _ = e.api().try("DELETE", "/v1/queues/brief"+strconv.Itoa((i+5)%7)+"?force=true", "")
		time.Sleep(200 * time.Millisecond)
	}
}

func (e *endurance) suffer(turn int) {
	switch {
	case e.second == nil || turn%4 == 0:
		e.signal(syscall.SIGSTOP)
		time.Sleep(2 * time.Second)
		e.signal(syscall.SIGCONT)
	case turn%4 == 1:
		e.second.restart()
	case turn%4 == 2:
		e.redis.Restart()
	default:
		e.second.stop()
		e.second.start()
	}
}

func (e *endurance) measure() map[string]float64 {
	find := func(pattern, in string) float64 {
		number, _ := strconv.ParseFloat(regexp.MustCompile(pattern).FindStringSubmatch(in)[1], 64)
		return number
	}
	profiler := api{t: e.t, base: "http://" + e.profiler}
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", e.cmd.Process.Pid))
	figures := map[string]float64{
		"resident MB":  find(`VmRSS:\s*(\d+)`, string(status)) / 1e3,
		"live heap MB": find(`HeapAlloc = (\d+)`, profiler.ok("GET", "/debug/pprof/heap?debug=1&gc=1", "").body) / 1e6,
		"goroutines":   find(`total (\d+)`, profiler.ok("GET", "/debug/pprof/goroutine?debug=1", "").body),
	}
	if e.redis != nil {
		figures["Redis kB"] = find(`used_memory:(\d+)`, e.redis.Must("INFO", "memory")) / 1e3
		return figures
	}
	_ = filepath.WalkDir(e.data, func(path string, _ fs.DirEntry, _ error) error {
		if info, err := os.Stat(path); err == nil { // a file may go meanwhile
			figures["disk MB"] += float64(info.Size()) / 1e6
		}
		return nil
	})
	return figures
}
