package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// ledger is all that the clients of a storm sent, were told and saw. Each
// publisher counts up on a topic of its own, which is its key.
type ledger struct {
	mu       sync.Mutex
	sent     map[string][]*sending
	queues   map[string]*queueLedger
	overlaps []overlap
	findings []string
	// lastAck is by topic, and stall the longest wait for the next since it was reset.
	lastAck map[string]time.Time
	stall   time.Duration
}

// sending is one message's history at its publisher.
type sending struct {
	at time.Time
	// copies is the most that a queue may hold: one for each sending that could be stored.
	copies int
	// A message that is neither acked nor refused may be in any of its queues.
	acked, refused bool
}

// queueLedger is what came out of a queue, or a session.
type queueLedger struct {
	// prefix starts the topics that it takes.
	prefix  string
	ordered bool
	// seen counts each message's deliveries, and firsts lists the first ones in order.
	seen   map[string]map[int]int
	firsts map[string][]int
	open   map[string]map[*holder]int
}

// holder is a consumer's connection, or one answer to a poll.
type holder struct {
	name string
	// lost says that the broker took its messages back. It may have done so
	// before the consumer could know, but not before newest was published.
	lost   bool
	newest time.Time
}

// overlap is a key that was open at two consumers, as far as they knew.
type overlap struct {
	queue, topic string
	at           time.Time
	both         [2]*holder
}

func newLedger() *ledger {
	return &ledger{sent: map[string][]*sending{}, queues: map[string]*queueLedger{}, lastAck: map[string]time.Time{}}
}

func (l *ledger) addQueue(name, prefix string, ordered bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queues[name] = &queueLedger{prefix, ordered, map[string]map[int]int{}, map[string][]int{}, map[string]map[*holder]int{}}
}

func (l *ledger) find(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.note(format, args...)
}

func (l *ledger) note(format string, args ...any) {
	l.findings = append(l.findings, fmt.Sprintf(format, args...))
}

func (l *ledger) found() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.findings)
}

func timeOfDay(at time.Time) string { return at.Format("15:04:05.000") }

// next numbers a message that is about to be sent for the first time.
func (l *ledger) next(topic string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sent[topic] = append(l.sent[topic], &sending{at: time.Now(), copies: 1})
	return len(l.sent[topic]) - 1
}

func (l *ledger) newestAcked(topic string) (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for n = len(l.sent[topic]) - 1; n > 0 && !l.sent[topic][n].acked; {
		n--
	}
	return n
}

// resent is for a resend that the broker cannot know as one.
func (l *ledger) resent(topic string, n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sent[topic][n].copies++
}

func (l *ledger) acked(topic string, n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sent[topic][n].acked = true
	if last, known := l.lastAck[topic]; known {
		l.stall = max(l.stall, time.Since(last))
	}
	l.lastAck[topic] = time.Now()
}

func (l *ledger) refused(topic string, n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sent[topic][n].refused, l.sent[topic][n].copies = true, 0
}

func (l *ledger) takeStall() (stall time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	stall, l.stall = l.stall, 0
	return stall.Round(10 * time.Millisecond)
}

// delivered notes a message. Unless h is nil, it is open there until settled is called.
func (l *ledger) delivered(queue string, h *holder, topic, payload string) (settled func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	q := l.queues[queue]
	n, err := strconv.Atoi(payload)
	if err != nil || n >= len(l.sent[topic]) || !strings.HasPrefix(topic, q.prefix) {
		l.note("%s delivered %q on %s, which was not sent to it", queue, payload, topic)
		return func() {}
	}
	if q.seen[topic] == nil {
		q.seen[topic], q.open[topic] = map[int]int{}, map[*holder]int{}
	}
	if q.seen[topic][n]++; q.seen[topic][n] == 1 {
		q.firsts[topic] = append(q.firsts[topic], n)
	}
	if h == nil || !q.ordered {
		return func() {}
	}
	if at := l.sent[topic][n].at; at.After(h.newest) {
		h.newest = at
	}
	open := q.open[topic]
	for other := range open {
		if other != h && open[h] == 0 {
			l.overlaps = append(l.overlaps, overlap{queue, topic, time.Now(), [2]*holder{other, h}})
		}
	}
	open[h]++
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if open[h]--; open[h] <= 0 {
			delete(open, h)
		}
	}
}

// lose ends a holder whose messages the broker has taken back, or is about to.
func (l *ledger) lose(queue string, h *holder) {
	l.mu.Lock()
	defer l.mu.Unlock()
	h.lost = true
	for _, open := range l.queues[queue].open {
		delete(open, h)
	}
}

// ackedSince reports whether a topic has had a message both sent and acknowledged since a time.
func (l *ledger) ackedSince(topic string, since time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range slices.Backward(l.sent[topic]) {
		if s.acked {
			return s.at.After(since)
		}
	}
	return false
}

// owed names a message that was sent before a time and acknowledged, and has not come out of a queue.
func (l *ledger) owed(queue string, before time.Time) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	q := l.queues[queue]
	for topic, sent := range l.sent {
		for n, s := range sent {
			if s.acked && s.at.Before(before) && strings.HasPrefix(topic, q.prefix) && q.seen[topic][n] == 0 {
				return fmt.Sprintf("%s has not delivered %d on %s, sent at %s and acknowledged", queue, n, topic, timeOfDay(s.at))
			}
		}
	}
	return ""
}

// judge checks all that a queue delivered. exact picks the topics of which each delivery is a stored copy.
func (l *ledger) judge(queue string, exact func(topic string) bool) (distinct, deliveries, mostCopies int) {
	if owed := l.owed(queue, time.Now()); owed != "" {
		l.find("lost: %s", owed)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	q := l.queues[queue]
	for topic, firsts := range q.firsts {
		last := -1
		for _, n := range firsts {
			s, seen := l.sent[topic][n], q.seen[topic][n]
			distinct, deliveries, mostCopies = distinct+1, deliveries+seen, mostCopies+s.copies
			what := func() string {
				return fmt.Sprintf("%s delivered %d on %s, sent at %s,", queue, n, topic, timeOfDay(s.at))
			}
			switch {
			case s.refused:
				l.note("refused: %s though its publisher was refused", what())
			case exact(topic) && seen > s.copies:
				l.note("repeated: %s %d times, and at most %d were due", what(), seen, s.copies)
			case q.ordered && s.acked && n < last:
				l.note("out of order: %s after %d", what(), last)
			case s.acked:
				last = n
			}
		}
	}
	return distinct, deliveries, mostCopies
}

func (l *ledger) judgeOverlaps() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, o := range l.overlaps {
		if !slices.ContainsFunc(o.both[:], func(h *holder) bool { return h.lost && h.newest.Before(o.at) }) {
			l.note("open twice: %s had %s open at %s and %s at %s", o.queue, o.topic, o.both[0].name, o.both[1].name, timeOfDay(o.at))
		}
	}
}

// totals counts messages by what their publishers were told.
func (l *ledger) totals() (acked, refused, unanswered int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, sent := range l.sent {
		for _, s := range sent {
			switch {
			case s.acked:
				acked++
			case s.refused:
				refused++
			default:
				unanswered++
			}
		}
	}
	return acked, refused, unanswered
}
