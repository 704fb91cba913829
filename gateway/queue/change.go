package queue

import (
	"slices"

	"github.com/sluice/sluice/gateway/message"
)

// shape is the settings that decide where and how a message is stored. The
// queue's head has the shape that its messages were stored under.
type shape struct {
	kind                       Type
	key, sortKey, lastValueKey string
}

func (s *Settings) shape() shape { return shape{s.Type, s.Key, s.SortKey, s.LastValueKey} }

func (h shape) append(b []byte) []byte {
	b = message.AppendText(message.AppendText(b, string(h.kind)), h.key)
	return message.AppendText(message.AppendText(b, h.sortKey), h.lastValueKey)
}

func readShape(f *message.Fields) shape { return shape{Type(f.Text()), f.Text(), f.Text(), f.Text()} }

// NeedsEmpty returns a field that differs in next and changes only on an empty queue, or "".
func (s *Settings) NeedsEmpty(next *Settings) (field string) {
	switch {
	case next.Type != s.Type:
		return "type"
	case next.Key != s.Key:
		return "key"
	case next.SortKey != s.SortKey:
		return "sort_key"
	case next.LastValueKey != s.LastValueKey:
		return "last_value_key"
	}
	return ""
}

// Change takes new settings. If messages have come since the queue was found
// empty, a new type or key takes effect when it is empty again.
func (q *Queue) Change(s *Settings) {
	old := q.Settings
	if s.Type != old.Type && q.depth == 0 {
		q.Purge() // of nothing, but lanes are made for one type
	}
	q.Settings, q.wanted, q.ring = s, nil, nil
	if q.depth > 0 {
		q.keepShape(old.shape())
	}
	if s.Access != old.Access || s.Partitions != old.Partitions {
		q.awaitOpen()
	}
	if s.Retention == 0 {
		q.dropHistory()
	}
	for _, c := range slices.Clone(q.consumers) {
		if err := q.checkConsumer(&c.ConsumerOptions); err != nil && !c.keepsFilterFor(s) {
			q.evict(c, err, false)
		}
	}
	q.offerAll()
	q.dying = q.sideCount(limbo) > 0
}

// keepShape puts off whatever of the settings differs from h.
func (q *Queue) keepShape(h shape) {
	if h == q.Settings.shape() {
		return
	}
	kept := *q.Settings
	kept.Type, kept.Key, kept.SortKey, kept.LastValueKey = h.kind, h.key, h.sortKey, h.lastValueKey
	_ = kept.parseKeys() // they were parsed before they were stored
	q.Settings, q.wanted = &kept, q.Settings
}

// adoptShape takes the settings that were put off, once it can.
func (q *Queue) adoptShape() {
	if q.wanted != nil && q.depth == 0 {
		q.Change(q.wanted)
	}
}
