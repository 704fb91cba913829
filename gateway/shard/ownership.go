package shard

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/spool"
)

// ownership is which shards the engine runs.
type ownership struct {
	// expected shards are about to be gained, and early holds the words that came for them.
	owned, expected Set
	early           []Word
	// loaded has, by shard, the slots whose queues are made.
	loaded [spool.Shards]map[*slot]struct{}
}

// Tenure is a consumer's hold on a queue, which outlasts a move of the queue's shard.
type Tenure struct {
	Place
	queue.Claim
	// Answered were open, and Last settles them. The former owner may not have stored that.
	Answered []queue.Open
	Last     Word
}

// Inheritance is what the nodes have under way in some shards.
type Inheritance struct {
	Tenures []Tenure
	Seals   []Place
}

// Expect has the engine keep the words for some shards until it gains them.
// then runs on the loop, after the last word that strayed.
func (e *Engine) Expect(shards Set, then func()) error {
	return e.run(false, func() error {
		e.expected |= shards
		then()
		return nil
	})
}

// Gain loads the queues of expected shards, and runs them. What the spool holds
// for a queue that is not defined is removed, so the definitions must be current.
func (e *Engine) Gain(leases []spool.Lease, from Inheritance) error {
	usage, err := e.measure()
	if err != nil {
		return err
	}
	slices.SortFunc(from.Tenures, func(a, b Tenure) int { return cmp.Compare(a.Consumer, b.Consumer) })
	var gained Set
	err = e.run(false, func() error {
		e.space.set(usage, 0, e.node.History())
		for _, lease := range leases {
			gained |= Only(lease.Shard)
			e.shards[lease.Shard] = spool.Batch{Shard: lease.Shard, Token: lease.Token, Number: lease.Commits}
			e.node.Follow(lease.Epoch)
			e.idAbove(lease.Epoch)
		}
		return e.loadJournals(gained)
	})
	if err != nil {
		return err
	}
	// The loop serves its other shards between these, since each may have thousands of queues.
	for shard := range gained.All() {
		if err := e.run(false, func() error { e.adopt(shard, from); return nil }); err != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) adopt(shard spool.Shard, from Inheritance) {
	e.owned, e.expected = e.owned|Only(shard), e.expected&^Only(shard)
	e.suspectTickets(Only(shard))
	e.restore(shard)
	e.inherit(shard, from)
	early := e.early
	e.early = nil
	for _, w := range early {
		e.hear(w)
	}
}

func (e *Engine) restore(shard spool.Shard) {
	for id, saved := range e.node.Load(shard) {
		if s := e.slots[queue.ID(id)]; s != nil {
			e.load(s, queue.Restore(e.node, s.def, saved))
			s.stored = true
			e.touch(s)
		} else {
			queue.DropSaved(e.node, queue.ID(id), shard, saved)
			e.next.urgent = true
		}
	}
}

func (e *Engine) load(s *slot, q *queue.Queue) {
	if e.loaded[s.def.Shard] == nil {
		e.loaded[s.def.Shard] = map[*slot]struct{}{}
	}
	s.q, e.loaded[s.def.Shard][s] = q, struct{}{}
}

func (e *Engine) inherit(shard spool.Shard, from Inheritance) {
	byQueue := map[queue.ID][]*Tenure{}
	for i := range from.Tenures {
		if t := &from.Tenures[i]; t.Shard == shard {
			byQueue[t.Queue] = append(byQueue[t.Queue], t)
		}
	}
	for id, tenures := range byQueue {
		e.resume(e.queue(id), tenures)
	}
	for _, at := range from.Seals {
		if at.Shard != shard {
			continue
		}
		if s := e.queue(at.Queue); s != nil {
			e.seal(s)
		}
	}
}

// resume binds a queue's consumers again. s is nil if the queue is gone.
func (e *Engine) resume(s *slot, tenures []*Tenure) {
	// A message that one consumer gave back may be open at another since.
	open := map[uint64]bool{}
	for _, t := range tenures {
		for _, o := range t.Open {
			open[o.Seq] = true
		}
	}
	claims := make([]queue.Claim, len(tenures))
	for i, t := range tenures {
		if s == nil && t.Sink != nil {
			t.Sink.Unbound(errNoQueue)
		}
		t.Open = append(t.Open, slices.DeleteFunc(t.Answered, func(o queue.Open) bool { return open[o.Seq] })...)
		t.Last.Settlements = slices.DeleteFunc(t.Last.Settlements, func(s queue.Settlement) bool { return open[s.Receipt.Seq] })
		claims[i] = t.Claim
	}
	if s == nil {
		return
	}
	s.q.Resume(claims)
	for _, t := range tenures {
		e.hear(t.Last)
	}
	e.evict(s)
}

// Portion returns the first of some shards, as many as another node loads in a moment, and at least one.
func (e *Engine) Portion(shards Set) (Set, error) {
	const mostQueues = 2000
	var portion Set
	err := e.run(false, func() error {
		queues := 0
		for shard := range shards.All() {
			if queues += len(e.loaded[shard]); portion != 0 && queues > mostQueues {
				break
			}
			portion |= Only(shard)
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return portion, nil
}

// Shed stores what is under way in some shards, and forgets their queues. keep
// runs on the loop with their consumers, which are told nothing.
func (e *Engine) Shed(shards Set, keep func([]Tenure)) error {
	return e.run(false, func() error {
		e.settleCommits()
		if e.ctx.Err() != nil {
			return ErrUnavailable
		}
		e.owned, e.shedAfter = e.owned&^shards, e.countsBegun.Load()
		var tenures []Tenure
		for shard := range shards.All() {
			for s := range e.loaded[shard] {
				for _, claim := range s.q.HandOver(ErrMoved) {
					tenures = append(tenures, Tenure{Place: Place{s.def.ID, shard}, Claim: claim})
				}
				e.slots[s.def.ID] = &slot{def: s.def}
				e.retire(s)
			}
		}
		keep(tenures)
		e.retryAllParked()
		return nil
	})
}
