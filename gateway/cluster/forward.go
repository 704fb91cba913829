package cluster

import (
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/shard"
)

// forwards is the streams of publishes on a link. Both sides forget a stream
// that has nothing under way, unless a refusal has stopped it.
type forwards struct {
	lastStream uint64
	outbound   map[*shard.Stream]*outboundStream
	byNumber   map[uint64]*outboundStream
	inbound    map[uint64]*inboundStream
}

type outboundStream struct {
	*shard.Stream
	number  uint64
	sent    []*shard.Publish
	refused bool
}

type inboundStream struct {
	shard.Stream
	open    int
	refused bool
}

// publish is [shard.Engine.Publish] at any node. What is under way when the link breaks is done with errLost.
func (p *Peer) publish(s *shard.Stream, publishes []*shard.Publish) bool {
	if p.local() {
		return p.node.Engine.Publish(s, publishes)
	}
	for _, publish := range publishes {
		p.node.ticket(publish)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.link.Err() != nil {
		return false
	}
	o := p.outbound[s]
	if o == nil {
		if p.outbound == nil {
			p.outbound, p.byNumber = map[*shard.Stream]*outboundStream{}, map[uint64]*outboundStream{}
		}
		p.lastStream++
		o = &outboundStream{Stream: s, number: p.lastStream}
		p.outbound[s], p.byNumber[o.number] = o, o
	}
	o.sent = append(o.sent, publishes...)
	p.send(kindPublish, func(b []byte) []byte {
		return appendPublishes(message.AppendNumbers(b, o.number, s.Reservation, uint64(s.Patience), uint64(s.Hold), flags(s.StopAtRefusal, s.MoreFollow)), publishes)
	})
	return true
}

// ticket gives a publish that leaves this node what it will be known by, however often it is sent.
func (n *Node) ticket(p *shard.Publish) {
	if p.Ticket != 0 || p.Message == nil {
		return
	}
	p.Ticket = n.Engine.NewID()
	if p.Message.ID == (message.ID{}) {
		p.Message.ID = message.ID{Stamp: p.Ticket, Node: uint32(n.id)}
	}
}

// abandon is [shard.Engine.Abandon] at any node.
func (p *Peer) abandon(s *shard.Stream) {
	if p.local() {
		p.node.Engine.Abandon(s)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if o := p.outbound[s]; o != nil {
		p.sendNumbers(kindAbandon, o.number)
	}
}

func (p *Peer) takeOutcomes(f *message.Fields) error {
	number, count := f.Uint(), f.Count()
	p.mu.Lock()
	o := p.byNumber[number]
	if o == nil || count > len(o.sent) {
		p.mu.Unlock()
		return message.ErrDamaged
	}
	done := o.sent[:count:count]
	o.sent = o.sent[count:]
	p.mu.Unlock()
	for _, publish := range done {
		readOutcome(f, publish)
		if f.Err() != nil && publish.Err == nil {
			publish.Err = errLost
		}
		o.refused = o.refused || publish.Err != nil
	}
	o.Done(done)
	// Only now, or a publish could start a new stream before its line knows of a refusal.
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(o.sent) == 0 {
		delete(p.outbound, o.Stream)
		delete(p.byNumber, number)
		if o.refused {
			p.sendNumbers(kindForget, number)
		}
	}
	return nil
}

func (p *Peer) failForwards() {
	p.mu.Lock()
	streams := p.outbound
	p.outbound, p.byNumber = nil, nil
	p.mu.Unlock()
	for _, o := range streams {
		for _, publish := range o.sent {
			if publish.Err == nil {
				publish.Err = errLost
			}
		}
		o.Done(o.sent)
	}
}

func (p *Peer) servePublishes(f *message.Fields) error {
	number, reservation, manner := f.Uint(), f.Uint(), shard.Manner{Patience: time.Duration(f.Int()), Hold: time.Duration(f.Int())}
	var moreFollow bool
	readFlags(f, &manner.StopAtRefusal, &moreFollow)
	publishes := p.node.readPublishes(f)
	if f.Err() != nil {
		return f.Err()
	}
	p.mu.Lock()
	in := p.inbound[number]
	if in == nil {
		if p.inbound == nil {
			p.inbound = map[uint64]*inboundStream{}
		}
		in = &inboundStream{Stream: shard.Stream{Manner: manner, Reservation: reservation, MoreFollow: moreFollow}}
		in.Done = func(done []*shard.Publish) { p.answerPublishes(number, in, done) }
		p.inbound[number] = in
	}
	in.open += len(publishes)
	p.mu.Unlock()
	p.node.Engine.Publish(&in.Stream, publishes) // if the engine has ended, so has the link
	return nil
}

func (p *Peer) answerPublishes(number uint64, in *inboundStream, done []*shard.Publish) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, publish := range done {
		in.refused = in.refused || publish.Err != nil
	}
	if in.open -= len(done); in.open == 0 && !in.refused {
		delete(p.inbound, number)
	}
	p.send(kindPublished, func(b []byte) []byte {
		b = message.AppendNumbers(b, number, uint64(len(done)))
		for _, publish := range done {
			b = appendOutcome(b, publish)
		}
		return b
	})
}

func (p *Peer) abandonGuestStream(number uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if in := p.inbound[number]; in != nil {
		p.node.Engine.Abandon(&in.Stream)
	}
}

func (p *Peer) forgetGuestStream(number uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.inbound, number)
}

func (p *Peer) abandonGuestStreams() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, in := range p.inbound {
		p.node.Engine.Abandon(&in.Stream)
	}
}
