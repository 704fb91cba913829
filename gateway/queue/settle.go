package queue

import (
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
)

// maxReason is how much of a failure's description is kept.
const maxReason = 512

// PulledBy reports whether a receipt's consumer is one of user's that pull.
func (q *Queue) PulledBy(r Receipt, user uint64) bool {
	c := q.byID[r.Consumer]
	return r.Queue == q.ID && c != nil && c.sink == nil && c.User == user
}

// Settle answers a delivery. It returns false if the receipt is stale.
func (q *Queue) Settle(s *Settlement) bool {
	c, seq := q.byID[s.Receipt.Consumer], s.Receipt.Seq
	if c == nil {
		return false
	}
	f, ok := c.open[seq]
	if !ok || f.attempt != s.Receipt.Attempt {
		return false
	}
	switch s.Outcome {
	case Ack:
		q.land(c, seq, f, Ack, "", func(t *track, e *store.Entry) {
			q.keep(t, e)
			q.remove(t, e, Dequeued)
			c.dequeued++
		})
	case Fail:
		q.fail(c, seq, s.Reason, s.RetryAfter)
	case Reject:
		q.land(c, seq, f, Reject, s.Reason, func(t *track, e *store.Entry) {
			q.record(t, e, q.failed(e, s.Reason))
			q.kill(t, e, message.Rejected)
		})
	case Extend:
		q.restartTimeout(c, seq)
	case Unsent:
		q.land(c, seq, f, Unsent, "", q.putBackUnsent)
	case TooLarge:
		q.land(c, seq, f, TooLarge, "", func(t *track, e *store.Entry) { q.tooLarge(c, t, e) })
	}
	if c.sink == nil {
		q.notePull(c)
	}
	q.unbindIfDone(c)
	return true
}

// Received acks a session's message even if the receipt is stale. Its client has said that it has
// the message and will be told to release it, so another delivery would pass for a new one.
func (q *Queue) Received(r Receipt) {
	if q.Settle(&Settlement{Receipt: r, Outcome: Ack}) {
		return
	}
	for _, log := range slices.Collect(maps.Keys(q.tracks)) {
		q.Remove([]Location{{log, r.Seq}}, Dequeued)
	}
}

func (q *Queue) restartTimeout(c *consumer, seq uint64) {
	if f := c.open[seq]; f.timeout > 0 {
		f.deadline = q.env.Now + f.timeout
		c.open[seq] = f
		q.setDeadline(c, f.deadline)
	}
}

// land ends a flight. Unless the message was removed meanwhile, then decides
// what becomes of it, while its key is still blocked. The outcome and reason are for its trace.
func (q *Queue) land(c *consumer, seq uint64, f flight, outcome Outcome, reason string, then func(*track, *store.Entry)) {
	e, p := f.entry, f.track.partition
	delete(c.open, seq)
	q.countHeld(c, -int64(e.Size))
	c.alone = false
	q.flights--
	e.Close()
	if !e.Gone() {
		q.countOpen(f.track, -1, e)
		q.mayDrop(f.track, seq)
		then(f.track, e)
	}
	if q.traces(e.Message) {
		q.traceFlight(c, f, Event{Step: Settled, Outcome: outcome, Reason: reason})
	}
	q.unblock(f.hold)
	if !f.stray {
		p.open--
	}
	if p.open == 0 && p.owner != c {
		p.handoffAt = 0
		q.offer(p)
	}
	q.list(c)
}

// putBack makes a message that was open wait again, at once or when it is due.
func (q *Queue) putBack(t *track, e *store.Entry, history past) {
	switch {
	case e.Replaced():
		q.remove(t, e, replaced)
	case q.expired(e):
		q.record(t, e, history)
		q.expire(t, e)
	case q.exhausted(history):
		q.record(t, e, history)
		q.kill(t, e, message.Exhausted)
	default:
		q.record(t, e, history)
		if history.due == 0 {
			q.requeue(t, q.positionOf(t, e))
		}
	}
}

func (q *Queue) exhausted(history past) bool {
	most := q.Settings.MaxRedeliveries
	return most != nil && (history.failures > *most || *most == 0 && history.deliveries > 0)
}

func (q *Queue) putBackUnsent(t *track, e *store.Entry) {
	history := q.historyOf(e)
	history.deliveries--
	q.putBack(t, e, history)
}

// failed returns e's past with one more failure.
func (q *Queue) failed(e *store.Entry, reason string) past {
	history := q.historyOf(e)
	history.failures++
	history.lastError = strings.ToValidUTF8(strings.Clone(reason[:min(len(reason), maxReason)]), "")
	return history
}

// backoff returns when a message that has failed so often is due.
func (q *Queue) backoff(failures int, atLeast time.Duration) int64 {
	s := q.Settings
	delay := float64(s.RedeliveryDelay) * math.Pow(s.RedeliveryMultiplier, float64(min(max(failures-1, 0), 200)))
	if wait := max(time.Duration(min(delay, float64(s.RedeliveryMaxDelay))), atLeast); wait > 0 {
		return q.env.Now + int64(wait)
	}
	return 0
}

func (q *Queue) fail(c *consumer, seq uint64, reason string, retryAfter time.Duration) {
	q.land(c, seq, c.open[seq], Fail, reason, func(t *track, e *store.Entry) {
		history := q.failed(e, reason)
		history.due = q.backoff(history.failures, retryAfter)
		q.putBack(t, e, history)
	})
}

// giveBack takes an open message from a consumer that is leaving. A loss
// counts as the message's failure only if nothing else was open with it.
func (q *Queue) giveBack(c *consumer, seq uint64, lost bool) {
	if f := c.open[seq]; f.number > c.handed {
		q.land(c, seq, f, Unsent, "", q.putBackUnsent)
		return
	}
	if lost && c.alone {
		q.fail(c, seq, "its consumer was lost while it had nothing else open", 0)
		return
	}
	q.land(c, seq, c.open[seq], Unsent, "", func(t *track, e *store.Entry) {
		history := q.historyOf(e)
		if lost && !q.Session {
			history.losses++
			if history.suspect() {
				history.due = q.backoff(history.failures, 0)
			}
		}
		q.putBack(t, e, history)
	})
}

// tooLarge leaves a message to the other consumers if one of them may get it.
func (q *Queue) tooLarge(c *consumer, t *track, e *store.Entry) {
	other := func(o *consumer) bool { return o != c && !o.stopped && o.audience.takes(e) }
	if q.Settings.keyed() || !slices.ContainsFunc(q.consumers, other) {
		q.kill(t, e, message.Oversized)
		return
	}
	if below := c.audience.below; below == 0 || e.Size < below {
		q.leaveAudience(c)
		q.joinAudience(c, e.Size)
	}
	q.putBackUnsent(t, e)
}
