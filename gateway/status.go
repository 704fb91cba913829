package gateway

import (
	"github.com/sluice/sluice/gateway/cluster"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
)

// Status is the figures of the broker, or of one tenant. Each node's counts start with its process.
type Status struct {
	Published int64  `json:"published" doc:"Publishes accepted."`
	Unrouted  int64  `json:"unrouted" doc:"Those of them that reached no queue or subscriber."`
	Refused   int64  `json:"refused" doc:"Publishes refused."`
	Retained  int    `json:"retained" doc:"Retained messages held."`
	SpoolHeld int64  `json:"spool_held" doc:"About how many bytes queued and retained messages take."`
	SpoolRoom *int64 `json:"spool_room,omitempty" doc:"How many more bytes may be published, if anything limits that. A tenant is told only what its max_bytes leaves."`
}

// Status is for admins, and covers the tenants that they oversee.
func (c *Caller) Status() (status Status, err error) {
	if err := c.standing().needAdmin("see the broker's status"); err != nil {
		return Status{}, err
	}
	counts, err := c.b.countEverywhere()
	if err != nil {
		return Status{}, err
	}
	for _, t := range c.overseen() {
		n := counts[t.name]
		status.Published, status.Unrouted, status.Refused = status.Published+n.Published, status.Unrouted+n.Unrouted, status.Refused+n.Refused
		status.Retained += t.retained.Len()
		status.SpoolHeld += n.Queued + t.retained.Footprint()
	}
	if c.Tenant() == "" {
		space, err := c.b.engine.Space()
		if space.Store.Capacity > 0 || c.b.options.SpoolLimit > 0 {
			status.SpoolRoom = &space.Room
		}
		return status, err
	}
	if limit := int64(c.tenant().limits().MaxBytes); limit > 0 {
		status.SpoolRoom = new(max(limit-status.SpoolHeld, 0))
	}
	return status, nil
}

// Nodes lists the nodes of the cluster, for an operator.
func (c *Caller) Nodes() ([]cluster.Info, error) {
	if err := c.standing().needOperator("list the nodes"); err != nil {
		return nil, err
	}
	return c.b.node.Nodes(), nil
}

// census is what a node has counted of one tenant.
type census struct {
	Published, Unrouted, Refused int64
	Connections                  int64
	queue.Load
	// Shards are the node's.
	Shards shard.Set
}

// count returns this node's figures, by tenant.
func (b *broker) count() (map[string]census, error) {
	list := b.tenants.list()
	holdings := make([]*queue.Tenant, len(list))
	for i, t := range list {
		holdings[i] = t.holdings
	}
	loads, shards, err := b.engine.Loads(holdings)
	if err != nil {
		return nil, err
	}
	counts, ofTenants := make(map[string]census, len(list)), queue.Load{}
	for i, t := range list {
		counts[t.name] = census{t.counters.published.Load(), t.counters.unrouted.Load(), t.counters.refused.Load(), t.connections.Load(), loads[i], shards}
		if t.holdings != nil {
			ofTenants = ofTenants.Plus(loads[i])
		}
	}
	outside := counts[""] // whose Load is so far that of the whole node
	outside.Load = outside.Less(ofTenants)
	counts[""] = outside
	return counts, nil
}

// countSessionsEverywhere has the other nodes count their own clients, since this one knows only the stored sessions.
func (b *broker) countSessionsEverywhere(list []*tenant) (map[string]int, error) {
	byNode, err := b.calls.connected.AtPeers(none{})
	sums := countSessionsOf(list, func(s *session) bool { return !s.elsewhere.Load() })
	for _, counts := range byNode {
		for name, count := range counts {
			sums[name] += count
		}
	}
	return sums, err
}

func (b *broker) countConnected(none) (map[string]int, error) {
	return countSessionsOf(b.tenants.list(), func(s *session) bool { return s.client.Load() != nil }), nil
}

func countSessionsOf(list []*tenant, counts func(*session) bool) map[string]int {
	sums := map[string]int{}
	for _, t := range list {
		for _, s := range t.listSessions() {
			if counts(s) {
				sums[t.name]++
			}
		}
	}
	return sums
}

func (b *broker) countEverywhere() (map[string]census, error) {
	byNode, err := b.calls.census.Everywhere(cluster.None{})
	sums := map[string]census{}
	for _, counts := range byNode {
		for name, n := range counts {
			s := sums[name]
			sums[name] = census{s.Published + n.Published, s.Unrouted + n.Unrouted, s.Refused + n.Refused, s.Connections + n.Connections, s.Plus(n.Load), s.Shards | n.Shards}
		}
	}
	return sums, err
}
