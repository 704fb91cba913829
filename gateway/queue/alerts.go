package queue

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/gateway/queue/store"
	"github.com/sluice/sluice/gateway/units"
)

// AlertKind names what an alert is about.
type AlertKind string

// The kinds. The first six are the fields of [Thresholds].
const (
	AlertQuota       AlertKind = "quota"
	AlertDepth       AlertKind = "depth"
	AlertBytes       AlertKind = "bytes"
	AlertAge         AlertKind = "age"
	AlertMessageSize AlertKind = "message_size"
	AlertLowPriority AlertKind = "low_priority"
	// AlertFailing: a message has failed five times.
	AlertFailing AlertKind = "failing"
	// AlertDiscarding: messages were dropped for lack of room, and nobody was told.
	AlertDiscarding AlertKind = "discarding"
	// AlertDeadQueue: dead messages cannot move on.
	AlertDeadQueue AlertKind = "dead_queue"
	// AlertHistory: acked messages gave way to new ones before their retention was over.
	AlertHistory AlertKind = "history"
)

// Alert is the raising or clearing of one of a queue's alerts.
type Alert struct {
	Queue  ID
	Tenant *Tenant
	Name   string
	Kind   AlertKind
	Raised bool
	Detail string
}

const (
	failuresToAlert = 5
	// alertMemory is how long an event keeps its alert raised.
	alertMemory = int64(time.Minute)
)

type alerts struct {
	raised []AlertKind
	// failing counts the messages held with failuresToAlert, and failed says
	// that one got there, even if it is gone already.
	failing int
	failed  bool
	// size is that of the last arrival that raises or clears its alert.
	size int64
	// discardedAt and shortenedAt are when a message, and one of the history, was last dropped for room, or 0.
	discardedAt, shortenedAt int64
}

func (a *alerts) countFailing(before, after int) {
	if was, is := before >= failuresToAlert, after >= failuresToAlert; is && !was {
		a.failing++
		a.failed = true
	} else if was && !is {
		a.failing--
	}
}

func (q *Queue) noteDiscard() { q.alerts.discardedAt = q.env.Now }

func (q *Queue) noteSize(size int64) {
	if t := q.Settings.Alerts.MessageSize; t != nil {
		q.alerts.size = size
		watch(q, AlertMessageSize, t, units.Size(size), "a message of %v arrived")
	}
}

// watch applies one threshold.
func watch[T ~int64](q *Queue, kind AlertKind, t *Threshold[T], value T, format string) {
	if t == nil {
		if q.isRaised(kind) {
			q.setAlert(kind, false, "the alert was turned off")
		}
		return
	}
	raise, clear := t.levels()
	if raised := q.isRaised(kind); !raised && int64(value) >= raise || raised && int64(value) <= clear {
		q.setAlert(kind, !raised, fmt.Sprintf(format, value))
	}
}

func (q *Queue) isRaised(kind AlertKind) bool { return slices.Contains(q.alerts.raised, kind) }

func (q *Queue) setAlert(kind AlertKind, raised bool, detail string) {
	q.alerts.raised = slices.DeleteFunc(q.alerts.raised, func(k AlertKind) bool { return k == kind })
	if raised {
		q.alerts.raised = append(q.alerts.raised, kind)
	}
	q.env.OnAlert(Alert{Queue: q.ID, Tenant: q.Tenant, Name: q.Name, Kind: kind, Raised: raised, Detail: detail})
}

// keepRaised makes an alert follow a condition.
func (q *Queue) keepRaised(kind AlertKind, condition bool, raised, cleared string) {
	if condition && !q.isRaised(kind) {
		q.setAlert(kind, true, raised)
	} else if !condition && q.isRaised(kind) {
		q.setAlert(kind, false, cleared)
	}
}

func (q *Queue) checkAlerts() {
	s, a := q.Settings, &q.alerts
	messages, bytes := q.own()
	share := units.ShareOf(bytes, int64(s.Quota))
	if s.MaxMessages > 0 {
		share = max(share, units.ShareOf(messages, s.MaxMessages))
	}
	watch(q, AlertQuota, s.Alerts.Quota, share, "the queue became %v full")
	watch(q, AlertDepth, s.Alerts.Depth, q.depth, "the depth reached %d")
	watch(q, AlertBytes, s.Alerts.Bytes, units.Size(q.bytes), "the bytes held reached %v")
	watch(q, AlertMessageSize, s.Alerts.MessageSize, units.Size(a.size), "a message of %v arrived")
	var age time.Duration
	if s.Alerts.Age != nil {
		age = q.age(q.oldest()).Truncate(time.Millisecond)
	}
	watch(q, AlertAge, s.Alerts.Age, units.Duration(age), "the oldest message's age reached %v")
	share = 0
	if s.LowPriorityLimit != nil {
		share = units.ShareOf(messages, *s.LowPriorityLimit)
	}
	watch(q, AlertLowPriority, s.Alerts.LowPriority, share, "the depth reached %v of low_priority_limit")

	const failing, mended = "a message has failed five times; browse the queue for its last error", "no message held has failed five times"
	q.keepRaised(AlertFailing, a.failed || a.failing > 0, failing, mended)
	q.keepRaised(AlertFailing, a.failing > 0, failing, mended)
	a.failed = false
	q.keepRaised(AlertDiscarding, q.remembers(&a.discardedAt),
		"messages are being dropped because the queue is full or has incoming off", "no message was dropped for a minute")
	q.keepRaised(AlertHistory, q.remembers(&a.shortenedAt),
		"acked messages are being dropped before their retention is over, so a replay lacks them; raise the quota, give the spool or the tenant more room, or shorten retention",
		"no acked message was dropped early for a minute")
}

// remembers reports whether an event still keeps its alert raised, and forgets its time if not.
func (q *Queue) remembers(at *int64) bool {
	if *at+alertMemory <= q.env.Now {
		*at = 0
	}
	return *at != 0
}

// nextAlertCheck is when time alone could raise or clear an alert, or 0.
func (q *Queue) nextAlertCheck() (at int64) {
	if first := store.Sooner(q.alerts.discardedAt, q.alerts.shortenedAt); first != 0 {
		at = first + alertMemory
	}
	if t := q.Settings.Alerts.Age; t != nil && q.depth > 0 && !q.isRaised(AlertAge) {
		at = store.Sooner(at, int64(q.oldest())+int64(t.Raise)+int64(time.Millisecond))
	}
	return at
}

func (q *Queue) clearAlerts() {
	for _, kind := range slices.Clone(q.alerts.raised) {
		q.setAlert(kind, false, "the queue was closed")
	}
}
