package gateway

import (
	"context"
	"time"

	"github.com/sluice/sluice/gateway/cluster"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/remote"
)

type none = cluster.None

// calls are what one node asks of another. Rights are checked before, by the node that asks.
type calls struct {
	browse     cluster.QueueCall[queue.Browse, queue.Page]
	remove     cluster.QueueCall[removal, int]
	purge      cluster.QueueCall[none, int64]
	replay     cluster.QueueCall[uint64, none]
	resetStats cluster.QueueCall[none, none]
	settle     cluster.QueueCall[pulledAnswers, []queue.Receipt]
	sweep      cluster.QueueCall[queue.Sweep, uint64]
	promote    cluster.QueueCall[none, Promotion]
	extract    cluster.Call[extraction, queue.Excerpt]
	follow     cluster.Call[following, queue.Progress]

	yield     cluster.Call[yielding, yielded]
	apply     cluster.Call[shardOp, none]
	clients   cluster.Call[string, []heldSession]
	connected cluster.Call[none, map[string]int]
	alerts    cluster.Call[none, []postedAlert]
	census    cluster.Call[none, map[string]census]
	tallies   cluster.Call[string, map[string]WebhookStats]
	pushes    cluster.Call[none, map[queue.ID]*queue.SenderStats]
	bridges   cluster.Call[[]queue.ID, map[queue.ID]remote.Stats]
	subjects  cluster.Call[time.Time, map[uint64]bool]
}

// defineCalls names each, and the names are part of the protocol between releases.
func (b *broker) defineCalls() {
	const stored, atOnce = true, false
	n := b.node
	b.calls = calls{
		browse: cluster.DefineOnQueue(n, "browse", atOnce, func(q *queue.Queue, browse queue.Browse) (queue.Page, error) { return q.Browse(browse), nil }),
		remove: cluster.DefineOnQueue(n, "remove", stored, func(q *queue.Queue, r removal) (int, error) { return q.Remove(r.Locations, r.Cause), nil }),
		purge:  cluster.DefineOnQueue(n, "purge", stored, func(q *queue.Queue, _ none) (int64, error) { return q.Purge(), nil }),
		replay: cluster.DefineOnQueue(n, "replay", stored, func(q *queue.Queue, from uint64) (none, error) { return none{}, q.Replay(from) }),
		resetStats: cluster.DefineOnQueue(n, "reset-stats", stored, func(q *queue.Queue, _ none) (none, error) {
			q.ResetStats()
			return none{}, nil
		}),
		settle:  cluster.DefineOnQueue(n, "settle", stored, settlePulled),
		sweep:   cluster.DefineOnQueue(n, "sweep", atOnce, func(q *queue.Queue, s queue.Sweep) (uint64, error) { return q.Sweep(s), nil }),
		promote: cluster.DefineOnQueue(n, "promote", stored, promote),
		extract: cluster.Define(n, "extract", b.extract),
		follow:  cluster.Define(n, "follow", b.follow),

		yield:     define(n, "yield", b.yield),
		apply:     define(n, "apply", func(o shardOp) (none, error) { return none{}, b.engine.Apply(o.Shard, o.Op) }),
		clients:   define(n, "clients", func(tenant string) ([]heldSession, error) { return b.tenant(tenant).describeSessions(true), nil }),
		connected: define(n, "connected", b.countConnected),
		alerts:    define(n, "alerts", func(none) ([]postedAlert, error) { return b.alerts.list(), nil }),
		census:    define(n, "census", func(none) (map[string]census, error) { return b.count() }),
		tallies:   define(n, "tallies", func(tenant string) (map[string]WebhookStats, error) { return b.tenant(tenant).tallies(), nil }),
		pushes:    define(n, "pushes", func(none) (map[queue.ID]*queue.SenderStats, error) { return b.pushStats(), nil }),
		bridges:   define(n, "bridges", b.bridgeStats),
		subjects: define(n, "subjects", func(after time.Time) (map[uint64]bool, error) {
			b.subjects.mu.Lock()
			defer b.subjects.mu.Unlock()
			return b.neededSubjects(after), nil
		}),
	}
}

// define makes a call that needs to know nothing but its question.
func define[Q, A any](n *cluster.Node, name string, run func(Q) (A, error)) cluster.Call[Q, A] {
	return cluster.Define(n, name, func(_ context.Context, _ *cluster.Peer, question Q) (A, error) { return run(question) })
}
