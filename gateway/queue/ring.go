package queue

import "github.com/tidwall/btree"

// dropOldest removes the oldest message that is neither open, dying, nor in a QoS 2 exchange.
func (q *Queue) dropOldest() bool {
	if q.ring == nil {
		q.ring = btree.NewBTreeGOptions(ringsBefore, btree.Options{NoLocks: true})
		for _, t := range q.tracks {
			t.ringFrom = 0
			q.mayDrop(t, t.log.First())
		}
	}
	for {
		t, ok := q.ring.PopMin()
		if !ok {
			return false
		}
		from := t.ringFrom
		t.ringFrom = 0
		switch e := t.log.Seek(from); {
		case e == nil:
		case e.Seq > from: // another track may have an older one
			q.mayDrop(t, e.Seq)
		case e.IsOpen(), e.Message.QoS == 2 && q.owed(e):
			q.mayDrop(t, from+1)
		default:
			q.remove(t, e, overflowed)
			q.mayDrop(t, from+1)
			return true
		}
	}
}

// mayDrop says that t may hold a message at seq for the ring to drop.
func (q *Queue) mayDrop(t *track, seq uint64) {
	if q.ring == nil || t.role == limbo || t.replays() || t.ringFrom != 0 && t.ringFrom <= seq {
		return
	}
	q.ring.Delete(t)
	t.ringFrom = seq
	q.ring.Set(t)
}

func ringsBefore(a, b *track) bool {
	return a.ringFrom < b.ringFrom || a.ringFrom == b.ringFrom && a.log.ID < b.log.ID
}
