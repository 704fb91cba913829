package bench

import (
	"errors"
	"io"
	"time"

	"golang.org/x/sync/errgroup"
)

// enrol returns how many sessions were made a second. It then checks that some of them keep a message while they are away.
func (r *run) enrol() (float64, error) {
	start, stop := r.clock(), r.timing()
	err := r.visitSessions(true)
	perSecond := rate(int64(r.consumers), r.clock()-start)
	stop()
	if err != nil {
		return 0, err
	}
	checked := min(r.consumers, 100)
	if err := r.publish(uint64(checked)); err != nil {
		return 0, err
	}
	if err := r.startConsumers(checked); err != nil {
		return 0, err
	}
	_, err = r.drain(0)
	return perSecond, err
}

// visitSessions connects as every consumer, a window at a time, and leaves again.
// It makes and subscribes their sessions or, without keep, discards them.
func (r *run) visitSessions(keep bool) error {
	group, ctx := errgroup.WithContext(r.ctx)
	group.SetLimit(r.window)
	for i := 0; i < r.consumers && ctx.Err() == nil; i++ {
		group.Go(func() error { return r.visitSession(i, keep) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return r.failure()
}

func (r *run) visitSession(index int, keep bool) error {
	conn, err := r.open(consumerName(index), keep, ackBuffer)
	if err != nil {
		return err
	}
	defer conn.Close()
	if keep {
		if err := errors.Join(conn.SetDeadline(time.Now().Add(handshakeTimeout)), conn.subscribe(r.filter(index), r.qos)); err != nil {
			return err
		}
		_, suback, err := conn.read()
		if err != nil {
			return err
		}
		if err := checkGranted(suback, r.qos); err != nil {
			return err
		}
	}
	conn.leave()
	_, _ = io.Copy(io.Discard, conn) // Whoever closes first keeps a port for a minute, and the client has too few.
	return nil
}
