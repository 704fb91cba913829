package bench

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// run is one workload on one broker.
type run struct {
	workload
	target *Target
	// id is in the names of the run's queues, topics and clients.
	id    string
	ctx   context.Context
	fail  context.CancelCauseFunc
	began time.Time

	// queues counts those that were made.
	queues      int
	connections []*connection
	senders     []*publisher
	receivers   []*consumer
	consuming   sync.WaitGroup
	// ledgers has a set for each consumer that gets every message, or one that all share.
	ledgers [][]ledger

	sent, refused, lastArrival atomic.Int64
	accepted, received         *gauge
	// lead, unless 0, is how far publishers may be ahead of consumers.
	lead     int64
	stopping atomic.Bool
}

func (r *run) clock() time.Duration { return time.Since(r.began) }

func (r *run) failure() error { return context.Cause(r.ctx) }

// copies is how many consumers get each message.
func (r *run) copies() int64 { return int64(len(r.ledgers)) }

// measure runs a workload, and leaves nothing of it on the broker.
func (t *Target) measure(ctx context.Context, w workload) (results []Result, err error) {
	r := &run{workload: w, target: t, id: cmp.Or(t.ID, newRunID()), began: time.Now(), accepted: newGauge(), received: newGauge()}
	r.ctx, r.fail = context.WithCancelCause(ctx)
	r.ledgers = make([][]ledger, 1)
	if w.pattern == fanOut || w.pattern == spread {
		r.ledgers = make([][]ledger, w.consumers)
	}
	for i := range r.ledgers {
		r.ledgers[i] = make([]ledger, w.publishers)
		for j := range r.ledgers[i] {
			r.ledgers[i][j].newest = make([]uint64, w.keys)
		}
	}
	if !t.Keep {
		defer func() { err = errors.Join(err, r.cleanUp()) }()
	}
	if err := r.createQueues(); err != nil {
		return nil, err
	}
	results, err = r.drive()
	r.hangUp()
	if err != nil {
		return nil, err
	}
	r.audit(&results[len(results)-1])
	return results, nil
}

func (r *run) drive() (results []Result, err error) {
	for i := range r.publishers {
		p, err := r.newPublisher(i)
		if err != nil {
			return nil, err
		}
		r.senders = append(r.senders, p)
	}
	if r.depth > 0 {
		filled, err := r.fill()
		if err != nil {
			return nil, err
		}
		if r.pattern == backlog {
			results = append(results, filled)
			r.accepted.release()
		}
		if r.target.Filled != nil {
			if err := r.target.Filled(); err != nil {
				return nil, err
			}
		}
	}
	if r.pattern == absent {
		perSecond, err := r.enrol()
		return []Result{{Workload: r.name, Rate: perSecond}}, err
	}
	start := r.clock()
	if err := r.startConsumers(r.consumers); err != nil {
		return nil, err
	}
	result := Result{Workload: r.name, Depth: r.depth}
	switch r.pattern {
	case queued, fanOut, spread:
		result.Rate, err = r.flow()
	case backlog:
		result.Workload += "-drain"
		result.Rate, err = r.drain(start)
	case idle:
		result.Rate, err = rate(int64(r.consumers), r.clock()-start), r.linger()
	}
	return append(results, result), err
}

func rate(count int64, took time.Duration) float64 {
	return math.Round(float64(count) / max(took, 1).Seconds())
}

func (r *run) startConsumers(count int) error {
	for i := range count {
		c, err := r.startConsumer(i)
		if err != nil {
			return err
		}
		r.receivers = append(r.receivers, c)
	}
	return nil
}

// fill publishes the workload's depth while nobody consumes.
func (r *run) fill() (Result, error) {
	if r.sessions() {
		if err := r.startConsumers(r.consumers); err != nil {
			return Result{}, err
		}
		for _, c := range r.receivers {
			c.conn.leave()
		}
		r.consuming.Wait() // or the broker might still send them the first messages
		r.receivers = nil
	}
	start, each := r.clock(), (r.depth+r.publishers-1)/r.publishers
	err := r.publish(uint64(each) * r.versions)
	accepted := r.accepted.value.Load()
	return Result{Workload: r.name + "-fill", Depth: r.depth, Rate: rate(accepted, r.clock()-start), Messages: accepted}, err
}

// flow publishes for the run's duration, and returns the rate of arrivals.
func (r *run) flow() (float64, error) {
	// Enough to keep the broker busy, and too little to overrun a subscriber or change a depth much.
	const subscriberLead, queueLead = 512, 8192
	if r.pattern == fanOut || r.pattern == spread {
		r.lead = max(subscriberLead, int64(r.window))
	} else if r.depth > 0 {
		r.lead = r.sent.Load() + queueLead
	}
	start, before := r.clock(), r.received.value.Load()
	steady := make(chan float64, 1)
	defer r.timing()()
	go func() {
		if err := r.last(); err != nil {
			r.fail(err)
		}
		steady <- rate(r.received.value.Load()-before, r.clock()-start)
		r.stop()
	}()
	err := r.publish(math.MaxUint32)
	whilePublishing := <-steady
	if err != nil {
		return 0, err
	}
	overall, err := r.drain(start)
	if r.depth > 0 {
		return whilePublishing, err // the rest of the queue was drained only to check it
	}
	return overall, err
}

