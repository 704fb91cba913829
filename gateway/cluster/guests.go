package cluster

import (
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
)

// guests is a peer's consumers of this node's queues.
type guests struct {
	bound map[queue.ConsumerID]shard.Binding
}

// guest is the sink of one.
type guest struct {
	from *Peer
	shard.Binding
}

func (p *Peer) admitGuest(b shard.Binding) guest {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bound == nil {
		p.bound = map[queue.ConsumerID]shard.Binding{}
	}
	p.bound[b.Consumer] = b
	return guest{p, b}
}

func (p *Peer) forgetGuest(id queue.ConsumerID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.bound, id)
}

// Deliver implements [queue.Sink].
func (g guest) Deliver(deliveries []queue.Delivery) {
	g.from.send(kindDeliver, func(b []byte) []byte { return appendDeliveries(appendBinding(b, g.Binding), deliveries) })
}

// Unbound implements [queue.Sink].
func (g guest) Unbound(reason error) {
	g.from.forgetGuest(g.Consumer)
	g.from.send(kindUnbound, func(b []byte) []byte { return appendError(message.AppendNumbers(b, g.Consumer), reason) })
}

// confirm has the peer told when a word's settlements are stored.
func (p *Peer) confirm(w *shard.Word) {
	if consumer, count := w.Consumer, len(w.Settlements); count > 0 {
		w.Stored = func() { p.sendNumbers(kindStored, uint64(consumer), uint64(count)) }
	}
}

func (p *Peer) serveWord(f *message.Fields) error {
	w := readWord(f)
	if f.Err() != nil {
		return f.Err()
	}
	if w.Unbind {
		p.forgetGuest(w.Consumer)
	}
	p.confirm(&w)
	p.node.Engine.Tell(w)
	return nil
}

// dismissGuests waits until the peer is off the roster, since before that its clients may still be at work.
func (p *Peer) dismissGuests() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range p.bound {
		p.node.Engine.Tell(shard.Word{Binding: b, Unbind: true})
	}
	p.bound = nil
}
