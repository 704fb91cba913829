package cluster

import (
	"context"
	"maps"
	"slices"

	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
)

// A shard's new owner asks every node what its consumers hold there before it
// delivers anything. So a move sends nothing twice, and opens no key at two consumers.

// bequest is one node's part of a [shard.Inheritance], without the sinks.
type bequest struct {
	Node uint64
	shard.Inheritance
	// Pulls marks the tenures that have no sink.
	Pulls []bool
}

func (n *Node) defineTenures() {
	n.away, n.seals = map[queue.ConsumerID]*proxy{}, map[shard.Place]bool{}
	n.bind = Define(n, "bind", func(_ context.Context, from *Peer, c bindCall) (None, error) {
		err := n.Engine.Bind(c.Binding, c.Options, from.admitGuest(c.Binding))
		if err != nil {
			from.forgetGuest(c.Binding.Consumer)
		}
		return None{}, err
	})
	n.collect = Define(n, "collect", func(_ context.Context, from *Peer, shards shard.Set) (bequest, error) {
		b := bequest{Node: n.id, Inheritance: n.bequeath(shards, from)}
		for i := range b.Tenures {
			t := &b.Tenures[i]
			b.Pulls, t.Sink = append(b.Pulls, t.Sink == nil), nil
		}
		return b, nil
	})
}

// keepTenures makes proxies of this node's consumers in shards that it sheds. Other nodes have their own.
func (n *Node) keepTenures(tenures []shard.Tenure) {
	for _, t := range tenures {
		if g, isGuest := t.Sink.(guest); isGuest {
			g.from.forgetGuest(t.Consumer)
			continue
		}
		x := &proxy{Binding: shard.Binding{Place: t.Place, Consumer: t.Consumer}, claim: t.Claim, open: map[uint64]queue.Open{}}
		for _, o := range t.Open {
			x.open[o.Seq] = o
		}
		n.proxying.Lock()
		n.away[t.Consumer] = x
		n.proxying.Unlock()
	}
}

// bequeath turns the proxies in some shards to their new owner, and says what they hold.
func (n *Node) bequeath(shards shard.Set, heir *Peer) (left shard.Inheritance) {
	n.mu.Lock()
	n.disown(shards, heir)
	n.mu.Unlock()
	n.proxying.Lock()
	defer n.proxying.Unlock()
	for id, x := range n.away {
		if !shards.Has(x.Shard) {
			continue
		}
		claim := x.claim
		claim.Open, x.claim.Open, x.claim.Partitions = slices.Collect(maps.Values(x.open)), nil, nil
		left.Tenures = append(left.Tenures, shard.Tenure{
			Place: x.Place, Answered: slices.Clone(x.answered),
			Claim: claim,
			Last:  shard.Word{Binding: x.Binding, Settlements: slices.Clone(x.settlements), Unbind: x.unbound, Lost: x.lost},
		})
		if x.at = heir; heir.local() || claim.Sink == nil {
			delete(n.away, id)
		}
	}
	for at := range n.seals {
		if shards.Has(at.Shard) {
			left.Seals = append(left.Seals, at)
		}
	}
	return left
}

// collectTenures readies the engine for shards that this node has leased.
func (n *Node) collectTenures(shards shard.Set) (all shard.Inheritance, _ error) {
	if err := n.Engine.Expect(shards, func() { all = n.bequeath(shards, n.self) }); err != nil {
		return shard.Inheritance{}, err
	}
	bequests, err := n.collect.AtPeers(shards)
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, b := range bequests {
		from := n.peers[b.Node]
		if from == nil || from.leaving {
			continue
		}
		for i, t := range b.Tenures {
			if !b.Pulls[i] {
				t.Sink = from.admitGuest(t.Last.Binding)
				from.confirm(&t.Last)
			}
			all.Tenures = append(all.Tenures, t)
		}
		all.Seals = append(all.Seals, b.Seals...)
	}
	return all, err
}
