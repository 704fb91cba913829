package queue

import (
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
)

// fireTimers expires and releases the messages whose time has come, wherever they lie.
func (q *Queue) fireTimers() {
	now := q.env.Now
	for q.store.NextTimer != 0 && q.store.NextTimer <= now && !q.env.Tired() {
		timer, ok := q.store.TimerAfter(store.Timer{})
		q.store.NextTimer = timer.At
		if !ok || timer.At > now {
			return
		}
		q.touch()
		q.env.Spend()
		t := q.tracks[timer.Log]
		if t == nil {
			q.store.CancelTimer(timer)
			continue
		}
		// Stop short of the next block's turn, so that equal delays keep their order.
		through := now
		if next, ok := q.store.TimerAfter(timer); ok {
			through = max(timer.At, min(now, next.At-1))
		}
		t.log.Fire(timer, func(e *store.Entry) int64 { return q.visit(t, e, through) })
	}
}

// visit does what is due for e, and returns when it next needs a visit.
func (q *Queue) visit(t *track, e *store.Entry, through int64) int64 {
	switch {
	case q.overdue(e) && e.IsOpen():
		return q.env.Now + int64(time.Second) // in case it comes back, if only by a restart
	case q.expired(e):
		q.expire(t, e)
	case q.overdue(e): // it waits for its client, however long
	case e.Due != 0 && e.Due <= through:
		q.advance(t, e, 0)
	default:
		return e.Wake()
	}
	return 0
}

func (q *Queue) overdue(e *store.Entry) bool { return e.Expires != 0 && e.Expires <= q.env.Now }

func (q *Queue) expired(e *store.Entry) bool { return q.overdue(e) && !q.owed(e) }

// owed reports whether a session's client was sent e, and so must be sent it
// again. At QoS 2 it would otherwise keep the packet id, and take the next
// message that has it for a repeat [MQTT-4.3.3-7] [MQTT-4.4.0-1].
func (q *Queue) owed(e *store.Entry) bool {
	return q.Session && !q.Settings.shared() && e.Message.QoS > 0 && q.historyOf(e).deliveries > 0
}

func (q *Queue) expire(t *track, e *store.Entry) {
	q.totals.Expired++
	q.kill(t, e, message.Expired)
}

// embargoEnds is when the first message under the delivery delay is free, or 0.
func (q *Queue) embargoEnds() int64 {
	if t := q.findSide(embargo); t != nil && t.log.Count() > 0 {
		return int64(t.log.First()) + int64(q.Settings.DeliveryDelay)
	}
	return 0
}

func (q *Queue) liftEmbargo() {
	over := func() bool { return q.Settings.DeliveryDelay == 0 || q.embargoEnds() <= q.env.Now }
	for t := q.findSide(embargo); t != nil && t.log.Count() > 0 && over() && !q.env.Tired(); {
		// The read may show that the first message is later than was known.
		if e := t.log.Seek(t.log.First()); over() {
			q.advance(t, e, 0)
		}
	}
}

// kill sends a message that is not open towards the dead message queue.
func (q *Queue) kill(t *track, e *store.Entry, reason message.DeadReason) {
	s := q.Settings
	if s.DeadQueue == NoDeadQueue || s.RespectDMQEligible && !e.Message.DMQEligible || e.Replaced() {
		q.remove(t, e, causeOf(reason))
		return
	}
	history := q.historyOf(e)
	dead := e.Message.Died(message.Death{Reason: reason, From: q.Name, Failures: history.failures, LastError: history.lastError})
	q.take(t, e)
	q.put(q.sideTrack(limbo), store.Entry{Message: dead, Size: e.Size, Seq: e.Seq, Waited: e.Waited}, q.env.Stamp())
	q.dying = true
}
