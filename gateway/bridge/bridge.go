// Package bridge links Sluice to other MQTT brokers, as their client.
//
// A bridge has one connection at a time. Over it run either an outbound and an
// inbound half, or a mirror for each of some queues. None keeps anything that
// matters in memory: what is unacknowledged when a connection or the process
// ends is still in a queue here, or in the bridge's session there.
package bridge

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/remote"
)

const (
	firstPause   = 200 * time.Millisecond
	longestPause = 10 * time.Second
	// grace is how long the messages under way get to finish when a connection is given up.
	grace = 2 * time.Second
)

// bridge is what outlasts a connection.
type bridge struct {
	*gateway.BridgeEnd
	backoff backoff
	suspect suspect
	// level, unless 0, is the protocol level that was found to work.
	level byte
	// subscribed says that its session has the present filters.
	subscribed atomic.Bool
}

// Run keeps a bridge connected until ctx ends.
func Run(ctx context.Context, end *gateway.BridgeEnd) {
	b := &bridge{BridgeEnd: end}
	for ctx.Err() == nil {
		l, err := b.connect(ctx)
		switch {
		case err == nil:
			b.Meter.Connect(l.protocol())
			b.Log.Info("a bridge has connected", "url", b.Plan.URL, "protocol", l.protocol())
			err = b.serve(ctx, l)
			b.Meter.Disconnect(err)
			if ctx.Err() == nil {
				b.Log.Warn("a bridge's connection has ended", "reason", err)
			}
		case ctx.Err() == nil:
			b.suspect = suspect{} // the other broker is away, so no message is to blame
			b.Meter.Fail(remote.Link, err)
		}
		if !errors.Is(err, errWaited) {
			b.backoff.wait(ctx)
		}
	}
}

// serve uses a connection until it fails or ctx ends, and returns why.
func (b *bridge) serve(ctx context.Context, l *link) error {
	// A write that the other broker does not read must not hold up a stop.
	defer context.AfterFunc(ctx, func() { l.expire(context.Cause(ctx)) })()
	began, carried := time.Now(), b.carried()
	var err error
	if len(b.Mirrors) > 0 {
		err = b.serveMirrors(ctx, l)
	} else {
		err = b.serveTopics(ctx, l)
	}
	switch {
	case errors.Is(err, errWaited), ctx.Err() != nil:
	case time.Since(began) > longestPause || b.carried() > carried:
		b.backoff = backoff{}
	case b.backoff.last > 2*firstPause: // as when two clients have one id
		b.Meter.Fail(remote.Link, fmt.Errorf("its connections keep ending: %w", err))
	}
	return err
}

func (b *bridge) carried() int64 { return b.Meter.Sent.Load() + b.Meter.Received.Load() }

// topicWork gives what a connection reads to its two halves.
type topicWork struct {
	*outbound
	*inbound
}

func (w topicWork) idle() error {
	w.settle()
	return w.submit()
}

func (b *bridge) serveTopics(ctx context.Context, l *link) error {
	in, out := newInbound(b, l), newOutbound(b, l)
	l.start(topicWork{out, in})
	in.start()
	err := out.run(ctx)
	l.expire(err)
	in.finish()
	l.close(errors.Is(context.Cause(ctx), gateway.ErrBridgeRemoved))
	if b.suspect.blame(out, err) {
		b.Meter.Fail(remote.Outbound, err)
	}
	return err
}

// backoff is the pause between attempts, which doubles until something succeeds.
type backoff struct{ last time.Duration }

// wait varies the pause, so that a fleet of edges does not return all at once.
func (b *backoff) wait(ctx context.Context) {
	b.last = min(max(2*b.last, firstPause), longestPause)
	sleep(ctx, b.last-rand.N(b.last/4))
}

func sleep(ctx context.Context, pause time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(pause):
	}
}
