package queue

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway/message"
)

// model is what a queue should hold: a plain list, in order of arrival.
type model struct {
	config   Config
	messages []*held
	dedup    map[string]int64
	totals   Totals
	blocked  bool
	// relaid: the number of partitions has changed at some time, or a sorted queue made runs.
	relaid bool
}

// held is an accepted message.
type held struct {
	source            *message.Message
	n, rank, priority int
	key, colour, tag  string
	ordinal           uint16

	arrived, expires int64
	// notBefore ends its own delay. waited: it had a delay of either kind.
	// mayBeFree: that has been over at some time.
	notBefore         int64
	waited, mayBeFree bool

	deliveries, failures, losses int
	due                          int64
	at                           *client

	flushed, stored bool
	// rivalled: a newer value of its key may have replaced it.
	rivalled bool
	// doom is why it must have died by the next audit.
	doom        message.DeadReason
	dying, gone bool
}

func (m *held) String() string { return fmt.Sprintf("m%d", m.n) }

func (m *held) suspect() bool { return m.losses >= 2 }

// opened is a message at a consumer.
type opened struct {
	*held
	receipt           Receipt
	partition         int
	sentAt            int64
	timeout, deadline int64
	// blocks: no other message of its key may follow it. alone: none at all.
	blocks, alone bool
	// unnamed: it blocks once its pull is answered.
	unnamed bool
	// stray: its partition was resumed at another consumer.
	stray bool
	log   uint32
	// batch numbers the call that handed it over, and is 0 until then.
	batch int
}

func (m *model) clone() model {
	c := *m
	c.dedup, c.messages = maps.Clone(m.dedup), make([]*held, len(m.messages))
	for i, h := range m.messages {
		c.messages[i] = new(*h)
	}
	return c
}

func (m *model) find(msg *message.Message) *held {
	n, _ := strconv.Atoi(strings.TrimSpace(string(msg.Payload)))
	if i, ok := slices.BinarySearchFunc(m.messages, n, func(h *held, n int) int { return h.n - n }); ok {
		return m.messages[i]
	}
	return nil
}

func (m *model) forget(h *held, counter *int64) {
	h.gone = true
	m.messages = slices.DeleteFunc(m.messages, func(o *held) bool { return o == h })
	*counter++
}

func (m *model) sum(counts func(*held) bool) (messages, bytes int64) {
	for _, h := range m.messages {
		if counts(h) {
			messages, bytes = messages+1, bytes+int64(h.source.Size())
		}
	}
	return messages, bytes
}

func all(*held) bool { return true }

func (m *model) within(messages, bytes int64) bool {
	return bytes <= int64(m.config.Quota) && (m.config.MaxMessages == 0 || messages <= m.config.MaxMessages)
}

func (m *model) sameValue(a, b *held) bool {
	if m.config.LastValueKey != "" {
		return a.rank == b.rank
	}
	return m.config.Type == LastValue && a.key == b.key
}

func (m *model) ordered() bool { return m.config.Access != RoundRobin }

func (m *model) onlyOnce() bool {
	return m.config.MaxRedeliveries != nil && *m.config.MaxRedeliveries == 0
}

func (m *model) discardsDead(h *held) bool {
	return m.config.DeadQueue == NoDeadQueue || m.config.RespectDMQEligible && !h.source.DMQEligible
}

func (s *sim) expired(m *held) bool { return m.expires != 0 && m.expires <= s.now }

