package redis

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/spool"
)

const (
	// locateEvery bounds how long a failover goes unseen while the old primary still answers.
	locateEvery = time.Second
	// locatePause is the least time between two searches for the primaries.
	locatePause = 100 * time.Millisecond
	// adviceTimeout is how long a Sentinel or a node is given to say where they are.
	adviceTimeout = time.Second
)

// topology is whoever decides on failovers.
type topology interface {
	// locate says where each shard is.
	locate(ctx context.Context) (*layout, error)
	// vouches reports whether those who could replace p have been in touch with
	// it since a time. Then it was p's replicas that went away, and not p.
	vouches(ctx context.Context, p *primary, since time.Time) bool
	close()
}

// seat is a primary's address, and how many replicas could take its place.
type seat struct {
	addr     string
	replicas int
}

type layout [spool.Shards]seat

func everyShardAt(at seat) *layout {
	return (*layout)(slices.Repeat([]seat{at}, spool.Shards))
}

// standalone is one address. If something moves it, Sluice cannot ask that.
type standalone string

func (s standalone) locate(context.Context) (*layout, error) {
	return everyShardAt(seat{addr: string(s)}), nil
}

func (standalone) vouches(context.Context, *primary, time.Time) bool { return true }

func (standalone) close() {}

// routes knows each shard's primary.
type routes struct {
	topology   topology
	newPrimary func(addr string) *primary
	byShard    [spool.Shards]atomic.Pointer[primary]
	doubts     chan struct{}

	mu     sync.Mutex
	byAddr map[string]*primary
	closed bool
}

func newRoutes(t topology, newPrimary func(addr string) *primary) *routes {
	return &routes{topology: t, newPrimary: newPrimary, doubts: make(chan struct{}, 1), byAddr: map[string]*primary{}}
}

func (r *routes) of(shard spool.Shard) *primary { return r.byShard[shard].Load() }

// samples returns one shard of each primary.
func (r *routes) samples() []spool.Shard {
	var shards []spool.Shard
	for shard := range spool.Shard(spool.Shards) {
		if !slices.ContainsFunc(shards, func(other spool.Shard) bool { return r.of(other) == r.of(shard) }) {
			shards = append(shards, shard)
		}
	}
	return shards
}

// at returns the primary at an address, whether or not it has shards.
func (r *routes) at(addr string) *primary {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ensure(addr)
}

func (r *routes) ensure(addr string) *primary {
	p := r.byAddr[addr]
	if p == nil {
		p = r.newPrimary(addr)
		r.byAddr[addr] = p
	}
	if r.closed {
		p.close()
	}
	return p
}

// move sends a shard's calls to addr. A primary that is left with no shard is
// closed, so that calls which wait on a frozen one start over at once.
func (r *routes) move(shard spool.Shard, addr string) *primary {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.ensure(addr)
	former := r.byShard[shard].Swap(p)
	if former == nil {
		return p
	}
	for other := range spool.Shard(spool.Shards) {
		if r.of(other) == former {
			return p
		}
	}
	delete(r.byAddr, former.addr)
	former.close()
	return p
}

func (r *routes) refresh(ctx context.Context) error {
	found, err := r.topology.locate(ctx)
	if err != nil {
		return err
	}
	for shard, at := range found {
		r.move(spool.Shard(shard), at.addr).expect(at.replicas)
	}
	return nil
}

// doubt has the routes refreshed soon.
func (r *routes) doubt() {
	select {
	case r.doubts <- struct{}{}:
	default:
	}
}

// follow refreshes the routes until ctx ends.
func (r *routes) follow(ctx context.Context) {
	for pause(ctx, locatePause) {
		select {
		case <-ctx.Done():
			return
		case <-r.doubts:
		case <-time.After(locateEvery - locatePause):
		}
		_ = r.refresh(ctx) // The old routes stay, and calls report it if they fail too.
	}
}

func (r *routes) close() {
	r.topology.close()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	for _, p := range r.byAddr {
		p.close()
	}
}
