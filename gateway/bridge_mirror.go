package gateway

import (
	"context"
	"encoding/json"
	"math"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/gateway/cluster"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/remote"
	"github.com/sluice/sluice/gateway/shard"
)

// Mirrored is an active queue, as the bridge that keeps its standby sees it.
type Mirrored struct {
	// Source tells the queue from any other that has had its name, here or at another site.
	Name, Source string
	StandbyDepth atomic.Int64

	spec *queueSpec
	// journal is nil with ack propagation, and has been emptied through released.
	journal  *queueSpec
	released uint64

	mu sync.Mutex
	// through is the position up to which the standby lacks nothing, and
	// accounted the queue's count of arrivals at that position, or -1 if that is unknown.
	through   uint64
	accounted int64
}

func newMirrored(spec, journal *queueSpec) *Mirrored {
	source := spec.tenant.site() + "-" + strconv.FormatUint(uint64(spec.ID), 36)
	// A restored queue lacks what came after its backup, and a standby that took those for consumed would drop the last copies.
	if restore := spec.tenant.b.restoreID; restore != 0 && journal == nil {
		source += "-" + strconv.FormatUint(restore, 36)
	}
	return &Mirrored{Name: spec.Name, Source: source, spec: spec, journal: journal, accounted: -1}
}

// Journaled reports whether the queue has a journal.
func (m *Mirrored) Journaled() bool { return m.journal != nil }

// Settings are the queue's, as JSON, without its push.
func (m *Mirrored) Settings() []byte {
	config := m.spec.Config
	if now := m.spec.tenant.b.queueByID(m.spec.ID); now != nil {
		config = now.Config
	}
	config.Push = nil
	text, _ := json.Marshal(config) // it was stored so
	return text
}

type extraction struct {
	At shard.Place
	queue.Extract
}

// extract answers once what it shows is stored, so that a standby is never ahead of its queue.
func (b *broker) extract(_ context.Context, _ *cluster.Peer, x extraction) (queue.Excerpt, error) {
	excerpt, err := shard.On(b.engine, x.At, false, func(q *queue.Queue) (queue.Excerpt, error) { return q.Extract(x.Extract), nil })
	if err == nil && excerpt.Unstored {
		err = b.engine.Sync(true)
	}
	return excerpt, err
}

func (s *queueSpec) extract(x queue.Extract) (queue.Excerpt, error) {
	return s.tenant.b.calls.extract.AtOwner(context.Background(), s.Shard, extraction{s.at(), x})
}

// Extract reads the queue.
func (m *Mirrored) Extract(x queue.Extract) (queue.Excerpt, error) { return m.spec.extract(x) }

// ExtractJournal reads its journal.
func (m *Mirrored) ExtractJournal(x queue.Extract) (queue.Excerpt, error) {
	return m.journal.extract(x)
}

// Figures returns an excerpt with no message.
func (m *Mirrored) Figures() (queue.Excerpt, error) {
	return m.Extract(queue.Extract{After: math.MaxUint64})
}

// Copied says that the standby has stored so many more messages, through a position.
func (m *Mirrored) Copied(through uint64, count int) error {
	m.mu.Lock()
	if through == 0 { // it is new, or has lost what it had
		m.accounted = -1
	} else if m.accounted >= 0 {
		m.accounted += int64(count)
	}
	m.through = through
	m.mu.Unlock()
	return m.release(through)
}

// CaughtUp says that the standby lacks nothing of what the queue had at some moment.
func (m *Mirrored) CaughtUp(moment queue.Excerpt) error {
	m.mu.Lock()
	m.through, m.accounted = moment.Newest, moment.Enqueued
	m.mu.Unlock()
	return m.release(moment.Newest)
}

func (m *Mirrored) release(through uint64) error {
	for m.journal != nil && m.released < through {
		reached, err := m.spec.tenant.b.calls.sweep.On(m.journal.at(), queue.Sweep{Through: through})
		if err != nil {
			return err
		}
		m.released = reached
	}
	return nil
}

// lag errs on the high side: until the standby has answered, all that the queue holds counts.
func (m *Mirrored) lag() (lag remote.Lag, _ error) {
	m.mu.Lock()
	through, accounted := m.through, m.accounted
	m.mu.Unlock()
	for _, spec := range []*queueSpec{m.spec, m.journal} {
		if spec == nil {
			continue
		}
		const enough = 64 // to get past a few that are dying
		x, err := spec.extract(queue.Extract{After: through, Limit: enough, Outline: true})
		if err != nil {
			return lag, err
		}
		if len(x.Positions) == 0 {
			continue
		}
		if spec == m.spec && accounted >= 0 {
			x.Depth = max(min(x.Depth, x.Enqueued-accounted), int64(len(x.Positions)))
		}
		lag.Messages, lag.Age = max(lag.Messages, x.Depth), max(lag.Age, time.Since(time.Unix(0, int64(x.Positions[0]))).Seconds())
	}
	return lag, nil
}
