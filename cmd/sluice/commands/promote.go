package commands

import (
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/message"
)

type promotions struct {
	Promoted []gateway.Promotion `json:"promoted"`
}

func promoteCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "promote [QUEUE...]", Short: "Make standby queues active, after their site was lost", Args: takes(0, many), ValidArgsFunction: completing(queueNames),
		Long: `Make standby queues active, after their site was lost. Run it against the standby site.
Consumers and publishers are served from then on, and the former active site can no longer change the queues.
Without names, it promotes every standby queue that you may see. It cannot be undone.`,
		Example: "  sluice promote --server https://inland.example.com\n  sluice promote manifests invoices",
	}
	command.RunE = run(func(s *session, names []string) (err error) {
		if len(names) == 0 {
			if names, err = s.standbyQueues(); err != nil {
				return err
			}
		}
		var done promotions
		outside := s.api
		for _, qualified := range names {
			s.api = outside
			p, err := s.promote(qualified)
			if err != nil {
				return err
			}
			done.Promoted = append(done.Promoted, p)
		}
		return s.show(done, nil, func() {})
	})
	return command
}

// promote tells of each queue at once, since the next may fail.
func (s *session) promote(qualified string) (p gateway.Promotion, _ error) {
	name, err := s.enter(qualified)
	if err == nil {
		p, err = s.api.Promote(s.ctx, name)
	}
	switch {
	case err != nil || s.json:
	case !p.WasStandby:
		s.say("Queue %s was no standby, and will not become one.", qualified)
	case p.NewestAt.IsZero():
		s.say("Promoted queue %s, which has had no message.", qualified)
	default:
		s.say("Promoted queue %s with %s. The last that it copied had arrived at %s.", qualified, count(p.Depth, "message"), cell(p.NewestAt))
	}
	return p, err
}

func (s *session) standbyQueues() (names []string, _ error) {
	answer, err := s.api.Queues(s.ctx)
	for _, q := range answer.Queues {
		if q.Stats.Standby {
			names = append(names, q.Name)
		}
	}
	if err == nil && len(names) == 0 {
		err = message.Errorf(message.NotFound, "there is no standby queue here; check that --server is the standby site, and for a tenant's queues give --tenant")
	}
	return names, err
}
