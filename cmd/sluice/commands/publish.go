package commands

import (
	"cmp"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/units"
	"github.com/sluice/sluice/httpapi/wire"
)

// maxPayload is the most that MQTT can carry, so no server takes more.
const maxPayload = 256 << 20

var errHugePayload = message.Errorf(message.TooLarge, "a payload is larger than %v", units.Size(maxPayload))

// durationFlag reads a duration as the API does.
type durationFlag struct{ *units.Duration }

func (f durationFlag) Set(text string) error { return f.UnmarshalText([]byte(text)) }

func (f durationFlag) String() string {
	if *f.Duration == 0 {
		return "" // so that the help shows no default
	}
	return f.Duration.String()
}

func (durationFlag) Type() string { return "duration" }

// publishing is the publish command's flags.
type publishing struct {
	// template is every message, but for its payload.
	template    wire.Message
	queue, file string
	properties  []string
	priority    int
	lines       bool
}

func publishCommand() *cobra.Command {
	p := &publishing{}
	command := &cobra.Command{
		Use: "publish {TOPIC | --queue NAME} [PAYLOAD]", Short: "Publish a message, or one for each line",
		Long: "Publish PAYLOAD, else the file of --file, else standard input. It returns once the message is stored.",
		Args: takes(0, 2), ValidArgsFunction: cobra.NoFileCompletions, RunE: run(p.run),
		Example: `  sluice publish orders/eu '{"id": 7}' --key customer-42 --property region=eu
  sluice publish images/new --file photo.jpg --content-type image/jpeg
  seq 1000 | sluice publish --queue jobs --lines`,
	}
	flags, m := command.Flags(), &p.template
	flags.StringVarP(&p.queue, "queue", "q", "", "publish to the queue of this `name` alone")
	flags.StringVarP(&m.Topic, "topic", "t", "", "the `topic`, in place of the first argument; with --queue, the one to deliver under")
	flags.StringVarP(&p.file, "file", "f", "", "read the payload from this `file`; - is standard input")
	flags.BoolVarP(&p.lines, "lines", "l", false, "publish each line that is not empty as a message")
	flags.StringVar(&m.Key, "key", "", "the partition `key`")
	flags.IntVar(&p.priority, "priority", message.DefaultPriority, "from 0 to 9")
	flags.StringArrayVarP(&p.properties, "property", "p", nil, "a user property, as `name=value`; repeat the flag for more")
	flags.StringVar(&m.ContentType, "content-type", "", "the payload's media `type`")
	flags.Var(durationFlag{&m.TTL}, "ttl", "the time to live")
	flags.Var(durationFlag{&m.Delay}, "delay", "the wait before the first delivery")
	flags.BoolVar(&m.Retain, "retain", false, "keep it as the topic's retained message")
	flags.StringVar(&m.IdempotencyKey, "idempotency-key", "", "a repeat with this `key` is not stored again; --lines adds each line's number")
	completeFlag(command, "queue", completing(queueNames))
	return command
}

func (p *publishing) run(s *session, args []string) error {
	var err error
	if p.queue, err = s.enter(p.queue); err != nil {
		return err
	}
	args, err = p.fillTemplate(s.command, args)
	if err != nil {
		return err
	}
	input := s.command.InOrStdin()
	switch {
	case len(args) > 1 || len(args) == 1 && p.file != "":
		return misuse(s.command, "unexpected argument %q; there is a payload already", args[len(args)-1])
	case len(args) == 1:
		input = strings.NewReader(args[0])
	case p.file != "" && p.file != "-":
		file, err := os.Open(p.file)
		if err != nil {
			return message.BadField("--file", "%v", err)
		}
		defer file.Close()
		input = file
	case isTerminal(input):
		s.remark("Reading from the terminal; end with Ctrl-D.")
	}
	if p.lines {
		return (&linePublisher{session: s, template: p.template, input: input}).run()
	}
	return s.publishOne(p.template, input)
}

// fillTemplate returns the arguments that follow the topic.
func (p *publishing) fillTemplate(command *cobra.Command, args []string) ([]string, error) {
	m := &p.template
	switch {
	case strings.Contains(p.queue, "/"):
		return nil, misuse(command, "%q is not a queue name; give the topic with --topic", p.queue)
	case p.queue != "":
		m.Topic = gateway.QueuePrefix + p.queue + "/" + cmp.Or(m.Topic, p.queue)
	case m.Topic == "" && len(args) == 0:
		return nil, misuse(command, "give a topic, or --queue")
	case m.Topic == "":
		m.Topic, args = args[0], args[1:]
	}
	for _, text := range p.properties {
		name, value, ok := strings.Cut(text, "=")
		if !ok {
			return nil, misuse(command, "--property %q is not of the form name=value", text)
		}
		m.Properties = append(m.Properties, message.Property{Name: name, Value: value})
	}
	if command.Flag("priority").Changed {
		m.Priority = &p.priority
	}
	return args, nil
}

func (s *session) publishOne(m wire.Message, input io.Reader) (err error) {
	// Base64 has a bounded cost, where escapes could make text six times as long.
	if m.PayloadBase64, err = io.ReadAll(io.LimitReader(input, maxPayload+1)); err != nil {
		return err
	} else if len(m.PayloadBase64) > maxPayload {
		return errHugePayload
	}
	answer, err := s.api.Publish(s.ctx, []wire.Message{m})
	if err != nil {
		return err
	}
	result := answer.Results[0]
	if result.Error != nil {
		return result.Error.Err()
	}
	return s.show(result, nil, func() {
		switch {
		case result.Duplicate:
			s.say("Not stored again: it repeats %s in %s.", result.ID, cell(result.Queues))
		case len(result.Queues) == 0:
			s.say("Published %s, but no queue took it.", result.ID)
		default:
			s.say("Published %s to %s.", result.ID, cell(result.Queues))
		}
	})
}
