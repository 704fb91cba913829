package gateway

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
)

const (
	// outletUser is the user of the broker's own consumers, whose rights nobody can take.
	outletUser = math.MaxUint64
	// outletGrace is how long the open attempts of a stopped outlet get to finish.
	outletGrace = 3 * time.Second
	rebindPause = 250 * time.Millisecond
)

// outlet keeps a [Sender] bound to a queue until it is stopped.
type outlet struct {
	b *broker
	// alert names the queue, and its kind names the consumer.
	alert       queue.Alert
	at          shard.Place
	sender      Sender
	concurrency int

	stopping context.Context
	stop     context.CancelFunc
	done     chan struct{}

	mu      sync.Mutex
	stats   queue.SenderStats
	binding shard.Binding
	backoff backoff
	// window is the consumer's; below concurrency, widen is set to open it further.
	window int
	widen  *time.Timer
}

func (b *broker) newOutlet(spec *queueSpec, kind queue.AlertKind, sender Sender, concurrency int) *outlet {
	o := &outlet{
		b: b, at: spec.at(), alert: queue.Alert{Queue: spec.ID, Tenant: spec.tenant.holdings, Name: spec.Name, Kind: kind}, sender: sender, concurrency: concurrency,
		done: make(chan struct{}), stats: queue.SenderStats{State: queue.SenderActive}, window: concurrency,
	}
	o.stopping, o.stop = context.WithCancel(b.engine.Context())
	return o
}

// run begins once the outlet that this one replaces, if there is one, is done.
func (o *outlet) run(replaced *outlet) {
	defer close(o.done)
	if replaced != nil {
		<-replaced.done
	}
	defer o.sender.Close()
	if o.b.hold.holds() {
		o.noteHeld(true)
		o.b.hold.await(o.stopping)
		o.noteHeld(false)
	}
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

// outletSink has room for a whole window, so it never blocks.
type outletSink struct {
	deliveries chan queue.Delivery
	abort      context.CancelCauseFunc
}

func (s outletSink) Deliver(deliveries []queue.Delivery) {
	for _, d := range deliveries {
		s.deliveries <- d
	}
}

func (s outletSink) Unbound(reason error) { s.abort(reason) }

// consume is one binding, and returns why it ended.
func (o *outlet) consume() error {
	engine := o.b.engine
	sending, abort := context.WithCancelCause(engine.Context())
	defer abort(nil)
	sink := outletSink{make(chan queue.Delivery, o.concurrency), abort}
	options := queue.ConsumerOptions{Name: string(o.alert.Kind), User: outletUser, Window: queue.Shut, Serial: true, SelfTimed: true}
	binding, err := o.b.node.Bind(o.at, options, sink)
	if err != nil {
		return err
	}
	o.noteBound(binding)

	taking, stopTaking := context.WithCancel(o.stopping)
	defer stopTaking()
	var workers sync.WaitGroup
	for range o.concurrency {
		workers.Go(func() { o.work(taking, sending, sink.deliveries) })
	}
	select {
	case <-taking.Done():
	case <-sending.Done():
		stopTaking()
	}
	engine.Tell(shard.Word{Binding: binding, Stop: true})
	cutoff := time.AfterFunc(outletGrace, func() { abort(nil) })
	defer cutoff.Stop()
	workers.Wait()

	_ = o.b.node.Sync(true) // No delivery follows it, whether or not the engine still runs.
	for len(sink.deliveries) > 0 {
		engine.Settle([]queue.Settlement{{Receipt: (<-sink.deliveries).Receipt, Outcome: queue.Unsent}})
	}
	engine.Tell(shard.Word{Binding: binding, Unbind: true})
	return context.Cause(sending)
}

func (o *outlet) work(taking, sending context.Context, deliveries chan queue.Delivery) {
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
		o.b.engine.Settle([]queue.Settlement{answer})
	}
}
