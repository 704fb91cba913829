package cluster

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/gateway/shard"
)

// A node has a lock once it has claimed the name and then found no other node
// claiming it. So a lock has no home that could fail, and ends with its node.
type locks struct {
	locking sync.Mutex
	byName  map[string]*lock
	claims  Call[string, bool]
}

type lock struct {
	// turn keeps order among this node's goroutines, of which wanted have or wait for it.
	turn    sync.Mutex
	wanted  int
	claimed bool
}

func (n *Node) defineLocks() {
	n.byName = map[string]*lock{}
	n.claims = Define(n, "claims", func(_ context.Context, _ *Peer, name string) (bool, error) {
		n.locking.Lock()
		defer n.locking.Unlock()
		return n.byName[name] != nil && n.byName[name].claimed, nil
	})
}

// Lock waits until nobody else, on any node, has the name. It fails only as the node ends.
func (n *Node) Lock(name string) (unlock func(), _ error) {
	n.locking.Lock()
	l := n.byName[name]
	if l == nil {
		l = &lock{}
		n.byName[name] = l
	}
	l.wanted++
	n.locking.Unlock()

	l.turn.Lock()
	unlock = func() {
		n.locking.Lock()
		defer n.locking.Unlock()
		if l.wanted--; l.wanted == 0 {
			delete(n.byName, name)
		}
		l.claimed = false
		l.turn.Unlock()
	}
	for pause := time.Millisecond; ; pause = min(2*pause, retryPause) {
		n.claim(l, true)
		rivals, err := n.claims.AtPeers(name)
		if err == nil && !slices.Contains(rivals, true) {
			return unlock, nil
		}
		n.claim(l, false)
		if err != nil || !n.pause(rand.N(pause), nil) {
			unlock()
			return nil, shard.ErrUnavailable
		}
	}
}

func (n *Node) claim(l *lock, claimed bool) {
	n.locking.Lock()
	defer n.locking.Unlock()
	l.claimed = claimed
}
