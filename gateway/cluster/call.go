package cluster

import (
	"context"
	"errors"
	"math"

	"github.com/fxamacker/cbor/v2"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

// The options are constant and valid.
var (
	encoder, _ = cbor.EncOptions{Time: cbor.TimeRFC3339Nano}.EncMode()
	decoder, _ = cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid, MaxArrayElements: math.MaxInt32, MaxMapPairs: math.MaxInt32}.DecMode()
)

// None is a request or an answer that says nothing.
type None struct{}

// Call is work that any node can ask of any other. Q and A cross as CBOR, and
// on one node are passed as they are.
type Call[Q, A any] struct {
	node *Node
	name string
	run  func(ctx context.Context, from *Peer, question Q) (A, error)
}

type handler func(ctx context.Context, from *Peer, question []byte) ([]byte, error)

// Define makes a call. Each runs on a goroutine of its own, after all that its
// node had sent before it. ctx ends if the asker's does, or the link breaks.
func Define[Q, A any](n *Node, name string, run func(ctx context.Context, from *Peer, question Q) (A, error)) Call[Q, A] {
	n.handlers[name] = func(ctx context.Context, from *Peer, encoded []byte) ([]byte, error) {
		var question Q
		if err := decoder.Unmarshal(encoded, &question); err != nil {
			return nil, err
		}
		answer, err := run(ctx, from, question)
		if err != nil {
			return nil, err
		}
		return encoder.Marshal(answer)
	}
	return Call[Q, A]{n, name, run}
}

func (c Call[Q, A]) at(ctx context.Context, p *Peer, question Q) (answer A, err error) {
	if p.local() {
		return c.run(ctx, p, question)
	}
	encoded, err := encoder.Marshal(question)
	if err == nil {
		encoded, err = p.call(ctx, c.name, encoded)
	}
	if err == nil {
		err = decoder.Unmarshal(encoded, &answer)
	}
	return answer, err
}

// misrouted reports whether a call should be made again, at the shard's next owner.
func misrouted(err error) bool {
	return err != nil && (errors.Is(err, shard.ErrMoved) || errors.Is(err, errLost))
}

// AtOwner makes the call at a shard's owner. If that is lost meanwhile, the call may run twice.
func (c Call[Q, A]) AtOwner(ctx context.Context, s spool.Shard, question Q) (answer A, _ error) {
	for {
		r, err := c.node.await(shard.Only(s))
		if err != nil {
			return answer, err
		}
		if answer, err = c.at(ctx, r.owners[s], question); !misrouted(err) {
			return answer, err
		}
	}
}

// AtPeers makes the call at every other node, and returns once each has answered or left.
func (c Call[Q, A]) AtPeers(question Q) ([]A, error) {
	peers := c.node.routes.Load().peers
	if len(peers) == 0 {
		return nil, nil
	}
	answers, answered := make([]A, len(peers)), make([]bool, len(peers))
	var calls errgroup.Group
	for i, p := range peers {
		calls.Go(func() (err error) {
			answers[i], err = c.at(context.Background(), p, question)
			if answered[i] = err == nil; !errors.Is(err, errLost) {
				return err
			}
			select {
			case <-p.gone:
				return nil
			case <-c.node.Context().Done():
				return shard.ErrUnavailable
			}
		})
	}
	err := calls.Wait()
	kept := answers[:0]
	for i, answer := range answers {
		if answered[i] {
			kept = append(kept, answer)
		}
	}
	return kept, err
}

// Everywhere is AtPeers, with this node's own answer last.
func (c Call[Q, A]) Everywhere(question Q) ([]A, error) {
	answers, err := c.AtPeers(question)
	if err != nil {
		return nil, err
	}
	own, err := c.run(context.Background(), c.node.self, question)
	return append(answers, own), err
}

