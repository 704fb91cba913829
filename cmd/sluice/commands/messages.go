package commands

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/units"
	"github.com/sluice/sluice/httpapi/wire"
)

func browse() *cobra.Command {
	command := &cobra.Command{
		Use: "browse NAME", Short: "Show a queue's messages without consuming them", Args: takes(1, 1), ValidArgsFunction: completeQueue,
		Example: "  sluice queue browse orders --selector \"region = 'eu'\"\n  sluice queue browse orders_dmq --limit 1000 --json",
	}
	flags := command.Flags()
	limit := flags.Int("limit", 20, "the most messages to show")
	after := flags.String("after", "", "start after this message `id`, or where an earlier browse ended")
	selector := flags.String("selector", "", "show only the messages that meet this JMS `condition`")
	command.RunE = run(func(s *session, args []string) error {
		if *limit < 1 {
			return misuse(command, "--limit must be 1 or more")
		}
		all := wire.Browsed{Next: *after}
		for more := true; more; more = all.Next != "" && len(all.Messages) < *limit {
			page, err := s.api.Browse(s.ctx, args[0], all.Next, *selector, min(*limit-len(all.Messages), gateway.MaxBrowse))
			if err != nil {
				return err
			}
			all.Messages, all.Next = append(all.Messages, page.Messages...), page.Next
		}
		return s.show(all, nil, func() { s.printMessages(all) })
	})
	return command
}

func (s *session) printMessages(page wire.Browsed) {
	header := "ID,PUBLISHED,STATE,TOPIC,SIZE"
	troubled := slices.ContainsFunc(page.Messages, func(m wire.Message) bool { return troubleOf(m) != "" })
	if troubled {
		header += ",TROUBLE"
	}
	list(s.output, page.Messages, "No messages.", header+",PAYLOAD", func(m wire.Message) []any {
		row := []any{m.ID, m.PublishedAt, m.State, shorten(m.Topic, 60), units.Size(len(m.Bytes()))}
		if troubled {
			row = append(row, shorten(troubleOf(m), 80))
		}
		return append(row, shorten(string(m.Bytes()), 60))
	})
	if page.Next != "" {
		s.remark("There may be more: --after %s", page.Next)
	}
}

func troubleOf(m wire.Message) string {
	var text string
	switch {
	case m.Dead != nil:
		text = string(m.Dead.Reason) + " in " + m.Dead.From + ": " + cmp.Or(m.LastError, m.Dead.LastError)
	case m.Failures > 0:
		text = count(m.Failures, "failure") + ": " + m.LastError
	}
	return strings.TrimSuffix(text, ": ")
}

func purge() *cobra.Command {
	return &cobra.Command{
		Use: "purge NAME", Short: "Remove all of a queue's messages", Args: takes(1, 1), ValidArgsFunction: completeQueue,
		Example: "  sluice queue purge orders_dmq",
		RunE: run(func(s *session, args []string) error {
			stop := s.showEmptying("Purging", args[0])
			answer, err := s.api.Purge(s.ctx, args[0])
			stop()
			return s.show(answer, err, func() { s.say("Removed %s from queue %s.", count(answer.Purged, "message"), args[0]) })
		}),
	}
}

func redrive() *cobra.Command {
	var request wire.Redrive
	command := &cobra.Command{
		Use: "redrive DEAD_QUEUE", Short: "Send dead messages back to the queues they came from", Args: takes(1, 1), ValidArgsFunction: completeQueue,
		Example: "  sluice queue redrive orders_dmq\n  sluice queue redrive orders_dmq --selector \"region = 'eu'\" --to orders_eu",
		RunE: run(func(s *session, args []string) error {
			stop := s.showEmptying("Redriving", args[0])
			answer, err := s.api.Redrive(s.ctx, args[0], request)
			stop()
			return s.show(answer, err, func() {
				s.say("Sent back %s.", count(answer.Redriven, "message"))
				if answer.Skipped > 0 {
					s.say("Left %s in place: open at a consumer, or with no origin (see --to).", count(answer.Skipped, "message"))
				}
			})
		}),
	}
	flags := command.Flags()
	flags.StringSliceVar(&request.IDs, "id", nil, "only the message with this `id`; repeat the flag for more")
	flags.StringVar(&request.Selector, "selector", "", "only the messages that meet this JMS `condition`")
	flags.StringVar(&request.To, "to", "", "send them to this `queue` in place of their origins")
	completeFlag(command, "to", completing(queueNames))
	return command
}
