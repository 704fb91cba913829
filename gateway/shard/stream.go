package shard

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
)

// Forever is a wait with no end.
const Forever = time.Duration(math.MaxInt64)

// Manner says how a publisher meets a lack of room.
type Manner struct {
	// Patience is how long a publish waits for a full or paused queue, and
	// Hold how long for one whose overflow is block.
	Patience, Hold time.Duration
	// StopAtRefusal refuses everything after a refused publish that is not Unheard.
	StopAtRefusal bool
}

// Abandoned is the manner of a publisher that is gone.
var Abandoned = Manner{StopAtRefusal: true}

// Waits reports whether a publish that has waited for so long should wait on.
func (m Manner) Waits(waited time.Duration, verdict queue.Verdict, refusal error) bool {
	switch {
	case errors.Is(refusal, ErrSealed), errors.Is(refusal, errUncounted):
		return true
	case verdict == queue.Hold:
		return waited < m.Hold
	}
	return verdict != queue.Never && waited < m.Patience
}

// Stops returns the refusal of all that follows a publish which is decided, or nil.
func (m Manner) Stops(p *Publish) error {
	if p.Err == nil || !m.StopAtRefusal || p.Unheard {
		return nil
	}
	return message.Errorf(message.CodeOf(p.Err), "an earlier publish was refused: %v", p.Err)
}

// Stream is one publisher's line into the engine. Its publishes are admitted
// in order and done in order, so one that waits for room holds up the rest.
// Once one has met [ErrMoved], so do all that follow.
type Stream struct {
	Manner
	// Reservation, unless 0, is the id of a trial whose room the first publishes take.
	// The rest of its room is then free, unless MoreFollow.
	Reservation uint64
	MoreFollow  bool
	// Done gets the publishes that are stored, refused or lost. It runs under
	// the rules of [queue.Sink], and must not keep the slice.
	Done func([]*Publish)

	// line holds what is not done; its first admitted have been decided.
	line     []*Publish
	admitted int
	stopped  error
	// awaits numbers the last commit that lists the stream.
	awaits uint64
	// parkedAt is when the first undecided publish began to wait, on waitsFor
	// or, if that is nil, on the spool.
	parkedAt int64
	waitsFor *slot
}

// Publish submits publishes, which belong to the engine until they are done,
// and so does the slice. It never waits: the caller must bound what it has
// outstanding. It returns false, and nothing is done, if the engine has ended.
func (e *Engine) Publish(s *Stream, publishes []*Publish) bool {
	return e.submit(call{stream: s, publishes: publishes})
}

// Abandon says that a stream's publisher is gone. If a publish would have to
// wait, it and all after it are refused.
func (e *Engine) Abandon(s *Stream) { e.post(func() { e.abandon(s) }) }

func (e *Engine) abandon(s *Stream) {
	s.Manner = Abandoned
	e.proceed(s)
}

func (e *Engine) enlist(s *Stream, publishes []*Publish) {
	if len(s.line) == 0 {
		s.line, e.streams[s] = slices.Clip(publishes), struct{}{}
	} else {
		s.line = append(s.line, publishes...)
	}
}

func (e *Engine) receive(s *Stream, publishes []*Publish) {
	if s.MoreFollow {
		e.redeem(s.Reservation, publishes)
	} else if s.Reservation != 0 {
		e.release(s.Reservation)
	}
	e.noteArrival(publishes)
	if e.enlist(s, publishes); s.parkedAt == 0 {
		e.proceed(s)
	}
}

// proceed admits what it can of a stream's publishes.
func (e *Engine) proceed(s *Stream) {
	for s.admitted < len(s.line) {
		p := s.line[s.admitted]
		if p.Err == nil {
			p.Err = s.stopped
		}
		if p.Err == nil && e.owned != Every && p.Shards()&^e.owned != 0 {
			p.Err, s.stopped = ErrMoved, ErrMoved
		}
		if p.Err == nil {
			if no := e.admit(p); no.err != nil && e.park(s, no) {
				break
			} else if p.Err = no.err; no.by != nil {
				no.by.q.CountRefusal()
				e.touch(no.by)
			}
		}
		if p.Err != nil && s.stopped == nil {
			s.stopped = s.Stops(p)
		}
		if s.parkedAt != 0 {
			e.unpark(s)
		}
		if s.admitted++; p.awaits > s.awaits {
			s.awaits, e.next.streams = p.awaits, append(e.next.streams, s)
		}
		if p.Retained != nil && p.Err == nil {
			e.next.takeTurn(s, p)
		}
		e.relieve()
	}
	e.complete(s)
}

// park makes a stream wait, unless it has waited for long enough.
func (e *Engine) park(s *Stream, no refusal) bool {
	if !s.Waits(time.Duration(e.node.Now-cmp.Or(s.parkedAt, e.node.Now)), no.verdict, no.err) {
		return false
	}
	if s.parkedAt != 0 && s.waitsFor == no.by {
		return true
	}
	since := s.parkedAt
	if e.unpark(s); since == 0 {
		since = e.node.Now
	}
	s.parkedAt, s.waitsFor, e.parked[s] = since, no.by, struct{}{}
	if no.by != nil {
		no.by.parked = append(no.by.parked, s)
	}
	return true
}

func (e *Engine) unpark(s *Stream) {
	if on := s.waitsFor; on != nil && on.parked[0] == s {
		on.parked = on.parked[1:]
	} else if on != nil {
		on.parked = slices.DeleteFunc(on.parked, func(other *Stream) bool { return other == s })
	}
	s.parkedAt, s.waitsFor = 0, nil
	delete(e.parked, s)
}

// retryParked gives a queue's waiting streams their turns, until one gets nowhere.
func (e *Engine) retryParked(on *slot) {
	for len(on.parked) > 0 {
		s := on.parked[0]
		waiting := s.line[s.admitted]
		if e.proceed(s); s.waitsFor == on && s.line[s.admitted] == waiting {
			return
		}
	}
}

func (e *Engine) retryAllParked() {
	for s := range e.parked {
		e.proceed(s)
	}
}

// complete reports the publishes at the head of a stream that are done.
func (e *Engine) complete(s *Stream) { e.completeThrough(s, nil) }

// completeThrough is complete, but goes no further than last.
func (e *Engine) completeThrough(s *Stream, last *Publish) {
	n := 0
	for n < s.admitted && s.line[n].awaits <= e.stored && (n == 0 || s.line[n-1] != last) {
		n++
	}
	if n == 0 {
		return
	}
	done := s.line[:n]
	if s.line, s.admitted = s.line[n:], s.admitted-n; len(s.line) == 0 {
		s.line = nil
		delete(e.streams, s)
	}
	s.Done(done)
}

// fail ends a stream whose publishes may or may not have been stored.
func (e *Engine) fail(s *Stream) {
	for _, p := range s.line {
		p.Err = ErrUnavailable
	}
	s.Done(s.line)
}
