package queue

import (
	"math"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
)

// Verdict is a queue's answer to an arrival.
type Verdict uint8

// The verdicts.
const (
	// Accept: there is room.
	Accept Verdict = iota
	// Duplicate: the queue has had this message.
	Duplicate
	// Skip: this queue goes without it, and others may have it.
	Skip
	// Refuse: no queue may have it, though there may be room later.
	Refuse
	// Hold: as Refuse, but the queue wants the publisher to wait.
	Hold
	// Never: as Refuse, but waiting cannot help.
	Never
)

// Admit decides on an arrival and, unless it accepts or skips it, says why
// not. The driver asks every queue that a publish reaches, and then calls
// [Queue.Enqueue] on each or [Queue.CountRefusal] on the one that refused.
func (q *Queue) Admit(a *Arrival) (Verdict, error) {
	verdict, err := q.judge(a)
	if err != nil && a.Promised {
		return Accept, nil
	}
	return verdict, err
}

// Reserve counts an accepted arrival against quota and max_messages until
// [Queue.Unreserve]. A ring, which makes its own room, pays no heed. It is never stored.
func (q *Queue) Reserve(a *Arrival) {
	q.reserved++
	q.reservedBytes += int64(a.Message.Size())
}

// Unreserve undoes the reservation for a message of that size.
func (q *Queue) Unreserve(size int64) {
	q.reserved, q.reservedBytes = max(q.reserved-1, 0), max(q.reservedBytes-size, 0)
}

// OnlyReservationsBar reports whether an arrival does not fit, and would if no room were reserved.
func (q *Queue) OnlyReservationsBar(a *Arrival) bool {
	messages, bytes := q.own()
	size := int64(a.Message.Size())
	return !q.fits(a, size) && q.within(messages+1, bytes+size)
}

// taken is the room that is held or promised.
func (q *Queue) taken() (messages, bytes int64) {
	messages, bytes = q.own()
	return messages + q.reserved, bytes + q.reservedBytes
}

func (q *Queue) judge(a *Arrival) (Verdict, error) {
	s, size := q.Settings, int64(a.Message.Size())
	if a.Dedup != "" {
		if _, seen := q.Original(a); seen {
			return Duplicate, nil
		}
	}
	skips := a.Unheard || !a.Moved && s.RejectOnDiscard == RejectNever
	switch {
	case q.isStandby():
		if skips {
			return Skip, nil
		}
		return Refuse, message.Errorf(message.IncomingOff, "queue %s is a standby; publish at the active site, or promote it", q.Name)
	case !s.Incoming:
		if skips || !a.Moved && s.RejectOnDiscard == RejectWhenEnabled {
			return Skip, nil
		}
		return Refuse, message.Errorf(message.IncomingOff, "queue %s has incoming off", q.Name)
	case size > int64(s.Quota):
		if skips {
			return Skip, nil
		}
		return Never, message.Errorf(message.QuotaExceeded, "the message is larger than the whole quota of queue %s, %v", q.Name, s.Quota)
	case s.LowPriorityLimit != nil && q.depth-q.copies.count >= *s.LowPriorityLimit && a.Message.Priority() < s.LowPriorityBelow:
		if skips {
			return Skip, nil
		}
		return Refuse, message.Errorf(message.QuotaExceeded, "queue %s holds %d messages and refuses priorities under %d", q.Name, q.depth, s.LowPriorityBelow)
	}
	fits := q.fits(a, size)
	if s.Overflow == OverflowBlock && !a.Unheard && !a.Promised {
		const resumeAt = 0.8
		q.blocked = !fits || q.blocked && q.fullness() > resumeAt
		if q.blocked {
			return Hold, q.fullError()
		}
	}
	switch {
	case fits:
		return Accept, nil
	case skips:
		return Skip, nil
	}
	return Refuse, q.fullError()
}

func (q *Queue) fullError() error {
	s := q.Settings
	messages, bytes := q.taken()
	if s.MaxMessages > 0 && messages*int64(s.Quota) >= bytes*s.MaxMessages {
		return message.Errorf(message.QuotaExceeded, "queue %s is full (max_messages is %d); consume from it or raise the limit", q.Name, s.MaxMessages)
	}
	return message.Errorf(message.QuotaExceeded, "queue %s is full (its quota is %v); consume from it or raise the quota", q.Name, s.Quota)
}

// fullness is the used part of whichever limit is nearer.
func (q *Queue) fullness() float64 {
	messages, bytes := q.taken()
	full := float64(bytes) / float64(q.Settings.Quota)
	if most := q.Settings.MaxMessages; most > 0 {
		return max(full, float64(messages)/float64(most))
	}
	return full
}

