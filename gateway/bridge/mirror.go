package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/remote"
)

const (
	// A mirror looks at its queue this often while messages come, and while none does.
	busyPoll, idlePoll = 10 * time.Millisecond, 100 * time.Millisecond
	// checkInterval is how soon an idle mirror learns that its standby was promoted, purged or deleted.
	checkInterval = time.Second
	// An update carries about updateBytes, and updatesInFlight of them may await their answers.
	updateBytes     = 512 << 10
	updatesInFlight = 16
)

var errAstray = errors.New("the standby was purged")

// mirror keeps one queue's standby up to date over one connection. It is no
// consumer: it reads the queue, and compares it with what the standby has. So
// a link that was down costs no storage, and a crash on either side loses no state.
type mirror struct {
	*gateway.Mirrored
	b     *bridge
	calls *calls
	feed  feed
	// standby is its last answer, and answered the time of that.
	standby  queue.Progress
	answered time.Time
	// sent is the position of the last copy that was sent.
	sent    uint64
	sweeper sweeper
}

func (b *bridge) serveMirrors(ctx context.Context, l *link) error {
	calls := newCalls(l)
	l.start(calls)
	working, stop := context.WithCancel(l.alive)
	defer context.AfterFunc(ctx, stop)()
	var mirrors sync.WaitGroup
	for _, source := range b.Mirrors {
		mirrors.Go(func() { (&mirror{Mirrored: source, b: b, calls: calls}).run(working) })
	}
	mirrors.Wait()
	stop()
	err := cmp.Or(context.Cause(ctx), l.err())
	l.close(false)
	return err
}

func (m *mirror) run(ctx context.Context) {
	var pause backoff
	for full := false; ctx.Err() == nil; {
		before := m.standby
		err := m.follow(ctx, full)
		full = errors.Is(err, errFull)
		if m.standby != before {
			pause = backoff{}
		}
		// A standby that has just become full may only hold what is gone here.
		if ctx.Err() == nil && (m.standby == before || !full && !errors.Is(err, errAstray)) {
			m.b.Meter.Fail(remote.Mirror(m.Name), fmt.Errorf("queue %s is not being mirrored: %w", m.Name, err))
			pause.wait(ctx)
		}
	}
}

// follow goes on from wherever the standby stands, until something fails.
func (m *mirror) follow(ctx context.Context, full bool) error {
	if err := m.ask(ctx, &queue.Update{Settings: m.Settings()}); err != nil {
		return err
	}
	m.sent, m.feed, m.sweeper = m.standby.Newest, newFeed(m.Mirrored, m.standby.Newest), sweeper{}
	if err := m.Copied(m.sent, 0); err != nil {
		return err
	}
	if full && !m.b.Plan.Journaled() {
		if err := m.sweep(ctx, makingRoom); err != nil {
			return err
		}
	}
	for ctx.Err() == nil {
		before := m.sent
		if err := m.round(ctx); err != nil {
			return err
		}
		m.b.Meter.Clear(remote.Mirror(m.Name))
		if m.sent != before {
			sleep(ctx, busyPoll)
		} else {
			sleep(ctx, idlePoll)
		}
	}
	return ctx.Err()
}

func (m *mirror) round(ctx context.Context) error {
	now, err := m.Figures()
	if err != nil {
		return err
	}
	if err := m.copyThrough(ctx, now); err != nil {
		return err
	}
	if !m.b.Plan.Journaled() {
		if err := m.sweepIfDue(ctx, now); err != nil {
			return err
		}
	}
	if time.Since(m.answered) < checkInterval {
		return nil
	}
	return m.tell(ctx, &queue.Update{})
}

// ask sends an update and waits for the answer.
func (m *mirror) ask(ctx context.Context, u *queue.Update) error {
	answer, err := m.send(u)
	if err != nil {
		return err
	}
	return m.await(ctx, answer)
}

// tell is ask for a standby that should have all that was sent.
func (m *mirror) tell(ctx context.Context, u *queue.Update) error {
	err := m.ask(ctx, u)
	if err == nil && m.standby.Newest != m.sent {
		return errAstray
	}
	return err
}

func (m *mirror) send(u *queue.Update) (<-chan answer, error) {
	u.Source = m.Source
	return m.calls.send(m.Name, u)
}

func (m *mirror) await(ctx context.Context, from <-chan answer) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case a := <-from:
		if a.err == nil {
			m.standby, m.answered = a.Progress, time.Now()
			m.StandbyDepth.Store(a.Depth)
		}
		return a.err
	}
}

// shipment is copies that await their answer.
type shipment struct {
	answer <-chan answer
	count  int
}

// copyThrough returns once the standby has all that is left of what the queue had at some moment.
func (m *mirror) copyThrough(ctx context.Context, moment queue.Excerpt) error {
	var shipments []shipment
	for m.feed.after < moment.Newest {
		copies, err := m.feed.next(moment.Newest)
		for err == nil && len(copies) > 0 {
			n := portion(copies, min(updateBytes, m.calls.link.maxPacket/4))
			if shipments, err = m.ship(shipments, copies[:n]); err == nil && len(shipments) == updatesInFlight {
				err = m.confirm(ctx, shipments[0])
				shipments = shipments[1:]
			}
			copies = copies[n:]
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
	for _, s := range shipments {
		if err := m.confirm(ctx, s); err != nil {
			return err
		}
	}
	return m.CaughtUp(moment)
}

// portion returns how many of the copies, at least one, make an update.
func portion(copies []queue.Copy, room int) int {
	const overhead = 320 // what a message's size leaves out
	for i, c := range copies {
		room -= c.Message.Size() + overhead
		if room < 0 || i == queue.MaxCopies {
			return max(i, 1)
		}
	}
	return len(copies)
}

func (m *mirror) ship(shipments []shipment, copies []queue.Copy) ([]shipment, error) {
	answer, err := m.send(&queue.Update{After: m.sent, Copies: copies})
	if errors.Is(err, errTooLarge) && len(copies) == 1 {
		m.b.Meter.Refuse(fmt.Sprintf("message %v of queue %s was not mirrored: %v", copies[0].Message.ID, m.Name, err))
		return shipments, nil
	}
	m.sent = copies[len(copies)-1].Seq
	return append(shipments, shipment{answer, len(copies)}), err
}

func (m *mirror) confirm(ctx context.Context, s shipment) error {
	if err := m.await(ctx, s.answer); err != nil {
		return err
	}
	m.b.Meter.Sent.Add(int64(s.count))
	return m.Copied(m.standby.Newest, s.count)
}
