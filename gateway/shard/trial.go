package shard

import (
	"errors"
	"slices"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
)

// Finding is what would become of a publish here.
type Finding struct {
	// Refusal, unless nil, comes with a Verdict and, if a queue is to blame, By.
	Refusal error `cbor:"-"`
	Verdict queue.Verdict
	By      queue.ID
	// Contested says that another trial holds the room that it lacks, so the refusal may not stand.
	Contested bool
	// Fresh says that a queue would store it, and Repeated that one has it already.
	Fresh, Repeated bool
	// Taken says that one of those is a named queue.
	Taken bool
	// Known is the first message of an Event that the ledger has seen.
	Known message.ID
	// Unretained says that there is no room for its Retained.
	Unretained bool
	// Takes is the bytes that it would add, and Room what all nodes may add together, before the trial.
	Takes, Room int64
	// TenantsRoom says that Room is what its tenant's limit leaves.
	TenantsRoom bool
}

// NoRoom is the refusal of more than Room.
func (f *Finding) NoRoom() error {
	if f.TenantsRoom {
		return errTenantFull
	}
	return errSpoolFull
}

// Try judges publishes that also go elsewhere, and stores nothing. It reserves
// room for those that would be admitted, until [Engine.Release] of id.
func (e *Engine) Try(id uint64, publishes []*Publish) ([]Finding, error) {
	e.noteArrival(publishes)
	for {
		var findings []Finding
		var counted <-chan struct{}
		err := e.run(false, func() error {
			switch {
			case slices.ContainsFunc(publishes, func(p *Publish) bool { return p.Shards()&^e.owned != 0 }):
				return ErrMoved
			case slices.ContainsFunc(publishes, e.awaitsCount):
				counted = e.counted
			default:
				findings = e.tryAll(id, publishes)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		if counted == nil {
			return findings, nil
		}
		select {
		case <-counted:
		case <-e.ctx.Done():
		}
	}
}

func (e *Engine) tryAll(id uint64, publishes []*Publish) []Finding {
	e.prefetch([]call{{publishes: publishes}})
	e.sendBackRivals(publishes)
	r := &reservation{until: e.node.Now + reservationTime, rooms: map[room]int64{}}
	e.reservations[id] = r
	findings, free := make([]Finding, len(publishes)), e.space.free
	for i, p := range publishes {
		f := e.try(p, r)
		takes := free - e.space.free
		e.space.free = free
		if !p.Moved {
			f.Takes = takes
		}
		room, errFull := e.roomFor(p.Tenant)
		f.Room, f.TenantsRoom = room, errors.Is(errFull, errTenantFull)
		findings[i] = f
	}
	for held, count := range r.rooms { // only now, since a finding's Room is that before the trial
		e.countReserved(held, count)
	}
	return findings
}

// sendBackRivals ends the wait of streams that would retain on the topics of a trial. They come again, and take their turn.
func (e *Engine) sendBackRivals(tried []*Publish) {
	if len(e.parked) == 0 {
		return
	}
	keys := map[string]bool{}
	for _, p := range tried {
		if p.Retained != nil {
			keys[p.Retained.Key] = true
		}
	}
	if len(keys) == 0 {
		return
	}
	for s := range e.parked {
		if slices.ContainsFunc(s.line[s.admitted:], func(p *Publish) bool { return p.Retained != nil && keys[p.Retained.Key] }) {
			s.stopped = ErrMoved
			e.proceed(s)
		}
	}
}

func (e *Engine) try(p *Publish, r *reservation) (f Finding) {
	var no refusal
	if p.Event != nil {
		f.Known, no = e.recall(p)
	}
	if no.err == nil && f.Known == (message.ID{}) {
		retains := p.Retained != nil
		no = e.judge(p)
		f.Unretained = retains && p.Retained == nil
	}
	if no.err != nil || f.Known != (message.ID{}) {
		f.Refusal, f.Verdict = no.err, no.verdict
		if no.by != nil {
			f.By, f.Contested = no.by.def.ID, no.by.q.OnlyReservationsBar(&p.Arrival) && no.by.reserved > r.count(no.by)
		}
		return f
	}
	for i, verdict := range e.verdicts {
		s := p.Targets[i].slot
		if verdict == queue.Skip {
			continue
		}
		f.Taken, f.Repeated = f.Taken || s.keepsEvents(), f.Repeated || verdict == queue.Duplicate
		if verdict == queue.Accept {
			f.Fresh = true
			s.q.Reserve(&p.Arrival)
			s.reserved++
			r.rooms[room{s, int64(p.Message.Size())}]++
		}
	}
	return f
}