func (q *Queue) within(messages, bytes int64) bool {
	quota, most := int64(q.Settings.Quota), q.Settings.MaxMessages
	if q.Session {
		quota = q.env.sessionQuota(quota, q.env.SessionShare)
		if q.Tenant != nil {
			quota = q.Tenant.sessionQuota(quota, q.Tenant.Limit.Load()/2)
		}
	}
	return bytes <= quota && (most == 0 || messages <= most)
}

// fits reports whether there is room, or would be once the arrival had pushed out what it may.
func (q *Queue) fits(a *Arrival, size int64) bool {
	messages, bytes := q.taken()
	if q.within(messages+1, bytes+size) {
		return true
	}
	if q.Settings.Overflow == OverflowRing {
		messages, bytes = q.open-q.copies.open, q.openBytes-q.copies.openBytes
		if t := q.findSide(limbo); t != nil {
			messages, bytes = messages+t.log.Count(), bytes+t.log.Bytes()
		}
		return q.within(messages+1, bytes+size)
	}
	if q.Settings.Type == LastValue && q.entrance(a) == lane {
		if _, old := q.currentValue(q.valueKey(a.Message)); old != nil && !old.IsOpen() {
			return q.within(messages, bytes-int64(old.Size)+size)
		}
	}
	return false
}

// CountRefusal counts a publish that this queue refused.
func (q *Queue) CountRefusal() {
	q.totals.Refused++
	q.tally.Refused.count(q.Settings)
	q.touch()
}

// Waits reports whether m's publisher must wait for this queue's commit.
func (q *Queue) Waits(m *message.Message) bool {
	s := q.Settings
	return s.Durable && (s.Persistence == PersistAlways || s.Persistence == AsPublished && !m.Transient)
}

// Enqueue carries out a verdict of Accept, Duplicate or Skip. seq is the
// newest stamp, which every queue of one publish may share.
func (q *Queue) Enqueue(a *Arrival, verdict Verdict, seq uint64) {
	q.touch()
	q.noteArrival(a.Message, verdict, seq)
	switch verdict {
	case Duplicate:
		q.totals.Duplicates++
		return
	case Skip:
		q.totals.Discarded++
		q.totals.Skipped++
		if q.Settings.Incoming || a.Unheard && q.Settings.RejectOnDiscard == RejectAlways {
			q.noteDiscard()
		}
		return
	}
	m := a.Message
	e := store.Entry{Message: m, Tag: a.Tag, Size: int32(m.Size()), Expires: q.expiry(a)}
	if q.Session {
		q.ordinal++
		e.Ordinal = q.ordinal
	}
	switch r := q.entrance(a); r {
	case lane:
		q.put(q.laneFor(m, 0), e, seq)
	case delayed:
		e.Due = q.env.Now + int64(max(m.Delay, q.Settings.DeliveryDelay.Std()))
		fallthrough
	default:
		q.put(q.sideTrack(r), e, seq)
	}
	q.account(1, int64(e.Size))
	q.totals.Enqueued++
	if a.Dedup != "" {
		q.remember(a)
	}
	q.noteSize(int64(e.Size))
	q.makeRoom()
}

// makeRoom drops what a ring has too much of.
func (q *Queue) makeRoom() {
	for q.Settings.Overflow == OverflowRing && !q.within(q.own()) && q.dropOldest() {
		if q.Session {
			q.noteDiscard()
		}
	}
}

// entrance returns the role of the track that an arrival enters.
func (q *Queue) entrance(a *Arrival) role {
	switch {
	case a.Message.Delay > 0 && !a.Moved && !q.Session:
		return delayed
	case q.Settings.DeliveryDelay > 0 || q.sideCount(embargo) > 0:
		return embargo
	}
	return lane
}

func (q *Queue) expiry(a *Arrival) int64 {
	s, from, ttl := q.Settings, a.Message.PublishedAt, a.Message.TTL
	if a.Moved {
		from = q.env.Now
	}
	if !s.RespectTTL {
		ttl = 0
	} else if ttl > 0 {
		ttl = max(ttl, s.MinTTL.Std())
	}
	if s.MaxTTL > 0 && (ttl == 0 || ttl > s.MaxTTL.Std()) {
		ttl = s.MaxTTL.Std()
	}
	if ttl == 0 {
		return 0
	}
	return from + min(int64(ttl), math.MaxInt64-from)
}
