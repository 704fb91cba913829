package cluster

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/shard"
)

// errLost says that a link broke while a call was on it, so it may or may not have taken effect.
var errLost = errors.New("the link to another node broke")

// A frame is items, each a kind, four bytes of length and a body. Items are
// handled in order by the link's reader, which never waits for anything else.
type kind byte

const (
	kindStatus kind = iota + 1
	kindEcho
	kindNotice
	kindCall
	kindReply
	kindCancel
	kindPublish
	kindPublished
	kindAbandon
	kindForget
	kindDeliver
	kindUnbound
	kindWord
	kindStored
	kindTurnOver

	itemHeader = 5
	// frameBytes is the size past which a frame takes no further item.
	frameBytes = 256 << 10
)

// Peer is another node, or within this package this one.
type Peer struct {
	node *Node
	id   uint64
	name string
	// link ends when it breaks. deaf is closed once nothing more is read from it, and gone once the peer is removed.
	link       context.Context
	cut        context.CancelCauseFunc
	deaf, gone chan struct{}

	// heard counts the frames that came.
	heard              atomic.Int64
	backlog, roundTrip atomic.Int64

	// These are guarded by the node's lock.
	status  status
	leaving bool
	// lastHeard is what heard was at the last beat, and beatsWhenHeard the peer's own count of beats when it last rose.
	lastHeard      int64
	beatsWhenHeard int

	// sending guards frames, of which the last is being filled.
	sending  sync.Mutex
	frames   []*[]byte
	writeNow signal

	// mu guards what is under way in either direction.
	mu sync.Mutex
	exchanges
	forwards
	guests
}

// attach starts a link with a member, unless it has had one. first is a frame that was read already.
func (n *Node) attach(id uint64, s stream, first []byte) *Peer {
	p := &Peer{node: n, id: id, deaf: make(chan struct{}), gone: make(chan struct{}), writeNow: newSignal()}
	n.mu.Lock()
	m, listed := n.members[id]
	if !listed || n.peers[id] != nil || n.Context().Err() != nil {
		n.mu.Unlock()
		return nil
	}
	p.name, p.beatsWhenHeard = m.Name, m.Beats
	p.link, p.cut = context.WithCancelCause(n.Context())
	n.peers[id] = p
	n.reroute()
	p.sendStatus(n.self.status)
	n.mu.Unlock()

	n.options.Log.Info("linked to a node", "node", m.Name, "address", m.Address)
	n.options.Host.Met(p)
	n.workers.Go(func() { p.write(s) })
	n.workers.Go(func() { p.read(s, first) })
	return p
}

func (p *Peer) local() bool { return p == p.node.self }

// ID is that of the peer's present run.
func (p *Peer) ID() uint64 { return p.id }

// Backlog is how many bytes wait to be sent to the peer.
func (p *Peer) Backlog() int64 { return p.backlog.Load() }

// Notify sends the peer's [Host] what build appends. It never waits, so the caller must mind the backlog.
func (p *Peer) Notify(build func([]byte) []byte) { p.send(kindNotice, build) }

// send queues an item. build may not send another.
func (p *Peer) send(k kind, build func([]byte) []byte) {
	// A node that has ended says nothing more, so that its peers doubt what was under way.
	if p.link.Err() != nil || p.node.Context().Err() != nil {
		return
	}
	p.sending.Lock()
	if n := len(p.frames); n == 0 || len(*p.frames[n-1]) >= frameBytes {
		p.frames = append(p.frames, spareFrames.Get(0))
	}
	frame := p.frames[len(p.frames)-1]
	start := len(*frame)
	*frame = build(append(*frame, byte(k), 0, 0, 0, 0))
	size := len(*frame) - start
	binary.BigEndian.PutUint32((*frame)[start+1:], uint32(size-itemHeader))
	p.backlog.Add(int64(size))
	p.sending.Unlock()
	p.writeNow.raise()
}

func (p *Peer) sendNumbers(k kind, numbers ...uint64) {
	p.send(k, func(b []byte) []byte { return message.AppendNumbers(b, numbers...) })
}

func (p *Peer) write(s stream) {
	for {
		select {
		case <-p.link.Done():
			return
		case <-p.writeNow:
		}
		p.sending.Lock()
		frames := p.frames
		p.frames = nil
		p.sending.Unlock()
		for _, frame := range frames {
			size := len(*frame)
			if err := s.SendMsg(frame); err != nil {
				p.cut(err)
			}
			p.backlog.Add(-int64(size))
		}
	}
}

func (p *Peer) read(s stream, frame []byte) {
	var err error
	for err == nil && p.link.Err() == nil {
		if err = p.handleFrame(frame); err != nil {
			p.node.options.Log.Warn("the link to a node is closed", "node", p.name, "reason", err)
			break
		}
		if err = s.RecvMsg(&frame); err == nil {
			p.heard.Add(1)
		}
	}
	p.cut(err)
	n := p.node
	n.mu.Lock()
	n.reroute()
	n.mu.Unlock()
	p.failCalls()
	p.failForwards()
	p.abandonGuestStreams()
	close(p.deaf)
	// A node that stops is off the roster a moment after its links close.
	for _, wait := range []time.Duration{5 * time.Millisecond, 20 * time.Millisecond, 50 * time.Millisecond} {
		if n.pause(wait, nil) && n.Knows(p.id) {
			n.beatNow.raise()
		}
	}
}

func (p *Peer) handleFrame(frame []byte) error {
	for len(frame) > 0 {
		if len(frame) < itemHeader || int(binary.BigEndian.Uint32(frame[1:])) > len(frame)-itemHeader {
			return message.ErrDamaged
		}
		end := itemHeader + int(binary.BigEndian.Uint32(frame[1:]))
		if err := p.handle(kind(frame[0]), frame[itemHeader:end:end]); err != nil {
			return err
		}
		frame = frame[end:]
	}
	return nil
}

func (p *Peer) handle(k kind, body []byte) (err error) {
	f := message.ReadFields(body)
	switch k {
	case kindStatus:
		p.sendNumbers(kindEcho, f.Uint())
		p.node.noteStatus(p, status{Phase(f.Text()), shard.Set(f.Uint()), shard.Set(f.Uint())})
	case kindEcho:
		p.roundTrip.Store(time.Now().UnixNano() - f.Int())
	case kindNotice:
		return p.node.options.Host.Hear(p, body)
	case kindCall:
		p.serveCall(&f)
	case kindReply:
		err = p.takeReply(&f)
	case kindCancel:
		p.cancelCall(f.Uint())
	case kindPublish:
		err = p.servePublishes(&f)
	case kindPublished:
		err = p.takeOutcomes(&f)
	case kindAbandon:
		p.abandonGuestStream(f.Uint())
	case kindForget:
		p.forgetGuestStream(f.Uint())
	case kindDeliver:
		err = p.takeDeliveries(&f)
	case kindUnbound:
		p.takeUnbound(&f)
	case kindWord:
		err = p.serveWord(&f)
	case kindStored:
		p.takeStored(&f)
	case kindTurnOver:
		p.node.endTurn(f.Uint())
	default:
		return fmt.Errorf("an item of the unknown kind %d", k)
	}
	return errors.Join(err, f.Err())
}

func (p *Peer) sendStatus(s status) {
	p.send(kindStatus, func(b []byte) []byte {
		return message.AppendNumbers(message.AppendText(message.AppendNumbers(b, time.Now().UnixNano()), s.Phase), s.Holds, s.Runs)
	})
}
