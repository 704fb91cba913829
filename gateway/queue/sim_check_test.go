package queue

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/partitions"
)

// items browses the queue, which may hold nothing but what the model does.
func (s *sim) items() map[*held]Item {
	items := map[*held]Item{}
	for _, item := range s.browse(Browse{Limit: pick(s, 3, 1000)}) {
		m := s.find(item.Message)
		_, twice := items[m]
		s.require(m != nil && !twice, "the queue holds m%s, which it should not", item.Message.Payload)
		items[m] = item
	}
	return items
}

// audit accepts what the queue removed by itself if a rule allows it, and
// compares the counts. It browses only at need, since that warms the cache.
func (s *sim) audit() {
	for _, c := range slices.Clone(s.clients) {
		if !s.bound(c) {
			idle := c.puller && (c.unnamed() || s.now >= c.activeAt+int64(30*time.Second))
			s.require(len(c.open) == 0 && (c.stopped || idle), "%v was unbound for no reason (%v)", c, c.evicted)
			s.giveBackAll(c, false)
		}
	}
	stats := s.q.Stats(false)
	dying, _ := s.sum(func(m *held) bool { return m.dying })
	doomed := slices.ContainsFunc(s.messages, func(m *held) bool { return m.doom != "" })
	if doomed || stats.Depth != int64(len(s.messages)) || stats.Dying != dying {
		s.reconcile(s.items())
	}
	s.totals.Expired, s.totals.Redelivered = stats.Expired, stats.Redelivered
	_, bytes := s.sum(all)
	s.require(stats.Totals == s.totals && stats.Bytes == bytes, "stats are %+v, not %+v and %d bytes", stats, s.totals, bytes)
	s.require(stats.Enqueued == stats.Depth+stats.Dequeued+stats.Dead+stats.Discarded-stats.Skipped, "stats do not add up: %+v", stats)
	s.require(min(stats.Pending, stats.Dispatched, stats.Delayed, stats.Dying) >= 0, "a stat is negative: %+v", stats)
	s.require(stats.Consumers == len(s.clients), "%d consumers, not %d", stats.Consumers, len(s.clients))
}

func (s *sim) reconcile(items map[*held]Item) {
	for _, m := range slices.Clone(s.messages) {
		mayDie := func(reason message.DeadReason) bool {
			if m.at != nil || m.dying || m.doom != "" {
				return reason == m.doom
			}
			return reason == message.Expired && s.expired(m) || reason == message.Exhausted && s.onlyOnce() && m.deliveries > 0
		}
		switch item, there := items[m]; {
		case !there:
			died := m.doom != "" || mayDie(message.Expired) || mayDie(message.Exhausted)
			s.require(died && s.discardsDead(m) || m.rivalled && m.at == nil && !m.dying, "%v is lost", m)
			s.log("%v is discarded", m)
			s.forget(m, &s.totals.Discarded)
		case item.State == Dying && !m.dying:
			death := item.Message.Dead
			s.require(mayDie(death.Reason) && !s.discardsDead(m), "%v died, as %s", m, death.Reason)
			s.require(death.Failures == m.failures && item.ExpiresAt == 0, "%v died after %d failures, not %d", m, death.Failures, m.failures)
			s.log("%v is dying: %s", m, death.Reason)
			m.dying, m.doom, m.due = true, "", 0
		default:
			s.require(m.doom == "", "%v should have died, as %s", m, m.doom)
			s.require(m.dying == (item.State == Dying), "%v came back to life", m)
		}
	}
}

// runAndCheck follows a run in the queue's own order: timeouts, removals, deliveries.
func (s *sim) runAndCheck() {
	before := s.q.served
	s.run()
	s.relaid = s.relaid || s.q.runs > 0
	for _, m := range s.messages {
		m.mayBeFree = m.mayBeFree || s.now >= cmp.Or(m.notBefore, m.arrived+int64(s.config.DeliveryDelay))
	}
	missed := false
	for _, c := range slices.Clone(s.clients) {
		missed = s.followTimeouts(c) || missed
	}
	if !slices.ContainsFunc(s.clients, func(c *client) bool { return len(c.open) > 0 }) {
		s.reshaping = false
	}
	s.audit()

	// The queue is asked what it sent, since max_redeliveries 0 hands that over only later.
	type sending struct {
		c *client
		f flight
	}
	sent := map[uint64]sending{}
	for _, c := range s.clients {
		for _, f := range s.q.byID[c.id].open {
			if f.number > before {
				sent[f.number] = sending{c, f}
			}
		}
	}
	for _, number := range slices.Sorted(maps.Keys(sent)) {
		s.send(sent[number].c, sent[number].f, missed)
	}
	s.checkHandovers()
	open, _ := s.sum(func(m *held) bool { return m.at != nil })
	s.require(s.q.Stats(false).Dispatched == open, "dispatched is not %d", open)
}

