package cluster

import (
	"errors"
	"slices"
	"sync"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/shard"
)

// Line is a [shard.Stream] to the whole cluster: one publisher's publishes are
// admitted in order and done in order, wherever their shards are or go.
//
// While all that is under way is for one node, it is passed straight on.
// Anything else waits its turn on a goroutine that steers it.
type Line struct {
	node *Node
	done func([]*shard.Publish)

	mu     sync.Mutex
	manner shard.Manner
	// stopped refuses whatever follows a refusal.
	stopped error
	// out counts the publishes that were passed on stream, to one node, and are not done.
	to     *Peer
	stream *shard.Stream
	out    int
	// returned came back undecided, and waiting were never sent.
	returned, waiting []*shard.Publish
	// unspread are stored, and wait for the other nodes to learn of a retained message.
	unspread            []*shard.Publish
	steering, spreading bool
	landed              sync.Cond
}

// Open readies a zero line. done is as in [shard.Stream], and is never called twice at once.
func (l *Line) Open(n *Node, manner shard.Manner, done func([]*shard.Publish)) {
	l.node, l.manner, l.done, l.landed.L = n, manner, done, &l.mu
}

// Publish is [shard.Engine.Publish].
func (l *Line) Publish(publishes []*shard.Publish) bool {
	if l.node.Context().Err() != nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.steering || !l.pass(publishes) {
		l.waiting = append(l.waiting, publishes...)
		l.startSteering()
	}
	return true
}

// Abandon is [shard.Engine.Abandon].
func (l *Line) Abandon() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.manner = shard.Abandoned
	if l.out > 0 {
		l.to.abandon(l.stream)
	} else {
		l.to = nil
	}
}

// Publish stores publishes on a line of their own, and returns once each is done.
func (n *Node) Publish(manner shard.Manner, publishes []*shard.Publish) error {
	if len(publishes) == 0 {
		return nil
	}
	var l Line
	finished, left := make(chan struct{}), len(publishes)
	l.Open(n, manner, func(done []*shard.Publish) {
		if left -= len(done); left == 0 {
			close(finished)
		}
	})
	if !l.Publish(slices.Clone(publishes)) {
		return shard.ErrUnavailable
	}
	<-finished
	return nil
}

// pass sends publishes on, if one node can take them whole and in their turn.
func (l *Line) pass(publishes []*shard.Publish) bool {
	to := l.node.destination(publishes, l.to)
	if to == nil || l.out > 0 && to != l.to {
		return false
	}
	if slices.ContainsFunc(publishes, retains) {
		l.node.turning.Lock() // so that whoever takes a turn next comes after these
		defer l.node.turning.Unlock()
		if l.node.needsTurn(publishes) {
			return false
		}
	}
	if to != l.to {
		l.to, l.stream = to, &shard.Stream{Manner: l.manner, Done: l.answered}
	}
	if l.stopped != nil {
		refuse(publishes, l.stopped)
	}
	if !to.publish(l.stream, publishes) {
		return false
	}
	l.out += len(publishes)
	return true
}

func refuse(publishes []*shard.Publish, err error) {
	for _, p := range publishes {
		if p.Err == nil {
			p.Err = err
		}
	}
}

// destination returns the one node that can take all of some publishes, or nil.
// For those that write nothing, any will do, and best the last.
func (n *Node) destination(publishes []*shard.Publish, last *Peer) *Peer {
	if slices.ContainsFunc(publishes, (*shard.Publish).Bulky) {
		return nil
	}
	r, atomic := n.routes.Load(), n.atomic()
	if r.local == shard.Every && atomic {
		return n.self
	}
	var all shard.Set
	for _, p := range publishes {
		shards := p.Shards()
		// Its records and its ledger must not be stored without its message.
		if !atomic && shards.Len() > 1 && (len(p.Records) > 0 || p.Event != nil) {
			return nil
		}
		all |= shards
	}
	switch {
	case all != 0:
		return r.sole(all)
	case last != nil && (last.local() || last.link.Err() == nil):
		return last
	}
	return n.self
}

// answered takes what a node has done with passed publishes.
func (l *Line) answered(done []*shard.Publish) {
	l.mu.Lock()
	defer l.mu.Unlock()
	decided, spreads := 0, false
	for ; decided < len(done) && len(l.returned) == 0 && !misrouted(done[decided].Err); decided++ {
		p := done[decided]
		spreads = spreads || retains(p)
		if p.Err != nil && l.stopped == nil {
			l.stopped = l.manner.Stops(p)
		}
	}
	if decided < len(done) {
		l.returned, l.out = append(l.returned, done[decided:]...), l.out-(len(done)-decided)
		l.startSteering()
		done = done[:decided]
	}
	if !l.spreading && (!spreads || l.node.Alone()) {
		l.land(done)
		return
	}
	if l.unspread = append(l.unspread, done...); !l.spreading {
		l.spreading = true
		go l.keepSpreading()
	}
}

// land finishes passed publishes. It lets go of the lock meanwhile.
func (l *Line) land(done []*shard.Publish) {
	count := len(done)
	if count > 0 {
		l.mu.Unlock()
		l.finish(done)
		l.mu.Lock()
	}
	if l.out -= count; l.out == 0 {
		l.landed.Signal()
	}
}

func (l *Line) keepSpreading() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.unspread) > 0 {
		done := l.unspread
		l.unspread = nil
		l.mu.Unlock()
		l.node.spreadRetained(done)
		l.mu.Lock()
		l.land(done)
	}
	l.spreading = false
}

// spreadRetained returns once every node has the retained messages among some stored publishes.
func (n *Node) spreadRetained(stored []*shard.Publish) {
	var shards shard.Set
	for _, p := range stored {
		if retains(p) {
			shards |= shard.Only(p.Retained.Table.Shard)
		}
	}
	if shards == 0 || n.Alone() {
		return
	}
	here := n.askToCatchUp(shards)
	if err := errors.Join(n.Spread(shards), n.awaitRound(here)); err != nil {
		refuse(stored, shard.ErrUnavailable)
	}
}

func (l *Line) finish(done []*shard.Publish) {
	for _, p := range done {
		if p.Ticket != 0 && p.Original == p.Message.ID {
			p.Original = message.ID{} // it met its own first sending
		}
		if p.Ack != nil && p.Err == nil {
			l.node.forgetDelivery(*p.Ack)
		}
	}
	l.done(done)
}

func (l *Line) startSteering() {
	if !l.steering {
		l.steering = true
		go l.steer()
	}
}

// steer works through what could not be passed straight on.
func (l *Line) steer() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.returned)+len(l.waiting) > 0 {
		for l.out > 0 {
			l.landed.Wait()
		}
		batch, doubted := slices.Concat(l.returned, l.waiting), 0
		for i, p := range l.returned {
			if errors.Is(p.Err, errLost) {
				doubted = i + 1
			}
			if misrouted(p.Err) {
				p.Err = nil
			}
		}
		l.returned, l.waiting, l.to = nil, nil, nil
		if doubted > 0 || !l.pass(batch) {
			l.mu.Unlock()
			l.split(batch, doubted)
			l.mu.Lock()
		}
	}
	l.steering = false
}
