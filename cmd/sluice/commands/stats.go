package commands

import (
	"reflect"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/units"
)

func listQueues() *cobra.Command {
	return &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List queues and how full they are", Args: takes(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		Example: "  sluice queue list\n  sluice queue list --json | jq '.queues[] | select(.stats.depth > 0).name'",
		RunE: run(func(s *session, _ []string) error {
			answer, err := s.api.Queues(s.ctx)
			return s.show(answer, err, func() {
				list(s.output, answer.Queues, "No queues. Create one with: sluice queue create NAME --subscriptions FILTER",
					"NAME,ACCESS,DEPTH,OPEN,BYTES,OLDEST,CONSUMERS,SUBSCRIPTIONS", func(q gateway.QueueInfo) []any {
						return []any{
							q.Name, accessOf(q), q.Stats.Depth, q.Stats.Dispatched, units.Size(q.Stats.Bytes),
							age(q.Stats.OldestAge), q.Stats.Consumers, shorten(cell(q.Subscriptions), 60),
						}
					})
			})
		}),
	}
}

func accessOf(config gateway.QueueInfo) string {
	text := string(config.Access)
	if config.Partitions > 0 {
		text += " (" + cell(config.Partitions) + ")"
	}
	if config.Stats.Standby {
		text += ", standby"
	}
	if !config.Incoming {
		text += ", incoming off"
	}
	if !config.Outgoing {
		text += ", outgoing off"
	}
	return text
}

func showQueue() *cobra.Command {
	return &cobra.Command{
		Use: "show NAME", Aliases: []string{"get"}, Short: "Show a queue's settings, stats, consumers and partitions",
		Args: takes(1, 1), ValidArgsFunction: completeQueue,
		Example: "  sluice queue show orders\n  sluice queue show orders --json | jq .stats.depth",
		RunE: run(func(s *session, args []string) error {
			info, err := s.api.Queue(s.ctx, args[0])
			return s.show(info, err, func() { s.printQueue(info) })
		}),
	}
}

func (s *session) printQueue(info gateway.QueueInfo) {
	rows := [][]string{{"SETTING", "VALUE"}, {"name", info.Name}}
	for _, f := range fieldsOf(reflect.ValueOf(info.Config)) {
		rows = append(rows, []string{strings.Join(f.path, "."), f.text()})
	}
	s.table(rows)

	s.say("")
	rows = [][]string{{"STAT", "VALUE"}}
	for _, f := range fieldsOf(reflect.ValueOf(info.Stats)) {
		switch f.value.Kind() {
		case reflect.Slice: // these get tables of their own
		case reflect.Pointer: // a part that this queue lacks
		case reflect.Struct: // a time
			if !f.value.IsZero() {
				rows = append(rows, []string{strings.Join(f.path, "."), cell(f.value.Interface())})
			}
		case reflect.Float64:
			rows = append(rows, []string{f.path[0], age(f.value.Float())})
		default:
			rows = append(rows, []string{strings.Join(f.path, "."), f.text()})
		}
	}
	s.table(rows)

	if consumers := info.Stats.PerConsumer; len(consumers) > 0 {
		s.say("")
		list(s.output, consumers, "", "CONSUMER,STANDBY,OPEN,DEQUEUED,REDELIVERED,PARTITIONS", func(c queue.ConsumerStats) []any {
			return []any{c.Name, c.Standby, c.Dispatched, c.Dequeued, c.Redelivered, len(c.Partitions)}
		})
	}
	if partitions := info.Stats.PerPartition; info.Partitions > 0 {
		s.say("")
		list(s.output, partitions, "", "PARTITION,DEPTH,OPEN,BYTES,OLDEST,CONSUMER,MOVING", func(p queue.PartitionStats) []any {
			return []any{p.Partition, p.Depth, p.Dispatched, units.Size(p.Bytes), age(p.OldestAge), p.Consumer, p.Moving}
		})
	}
}

func resetStats() *cobra.Command {
	return &cobra.Command{
		Use: "reset-stats NAME", Short: "Set a queue's totals to zero", Args: takes(1, 1), ValidArgsFunction: completeQueue,
		Example: "  sluice queue reset-stats orders",
		RunE: run(func(s *session, args []string) error {
			info, err := s.api.ResetStats(s.ctx, args[0])
			return s.show(info, err, func() { s.say("Reset the totals of queue %s.", info.Name) })
		}),
	}
}

func routeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "route TOPIC", Short: "Name the queues that subscribe to a topic", Args: takes(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
		Example: "  sluice route meters/17/reading",
		RunE: run(func(s *session, args []string) error {
			answer, err := s.api.Route(s.ctx, args[0])
			return s.show(answer, err, func() {
				list(s.output, answer.Queues, "No queue subscribes to this topic.", "QUEUE", func(name string) []any { return []any{name} })
			})
		}),
	}
}

func alertsCommand() *cobra.Command {
	return &cobra.Command{
		Use: "alerts", Short: "List the open alerts", Args: takes(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		Example: "  sluice alerts",
		RunE: run(func(s *session, _ []string) error {
			answer, err := s.api.Alerts(s.ctx)
			return s.show(answer, err, func() {
				list(s.output, answer.Alerts, "No open alerts.", "SINCE,QUEUE,KIND,DETAIL", func(a gateway.Alert) []any {
					return []any{a.At, a.Queue, a.Kind, a.Detail}
				})
			})
		}),
	}
}