// last returns when the run has lasted long enough, or has failed.
func (r *run) last() error {
	if r.target.Beside != nil {
		return r.target.Beside()
	}
	select {
	case <-time.After(r.target.Duration):
	case <-r.ctx.Done():
	}
	return r.failure()
}

func (r *run) timing() (stop func()) {
	if r.target.Timing == nil {
		return func() {}
	}
	return r.target.Timing()
}

// linger leaves the connections idle, and then checks that each still gets a message.
func (r *run) linger() error {
	if err := r.last(); err != nil {
		return err
	}
	if err := r.publish(uint64(r.consumers)); err != nil {
		return err
	}
	_, err := r.drain(0)
	return err
}

func (r *run) hasRoom() bool { return r.lead == 0 || r.received.value.Load() >= r.needed() }

func (r *run) awaitRoom() {
	if r.lead > 0 {
		r.received.await(r.needed())
	}
}

// needed is how many messages must have arrived before more are published.
func (r *run) needed() int64 { return (r.sent.Load() - r.refused.Load() - r.lead) * r.copies() }

// keepDepth holds a consumer's acks back while they would leave the queue too shallow.
func (r *run) keepDepth() {
	if r.depth > 0 {
		r.accepted.await(r.received.value.Load() + int64(r.depth)*int64(r.versions))
	}
}

// stop lets the publishers finish, and the consumers take what is left.
func (r *run) stop() {
	r.stopping.Store(true)
	r.accepted.release()
	r.received.release()
}

// publish runs every publisher until its message numbered end, or until stop.
func (r *run) publish(end uint64) error {
	var group errgroup.Group
	var active atomic.Int64
	active.Store(int64(len(r.senders)))
	for _, p := range r.senders {
		group.Go(func() error {
			defer active.Add(-1)
			err := p.publish(end)
			if err != nil {
				r.fail(err)
			}
			return err
		})
	}
	if !r.watch(func() bool { return active.Load() == 0 }, r.target.Duration+handshakeTimeout) {
		r.fail(errors.New("the broker stopped acknowledging"))
		r.hangUp()
	}
	if group.Wait() != nil || r.ctx.Err() != nil {
		return r.failure()
	}
	return nil
}

// drain waits for what is still to arrive, and returns the rate of arrivals since start.
func (r *run) drain(start time.Duration) (float64, error) {
	r.watch(func() bool { return r.received.value.Load() >= r.accepted.value.Load()*r.copies() }, r.target.LostAfter)
	return rate(r.received.value.Load(), time.Duration(r.lastArrival.Load())-start), r.failure()
}

// watch waits for done, and gives up if the run fails or nothing moves for a while.
func (r *run) watch(done func() bool, patience time.Duration) bool {
	ticker := time.NewTicker(10 * time.Millisecond)
	defer ticker.Stop()
	for progress, movedAt := int64(-1), r.clock(); !done(); <-ticker.C {
		if now := r.accepted.value.Load() + r.refused.Load() + r.received.value.Load(); now != progress {
			progress, movedAt = now, r.clock()
		}
		if r.ctx.Err() != nil || r.clock()-movedAt > patience {
			return false
		}
	}
	return true
}

// hangUp ends every connection, and waits for the consumers.
func (r *run) hangUp() {
	r.fail(errors.New("the run is over"))
	r.stop()
	for _, c := range r.connections {
		c.disconnect()
	}
	r.connections = nil
	r.consuming.Wait()
}

// audit fills in what the ledgers say, once nothing writes them.
func (r *run) audit(result *Result) {
	result.Messages, result.Refused, result.Copies = r.accepted.value.Load(), r.refused.Load(), r.copies()
	for _, ledgers := range r.ledgers {
		for i, p := range r.senders {
			l := &ledgers[i]
			result.Lost += l.lost(p.next, r.versions, p.refused)
			result.Repeated += l.repeated
			result.Reordered += l.reordered
		}
	}
	var latencies []time.Duration
	for _, c := range r.receivers {
		latencies = append(latencies, c.latencies...)
	}
	if slices.Sort(latencies); len(latencies) > 0 {
		result.P50, result.P99 = latencies[len(latencies)/2].Microseconds(), latencies[len(latencies)*99/100].Microseconds()
		result.Slowest = latencies[len(latencies)-1].Microseconds()
	}
}