// followTimeouts reports whether c was unbound because its filter missed a message.
func (s *sim) followTimeouts(c *client) (missed bool) {
	overdue := slices.DeleteFunc(slices.Clone(c.open), func(o *opened) bool { return o.deadline == 0 || o.deadline > s.now })
	slices.SortFunc(overdue, func(a, b *opened) int { return cmp.Compare(a.receipt.Seq, b.receipt.Seq) })
	reason := ""
	if c.evicted != nil {
		reason = c.evicted.Error()
		s.log("%v is unbound: %s", c, reason)
	}
	switch {
	case strings.Contains(reason, "handoff_timeout") || c.puller && !s.bound(c) && len(overdue) < len(c.open):
		s.require(s.reshaping || s.config.Access == Exclusive || s.config.Access == Partitioned, "%v had no handoff to miss", c)
		s.require(len(c.open) > 0 && s.now >= c.open[0].sentAt+int64(shortestHandoff), "%v was unbound before handoff_timeout", c)
		s.giveBackAll(c, true)
	case c.puller:
		for _, o := range overdue {
			s.log("%v times out at %v", o.held, c)
			s.spent = append(s.spent, o.receipt)
			s.fail(c, o, 0)
		}
	case len(overdue) > 0:
		s.require(strings.Contains(reason, "ack_timeout"), "%v outstays ack_timeout", c)
		s.fail(c, overdue[0], 0)
		s.giveBackAll(c, true)
	case reason != "":
		s.require(c.colour != "" && s.ordered(), "%v was unbound: %s", c, reason)
		s.giveBackAll(c, false)
		return true
	}
	return false
}

func (s *sim) partitionOf(m *held) int { return partitions.Of(m.key, max(s.config.Partitions, 1)) }

func (s *sim) hasRoom(c *client) bool {
	return len(c.open) < min(s.config.MaxUnacked, cmp.Or(c.options.Window, 1000)) && !c.stopped &&
		!slices.ContainsFunc(c.open, func(o *opened) bool { return o.alone })
}

func (s *sim) resting(m *held) bool { return m.due > s.now }

// send checks everything that must hold of one delivery.
func (s *sim) send(c *client, f flight, unsure bool) {
	m := s.find(f.entry.Message)
	s.require(m != nil, "%v was sent m%s, which is not in the queue", c, f.entry.Message.Payload)
	s.log("send %v to %v, attempt %d", m, c, f.attempt)
	s.require(m.at == nil && !m.dying && m.stored, "%v is open, dead or not yet stored", m)
	s.require(s.config.Outgoing && s.hasRoom(c) && c.takes(m), "%v may not have %v", c, m)
	s.require(m.mayBeFree && !s.resting(m) && !s.expired(m), "%v is sent too early or too late", m)
	s.require(int(f.attempt) == m.deliveries+1 && (f.attempt == 1 || !s.onlyOnce()), "%v is on attempt %d after %d", m, f.attempt, m.deliveries)
	s.require(!m.suspect() || len(c.open) == 0, "the suspect %v joins others", m)
	if s.ordered() {
		s.checkKeyOrder(c, m)
	}
	if !unsure {
		s.checkPrecedence(c, m)
	}
	m.deliveries++
	m.at, m.due = c, 0
	o := &opened{
		held: m, receipt: Receipt{1, c.id, f.entry.Seq, f.attempt}, partition: s.partitionOf(m), sentAt: s.now, timeout: f.timeout,
		blocks: s.config.Access == Grouped || c.options.Serial || m.failures > 0, alone: m.suspect(), unnamed: c.unnamed(),
	}
	s.require(c.puller && o.timeout > 0 || o.timeout == int64(s.config.AckTimeout), "the ack timeout is %d", o.timeout)
	c.open = append(c.open, o)
}

