package gateway

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/shard"
)

// Mark names an open QoS 2 exchange: a packet id, with [Outbound] if the broker chose it.
type Mark uint32

// Outbound marks a delivery that the client has, and must still be told to release.
const Outbound Mark = 1 << 16

// intentWindow is how long after a crash in the middle of a QoS 2 publish its resend is known.
const intentWindow = 10 * time.Minute

// marks are a persistent session's. They change with every message, so other
// nodes do not follow them, and read them when the client comes.
type marks struct {
	mu   sync.Mutex
	open map[Mark]opening
	// stale says that the spool may have others.
	stale bool
}

// opening is when a mark was opened. It is only intended if its message may not be in every queue yet.
type opening struct {
	order    uint64
	intended bool
}

func (m *marks) doubt() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stale = true
}

// set removes a mark that is given the zero opening.
func (m *marks) set(mark Mark, o opening) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if o.order == 0 {
		delete(m.open, mark)
		return
	}
	if m.open == nil {
		m.open = map[Mark]opening{}
	}
	m.open[mark] = o
}

func (m *marks) all() map[Mark]opening {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.open)
}

// Marks returns the open exchanges of the session, oldest first. It must be called before anything is published.
func (c *Client) Marks() []Mark {
	open := c.session.marks.all()
	maps.DeleteFunc(open, func(_ Mark, o opening) bool { return o.intended })
	return slices.SortedFunc(maps.Keys(open), func(a, b Mark) int { return cmp.Compare(open[a].order, open[b].order) })
}

// markRecord removes the mark if it is given the zero opening.
func (s *session) markRecord(mark Mark, o opening) shard.Record {
	record := shard.Record{Table: s.table(marksTable), Key: s.key(strconv.Itoa(int(mark)))}
	if o.order != 0 {
		record.Value = message.AppendNumbers(nil, o.order)
	}
	if o.intended {
		record.Value = append(record.Value, 1)
	}
	return record
}

func (s *session) readMark(item string, stored []byte) error {
	mark, err := strconv.ParseUint(item, 10, 32)
	f := message.ReadFields(stored)
	s.marks.set(Mark(mark), opening{f.Uint(), f.More()})
	return cmp.Or(err, f.Err())
}

// refreshMarks is for one who has the session, while it has no client.
func (b *broker) refreshMarks(s *session) error {
	m := &s.marks
	m.mu.Lock()
	stale := m.stale && s.queue != 0
	if m.stale = false; stale {
		m.open = nil
	}
	if m.mu.Unlock(); !stale {
		return nil
	}
	prefix := s.key("")
	err := b.options.Spool.Each(b.engine.Context(), s.table(marksTable), func(key string, stored []byte) error {
		if item, own := strings.CutPrefix(key, prefix); own {
			return s.readMark(item, stored)
		}
		return nil
	})
	if err != nil {
		b.engine.End(err)
		return shard.ErrUnavailable
	}
	return nil
}

// prepareMark has a publication's mark stored with it. If that takes several
// commits, the message goes under an id that its resend will find again.
func (p *Publisher) prepareMark(pub *Publication) {
	s, call := p.client.session, &pub.call
	if pub.opens {
		pub.order = p.caller.b.engine.NewID()
	}
	if pub.opens && pub.Message != nil {
		s.marks.mu.Lock()
		earlier := s.marks.open[pub.mark]
		s.marks.mu.Unlock()
		resumes := pub.Repeat && earlier.intended
		if resumes {
			pub.order = earlier.order
		}
		// After a refusal the packet id may be another message's, though the intent is still there.
		id := message.AppendNumbers(nil, pub.order, xxhash.Sum64String(pub.Message.Topic), xxhash.Sum64(pub.Message.Payload))
		call.Intent = &shard.Intent{Record: s.markRecord(pub.mark, opening{pub.order, true}), Dedup: string(id), Window: intentWindow}
		if resumes && call.Dedup == "" {
			call.Dedup, call.DedupWindow = call.Intent.Dedup, intentWindow
		}
	}
	call.Records, call.Ack = []shard.Record{s.markRecord(pub.mark, opening{order: pub.order})}, pub.ack
}

// noteMark takes in the outcome of a publication that had a mark.
func (s *session) noteMark(pub *Publication) {
	if pub.Err == nil {
		s.marks.set(pub.mark, opening{order: pub.order})
	} else if message.CodeOf(pub.Err) == message.Unavailable {
		s.marks.doubt()
	}
}
