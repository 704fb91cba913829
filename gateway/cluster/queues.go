package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

// QueueCall is work on one queue, wherever it is.
type QueueCall[Q, A any] struct{ call Call[placed[Q], A] }

type placed[Q any] struct {
	At       shard.Place
	Question Q
}

// DefineOnQueue makes a call whose work is as for [shard.On].
func DefineOnQueue[Q, A any](n *Node, name string, store bool, work func(*queue.Queue, Q) (A, error)) QueueCall[Q, A] {
	return QueueCall[Q, A]{Define(n, name, func(_ context.Context, _ *Peer, c placed[Q]) (A, error) {
		return shard.On(n.Engine, c.At, store, func(q *queue.Queue) (A, error) { return work(q, c.Question) })
	})}
}

// On makes the call. If the queue's node is lost meanwhile, it may run twice.
func (c QueueCall[Q, A]) On(at shard.Place, question Q) (A, error) {
	return c.call.AtOwner(context.Background(), at.Shard, placed[Q]{at, question})
}

// queueCalls are the engine's own.
type queueCalls struct {
	sync    Call[bool, None]
	write   Call[[]shard.Record, None]
	stats   Call[statsCall, []queue.Stats]
	pull    Call[placed[pullCall], pulled]
	seal    Call[placed[bool], None]
	unseal  Call[shard.Place, None]
	try     Call[tryCall, findings]
	release Call[releaseCall, None]
}

type (
	statsCall struct {
		Places []shard.Place
		Detail bool
	}
	pullCall struct {
		Consumer   queue.ConsumerOptions
		Max        int
		Wait       time.Duration
		AckTimeout time.Duration
	}
	pulled struct {
		Deliveries []queue.Delivery
		Standby    bool
	}
	tryCall struct {
		ID        uint64
		Publishes []byte
	}
	findings struct {
		Findings []shard.Finding
		Refusals []byte
	}
	releaseCall struct {
		ID       uint64
		Refusers []queue.ID
	}
)

func (n *Node) defineQueueCalls() {
	e, c := n.Engine, &n.calls
	c.sync = Define(n, "sync", func(_ context.Context, _ *Peer, store bool) (None, error) { return None{}, e.Sync(store) })
	c.write = Define(n, "write", func(ctx context.Context, from *Peer, records []shard.Record) (None, error) {
		return None{}, e.Write(ctx, from.id, records)
	})
	c.stats = Define(n, "stats", func(_ context.Context, _ *Peer, s statsCall) ([]queue.Stats, error) {
		return e.Stats(s.Places, s.Detail)
	})
	c.pull = Define(n, "pull", func(ctx context.Context, _ *Peer, p placed[pullCall]) (pulled, error) {
		q := p.Question
		got := e.Pull(ctx, p.At, queue.Pull{Consumer: q.Consumer, Max: q.Max, Wait: q.Wait, AckTimeout: q.AckTimeout})
		return pulled{got.Deliveries, got.Standby}, got.Err
	})
	c.seal = Define(n, "seal", func(_ context.Context, _ *Peer, p placed[bool]) (None, error) {
		return None{}, e.Seal(p.At, p.Question)
	})
	c.unseal = Define(n, "unseal", func(_ context.Context, _ *Peer, at shard.Place) (None, error) { return None{}, e.Unseal(at) })
	c.try = Define(n, "try", func(_ context.Context, _ *Peer, t tryCall) (found findings, err error) {
		f := message.ReadFields(t.Publishes)
		publishes := n.readPublishes(&f)
		if f.Err() != nil {
			return found, f.Err()
		}
		found.Findings, err = e.Try(t.ID, publishes)
		for _, finding := range found.Findings {
			found.Refusals = appendError(found.Refusals, finding.Refusal)
		}
		return found, err
	})
	c.release = Define(n, "release", func(_ context.Context, _ *Peer, r releaseCall) (None, error) {
		e.Release(r.ID, r.Refusers)
		return None{}, nil
	})
}

