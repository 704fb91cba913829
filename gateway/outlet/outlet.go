// Package outlet runs a [Sender] as a consumer of a queue, and backs off while its receiver is down.
package outlet

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/sluice/sluice/gateway/cluster"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/gateway/spans"
)

const (
	// grace is how long the open attempts of a stopped outlet get to finish.
	grace       = 3 * time.Second
	rebindPause = 250 * time.Millisecond
)

// Options configure an [Outlet].
type Options struct {
	Node    *cluster.Node
	Log     *slog.Logger
	Tracer  spans.Tracer
	OnAlert func(queue.Alert)

	Queue queue.Definition
	// User is the consumer's.
	User   uint64
	Sender Sender
	// Concurrency is how many attempts may be open.
	Concurrency int
	// Held, unless nil, is why nothing may be sent until Lifted is closed.
	Held   error
	Lifted <-chan struct{}
}

// Outlet keeps a [Sender] bound to a queue until it is stopped.
type Outlet struct {
	options Options

	stopping context.Context
	stop     context.CancelFunc
	done     chan struct{}

	mu      sync.Mutex
	stats   queue.SenderStats
	alert   queue.Alert
	binding shard.Binding
	backoff backoff
	// window is the consumer's; below concurrency, widen is set to open it further.
	window int
	widen  *time.Timer
}

// New returns an outlet that is not yet running.
func New(options Options) *Outlet {
	q := options.Queue
	o := &Outlet{
		options: options, alert: queue.Alert{Queue: q.ID, Tenant: q.Tenant, Name: q.Name, Kind: queue.AlertPush},
		done: make(chan struct{}), stats: queue.SenderStats{State: queue.SenderActive}, window: options.Concurrency,
	}
	o.stopping, o.stop = context.WithCancel(options.Node.Context())
	return o
}

// Stop has no further attempt begin, and Run return soon.
func (o *Outlet) Stop() { o.stop() }

// Run begins once the outlet that this one replaces, if there is one, is done.
func (o *Outlet) Run(replaced *Outlet) {
	defer close(o.done)
	if replaced != nil {
		<-replaced.done
	}
	defer o.options.Sender.Close()
	o.sitOutHold()
	for o.stopping.Err() == nil {
		if err := o.consume(); o.stopping.Err() == nil {
			o.noteUnbound(err)
		}
		select {
		case <-o.stopping.Done():
		case <-time.After(rebindPause):
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.resume("it was stopped or its settings changed")
}

// sink has room for a whole window, so it never blocks.
type sink struct {
	deliveries chan queue.Delivery
	abort      context.CancelCauseFunc
}

func (s sink) Deliver(deliveries []queue.Delivery) {
	for _, d := range deliveries {
		s.deliveries <- d
	}
}

func (s sink) Unbound(reason error) { s.abort(reason) }

// consume is one binding, and returns why it ended.
func (o *Outlet) consume() error {
	node, engine := o.options.Node, o.options.Node.Engine
	sending, abort := context.WithCancelCause(engine.Context())
	defer abort(nil)
	into := sink{make(chan queue.Delivery, o.options.Concurrency), abort}
	options := queue.ConsumerOptions{Name: string(queue.AlertPush), User: o.options.User, Window: queue.Shut, Serial: true, SelfTimed: true}
	binding, err := node.Bind(shard.Place{Queue: o.options.Queue.ID, Shard: o.options.Queue.Shard}, options, into)
	if err != nil {
		return err
	}
	o.noteBound(binding)

	taking, stopTaking := context.WithCancel(o.stopping)
	defer stopTaking()
	var workers sync.WaitGroup
	for range o.options.Concurrency {
		workers.Go(func() { o.work(taking, sending, into.deliveries) })
	}
	select {
	case <-taking.Done():
	case <-sending.Done():
		stopTaking()
	}
	engine.Tell(shard.Word{Binding: binding, Stop: true})
	cutoff := time.AfterFunc(grace, func() { abort(nil) })
	defer cutoff.Stop()
	workers.Wait()

	_ = node.Sync(true) // No delivery follows it, whether or not the engine still runs.
	for len(into.deliveries) > 0 {
		engine.Settle([]queue.Settlement{{Receipt: (<-into.deliveries).Receipt, Outcome: queue.Unsent}})
	}
	engine.Tell(shard.Word{Binding: binding, Unbind: true})
	return context.Cause(sending)
}

func (o *Outlet) work(taking, sending context.Context, deliveries chan queue.Delivery) {
	for d := new(queue.Delivery); ; *d = (queue.Delivery{}) {
		select {
		case <-taking.Done():
			return
		case *d = <-deliveries:
		}
		if taking.Err() != nil {
			deliveries <- *d // to be given back
			return
		}
		sent := o.send(sending, d)
		answer := queue.Settlement{Receipt: d.Receipt, Reason: sent.Reason, RetryAfter: sent.RetryAfter}
		if sent.Fault != NoFault {
			if sending.Err() != nil {
				return // Being cut off is not the message's failure; the unbinding gives it back.
			}
			answer.Outcome = queue.Fail
		}
		o.note(sent, d.Receipt.Attempt) // first, so that a pause begins before the answer makes room
		o.options.Node.Engine.Settle([]queue.Settlement{answer})
	}
}

var faultNames = [...]string{Declined: "declined", Overloaded: "overloaded", Unreachable: "unreachable"}

func (o *Outlet) send(ctx context.Context, d *queue.Delivery) Sent {
	if !o.options.Tracer.Traces(d.Message) {
		return o.options.Sender.Send(ctx, d)
	}
	end := o.options.Tracer.Push(d, &o.options.Queue)
	sent := o.options.Sender.Send(ctx, d)
	end(sent.Status, faultNames[sent.Fault], sent.Reason)
	return sent
}
