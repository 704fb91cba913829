package shard

import "github.com/sluice/sluice/gateway/queue"

// Follow is [queue.Queue.Follow], stored, and within the room of the spool and of the queue's tenant.
func (e *Engine) Follow(at Place, u *queue.Update) (queue.Progress, error) {
	var needed int64
	for _, c := range u.Copies {
		needed += queue.Footprint(1, int64(c.Message.Size()))
	}
	return On(e, at, true, func(q *queue.Queue) (queue.Progress, error) {
		if e.slots[at.Queue].sealedUntil != 0 {
			return queue.Progress{}, ErrSealed
		}
		if room, errFull := e.roomFor(q.Tenant); needed > room {
			return queue.Progress{}, errFull
		}
		e.space.free -= needed
		return q.Follow(u)
	})
}
