package remote

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Part is a piece of a bridge's work that can fail apart from the others.
type Part string

// The parts. They sort by how much depends on them.
const (
	Link     Part = "1 link"
	Outbound Part = "2 out"
	Inbound  Part = "3 in"
)

// Mirror is the part that mirrors a queue.
func Mirror(queue string) Part { return Part("4 " + queue) }

// Alarm raises an alert with a detail, or clears it if that is empty. It must not block.
type Alarm func(detail string)

// refusalMemory is how long a message that could not cross keeps its alert raised.
const refusalMemory = time.Minute

// Meter gathers what a running bridge reports. It may be used concurrently.
type Meter struct {
	Sent, Received, Looped atomic.Int64

	mu                 sync.Mutex
	stats              Stats
	problems           map[Part]string
	troubled, refusals Alarm
	// forget is set while refusals is raised.
	forget *time.Timer
}

// NewMeter makes a meter. troubled is raised while the bridge has a problem, and refusals after a message could not cross.
func NewMeter(troubled, refusals Alarm) *Meter {
	return &Meter{stats: Stats{State: Connecting, Since: time.Now().UTC()}, problems: map[Part]string{}, troubled: troubled, refusals: refusals}
}

// Hold notes why the bridge may not connect, until [Meter.Resume].
func (m *Meter) Hold(reason error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats.State, m.problems[Link] = Held, reason.Error()
	m.troubled(reason.Error())
}

// Resume notes the end of a hold.
func (m *Meter) Resume() {
	m.Clear(Link)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats.State, m.stats.Since = Connecting, time.Now().UTC()
}

// Connect notes a new connection.
func (m *Meter) Connect(protocol Protocol) {
	m.Clear(Link)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats.State, m.stats.Protocol, m.stats.Since = Connected, protocol, time.Now().UTC()
	m.stats.Connects++
}

// Disconnect notes the end of a connection, which is no problem unless the next one fails.
func (m *Meter) Disconnect(cause error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats.State, m.stats.Protocol, m.stats.Since = Connecting, "", time.Now().UTC()
	m.noteError(cause.Error())
}

func (m *Meter) noteError(text string) {
	m.stats.LastError, m.stats.LastErrorAt = text, time.Now().UTC()
}

// Fail notes a problem that lasts until [Meter.Clear].
func (m *Meter) Fail(part Part, problem error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.noteError(problem.Error())
	if len(m.problems) == 0 {
		m.troubled(problem.Error())
	}
	m.problems[part] = problem.Error()
}

// Clear notes that a part works.
func (m *Meter) Clear(part Part) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, had := m.problems[part]; !had {
		return
	}
	delete(m.problems, part)
	m.troubled(m.worst())
}

func (m *Meter) worst() string {
	if len(m.problems) == 0 {
		return ""
	}
	return m.problems[slices.Min(slices.Collect(maps.Keys(m.problems)))]
}

// Refuse counts a message that the other broker would not take.
func (m *Meter) Refuse(detail string) { m.countRefusal(&m.stats.Refused, detail) }

// Drop counts a message that came in and can never be stored.
func (m *Meter) Drop(detail string) { m.countRefusal(&m.stats.Dropped, detail) }

func (m *Meter) countRefusal(count *int64, detail string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	*count++
	m.noteError(detail)
	if m.forget != nil {
		m.forget.Reset(refusalMemory)
		return
	}
	m.refusals(detail)
	m.forget = time.AfterFunc(refusalMemory, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.forgetRefusals()
	})
}

func (m *Meter) forgetRefusals() {
	if m.forget != nil {
		m.forget.Stop()
		m.forget = nil
		m.refusals("")
	}
}

// Close clears the alerts of a bridge that has stopped.
func (m *Meter) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.forgetRefusals()
	if len(m.problems) > 0 {
		clear(m.problems)
		m.troubled("")
	}
}

// Problem returns a part's, or "".
func (m *Meter) Problem(part Part) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.problems[part]
}

// Stats leaves out the lag, which only the queues know.
func (m *Meter) Stats() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.stats
	s.Sent, s.Received, s.Looped, s.Problem = m.Sent.Load(), m.Received.Load(), m.Looped.Load(), m.worst()
	if s.State == Connected && s.Problem != "" {
		s.State = Hindered
	}
	return s
}