func (s *sim) checkKeyOrder(c *client, m *held) {
	for _, other := range s.clients {
		for _, o := range other.open {
			s.require(o.gone || o.key != m.key || other == c && !o.blocks, "%v joins %v, of its key, at %v", m, o.held, other)
			s.require(s.config.Access == Grouped || other == c || o.stray || o.partition != s.partitionOf(m), "the partition of %v is open at %v", m, other)
		}
	}
	s.require(s.config.Access != Exclusive || c == s.owner(m, Stats{}), "%v is not first in line", c)
	inOrder := s.config.Type == Standard || s.config.Type == LastValue
	for _, h := range s.messages {
		if h.key == m.key && h != m && !h.dying {
			s.require(!s.resting(h), "%v passes the failed %v", m, h)
			s.require(!inOrder || h.n > m.n || h.at != nil || h.notBefore != 0 || m.notBefore != 0, "%v overtakes %v", m, h)
		}
	}
}

// checkPrecedence: nothing that is surely ready outranks m.
func (s *sim) checkPrecedence(c *client, m *held) {
	if s.restLimitReached() {
		return
	}
	for _, h := range s.messages {
		outranks := s.config.Type == Priority && h.priority > m.priority || s.config.Type == Sorted && h.rank < m.rank
		if !outranks || !h.stored || h.waited || h.at != nil || h.dying || s.resting(h) || s.expired(h) || s.onlyOnce() && h.deliveries > 0 {
			continue
		}
		s.require(!c.surelyTakes(h) || s.partitionOf(h) != s.partitionOf(m) || s.keyHeld(h), "%v goes before %v", m, h)
	}
}

func (s *sim) restLimitReached() bool {
	resting, _ := s.sum(s.resting)
	return resting >= int64(s.maxResting)
}

// keyHeld reports whether a failed or open message holds back m's key.
func (s *sim) keyHeld(m *held) bool {
	blocks := func(o *opened) bool { return (o.blocks || o.unnamed) && o.key == m.key }
	return s.ordered() && (slices.ContainsFunc(s.messages, func(h *held) bool { return h.key == m.key && s.resting(h) }) ||
		slices.ContainsFunc(s.clients, func(c *client) bool { return slices.ContainsFunc(c.open, blocks) }))
}

// checkHandovers: consumers get just what was sent, in order.
func (s *sim) checkHandovers() {
	for _, c := range s.clients {
		for _, batch := range c.received {
			s.batches++
			for _, d := range batch {
				i := slices.IndexFunc(c.open, func(o *opened) bool { return o.batch == 0 })
				s.require(i >= 0 && c.open[i].receipt == d.Receipt, "%v got m%s out of turn", c, d.Message.Payload)
				s.checkHandover(c, c.open[i], d)
			}
		}
		c.received = nil
		withheld := slices.ContainsFunc(c.open, func(o *opened) bool { return o.batch == 0 })
		s.require(!withheld || s.flight != nil || s.q.Urgent(), "%v waits for a commit that is not urgent", c)
	}
}

func (s *sim) checkHandover(c *client, o *opened, d Delivery) {
	o.batch, o.log = s.batches, d.Log
	if o.timeout > 0 {
		o.deadline = s.now + o.timeout
	}
	s.require(d.Key == o.key && d.Tag == o.tag && d.Ordinal == o.ordinal && d.ExpiresAt == o.expires && d.Message.ID == o.source.ID &&
		d.Message.Topic == o.source.Topic && max(int(d.Partition), 0) == o.partition, "%v arrives as %+v", o.held, d)
	if stored := s.stored.find(d.Message); s.onlyOnce() && stored != nil {
		s.require(stored.deliveries > 0, "a crash could deliver %v twice", o.held)
	}
	if c.unnamed() && s.ordered() {
		o.blocks = true
		for _, other := range c.open {
			s.require(s.reshaping || other.gone || other.key != o.key || other.batch == 0 || other.batch == o.batch, "the key of %v is open in two answers", o.held)
		}
	}
}

// owner returns the only client that may have m, or nil if any may.
func (s *sim) owner(m *held, stats Stats) *client {
	for i, c := range s.clients {
		if s.config.Access == Exclusive && !c.stopped ||
			s.config.Access == Partitioned && slices.Contains(stats.PerConsumer[i].Partitions, s.partitionOf(m)) {
			return c
		}
	}
	return nil
}

