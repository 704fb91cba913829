package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
)

// proxy is a consumer of this node whose queue is elsewhere. It remembers what
// the consumer holds, so that the queue's next owner can go on from there.
type proxy struct {
	shard.Binding
	// claim's Open is not kept. One that pulls is kept only until the next owner asks.
	claim queue.Claim
	// at is nil while the queue is between owners.
	at   *Peer
	open map[uint64]queue.Open
	// answered were open, and settlements are their answers, which the owner has not yet stored.
	answered    []queue.Open
	settlements []queue.Settlement

	unbound, lost bool
	astraySince   time.Time
}

type proxies struct {
	// proxying is taken after the node's lock. No sink is called under it.
	proxying sync.Mutex
	away     map[queue.ConsumerID]*proxy
	// seals are those that this node has asked for.
	seals map[shard.Place]bool

	bind    Call[bindCall, None]
	collect Call[shard.Set, bequest]
}

type bindCall struct {
	Binding shard.Binding
	Options queue.ConsumerOptions
}

// Bind is [shard.Engine.Bind] for a queue anywhere. The consumer's words go to
// this node's engine, and it stays bound when the queue moves.
func (n *Node) Bind(at shard.Place, options queue.ConsumerOptions, sink queue.Sink) (shard.Binding, error) {
	b := shard.Binding{Place: at, Consumer: queue.ConsumerID(n.Engine.NewID())}
	for {
		r, err := n.await(shard.Only(at.Shard))
		if err != nil {
			return b, err
		}
		if owner := r.owners[at.Shard]; owner.local() {
			err = n.Engine.Bind(b, options, sink)
		} else {
			err = n.bindAt(owner, &proxy{Binding: b, claim: queue.Claim{Consumer: b.Consumer, Options: options, Sink: sink}, at: owner, open: map[uint64]queue.Open{}})
		}
		if !errors.Is(err, shard.ErrMoved) {
			return b, err
		}
	}
}

func (n *Node) bindAt(owner *Peer, x *proxy) error {
	n.proxying.Lock()
	if n.routes.Load().owners[x.Shard] != owner { // the next owner may have asked already
		n.proxying.Unlock()
		return shard.ErrMoved
	}
	n.away[x.Consumer] = x
	call := bindCall{x.Binding, x.claim.Options}
	n.proxying.Unlock()

	_, err := n.bind.at(context.Background(), owner, call)
	n.proxying.Lock()
	defer n.proxying.Unlock()
	if err == nil || errors.Is(err, errLost) || x.at != owner {
		return nil // the next owner binds it
	}
	delete(n.away, x.Consumer)
	return err
}

// stray passes on a word that this node's engine has no queue for.
func (n *Node) stray(w shard.Word) {
	n.proxying.Lock()
	defer n.proxying.Unlock()
	x := n.away[w.Consumer]
	if x == nil {
		return
	}
	from := len(x.settlements)
	for _, s := range w.Settlements {
		if o, held := x.open[s.Receipt.Seq]; held && o.Attempt == s.Receipt.Attempt {
			delete(x.open, o.Seq)
			x.answered, x.settlements = append(x.answered, o), append(x.settlements, s)
		}
	}
	w.Binding, w.Settlements = x.Binding, x.settlements[from:]
	if w.Window != 0 {
		x.claim.Options.Window = w.Window
	}
	x.claim.Stopped, x.unbound, x.lost = x.claim.Stopped || w.Stop, x.unbound || w.Unbind, x.lost || w.Lost
	if x.at != nil {
		x.at.send(kindWord, func(b []byte) []byte { return appendWord(b, w) })
	}
	n.dropIfDone(x)
}

// dropIfDone forgets a proxy that no owner will need. It is for one who holds the proxies' lock.
func (n *Node) dropIfDone(x *proxy) {
	if len(x.settlements) > 0 || !x.unbound && (!x.claim.Stopped || len(x.open) > 0) {
		return
	}
	delete(n.away, x.Consumer)
	if !x.unbound && x.at != nil {
		x.at.send(kindWord, func(b []byte) []byte { return appendWord(b, shard.Word{Binding: x.Binding, Unbind: true}) })
	}
}

// forgetDelivery is for one that was acked along with a publish.
func (n *Node) forgetDelivery(r queue.Receipt) {
	n.proxying.Lock()
	defer n.proxying.Unlock()
	if x := n.away[r.Consumer]; x != nil {
		delete(x.open, r.Seq)
	}
}

// proxyAt returns a consumer's proxy if p still has its queue. It is for one who holds the proxies' lock.
func (p *Peer) proxyAt(id queue.ConsumerID) *proxy {
	if x := p.node.away[id]; x != nil && x.at == p {
		return x
	}
	return nil
}

// takeDeliveries drops those for a consumer that has unbound, or whose queue
// has moved on: either way they count as never sent.
func (p *Peer) takeDeliveries(f *message.Fields) error {
	n, to := p.node, readBinding(f)
	deliveries := readDeliveries(f, to)
	if f.Err() != nil {
		return f.Err()
	}
	p.awaitLease()
	n.proxying.Lock()
	x := p.proxyAt(to.Consumer)
	wanted := x != nil && !x.unbound && p.link.Err() == nil
	var sink queue.Sink
	if wanted {
		sink = x.claim.Sink
		for i := range deliveries {
			d := &deliveries[i]
			x.open[d.Receipt.Seq] = queue.Open{Location: queue.Location{Log: d.Log, Seq: d.Receipt.Seq}, Attempt: d.Receipt.Attempt}
		}
	}
	if n.proxying.Unlock(); wanted {
		sink.Deliver(deliveries)
	}
	return nil
}

func (p *Peer) takeStored(f *message.Fields) {
	n, id, count := p.node, queue.ConsumerID(f.Uint()), int(f.Int())
	n.proxying.Lock()
	defer n.proxying.Unlock()
	if x := p.proxyAt(id); x != nil {
		count = min(count, len(x.settlements))
		x.answered, x.settlements = x.answered[count:], x.settlements[count:]
		n.dropIfDone(x)
	}
}

func (p *Peer) takeUnbound(f *message.Fields) {
	n, id, reason := p.node, queue.ConsumerID(f.Uint()), readError(f)
	n.proxying.Lock()
	x := p.proxyAt(id)
	if x != nil {
		delete(n.away, id)
	}
	if n.proxying.Unlock(); x != nil {
		x.claim.Sink.Unbound(reason)
	}
}

// checkProxies unbinds the consumers that a shard's new owner has somehow never asked about.
func (n *Node) checkProxies() {
	r, now := n.routes.Load(), time.Now()
	n.unbindProxies(func(x *proxy) bool {
		if owner := r.owners[x.Shard]; owner == nil || owner == x.at {
			x.astraySince = time.Time{}
		} else if x.astraySince.IsZero() {
			x.astraySince = now
		}
		return !x.astraySince.IsZero() && now.Sub(x.astraySince) > n.options.Timeout
	})
}

func (n *Node) endProxies() { n.unbindProxies(func(*proxy) bool { return true }) }

func (n *Node) unbindProxies(picks func(*proxy) bool) {
	n.proxying.Lock()
	picked := slices.DeleteFunc(slices.Collect(maps.Values(n.away)), func(x *proxy) bool { return !picks(x) })
	for _, x := range picked {
		delete(n.away, x.Consumer)
	}
	n.proxying.Unlock()
	for _, x := range picked {
		if x.claim.Sink != nil {
			x.claim.Sink.Unbound(shard.ErrUnavailable)
		}
	}
}