// atOwners makes a call at the owners of some items, with the indexes of each one's, until all are served.
func atOwners(n *Node, count int, shardOf func(int) spool.Shard, serve func(p *Peer, indexes []int) error) error {
	left, shards := make([]int, count), shard.Set(0)
	for i := range left {
		left[i], shards = i, shards|shard.Only(shardOf(i))
	}
	for len(left) > 0 {
		r, err := n.await(shards)
		if err != nil {
			return err
		}
		if owner := r.sole(shards); owner != nil {
			if err := serve(owner, left); !misrouted(err) {
				return err
			}
			continue
		}
		parts := map[*Peer][]int{}
		for _, i := range left {
			owner := r.owners[shardOf(i)]
			parts[owner] = append(parts[owner], i)
		}
		again := make(chan []int, len(parts))
		var calls errgroup.Group
		for owner, indexes := range parts {
			calls.Go(func() error {
				if err := serve(owner, indexes); !misrouted(err) {
					return err
				}
				again <- indexes
				return nil
			})
		}
		if err := calls.Wait(); err != nil {
			return err
		}
		for left = nil; len(again) > 0; {
			left = append(left, <-again...)
		}
	}
	return nil
}

func pick[T any](from []T, indexes []int) []T {
	picked := make([]T, len(indexes))
	for i, index := range indexes {
		picked[i] = from[index]
	}
	return picked
}

// exchanges is the calls that are open on a link.
type exchanges struct {
	lastCall uint64
	asked    map[uint64]chan reply
	serving  map[uint64]context.CancelFunc
}

type reply struct {
	answer []byte
	err    error
}

// call waits for the reply even if ctx ends, since it may hold messages.
func (p *Peer) call(ctx context.Context, name string, question []byte) ([]byte, error) {
	replied := make(chan reply, 1)
	p.mu.Lock()
	if p.link.Err() != nil {
		p.mu.Unlock()
		<-p.deaf // and so the routes know
		return nil, errLost
	}
	if p.asked == nil {
		p.asked = map[uint64]chan reply{}
	}
	p.lastCall++
	id := p.lastCall
	p.asked[id] = replied
	p.mu.Unlock()
	p.send(kindCall, func(b []byte) []byte {
		return message.AppendText(message.AppendText(message.AppendNumbers(b, id), name), question)
	})
	defer context.AfterFunc(ctx, func() { p.sendNumbers(kindCancel, id) })()
	r := <-replied
	return r.answer, r.err
}

func (p *Peer) serveCall(f *message.Fields) {
	id, name, question := f.Uint(), f.Text(), f.Bytes()
	ctx, cancel := context.WithCancel(p.link)
	p.mu.Lock()
	if p.serving == nil {
		p.serving = map[uint64]context.CancelFunc{}
	}
	p.serving[id] = cancel
	p.mu.Unlock()
	p.node.workers.Go(func() {
		defer p.cancelCall(id)
		var answer []byte
		err := message.Errorf(message.Unavailable, "node %s runs a release that cannot do this; finish the upgrade first", p.node.options.Name)
		if serve := p.node.handlers[name]; serve != nil {
			answer, err = serve(ctx, p, question)
		}
		p.send(kindReply, func(b []byte) []byte {
			return message.AppendText(appendError(message.AppendNumbers(b, id), err), answer)
		})
	})
}

func (p *Peer) cancelCall(id uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if cancel := p.serving[id]; cancel != nil {
		cancel()
		delete(p.serving, id)
	}
}

func (p *Peer) takeReply(f *message.Fields) error {
	id, err, answer := f.Uint(), readError(f), f.Bytes()
	p.mu.Lock()
	defer p.mu.Unlock()
	replied := p.asked[id]
	if replied == nil {
		return message.ErrDamaged
	}
	delete(p.asked, id)
	replied <- reply{answer, err}
	return nil
}

func (p *Peer) failCalls() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, replied := range p.asked {
		replied <- reply{err: errLost}
	}
	p.asked = nil
}