// checkAtRest holds once the queue has nothing more to do at this time.
func (s *sim) checkAtRest() {
	items, stats, states := s.items(), s.q.Stats(true), map[State]int64{}
	s.reconcile(items)
	var ready []*held
	for _, m := range s.messages {
		item := items[m]
		states[item.State]++
		s.checkItem(m, item)
		if item.State == Pending {
			ready = append(ready, m)
		}
	}
	s.require(stats.Pending == states[Pending] && stats.Dispatched == states[Dispatched] &&
		stats.Delayed == states[Delayed] && stats.Dying == states[Dying], "stats are %+v, but a browse finds %v", stats, states)
	s.require(stats.History == 0 || stats.Bytes+stats.HistoryBytes <= int64(s.config.Quota), "the history passes the quota: %+v", stats)
	s.require(stats.Dying == 0 || s.dying, "nobody was told of the dying messages")
	for i, m := range ready {
		s.require(!slices.ContainsFunc(ready[:i], func(h *held) bool { return s.sameValue(h, m) }), "%v is one of two values", m)
	}
	for _, c := range s.clients {
		for _, o := range c.open {
			s.require(o.batch != 0 && (o.deadline == 0 || o.deadline > s.now), "%v is stuck at %v", o.held, c)
		}
		s.require(!slices.ContainsFunc(c.pulls, func(p *pullCall) bool { return p.until <= s.now }), "a pull of %v is overdue", c)
		busy := len(c.open)+len(c.pulls) > 0
		s.require(busy || !c.stopped && !c.unnamed() && (!c.puller || s.now < c.activeAt+int64(30*time.Second)), "%v stays bound", c)
	}
	if !s.reshaping {
		s.checkBalance(stats)
		s.checkWorkConserved(ready, stats)
	}
}

func (s *sim) checkItem(m *held, item Item) {
	s.require((item.State == Dispatched) == (m.at != nil), "%v is %s", m, item.State)
	if m.dying {
		return
	}
	s.require(item.Deliveries == m.deliveries && item.Failures == m.failures && item.ExpiresAt == m.expires,
		"%v has %d deliveries and %d failures, not %d and %d", m, item.Deliveries, item.Failures, m.deliveries, m.failures)
	// A message that expired while it was open is looked at once a second.
	s.require(m.at != nil || !s.expired(m) || s.now < s.startedAt+int64(time.Second), "%v has not expired", m)
	const stampLead = 100_000 // stamps run a little ahead of a clock that stands still
	free := cmp.Or(m.notBefore, m.arrived+int64(s.config.DeliveryDelay)+stampLead)
	s.require(item.State != Delayed || s.resting(m) || m.waited && s.now < free, "%v is delayed for too long", m)
	s.require(item.State != Pending || m.mayBeFree && !s.resting(m), "%v is ready too early", m)
}

func (s *sim) checkBalance(stats Stats) {
	var counts []int
	total := 0
	for i, c := range s.clients {
		if n := len(stats.PerConsumer[i].Partitions); !c.stopped {
			counts, total = append(counts, n), total+n
		}
	}
	if len(counts) > 0 {
		s.require(total == s.config.Partitions, "consumers own %v partitions", counts)
		s.require(s.now < s.balancedBy || slices.Max(counts)-slices.Min(counts) <= 1, "consumers own %v partitions", counts)
	}
}

// checkWorkConserved: no consumer has room while a message that it may have is ready.
func (s *sim) checkWorkConserved(ready []*held, stats Stats) {
	if !s.config.Outgoing || s.restLimitReached() {
		return
	}
	suspects := slices.ContainsFunc(ready, (*held).suspect)
	for _, c := range s.clients {
		if !s.hasRoom(c) || c.puller && len(c.pulls) == 0 || suspects && len(c.open) > 0 {
			continue
		}
		for _, m := range ready {
			owner := s.owner(m, stats)
			handoff := owner != nil && slices.ContainsFunc(s.clients, func(other *client) bool {
				return other != c && slices.ContainsFunc(other.open, func(o *opened) bool { return !o.stray && o.partition == s.partitionOf(m) })
			})
			s.require(owner != nil && owner != c || handoff || !c.surelyTakes(m) || s.keyHeld(m), "%v has room, and %v is ready", c, m)
		}
	}
}
