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
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/outbox"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/gateway/units"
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
	owner  atomic.Pointer[Caller]
	client atomic.Pointer[Client]
	// overlaps says that it has had several subscriptions, which one topic may match.
	overlaps atomic.Bool
	// marks numbers a persistent session's open QoS 2 exchanges in order. While
	// it has a client, they belong to the engine's loop.
	marks map[Mark]uint64

	// mu is held through a whole change, commit included, so the engine's loop never takes it.
	mu     sync.Mutex
	ended  bool
	expiry time.Duration
	// left is when its last connection ended, or 0 while it has one.
	left int64
	// due is its place in the agenda, or 0.
	due  int64
	will *Will
	// recorded says that the spool has its record.
	recorded      bool
	subscriptions map[string]*subscription
	weight        int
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
	// subscribed rises after each addition to stored.
	subscribed atomic.Uint64
}

// sessions is what the sessions of all tenants share.
type sessions struct {
	// mu is taken after a session's own, and nothing waits while it is held.
	mu sync.Mutex
	// agenda holds the offline sessions that have a will to publish or an expiry.
	agenda *btree.BTreeG[*session]

	budget outbox.Budget
	// stale says that rights or queues have changed under the sessions.
	stale chan struct{}

	sessionSettings, groupSettings *queue.Settings
}

func (all *sessions) init(quota int64) (err error) {
	all.stale = make(chan struct{}, 1)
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

func (b *broker) defineSession(s *session) queue.Definition {
	return queue.Definition{ID: s.queue, Name: s.name(), Shard: shard.Of(s.id), Settings: b.sessions.sessionSettings, Tenant: s.tenant.holdings, Session: true}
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

// after returns when a wait that began as the session went offline is over.
func (s *session) after(wait time.Duration) int64 {
	return s.left + min(int64(wait), math.MaxInt64-s.left)
}

// schedule keeps the session's place in the agenda true.
func (b *broker) schedule(s *session) {
	var due int64
	if wait := s.expiry; s.left != 0 && !s.ended {
		if s.will != nil {
			wait = min(wait, s.will.Delay)
		}
		if wait != Forever {
			due = s.after(wait)
		}
	}
	if due == s.due {
		return
	}
	all := &b.sessions
	all.mu.Lock()
	defer all.mu.Unlock()
	if s.due != 0 {
		all.agenda.Delete(s)
	}
	if s.due = due; due != 0 {
		all.agenda.Set(s)
	}
}

// attend does what is due for a session that is offline.
func (b *broker) attend(s *session) error {
	if s.ended || s.left == 0 {
		return nil
	}
	defer b.schedule(s)
	switch now := time.Now().UnixNano(); {
	case s.after(s.expiry) <= now || b.ownerOf(s) == nil:
		return b.endSession(s)
	case s.will != nil && s.after(s.will.Delay) <= now:
		will := s.will
		s.will = nil
		return b.publishWill(s, will, shard.Change{Records: []shard.Record{s.record()}})
	}
	return nil
}

// endSession ends a session that has no client, and publishes its will if it still has one [MQTT-3.1.2-8].
func (b *broker) endSession(s *session) error {
	var gone shard.Change
	for _, sub := range s.subscriptions {
		gone.Records = append(gone.Records, b.forget(s, sub)...)
	}
	for mark := range s.marks {
		gone.Records = append(gone.Records, s.markRecord(mark, 0))
	}
	if s.queue != 0 {
		gone.Drop = []shard.Drop{{Queue: s.queue, Force: true}}
	}
	if s.recorded {
		gone.Records = append(gone.Records, shard.Record{Table: s.table(sessionsTable), Key: s.ownKey()})
	}
	var err error
	if s.will != nil {
		err = b.publishWill(s, s.will, gone)
	} else if s.recorded {
		err = b.engine.Change(gone).Wait()
	}
	s.ended = true
	b.schedule(s)
	b.sessions.mu.Lock()
	defer b.sessions.mu.Unlock()
	delete(s.tenant.sessions.byID, s.id)
	return err
}

// publishWill publishes under the rights that the user has now. The change,
// which forgets the will, is never stored before the will's message.
func (b *broker) publishWill(s *session, will *Will, forget shard.Change) error {
	owner, pub := b.ownerOf(s), &Publication{Message: will.Message, Unheard: true}
	if owner == nil {
		return b.engine.Change(forget).Wait()
	}
	publisher := owner.NewPublisher(Answered, func([]*Publication) {})
	if err := publisher.Publish([]*Publication{pub}); err != nil {
		return err
	}
	err := b.engine.Change(forget).Wait()
	if publisher.Drain(); err == nil && pub.Err != nil {
		s.tenant.log.Warn("a will was refused", "client", s.id, "reason", pub.Err)
	}
	return err
}

// keepSessions is the one goroutine that serves every offline session.
func (b *broker) keepSessions() {
	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	for {
		select {
		case <-b.engine.Context().Done():
			return
		case <-b.sessions.stale:
			for _, t := range b.tenants.list() {
				b.visit(t.listSessions(), b.review)
			}
		case now := <-ticker.C:
			for _, t := range b.tenants.list() {
				t.retained.Expire(now.UnixNano(), b.storeLater)
			}
			b.visit(b.sessions.dueBy(now.UnixNano()), b.attend)
		}
	}
}

func (all *sessions) dueBy(now int64) (due []*session) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.agenda.Scan(func(s *session) bool {
		if s.due <= now {
			due = append(due, s)
		}
		return s.due <= now
	})
	return due
}

// visit works on many sessions at once, so that they share commits.
func (b *broker) visit(list []*session, work func(*session) error) {
	var workers errgroup.Group
	workers.SetLimit(256)
	for _, s := range list {
		workers.Go(func() error {
			s.mu.Lock()
			defer s.mu.Unlock()
			return work(s)
		})
	}
	_ = workers.Wait() // work fails only as the broker ends
}

// reviewSoon has every session checked against the catalogue. Until then, the
// check of each delivery keeps a right that was taken away from being used.
func (all *sessions) reviewSoon() {
	select {
	case all.stale <- struct{}{}:
	default:
	}
}

func (b *broker) review(s *session) error {
	owner, client := b.ownerOf(s), s.client.Load()
	if s.ended || owner == nil {
		return b.attend(s)
	}
	var records []shard.Record
	for _, sub := range s.subscriptions {
		if sub.group == nil {
			continue
		}
		err := owner.standing().checkGroup(sub.filter)
		if err == nil && client != nil {
			err = client.attach(sub)
		}
		if err == nil {
			continue
		}
		s.tenant.log.Warn("a subscription was removed", "client", s.id, "filter", sub.text, "reason", err)
		if client != nil {
			client.peer.End(err)
		}
		records = append(records, b.forget(s, sub)...)
	}
	return b.store(records)
}

func (b *broker) store(records []shard.Record) error {
	if len(records) == 0 {
		return nil
	}
	return b.engine.Change(shard.Change{Records: records}).Wait()
}

func (b *broker) storeLater(records []shard.Record) { b.engine.Change(shard.Change{Records: records}) }