// wantVerdict follows the table of settings. Whether a last-value arrival
// finds room by replacing another is left to the queue, within the quota.
func (s *sim) wantVerdict(m *held, a *Arrival, got Verdict) Verdict {
	c, size := s.config, int64(m.source.Size())
	depth, bytes := s.sum(all)
	refusal := func(v Verdict) Verdict {
		if a.Unheard || !a.Moved && c.RejectOnDiscard == RejectNever {
			return Skip
		}
		return v
	}
	switch {
	case a.Dedup != "" && s.dedupWindow(a) > 0 && s.dedup[a.Dedup] > s.now:
		return Duplicate
	case !c.Incoming && !a.Moved && c.RejectOnDiscard == RejectWhenEnabled:
		return Skip
	case !c.Incoming:
		return refusal(Refuse)
	case size > int64(c.Quota):
		return refusal(Never)
	case c.LowPriorityLimit != nil && depth >= *c.LowPriorityLimit && m.priority < c.LowPriorityBelow:
		return refusal(Refuse)
	}
	fits := s.within(depth+1, bytes+size)
	if c.Overflow == OverflowRing {
		fixed, fixedBytes := s.sum(func(h *held) bool { return h.at != nil || h.dying })
		fits = s.within(fixed+1, fixedBytes+size)
	} else if !fits && slices.ContainsFunc(s.messages, func(h *held) bool {
		return s.sameValue(h, m) && h.at == nil && !h.dying && s.within(depth, bytes+size-int64(h.source.Size()))
	}) {
		fits = got == Accept || got == Hold && !s.q.blocked
	}
	if c.Overflow == OverflowBlock && !a.Unheard {
		s.blocked = !fits || s.blocked && (bytes*5 > int64(c.Quota)*4 || c.MaxMessages > 0 && depth*5 > c.MaxMessages*4)
		if s.blocked {
			return Hold
		}
	}
	if !fits {
		return refusal(Refuse)
	}
	return Accept
}

func (s *sim) arrive(m *held, a *Arrival, verdict Verdict) {
	want := s.wantVerdict(m, a, verdict)
	s.require(verdict == want, "%v got verdict %d, not %d", m, verdict, want)
	switch verdict {
	case Accept:
		s.accept(m, a)
	case Duplicate:
		s.totals.Duplicates++
	case Skip:
		s.totals.Skipped++
		s.totals.Discarded++
	default:
		s.totals.Refused++
	}
	s.audit()
}

func (s *sim) accept(m *held, a *Arrival) {
	c, ttl := s.config, time.Duration(0)
	if c.RespectTTL && m.source.TTL > 0 {
		ttl = max(m.source.TTL, c.MinTTL.Std())
	}
	if c.MaxTTL > 0 && (ttl == 0 || ttl > c.MaxTTL.Std()) {
		ttl = c.MaxTTL.Std()
	}
	if ttl > 0 {
		m.expires = s.now + int64(ttl)
	}
	if m.source.Delay > 0 && !a.Moved && !s.session {
		m.notBefore = s.now + int64(max(m.source.Delay, c.DeliveryDelay.Std()))
	}
	m.tag, m.mayBeFree = a.Tag, m.notBefore == 0 && c.DeliveryDelay == 0
	m.waited = !m.mayBeFree || slices.ContainsFunc(s.messages, func(h *held) bool { return h.waited && h.notBefore == 0 })
	for _, h := range s.messages {
		if s.sameValue(h, m) && !h.dying {
			h.rivalled = true
		}
	}
	s.messages = append(s.messages, m)
	s.totals.Enqueued++
	if s.session {
		m.ordinal = uint16(s.totals.Enqueued)
	}
	if a.Dedup != "" && s.dedupWindow(a) > 0 {
		s.dedup[a.Dedup] = s.now + s.dedupWindow(a)
	}
	if c.Overflow == OverflowRing && !s.within(s.sum(all)) {
		s.checkRing(m)
	}
	s.audit()
	s.require(s.within(s.sum(all)), "accepting %v broke the limits", m)
}

// checkRing: ring drops the oldest that are not open, and no more than it must.
// A message that moved inside the queue counts as having arrived then.
func (s *sim) checkRing(arrival *held) {
	items := s.items()
	var kept, last *held
	for _, m := range slices.Clone(s.messages) {
		switch _, there := items[m]; {
		case there && m.at == nil && !m.dying && !m.waited && kept == nil:
			kept = m
		case !there && !m.rivalled:
			s.require(m.at == nil && !m.dying && m != arrival, "ring dropped %v", m)
			s.require(kept == nil || s.relaid, "ring dropped %v before %v", m, kept)
			s.forget(m, &s.totals.Discarded)
			if last == nil || m.source.Size() > last.source.Size() {
				last = m
			}
		}
	}
	if depth, bytes := s.sum(all); last != nil {
		s.require(!s.within(depth+1, bytes+int64(last.source.Size())), "ring dropped more than it had to")
	}
}

func (s *sim) admits(c *client) bool {
	return (!c.options.AutoAck || s.config.AllowQoS0) && (!c.ranked || !s.ordered())
}

