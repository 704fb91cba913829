package bridge

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/remote"
)

// errWaited marks the end of a connection that has had its pause already.
var errWaited = errors.New("the bridge tries again")

// outbound is the consumer of the bridge's queue for the length of one
// connection. It sends in the queue's order, and settles each message only
// with the other broker's answer. What is open at the end goes back to the
// queue, which sends it first.
//
// Its window opens from one message, doubling with each round trip. So
// whatever ended the last connection meets the next one alone.
type outbound struct {
	b        *bridge
	link     *link
	consumer *gateway.Consumer
	encoder  encoder
	// wake holds a token while the sender has something to look at.
	wake chan struct{}

	mu      sync.Mutex
	waiting []queue.Delivery
	open    map[uint16]flight
	lastID  uint16
	// verdicts wait to be handed to the queue.
	verdicts []queue.Settlement
	// answers counts the messages settled, and heard is when the last was, or when waiting for one began.
	answers int
	heard   time.Time
	// halt, once set, is why nothing more is sent.
	halt error
}

// flight is a message that awaits its PUBACK.
type flight struct {
	receipt queue.Receipt
	message *message.Message
}

func newOutbound(b *bridge, l *link) *outbound {
	way, _ := b.crossings(l)
	return &outbound{b: b, link: l, encoder: encoder{plan: b.Plan, link: l, way: way}, wake: make(chan struct{}, 1), open: map[uint16]flight{}}
}

// Deliver implements [queue.Sink].
func (o *outbound) Deliver(deliveries []queue.Delivery) {
	o.mu.Lock()
	o.waiting = append(o.waiting, deliveries...)
	o.mu.Unlock()
	notify(o.wake)
}

// Unbound implements [queue.Sink].
func (o *outbound) Unbound(reason error) { o.link.fail(reason) }

func notify(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// run sends until the link fails or ctx ends, and returns why it stopped.
func (o *outbound) run(ctx context.Context) (err error) {
	switch {
	case len(o.b.Plan.Out) == 0:
	case !o.link.acks:
		o.b.Meter.Fail(remote.Outbound, errors.New("the other broker takes only QoS 0, at which messages could be lost"))
	default:
		if o.consumer, err = o.b.Bind(o); err != nil {
			o.b.Meter.Fail(remote.Outbound, err)
			return err
		}
		defer o.unbind()
	}
	err = o.send(ctx)
	if o.consumer != nil {
		o.consumer.Stop()
		o.awaitAnswers()
	}
	if _, busy := errors.AsType[refusal](err); busy {
		o.b.Meter.Fail(remote.Outbound, err)
		o.b.backoff.wait(ctx) // on this connection, over which messages still come in
		return fmt.Errorf("%w; %w", err, errWaited)
	}
	return err
}

func (o *outbound) send(ctx context.Context) error {
	watch := time.NewTicker(o.link.keepAlive / 2)
	defer watch.Stop()
	var batch []queue.Delivery
	for window, answers := 1, 0; ; {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-o.link.alive.Done():
			return o.link.err()
		case <-watch.C:
			o.watch()
		case <-o.wake:
		}
		o.mu.Lock()
		clear(batch)
		batch, o.waiting = o.waiting, batch[:0]
		halt, before := o.halt, answers
		answers = o.answers
		o.mu.Unlock()
		if answers > before {
			o.b.backoff = backoff{}
			o.b.Meter.Clear(remote.Outbound)
		}
		if halt != nil {
			return halt
		}
		if wider := min(1+answers, o.link.window); wider >= min(2*window, o.link.window) && wider > window {
			window = wider
			o.consumer.SetWindow(window)
		}
		o.sendBatch(batch)
	}
}

func (o *outbound) sendBatch(batch []queue.Delivery) {
	now := time.Now()
	for i := range batch {
		o.sendOne(&batch[i], now)
	}
	o.encoder.flush()
	o.settle()
}

func (o *outbound) sendOne(d *queue.Delivery, now time.Time) {
	f := flight{d.Receipt, d.Message}
	o.mu.Lock()
	id := o.freeID()
	err := o.b.suspect.verdict(d.Message)
	if err == nil {
		err = o.encoder.begin(d, id, now)
	}
	switch {
	case err == nil:
		if len(o.open) == 0 {
			o.heard = now
		}
		o.open[id] = f
	case errors.Is(err, errLooped):
		o.b.Meter.Looped.Add(1)
		o.conclude(queue.Settlement{Receipt: f.receipt})
	default:
		o.reject(f, err.Error())
	}
	o.mu.Unlock()
	if err == nil {
		o.encoder.end(d.Message.Payload)
	}
}

func (o *outbound) freeID() uint16 {
	for {
		o.lastID = o.lastID%largestWindow + 1
		if _, taken := o.open[o.lastID]; !taken {
			return o.lastID
		}
	}
}

func (o *outbound) conclude(verdict queue.Settlement) {
	o.verdicts = append(o.verdicts, verdict)
	o.answers++
}

func (o *outbound) reject(f flight, reason string) {
	o.b.Meter.Refuse(fmt.Sprintf("a message on %.200q could not be sent, and is dead: %s", f.message.Topic, reason))
	o.conclude(queue.Settlement{Receipt: f.receipt, Outcome: queue.Reject, Reason: reason})
}

func (o *outbound) acked(pk *packets.Packet) {
	o.mu.Lock()
	defer o.mu.Unlock()
	f, known := o.open[pk.PacketID]
	if !known {
		return
	}
	delete(o.open, pk.PacketID)
	switch code := pk.ReasonCode; {
	case code < firstFailure:
		o.b.Meter.Sent.Add(1)
		o.conclude(queue.Settlement{Receipt: f.receipt})
	case final(code):
		o.reject(f, "the other broker refused it: "+describe(code, pk.Properties.ReasonString))
	case o.halt == nil: // it stays open at the queue, which gets it back in its place
		o.halt = refusal{f.message, code, pk.Properties.ReasonString}
	}
}

// settle hands the queue the verdicts that have gathered.
func (o *outbound) settle() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.verdicts) > 0 {
		o.consumer.Settle(o.verdicts)
		o.verdicts, o.heard = make([]queue.Settlement, 0, len(o.verdicts)), time.Now()
	} else if o.halt == nil {
		return
	}
	notify(o.wake)
}

// watch notices a broker that answers pings, and not messages.
func (o *outbound) watch() {
	o.mu.Lock()
	defer o.mu.Unlock()
	patience := 2 * o.link.keepAlive
	switch {
	case len(o.open) == 0 && o.halt == nil && o.consumer != nil:
		o.b.Meter.Clear(remote.Outbound)
	case len(o.open) == 0 || time.Unix(0, o.link.ponged.Load()).Sub(o.heard) < patience:
	case o.link.site != "":
		o.b.Meter.Fail(remote.Outbound, fmt.Errorf("the other Sluice has taken nothing for %v; a queue there may be full or paused", patience))
	case o.halt == nil:
		o.halt = errIgnored
	}
}

// awaitAnswers spares the other broker a second copy of what it is about to acknowledge.
func (o *outbound) awaitAnswers() {
	cutoff := time.After(grace)
	for {
		o.mu.Lock()
		open := len(o.open)
		o.mu.Unlock()
		if open == 0 {
			return
		}
		select {
		case <-o.wake:
		case <-cutoff:
			return
		case <-o.link.alive.Done():
			return
		}
	}
}

func (o *outbound) unbind() {
	o.settle()
	o.consumer.Unbind(false)
}
