package commands

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/units"
)

func replay() *cobra.Command {
	command := &cobra.Command{
		Use: "replay NAME", Short: "Deliver a queue's acked messages again", Args: takes(1, 1), ValidArgsFunction: completeQueue,
		Example: "  sluice queue replay orders\n  sluice queue replay orders --from 2030-01-31T12:00:00Z\n  sluice queue replay orders --since 2h",
	}
	flags := command.Flags()
	from := flags.String("from", gateway.FromStart, "`where` to begin: start, an RFC 3339 time, or a message's id")
	since := flags.String("since", "", "begin this `long` ago, such as 90m or 2d")
	command.RunE = run(func(s *session, args []string) error {
		if flags.Changed("since") {
			ago, err := units.ParseDuration(*since)
			if err != nil {
				return misuse(command, "--since: %v", err)
			}
			if flags.Changed("from") {
				return misuse(command, "give --from or --since, not both")
			}
			*from = time.Now().Add(-ago.Std()).Format(time.RFC3339Nano)
		}
		stop := s.showProgress(func(context.Context) string { return "Reading the history" })
		answer, err := s.api.Replay(s.ctx, args[0], *from)
		stop()
		return s.show(answer, err, func() {
			s.say("Replaying %s of queue %s.", count(answer.Messages, "message"), args[0])
			if answer.State == queue.ReplayWaiting {
				s.say("It begins once the open messages are settled.")
			}
		})
	})
	return command
}