func (s *sim) bound(c *client) bool { return s.q.byID[c.id] != nil }

func (s *sim) join(c *client, err error) {
	s.require((err == nil) == (s.admits(c) && len(s.clients) < s.config.MaxConsumers), "binding %v gave %v", c, err)
	if err == nil {
		s.clients = append(s.clients, c)
		s.balancedBy, c.activeAt = s.now+int64(time.Second), s.now
	}
}

func (c *client) takes(m *held) bool {
	return (c.colour == "" || c.colour == m.colour) && (!c.ranked || m.rank > 2)
}

func (c *client) surelyTakes(m *held) bool {
	return c.takes(m) && (c.below == 0 || m.source.Size() < c.below)
}

// close ends a flight, and reports whether its message is still in the queue.
func (s *sim) close(c *client, o *opened) bool {
	c.open = slices.DeleteFunc(c.open, func(other *opened) bool { return other == o })
	o.at = nil
	return !o.gone
}

func (s *sim) backoff(m *held, atLeast time.Duration) {
	wait := float64(s.config.RedeliveryDelay)
	for range m.failures - 1 {
		wait *= s.config.RedeliveryMultiplier
	}
	m.due = s.now + max(int64(min(wait, float64(s.config.RedeliveryMaxDelay))), int64(atLeast))
}

func (s *sim) cameBack(m *held) {
	most := s.config.MaxRedeliveries
	if s.expired(m) {
		m.doom = message.Expired
	} else if most != nil && m.failures > *most || s.onlyOnce() && m.deliveries > 0 {
		m.doom = message.Exhausted
	}
}

func (s *sim) fail(c *client, o *opened, retryAfter time.Duration) {
	if s.close(c, o) {
		o.failures++
		s.backoff(o.held, retryAfter)
		s.cameBack(o.held)
	}
}

func (s *sim) unsend(c *client, o *opened) {
	if s.close(c, o) {
		o.deliveries--
		s.cameBack(o.held)
	}
}

func (s *sim) settled(c *client, o *opened, settlement Settlement) {
	c.activeAt = s.now
	switch settlement.Outcome {
	case Ack:
		if s.close(c, o) {
			s.forget(o.held, &s.totals.Dequeued)
		}
	case Fail:
		s.fail(c, o, settlement.RetryAfter)
	case Reject:
		if s.close(c, o) {
			o.failures++
			o.doom = message.Rejected
		}
	case Extend:
		if o.timeout > 0 {
			o.deadline = s.now + o.timeout
		}
		return
	case Unsent:
		s.unsend(c, o)
		return // its receipt may come again
	case TooLarge:
		s.tooLarge(c, o)
		return
	}
	s.spent = append(s.spent, o.receipt)
}

func (s *sim) tooLarge(c *client, o *opened) {
	other := func(takes func(*client, *held) bool) bool {
		return slices.ContainsFunc(s.clients, func(x *client) bool { return x != c && !x.stopped && takes(x, o.held) })
	}
	if o.gone {
		s.close(c, o)
		return
	}
	// What a consumer could not take is forgotten when the queue is reshaped.
	item, there := s.items()[o.held]
	unsure := s.reshaping || other((*client).takes) && !other((*client).surelyTakes)
	oversized := !there || item.State == Dying && item.Message.Dead.Reason == message.Oversized
	if s.ordered() || unsure && oversized || !unsure && !other((*client).takes) {
		s.close(c, o)
		o.doom = message.Oversized
		return
	}
	if size := o.source.Size(); c.below == 0 || size < c.below {
		c.below = size
	}
	s.unsend(c, o)
}

// giveBackAll unbinds a client. This is the poison rule.
func (s *sim) giveBackAll(c *client, lost bool) {
	s.clients = slices.DeleteFunc(s.clients, func(o *client) bool { return o == c })
	for _, o := range slices.Clone(c.open) {
		s.spent = append(s.spent, o.receipt)
		switch {
		case o.batch == 0:
			s.unsend(c, o)
		case lost && o.alone:
			s.fail(c, o, 0)
		case s.close(c, o):
			if lost && !s.session {
				o.losses++
				if o.suspect() {
					s.backoff(o.held, 0)
				}
			}
			s.cameBack(o.held)
		}
	}
}
