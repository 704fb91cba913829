package commands

import (
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/httpapi/client"
)

type promotions struct {
	Promoted []gateway.Promotion `json:"promoted"`
}

func promoteCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "promote [QUEUE...]", Short: "Make standby queues active, after their site was lost", Args: takes(0, many), ValidArgsFunction: completing(queueNames),
		Long: `Make standby queues active, after their site was lost. Run it against the standby site.
Consumers and publishers are served from then on, and the former active site can no longer change the queues.
Without names, it promotes every standby queue that you may see, in every tenant. It cannot be undone.`,
		Example: "  sluice promote --server https://inland.example.com\n  sluice promote manifests invoices",
	}
	command.RunE = run(func(s *session, names []string) (err error) {
		var done promotions
		if len(names) == 0 {
			done.Promoted, err = s.promoteAll()
		} else {
			done.Promoted, err = s.promoteEach(names)
		}
		return s.show(done, err, func() {})
	})
	return command
}

// promoteAll covers the tenants too, unless the command names one.
func (s *session) promoteAll() (done []gateway.Promotion, _ error) {
	spaces := []*client.Client{s.api}
	if s.api.Within() == "" {
		answer, err := s.api.Tenants(s.ctx)
		if err != nil && message.CodeOf(err) != message.Forbidden {
			return nil, err
		}
		for _, tenant := range answer.Tenants {
			spaces = append(spaces, s.api.In(tenant.Name))
		}
	}
	// A tenant's admin comes to its tenant twice, and finds no standby the second time.
	for _, space := range spaces {
		names, err := s.standbyQueues(space)
		if err != nil {
			return nil, err
		}
		promoted, err := s.promoteEach(names)
		if err != nil {
			return nil, err
		}
		done = append(done, promoted...)
	}
	if len(done) == 0 {
		return nil, message.Errorf(message.NotFound, "there is no standby queue here; check that --server is the standby site")
	}
	return done, nil
}

func (s *session) promoteEach(names []string) (done []gateway.Promotion, _ error) {
	outside := s.api
	for _, qualified := range names {
		p, err := s.promote(qualified)
		s.api = outside
		if err != nil {
			return nil, err
		}
		p.Queue = qualified
		done = append(done, p)
	}
	return done, nil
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

func (s *session) standbyQueues(space *client.Client) (names []string, _ error) {
	answer, err := space.Queues(s.ctx)
	for _, q := range answer.Queues {
		if q.Stats.Standby {
			names = append(names, access.Qualify(space.Within(), q.Name))
		}
	}
	return names, err
}
