package cluster

import (
	"time"

	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

// Phase is how far a node is in its life.
type Phase string

// The phases. Only a serving node is given shards, unless there is none.
const (
	Joining Phase = ""
	Serving Phase = "serving"
	Leaving Phase = "leaving"
)

// status is what a node tells its peers at each beat and each change.
type status struct {
	Phase Phase
	// Holds is the shards that it has leased, and Runs those of them that take calls.
	Holds, Runs shard.Set
}

// routes says where calls go. It is replaced whole.
type routes struct {
	// owners is nil for a shard whose owner is unknown or cannot be reached.
	owners       [spool.Shards]*Peer
	owned, local shard.Set
	peers        []*Peer
	// anyStays says that some other node is serving.
	anyStays bool
	// changed is closed when these are replaced.
	changed chan struct{}
}

// reroute is for one who holds the node's lock.
func (n *Node) reroute() {
	next := &routes{local: n.self.status.Runs, changed: make(chan struct{})}
	assign := func(p *Peer) {
		next.owned |= p.status.Runs
		for s := range p.status.Runs.All() {
			next.owners[s] = p
		}
	}
	for _, p := range n.peers {
		next.peers = append(next.peers, p)
		if p.link.Err() == nil {
			next.anyStays = next.anyStays || p.status.Phase == Serving
			assign(p)
		}
	}
	assign(n.self)
	close(n.routes.Swap(next).changed)
	n.balanceNow.raise()
}

// announce tells the peers this node's status, after edit unless that is nil.
func (n *Node) announce(edit func(*status)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if edit != nil {
		edit(&n.self.status)
		n.reroute()
	}
	for _, p := range n.peers {
		p.sendStatus(n.self.status)
	}
}

func (n *Node) noteStatus(p *Peer, s status) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if s != p.status {
		p.status = s
		n.disown(s.Holds, p)
	}
}

// disown takes some shards from every peer but the one that has leased them since. It needs the node's lock.
func (n *Node) disown(shards shard.Set, but *Peer) {
	for _, p := range n.peers {
		if p != but {
			p.status.Holds &^= shards
			p.status.Runs &^= shards
		}
	}
	n.reroute()
}

// awaitRoutes returns the first routes that are good, or nil once the node or its patience ends.
func (n *Node) awaitRoutes(good func(*routes) bool) *routes {
	var expired <-chan time.Time
	for {
		r := n.routes.Load()
		if n.Context().Err() != nil {
			return nil
		}
		if good(r) {
			return r
		}
		if expired == nil {
			expired = time.After(n.patience())
		}
		select {
		case <-r.changed:
		case <-n.Context().Done():
		case <-expired:
			return nil
		}
	}
}

// await returns routes in which each of some shards has an owner.
func (n *Node) await(shards shard.Set) (*routes, error) {
	if r := n.awaitRoutes(func(r *routes) bool { return shards&^r.owned == 0 }); r != nil {
		return r, nil
	}
	return nil, shard.ErrUnavailable
}

// sole returns the one owner of all of some shards, or nil. The shards may not be none.
func (r *routes) sole(shards shard.Set) *Peer {
	owner := r.owners[shards.First()]
	for s := range shards.All() {
		if r.owners[s] != owner {
			return nil
		}
	}
	return owner
}
