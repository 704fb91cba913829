// Package cluster makes the nodes on one spool one broker.
//
// The spool decides everything: its roster says who is a member, and its leases
// who owns each shard. A [Node] keeps its place on the roster, takes its share
// of the shards, and carries each call to the owner of the shard that it is for,
// again if the shard has moved. A node on a spool that cannot be shared is a
// cluster of one.
//
// Each pair of nodes has one link. It is never repaired: if it breaks and both
// live on, one of them leaves, and joins again as a new node.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

const (
	// DefaultTimeout is that of [Settings].
	DefaultTimeout = 2 * time.Second
	// beatsPerTimeout is how often a node renews its place within the timeout.
	beatsPerTimeout = 8
	// leastPatience is how long the spool may fail to answer, unless the timeout is longer.
	leastPatience = 10 * time.Second
	// retryPause is about how long a node waits to try again for what another holds.
	retryPause = 20 * time.Millisecond
)

var errClosed = errors.New("the node has stopped")

// Settings are what an operator may say of a node.
type Settings struct {
	// Name and Version are for display.
	Name, Version string
	// Listen is where other nodes connect; the default is a free port on loopback.
	// Advertise, unless empty, is the address that they are given in its place.
	Listen, Advertise string
	// Timeout is how long the node may be silent before others take its place.
	Timeout time.Duration
}

// Host is the broker that a node serves.
type Host interface {
	// Load reads the spool's tables. Whatever is written meanwhile comes to Apply afterwards.
	Load(ctx context.Context) error
	// Apply takes in records that other nodes have stored. It must not wait for another node.
	Apply(entries []shard.Entry) error
	// Tenant returns what the queues of a tenant share.
	Tenant(name string) *queue.Tenant
	// Met says that a peer is linked, and Lost that it has left and all that it stored is applied.
	Met(p *Peer)
	Lost(p *Peer)
	// Hear gets a peer's notices in order, and must not block.
	Hear(p *Peer, notice []byte) error
	// Reshuffled says that this node has gained or shed shards.
	Reshuffled()
}

// Options configure a [Node].
type Options struct {
	Settings
	// Engine's Node, Patience, Journal and OnStray are set here.
	Engine shard.Options
	Host   Host
	Log    *slog.Logger
}

// Node is one run of this process as a member. It ends if the spool fails it or
// it loses its place, and is never repaired.
type Node struct {
	// Engine runs this node's shards, and must be told of every queue.
	Engine *shard.Engine

	options Options
	id      uint64
	store   spool.Spool
	// shared is nil if no other process can open the spool.
	shared  spool.Shared
	workers sync.WaitGroup
	self    *Peer
	routes  atomic.Pointer[routes]

	// mu guards the peers and their statuses, and is held to change the routes.
	mu    sync.Mutex
	peers map[uint64]*Peer

	handlers map[string]handler
	calls    queueCalls
	roster
	balancer
	listener
	follower
	locks
	turns
	proxies
}

// New returns a node that is not yet a member. Its calls must be defined before [Node.Join].
func New(options Options) *Node {
	if options.Timeout == 0 {
		options.Timeout = DefaultTimeout
	}
	n := &Node{options: options, store: options.Engine.Spool, peers: map[uint64]*Peer{}, handlers: map[string]handler{}}
	n.id = uint64(time.Now().UnixNano())&^0xFFFF | rand.Uint64N(0x10000)
	n.shared, _ = n.store.(spool.Shared)
	options.Engine.Node, options.Engine.Journal, options.Engine.OnStray = n.id, n.shared != nil, n.stray
	options.Engine.Patience = max(leastPatience, options.Timeout)
	n.Engine = shard.Start(options.Engine)
	n.self = &Peer{node: n, id: n.id}
	n.routes.Store(&routes{changed: make(chan struct{})})
	n.beatNow, n.balanceNow, n.followNow = newSignal(), newSignal(), newSignal()
	n.defineQueueCalls()
	n.defineFollowing()
	n.defineLocks()
	n.defineTurns()
	n.defineTenures()
	n.defineRemoval()
	return n
}

// Join loads the host, joins the roster, and returns once every shard has had an
// owner. founder says that no other node was serving.
func (n *Node) Join() (founder bool, err error) {
	defer func() {
		if cause := context.Cause(n.Context()); err != nil && cause != nil {
			err = cause
		}
	}()
	if err := n.load(); err != nil {
		return false, err
	}
	if err := n.enrol(); err != nil {
		return false, err
	}
	if err := n.catchUp(shard.Every); err != nil {
		return false, err
	}
	founder = true
	n.mu.Lock()
	for _, p := range n.peers {
		founder = founder && p.status.Phase == Joining
	}
	n.mu.Unlock()
	n.announce(func(s *status) { s.Phase = Serving })
	n.workers.Go(n.keepBalance)
	for s := range shard.Every.All() { // one by one, since some may always be on their way here
		if _, err := n.await(shard.Only(s)); err != nil {
			return false, fmt.Errorf("some shards found no owner: %w", spool.ErrHeld)
		}
	}
	return founder, nil
}

// ID is this run's, and never 0.
func (n *Node) ID() uint64 { return n.id }

// Context ends with the node, and its cause says why.
func (n *Node) Context() context.Context { return n.Engine.Context() }

// Shared reports whether there could ever be other nodes.
func (n *Node) Shared() bool { return n.shared != nil }

// atomic reports whether a commit to several shards is stored whole or not at all.
func (n *Node) atomic() bool { return n.shared == nil || n.shared.Atomic() }

// Alone reports whether there is no other node now.
func (n *Node) Alone() bool { return len(n.routes.Load().peers) == 0 }

// Owns reports whether a shard is this node's now.
func (n *Node) Owns(s spool.Shard) bool { return n.routes.Load().local.Has(s) }

// Knows reports whether another node is a member.
func (n *Node) Knows(id uint64) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.peers[id] != nil
}

// patience is how long a call waits for its shard to have an owner.
func (n *Node) patience() time.Duration { return leastPatience + 3*n.options.Timeout }

// HandOver passes this node's shards to the others, if any stay. It still serves its clients.
func (n *Node) HandOver() {
	n.announce(func(s *status) { s.Phase = Leaving })
	n.awaitRoutes(func(r *routes) bool { return !r.anyStays || r.local == 0 && r.owned == shard.Every })
}

// Drain stores what is under way, here and elsewhere, before [Node.Close].
func (n *Node) Drain() error {
	n.HandOver()
	if err := n.Sync(true); err != nil {
		return err
	}
	n.balancing.Lock()
	defer n.balancing.Unlock()
	n.retired = true
	return n.shed(n.routes.Load().local)
}

// Close ends the node at once, and gives up its leases and its place.
func (n *Node) Close() {
	n.Engine.End(errClosed)
	n.stopListening()
	n.workers.Wait()
	n.Engine.Wait()
	n.endProxies()
	n.resign()
}

// signal wakes a goroutine, once however often it is raised.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// pause waits for a time or a signal, which may be nil, and reports whether the node still runs.
func (n *Node) pause(d time.Duration, sooner signal) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-n.Context().Done():
		return false
	case <-timer.C:
	case <-sooner:
	}
	return true
}
