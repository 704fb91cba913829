package gateway

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/btree"

	"github.com/sluice/sluice/gateway/cluster"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/outbox"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/gateway/units"
	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/topics"
)

const (
	defaultSessionQuota = 100_000_000
	// liveBudget bounds the messages that wait in memory for all connections together.
	liveBudget = 512 << 20
)

// Forever is the expiry of a session that never expires.
const Forever = time.Duration(math.MaxInt64)

// session is what the broker keeps under one MQTT client id.
type session struct {
	tenant *tenant
	id     string
	user   uint64
	// queue is 0 if the session ends with its connection, and so needs none.
	queue  queue.ID
	shard  spool.Shard
	owner  atomic.Pointer[Caller]
	client atomic.Pointer[Client]
	// overlaps says that it has had several subscriptions, which one topic may match.
	overlaps atomic.Bool
	// elsewhere says that its client is on another node.
	elsewhere atomic.Bool
	marks     marks

	// mu is held through a whole change, commit included, so the engine's loop never takes it.
	mu     sync.Mutex
	ended  bool
	expiry time.Duration
	// left is when its last connection ended, or 0 while it has one on node.
	left int64
	node uint64
	// due is its place in the agenda, or 0.
	due  int64
	will *Will
	// recorded says that the spool has its record, and unsaved that it has left since.
	recorded, unsaved bool
	subscriptions     map[string]*subscription
	weight            int
}

// Will is a message to publish for a connection that ends without withdrawing it.
type Will struct {
	Message *message.Message
	Delay   time.Duration
}

// tenantSessions is a tenant's sessions and shared subscriptions, and how topics lead to them.
type tenantSessions struct {
	// byID and groups are guarded by the lock of [sessions].
	byID   map[string]*session
	groups map[string]*group
	// stored subscriptions are matched before a publish's commit, and live ones after it.
	stored, live topics.Index[*subscription]
	shared       topics.Index[*group]
	// elsewhere leads to the nodes that have live ones.
	elsewhere topics.Index[*cluster.Peer]
	// subscribed rises after each addition to stored.
	subscribed atomic.Uint64
}

// sessions is what the sessions of all tenants share.
type sessions struct {
	// mu is taken after a session's own, and nothing waits while it is held.
	mu sync.Mutex
	// agenda holds the offline sessions that have a will to publish or an expiry.
	agenda  *btree.BTreeG[*session]
	byQueue map[queue.ID]*session

	budget outbox.Budget
	// stale says that rights or queues have changed under the sessions.
	stale chan struct{}

	sessionSettings, groupSettings *queue.Settings
}

func (all *sessions) init(quota int64) (err error) {
	all.stale, all.byQueue = make(chan struct{}, 1), map[queue.ID]*session{}
	all.agenda = btree.NewBTreeGOptions(func(a, b *session) bool {
		return cmp.Or(cmp.Compare(a.due, b.due), cmp.Compare(a.id, b.id), cmp.Compare(a.tenant.name, b.tenant.name)) < 0
	}, btree.Options{NoLocks: true})
	all.budget.Quota = cmp.Or(quota, defaultSessionQuota)
	all.budget.Limit = max(liveBudget, all.budget.Quota)

	config := queue.Defaults()
	config.Quota, config.Overflow, config.RejectOnDiscard = units.Size(all.budget.Quota), queue.OverflowRing, queue.RejectNever
	config.DeadQueue, config.RebalanceDelay = queue.NoDeadQueue, 0
	if all.sessionSettings, err = queue.Compile(config); err != nil {
		return err
	}
	config.Access, config.MaxConsumers = queue.RoundRobin, math.MaxInt32
	all.groupSettings, err = queue.Compile(config)
	return err
}

func (t *tenant) listSessions() []*session {
	t.b.sessions.mu.Lock()
	defer t.b.sessions.mu.Unlock()
	return slices.Collect(maps.Values(t.sessions.byID))
}

func (t *tenant) findSession(id string) *session {
	t.b.sessions.mu.Lock()
	defer t.b.sessions.mu.Unlock()
	return t.sessions.byID[id]
}

// name is what alerts call the session. No queue can have it.
func (s *session) name() string { return "session:" + s.id }

func (s *session) at() shard.Place { return shard.Place{Queue: s.queue, Shard: s.shard} }

// connected reports whether it has a client on any node.
func (s *session) connected() bool { return s.client.Load() != nil || s.elsewhere.Load() }

// depart notes that its client has gone.
func (s *session) depart() {
	s.left, s.node, s.unsaved = time.Now().UnixNano(), 0, true
	s.elsewhere.Store(false)
}

// enlist puts a new session in memory.
func (b *broker) enlist(s *session) {
	all := &b.sessions
	all.mu.Lock()
	defer all.mu.Unlock()
	s.tenant.sessions.byID[s.id] = s
	if s.queue != 0 {
		all.byQueue[s.queue] = s
		b.engine.Define(queue.Definition{ID: s.queue, Name: s.name(), Shard: s.shard, Settings: all.sessionSettings, Tenant: s.tenant.holdings, Session: true})
	}
}

// discard takes a session out of memory, with its queue.
func (b *broker) discard(s *session) {
	for _, sub := range s.subscriptions {
		b.forget(s, sub)
	}
	s.ended = true
	b.schedule(s)
	all := &b.sessions
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(s.tenant.sessions.byID, s.id)
	if s.queue != 0 {
		delete(all.byQueue, s.queue)
		b.engine.Drop(s.queue)
	}
}

// ownerOf returns the session's user as a caller, or nil if the user is gone.
func (b *broker) ownerOf(s *session) *Caller {
	if c := s.owner.Load(); c != nil && c.account.ctx.Err() == nil {
		return c
	}
	a := b.accountByID(s.user)
	if a == nil {
		return nil
	}
	c := &Caller{b: b, account: a, client: s.id}
	s.owner.Store(c)
	return c
}
