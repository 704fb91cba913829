package queue

import (
	"errors"
	"slices"
	"time"
)

var errMoved = errors.New("the queue moved")

// lateAck is an ack that a crash may lose, and that its consumer would then repeat.
type lateAck struct {
	by *client
	*opened
}

// handOver moves the queue in good order, to a new node or back to the same one.
func (s *sim) handOver() {
	for s.flight != nil || s.q.Dirty() {
		s.stepCommit()
	}
	s.log("hand over")
	active, reshaping := s.q.owned(), s.reshaping
	claims := s.q.HandOver(errMoved)
	s.require(s.node.Pending() == 0 && !s.q.Dirty(), "a handover wrote")
	s.requireNodeEmpty()
	s.require(len(claims) == len(s.clients), "%d claims for %d consumers", len(claims), len(s.clients))
	for i, c := range s.clients {
		s.require(claims[i].Consumer == c.id && len(c.pulls) == 0, "%v is out of turn, or still waits", c)
		s.require(c.evicted == nil || c.puller && errors.Is(c.evicted, errMoved), "%v was unbound: %v", c, c.evicted)
	}
	clients := s.clients
	s.stored.config = s.config
	if s.chance(50) {
		s.now += 1000 + s.Int64N(int64(time.Millisecond))
		s.start(s.definition())
	} else {
		s.reopen(s.definition(), s.node.Load(0)[1])
	}
	s.resume(clients, claims, nil)
	for c, partitions := range active {
		if now := s.q.byID[c.id]; now != nil && !reshaping {
			kept := s.q.owned()[now]
			s.require(!slices.ContainsFunc(partitions, func(p int) bool { return !slices.Contains(kept, p) }), "c%d lost partitions", c.id)
		}
	}
}

// failOver loses the node. The consumers elsewhere say what they hold, and repeat their latest acks.
func (s *sim) failOver() {
	clients := slices.DeleteFunc(slices.Clone(s.clients), func(c *client) bool { return c.puller || s.chance(15) })
	repeated := slices.DeleteFunc(s.acks, func(a lateAck) bool { return !slices.Contains(clients, a.by) || s.chance(20) })
	for _, a := range repeated {
		a.by.open = append(a.by.open, a.opened)
	}
	var claims []Claim
	for _, c := range clients {
		c.open = slices.DeleteFunc(c.open, func(o *opened) bool { return o.batch == 0 })
		claim := Claim{Consumer: c.id, Options: c.options, Sink: c.sink(), Stopped: c.stopped}
		for _, o := range c.open {
			claim.Open = append(claim.Open, Open{Location: Location{o.log, o.receipt.Seq}, Attempt: o.receipt.Attempt})
			o.timeout, o.deadline = 0, 0
		}
		claim.Open = append(claim.Open, claim.Open[:s.IntN(len(claim.Open)+1)]...)
		s.Shuffle(len(claim.Open), func(i, j int) { claim.Open[i], claim.Open[j] = claim.Open[j], claim.Open[i] })
		claims = append(claims, claim)
	}
	s.clients, s.spent = nil, nil // their receipts stay good, and those acked may be so again
	s.restart()
	s.resume(clients, claims, repeated)
}

// resume requires that whatever a consumer holds, and the queue still has, is open at it as before.
func (s *sim) resume(clients []*client, claims []Claim, repeated []lateAck) {
	s.started()
	for _, m := range s.messages {
		m.at = nil
	}
	s.log("resume %v", clients)
	s.call().Resume(claims)
	s.reshaping = s.q.pinned
	s.balancedBy = s.now + int64(time.Second)
	for _, c := range clients {
		held := c.open
		c.open, c.below, c.activeAt = nil, 0, s.now
		if c.puller {
			c.evicted = nil
		}
		s.require(c.evicted == nil || !s.admits(c) || len(clients) > s.config.MaxConsumers, "%v was refused: %v", c, c.evicted)
		s.require(c.evicted != nil || c.puller || s.admits(c), "%v was not refused", c)
		for _, o := range held {
			m := s.find(o.source)
			if m == nil || m.dying || c.evicted != nil || c.puller && !s.bound(c) && len(clients) > s.config.MaxConsumers {
				s.require(!s.q.Settle(&Settlement{Receipt: o.receipt}), "%v settled %v, which it cannot have", c, o.held)
				continue
			}
			s.require(s.bound(c), "%v lost %v", c, m)
			s.reopened(c, o, m)
		}
		for _, o := range c.open {
			o.alone = o.suspect() && len(c.open) == 1
		}
		s.require(s.bound(c) || c.evicted != nil || c.stopped || c.puller, "%v is not bound", c)
	}
	for _, bound := range s.q.consumers {
		s.clients = append(s.clients, clients[slices.IndexFunc(clients, func(c *client) bool { return c.id == bound.id })])
	}
	for _, p := range s.q.layout().partitions {
		if p != nil && p.handoffAt != 0 && !slices.ContainsFunc(claims, func(c Claim) bool { return c.Partitions != nil }) {
			s.require(p.holder.stopped, "partition %d was taken from its holder", p.index)
		}
	}
	s.audit()
	for _, a := range repeated {
		if slices.Contains(a.by.open, a.opened) {
			s.settleOne(a.by, a.opened, Ack)
		}
	}
}

func (s *sim) reopened(c *client, o *opened, m *held) {
	f, open := s.q.byID[c.id].open[o.receipt.Seq]
	s.require(open && f.attempt == o.receipt.Attempt, "%v is no longer open at %v", m, c)
	s.require(o.deadline == 0 || f.deadline == o.deadline, "the deadline of %v moved", m)
	s.require(o.deadline != 0 || c.puller || f.timeout == int64(s.config.AckTimeout), "%v has the timeout %d", m, f.timeout)
	m.at, m.deliveries, m.due, m.mayBeFree = c, int(f.attempt), 0, true
	o.held, o.timeout, o.deadline, o.stray, o.partition = m, f.timeout, f.deadline, f.stray, s.partitionOf(m)
	o.blocks = s.config.Access == Grouped || c.options.Serial || m.failures > 0 || o.unnamed || o.stray
	c.open = append(c.open, o)
}
