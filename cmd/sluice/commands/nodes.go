package commands

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway/cluster"
	"github.com/sluice/sluice/spool"
)

func nodesCommand() *cobra.Command {
	return &cobra.Command{
		Use: "nodes", Short: "List the cluster's nodes, with their shards and lag", Args: takes(0, 0),
		Example: "  sluice nodes",
		RunE: run(func(s *session, _ []string) error {
			answer, err := s.api.Nodes(s.ctx)
			return s.show(answer, err, func() {
				list(s.output, answer.Nodes, "No nodes.", "NAME,STATE,SHARDS,LAG,ROUND TRIP,BACKLOG,ADDRESS,VERSION,JOINED", nodeRow)
				unowned := spool.Shards
				for _, n := range answer.Nodes {
					unowned -= len(n.Shards)
				}
				if unowned > 0 {
					s.remark("No node runs %s just now, so publishes to them wait.", count(unowned, "shard"))
				}
			})
		}),
	}
}

func nodeRow(n cluster.Info) []any {
	if n.Self {
		return []any{n.Name + " (answered)", n.State, len(n.Shards), "", "", "", n.Address, n.Version, n.JoinedAt}
	}
	roundTrip := time.Duration(n.RoundTrip * float64(time.Second)).Round(10 * time.Microsecond)
	return []any{n.Name, n.State, len(n.Shards), age(n.Lag), roundTrip, n.Backlog, n.Address, n.Version, n.JoinedAt}
}