func (n *Node) tryAt(owner *Peer, id uint64, publishes []*shard.Publish) ([]shard.Finding, error) {
	if owner.local() {
		return n.Engine.Try(id, publishes)
	}
	found, err := n.calls.try.at(context.Background(), owner, tryCall{id, appendPublishes(nil, publishes)})
	f := message.ReadFields(found.Refusals)
	for i := range found.Findings {
		found.Findings[i].Refusal = readError(&f)
	}
	return found.Findings, err
}

// Sync waits until every node has applied, or with store stored, all that this
// one has told it, and this one has what they delivered before.
func (n *Node) Sync(store bool) error {
	if err := n.Engine.Sync(store); err != nil {
		return err
	}
	_, err := n.calls.sync.AtPeers(store)
	return err
}

// Reach returns once a peer has heard all that this node has told it, or is lost.
func (p *Peer) Reach() { _, _ = p.node.calls.sync.at(context.Background(), p, false) }

// SyncWith is Sync, without store, with the owners of some shards alone.
func (n *Node) SyncWith(shards shard.Set) {
	if n.Engine.Sync(false) != nil {
		return
	}
	r, asked := n.routes.Load(), map[*Peer]bool{nil: true, n.self: true}
	for s := range shards.All() {
		if owner := r.owners[s]; !asked[owner] {
			asked[owner] = true
			owner.Reach()
		}
	}
}

// Write stores records that the caller has in memory. Those of one shard are one
// commit. A failure ends the node, whose memory may now differ from the spool.
func (n *Node) Write(records []shard.Record) error {
	err := atOwners(n, len(records), func(i int) spool.Shard { return records[i].Table.Shard }, func(p *Peer, indexes []int) error {
		_, err := n.calls.write.at(context.Background(), p, pick(records, indexes))
		return err
	})
	if err != nil {
		n.Engine.End(errors.New("a write found no node to store it"))
		return shard.ErrUnavailable
	}
	return nil
}

// Store is Write, and then waits until every node has the records.
func (n *Node) Store(records []shard.Record) error {
	if err := n.Write(records); err != nil {
		return err
	}
	return n.Spread(shard.ShardsOf(records))
}

// Stats is [shard.Engine.Stats] for queues anywhere.
func (n *Node) Stats(places []shard.Place, detail bool) ([]queue.Stats, error) {
	all := make([]queue.Stats, len(places))
	err := atOwners(n, len(places), func(i int) spool.Shard { return places[i].Shard }, func(p *Peer, indexes []int) error {
		stats, err := n.calls.stats.at(context.Background(), p, statsCall{pick(places, indexes), detail})
		for i := range stats {
			all[indexes[i]] = stats[i]
		}
		return err
	})
	return all, err
}

// Pull is [shard.Engine.Pull] for a queue anywhere. A move starts its wait again.
func (n *Node) Pull(ctx context.Context, at shard.Place, p queue.Pull) queue.Pulled {
	got, err := n.calls.pull.AtOwner(ctx, at.Shard, placed[pullCall]{at, pullCall{p.Consumer, p.Max, p.Wait, p.AckTimeout}})
	return queue.Pulled{Deliveries: got.Deliveries, Standby: got.Standby, Err: err}
}

// Seal is [shard.Engine.Seal] for a queue anywhere. The seal follows the queue
// until unseal, which may be called after the queue was changed or dropped.
func (n *Node) Seal(at shard.Place, anyway bool) (unseal func(), err error) {
	n.proxying.Lock()
	outer := n.seals[at]
	n.seals[at] = true
	n.proxying.Unlock()
	unseal = func() {
		if outer {
			return
		}
		n.proxying.Lock()
		delete(n.seals, at)
		n.proxying.Unlock()
		_, _ = n.calls.unseal.AtOwner(context.Background(), at.Shard, at) // the queue may be gone, and a seal runs out
	}
	if _, err = n.calls.seal.AtOwner(context.Background(), at.Shard, placed[bool]{at, anyway}); err != nil {
		unseal()
		return nil, err
	}
	return unseal, nil
}
