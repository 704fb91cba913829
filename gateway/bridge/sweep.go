package bridge

import (
	"context"
	"time"

	"github.com/sluice/sluice/gateway/queue"
)

// A sweep tells the standby, a stretch at a time from the oldest on, which of
// its messages the queue still has. Most consumers take the oldest first, so it
// can usually stop early: when the standby has dropped all that it had too much of.
type sweepKind uint8

const (
	brief sweepKind = iota
	// thorough goes to the end, since a standby that lacks a message seems to have one fewer too many.
	thorough
	// makingRoom is thorough, and copies nothing.
	makingRoom
)

const (
	shortestRest = 200 * time.Millisecond
	// thoroughRest is the least time between two thorough sweeps.
	thoroughRest = time.Minute
)

// sweeper paces the sweeps, so that those of a deep queue take a small part of the time.
type sweeper struct {
	// swept is the queue as the last sweep began.
	swept            queue.Excerpt
	due, thoroughDue time.Time
	// partial says that a sweep has stopped early since the last that went to the end.
	partial bool
}

func (m *mirror) sweepIfDue(ctx context.Context, now queue.Excerpt) error {
	s, began := &m.sweeper, time.Now()
	changed := now.Newest != s.swept.Newest || now.Depth != s.swept.Depth
	switch {
	case s.partial && began.After(s.thoroughDue) && !s.thoroughDue.IsZero():
		err := m.sweep(ctx, thorough)
		s.thoroughDue = time.Now().Add(max(thoroughRest, 20*time.Since(began)))
		return err
	case changed && began.After(s.due):
		err := m.sweep(ctx, brief)
		s.swept, s.due = now, time.Now().Add(max(shortestRest, 2*time.Since(began)))
		if s.thoroughDue.IsZero() {
			s.thoroughDue = began.Add(thoroughRest)
		}
		return err
	}
	return nil
}

func (m *mirror) sweep(ctx context.Context, kind sweepKind) error {
	var surplus int64
	for after, end := uint64(0), m.sent; after < end; {
		outline, err := m.Extract(queue.Extract{After: after, Through: end, Limit: queue.MaxCopies, Outline: true})
		if err != nil {
			return err
		}
		end = min(end, outline.Newest)
		// A message that has left its position may only have moved to a later one, which the standby must have first.
		if kind != makingRoom {
			if err := m.copyThrough(ctx, outline); err != nil {
				return err
			}
		}
		before := m.standby.Depth
		if after == 0 {
			surplus = before - outline.Depth
		}
		if err := m.tell(ctx, &queue.Update{Sweep: queue.Sweep{After: after, Through: outline.Through, Keep: outline.Positions}}); err != nil {
			return err
		}
		after, surplus = outline.Through, surplus-(before-m.standby.Depth)
		if kind == brief && surplus <= 0 && after < end {
			m.sweeper.partial = true
			return nil
		}
	}
	m.sweeper.partial = false
	return nil
}
