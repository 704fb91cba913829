package spool

import (
	"context"
	"time"
)

// Member is one node on the roster of a [Shared] spool.
type Member struct {
	// ID is never used again once the node has left.
	ID uint64
	// Record is what the node last said of itself.
	Record []byte
	// Silence is the time since its last beat, by the store's clock.
	Silence time.Duration
}

// Shared is a spool that several processes may open at once. Its roster says which they are.
type Shared interface {
	Spool
	// Join puts a node on the roster, and returns the roster in order of id.
	Join(ctx context.Context, id uint64, record []byte) ([]Member, error)
	// Beat is Join for a node that is on the roster. If it is not, the error is ErrFenced.
	Beat(ctx context.Context, id uint64, record []byte) ([]Member, error)
	// Evict takes a node off the roster if it has been silent for so long,
	// and reports whether it is now off.
	Evict(ctx context.Context, id uint64, silence time.Duration) (bool, error)
	// Atomic reports whether a commit to several shards applies to all or none.
	// If not, that holds for each of its batches alone, and likewise for each lease of a call.
	Atomic() bool
}
