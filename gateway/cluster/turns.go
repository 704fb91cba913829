package cluster

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/sluice/sluice/gateway/shard"
)

// A retained message reaches its table, sessions' queues and live subscribers by different
// ways. So that all see one order, its publisher first takes the topic's turn on every node,
// and a subscription takes the turns of its filter on its own. All ask the nodes in the same
// order, so no two wait for each other. Nobody holds a turn while it waits for room.

type turns struct {
	turning sync.Mutex
	// latest is the last turn that was asked for on each key, and wide are those for all that a filter matches.
	latest map[string]*turn
	wide   map[*turn]func(key string) bool
	// lent ends the turns that publishers have here, by their ids.
	lent   map[uint64]func()
	borrow Call[turnCall, None]
}

type turn struct{ over chan struct{} }

type turnCall struct {
	ID   uint64
	Keys []string
}

func (n *Node) defineTurns() {
	n.latest, n.wide, n.lent = map[string]*turn{}, map[*turn]func(string) bool{}, map[uint64]func(){}
	n.borrow = Define(n, "turn", func(_ context.Context, from *Peer, c turnCall) (None, error) {
		n.awaitTurns(n.lend(from, c))
		return None{}, nil
	})
}

// lend puts a publisher in line, and returns the turns before its own.
func (n *Node) lend(to *Peer, c turnCall) (earlier []*turn) {
	t := &turn{make(chan struct{})}
	n.turning.Lock()
	defer n.turning.Unlock()
	for _, key := range c.Keys {
		if before := n.latest[key]; before != nil && before != t {
			earlier = append(earlier, before)
		}
		n.latest[key] = t
	}
	for before, matches := range n.wide {
		if slices.ContainsFunc(c.Keys, matches) {
			earlier = append(earlier, before)
		}
	}
	unwatch := func() bool { return true }
	if !to.local() {
		unwatch = context.AfterFunc(to.link, func() { n.endTurn(c.ID) })
	}
	n.lent[c.ID] = func() {
		unwatch()
		for _, key := range c.Keys {
			if n.latest[key] == t {
				delete(n.latest, key)
			}
		}
		close(t.over)
	}
	return earlier
}

func (n *Node) endTurn(id uint64) {
	n.turning.Lock()
	defer n.turning.Unlock()
	if end := n.lent[id]; end != nil {
		delete(n.lent, id)
		end()
	}
}

// awaitTurns gives up after longer than any fault that a node outlasts.
func (n *Node) awaitTurns(earlier []*turn) {
	if len(earlier) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(n.Context(), n.patience())
	defer cancel()
	for _, t := range earlier {
		select {
		case <-t.over:
		case <-ctx.Done():
		}
	}
}

func retains(p *shard.Publish) bool { return p.Retained != nil && p.Err == nil }

// RetainsInTurns reports whether every retained publish takes a turn, and not only a bulky one and its rivals.
func (n *Node) RetainsInTurns() bool { return !n.Alone() || !n.atomic() }

// needsTurn reports whether some retained publishes must be between takeTurn and its end. It is for one who holds the turns' lock.
func (n *Node) needsTurn(publishes []*shard.Publish) bool {
	return n.RetainsInTurns() || slices.ContainsFunc(publishes, func(p *shard.Publish) bool { return retains(p) && n.latest[p.Retained.Key] != nil })
}

// takeTurn waits until nobody else retains on the topics of some publishes, or subscribes to
// them. Each node hears of the end after all that this one has sent it until then.
func (n *Node) takeTurn(publishes []*shard.Publish) (end func()) {
	c := turnCall{ID: n.Engine.NewID()}
	for _, p := range publishes {
		if retains(p) {
			c.Keys = append(c.Keys, p.Retained.Key)
		}
	}
	peers := n.routes.Load().peers
	inOrder := append([]*Peer{n.self}, peers...)
	slices.SortFunc(inOrder, func(a, b *Peer) int { return cmp.Compare(a.id, b.id) })
	for _, p := range inOrder {
		_, _ = n.borrow.at(context.Background(), p, c) // a node that is lost has no order to keep
	}
	return func() {
		for _, p := range peers {
			p.sendNumbers(kindTurnOver, c.ID)
		}
		n.endTurn(c.ID)
	}
}

// PauseRetaining waits for the retained publishes under way whose keys match, on any node,
// and holds back others until resume. matches must not block.
func (n *Node) PauseRetaining(matches func(key string) bool) (resume func()) {
	t := &turn{make(chan struct{})}
	var earlier []*turn
	n.turning.Lock()
	n.wide[t] = matches
	for key, before := range n.latest {
		if matches(key) {
			earlier = append(earlier, before)
		}
	}
	n.turning.Unlock()
	n.awaitTurns(earlier)
	return func() {
		n.turning.Lock()
		defer n.turning.Unlock()
		delete(n.wide, t)
		close(t.over)
	}
}
