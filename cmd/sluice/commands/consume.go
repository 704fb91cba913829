package commands

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway/units"
	"github.com/sluice/sluice/httpapi/wire"
)

const (
	// pollWait is under the idle timeout of common proxies.
	pollWait      = 20 * time.Second
	settleTimeout = 30 * time.Second
)

var verdicts = []string{"ack", "fail", "reject"}

// consuming is the consume command's flags and state.
type consuming struct {
	*session
	queue        string
	request      wire.Receive
	count, batch int
	wait         units.Duration
	verdict      string
	verbose      bool
	standby      bool
}

func consumeCommand() *cobra.Command {
	c := &consuming{}
	command := &cobra.Command{
		Use: "consume QUEUE", Short: "Print a queue's messages, and ack them",
		Long: "Print each payload on a line, and ack it once it is written. It runs until Ctrl-C, --count or --wait ends it.",
		Args: takes(1, 1), ValidArgsFunction: completeQueue, RunE: run(c.run),
		Example: `  sluice consume orders
  sluice consume orders --count 1 --wait 10s --json
  sluice consume orders --wait 0 > orders.txt
  sluice consume readings --consumer worker-1 --verbose`,
	}
	flags := command.Flags()
	flags.IntVarP(&c.count, "count", "n", 0, "stop after this many messages")
	flags.Var(durationFlag{&c.wait}, "wait", "stop once no message has come for this long; 0 stops when none is ready")
	flags.StringVar(&c.request.Consumer, "consumer", "", "bind under this `name`; consumers with different names share the partitions")
	flags.StringVar(&c.request.Selector, "selector", "", "take only the messages that meet this JMS `condition`")
	flags.Var(durationFlag{&c.request.AckTimeout}, "ack-timeout", "how long messages may stay open; the queue's unless set")
	flags.IntVar(&c.batch, "batch", 100, "the most messages to take at a time")
	flags.StringVar(&c.verdict, "settle", "ack", "the `verdict` on each message: ack, fail or reject")
	flags.BoolVarP(&c.verbose, "verbose", "v", false, "print the topic before each payload")
	completeFlag(command, "settle", oneOf(verdicts...))
	return command
}

func (c *consuming) run(s *session, args []string) error {
	c.session, c.queue = s, args[0]
	counted, patient := s.command.Flag("count").Changed, !s.command.Flag("wait").Changed
	switch {
	case counted && c.count < 1 || c.batch < 1:
		return misuse(s.command, "--count and --batch must be 1 or more")
	case !slices.Contains(verdicts, c.verdict):
		return misuse(s.command, "--settle must be ack, fail or reject")
	}
	ctx, stop := signal.NotifyContext(s.ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)   // a second signal ends the process at once
	signal.Ignore(syscall.SIGPIPE) // so that a closed pipe gives the messages back

	for lastMessage := time.Now(); ctx.Err() == nil && (!counted || c.count > 0); {
		most, wait := c.batch, pollWait
		if counted {
			most = min(most, c.count)
		}
		if !patient {
			wait = min(wait, max(0, c.wait.Std()-time.Since(lastMessage)))
		}
		c.request.Max, c.request.Wait = &most, units.Duration(wait)
		received, err := c.api.Receive(ctx, c.queue, c.request)
		if err != nil && ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		c.noteStandby(received.Standby)
		if len(received.Messages) > 0 {
			if err = c.handle(received.Messages); err != nil {
				return err
			}
			c.count, lastMessage = c.count-len(received.Messages), time.Now()
		} else if !patient && time.Since(lastMessage) >= c.wait.Std() {
			return nil
		}
	}
	return nil
}

func (c *consuming) noteStandby(standby bool) {
	if standby && !c.standby {
		c.remark("Standing by: other consumers own all of queue %s.", c.queue)
	}
	c.standby = standby
}

// handle prints messages, and only then settles them, even after a Ctrl-C.
func (c *consuming) handle(messages []wire.Message) error {
	receipts := make([]string, len(messages))
	for i := range messages {
		receipts[i] = messages[i].Receipt
	}
	var settle wire.Settle
	printing := c.print(messages)
	switch {
	case printing != nil:
		printing = fmt.Errorf("%s could not be printed, and will be delivered again: %w", count(len(messages), "message"), printing)
		settle.Fail, settle.Reason = receipts, "sluice consume could not print it"
	case c.verdict == "ack":
		settle.Ack = receipts
	case c.verdict == "fail":
		settle.Fail, settle.Reason = receipts, "failed by sluice consume"
	default:
		settle.Reject, settle.Reason = receipts, "rejected by sluice consume"
	}
	ctx, cancel := context.WithTimeout(c.ctx, settleTimeout)
	defer cancel()
	settled, err := c.api.Settle(ctx, c.queue, settle)
	if len(settled.Stale) > 0 {
		c.remark("Warning: %s settled too late and may be delivered again; see --ack-timeout and --batch.", count(len(settled.Stale), "message"))
	}
	return cmp.Or(printing, err)
}

// print leaves payloads as they are, unless they go to a terminal.
func (c *consuming) print(messages []wire.Message) error {
	terminal := isTerminal(c.command.OutOrStdout())
	for i := range messages {
		m := &messages[i]
		if c.json {
			if err := c.printJSON(m); err != nil {
				return err
			}
			continue
		}
		if c.verbose {
			fmt.Fprint(c.out, escape(m.Topic), " ")
		}
		if terminal {
			fmt.Fprintln(c.out, escapeLines(string(m.Bytes())))
		} else {
			fmt.Fprintf(c.out, "%s\n", m.Bytes())
		}
	}
	return c.flush()
}
