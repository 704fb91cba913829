package shard

import (
	"time"

	"github.com/sluice/sluice/gateway/queue"
)

// reservationTime ends a reservation whose maker has gone.
const reservationTime = int64(5 * time.Second)

// reservation is the room that one trial holds, in queues and in the spool.
type reservation struct {
	until int64
	rooms map[room]int64
}

type room struct {
	in   *slot
	size int64
}

func (r *reservation) count(in *slot) (rooms int64) {
	for held, count := range r.rooms {
		if held.in == in {
			rooms += count
		}
	}
	return rooms
}

// countReserved adds rooms to what is set aside of the spool, and of their tenant's limit.
func (e *Engine) countReserved(held room, count int64) {
	footprint := queue.Footprint(count, count*held.size)
	e.node.Reserved += footprint
	if t := held.in.def.Tenant; t != nil {
		t.Reserved += footprint
	}
}

func (e *Engine) vacate(held room, count int64) {
	e.countReserved(held, -count)
	if s := held.in; !s.dropped {
		for range count {
			s.q.Unreserve(held.size)
		}
		s.reserved -= count
		e.touch(s)
	}
}

// redeem ends a reservation for the copies of some publishes, and prolongs it for the others.
func (e *Engine) redeem(id uint64, publishes []*Publish) {
	r := e.reservations[id]
	if r == nil {
		return
	}
	r.until = e.node.Now + reservationTime
	for _, p := range publishes {
		for _, t := range p.Targets {
			if held := (room{e.slots[t.Queue], int64(p.Message.Size())}); r.rooms[held] > 0 {
				r.rooms[held]--
				e.vacate(held, 1)
			}
		}
	}
}

// Release ends a trial's reservation, and counts a refusal for each mention of a queue.
func (e *Engine) Release(id uint64, refusers []queue.ID) {
	e.post(func() {
		e.release(id)
		for _, refuser := range refusers {
			if s := e.queue(refuser); s != nil {
				s.q.CountRefusal()
			}
		}
	})
}

func (e *Engine) release(id uint64) {
	r := e.reservations[id]
	if r == nil {
		return
	}
	delete(e.reservations, id)
	for held, count := range r.rooms {
		e.vacate(held, count)
	}
}

func (e *Engine) expireReservations() {
	for id, r := range e.reservations {
		if r.until < e.node.Now {
			e.release(id)
		}
	}
}
