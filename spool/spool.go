// Package spool is the storage contract: a small fenced store that knows
// nothing of queues, priorities or consumers.
//
// A spool is split into [Shards] shards, each written by the one holder of its
// [Lease]. A shard holds named collections of three kinds, which come into
// being with their first write and read as empty before it:
//
//   - a log: blocks of bytes under rising ids
//   - an index: byte strings in byte order
//   - a table: values under keys, in no order
package spool

import (
	"context"
	"errors"
	"time"
)

// Shards is the number of shards. It is part of the stored format.
const Shards = 64

// FormatVersion covers everything stored, the encodings of the layers above
// included. A spool that holds another version refuses to open.
const FormatVersion = 2

// Shard is a shard's number, below [Shards].
type Shard uint8

// Name names one collection, whatever its kind. Key is made by Sluice from
// lower-case letters, digits, '-' and ':', never from a user's text.
type Name struct {
	Shard Shard
	Key   string
}

// Lease is the right to write one shard.
type Lease struct {
	Shard Shard
	// Token is random, and differs at every acquisition.
	Token string
	// Commits is the number of the shard's last commit when it was acquired.
	Commits uint64
	// Epoch is the store's time at acquisition, in Unix nanoseconds. Log ids
	// start above it, so a store that lost its newest writes repeats none.
	Epoch uint64
}

// Block is one element of a log.
type Block struct {
	ID   uint64
	Data []byte
}

// Range asks for a log's blocks with ids from From up, at most Limit of them.
type Range struct {
	Log   Name
	From  uint64
	Limit int
}

// Lookup asks for the values of some keys of a table.
type Lookup struct {
	Table Name
	Keys  []string
}

// Usage says how full the store is, in bytes.
type Usage struct {
	Used int64
	// Capacity is what Used can grow to, or 0 if the store knows no bound.
	Capacity int64
}

// Durability says what a commit waits for.
type Durability string

// The durability levels.
const (
	// Strict waits for the disk, and for replicas where there are any.
	Strict Durability = "strict"
	// Replicated waits for a replica in place of the disk.
	Replicated Durability = "replicated"
	// Relaxed waits for neither.
	Relaxed Durability = "relaxed"
)

var (
	// ErrHeld means that another live process holds a lease.
	ErrHeld = errors.New("another Sluice process holds this spool")
	// ErrFenced means that the lease was taken over, or that the store's last
	// commit is not the one the writer knows. The last sending wrote nothing,
	// but one whose reply was lost may have.
	ErrFenced = errors.New("the spool changed under this process")
	// ErrBusy means that the spool can have one snapshot at a time, and has one.
	ErrBusy = errors.New("another snapshot of the spool is being read")
)

// Spool is a store. Its methods may be called concurrently, but one Commit at
// a time for a shard. The caller owns every slice that it is given.
//
// A method rides out a lost connection or reply by trying again until its
// context ends. After an error, a commit may or may not have been applied.
type Spool interface {
	// Acquire leases all of the shards for ttl, or none, with ErrHeld.
	Acquire(ctx context.Context, shards []Shard, ttl time.Duration) ([]Lease, error)
	// Renew extends leases to ttl from now, or returns ErrFenced. A lease that
	// lapsed stays good, here and in Commit, until the shard is acquired again.
	Renew(ctx context.Context, leases []Lease, ttl time.Duration) error
	// Release ends leases early. It ignores those that were taken over.
	Release(ctx context.Context, leases []Lease) error

	// Commit applies all of the batches or none; each is for a different
	// shard. Sending the last commit again succeeds and changes nothing. On
	// return the commit is as durable as the spool was opened to be, and the
	// spool keeps no reference to the batches.
	Commit(ctx context.Context, batches []*Batch) error

	// Read answers each range with blocks in rising order. To bound memory it
	// may give fewer than Limit, but gives none only at the end of the log.
	Read(ctx context.Context, ranges []Range) ([][]Block, error)
	// Scan returns, in order, the first limit keys of an index above after.
	Scan(ctx context.Context, index Name, after string, limit int) ([]string, error)
	// Get answers each lookup with a value for each key, nil if there is none.
	Get(ctx context.Context, lookups []Lookup) ([][][]byte, error)
	// Each visits once every record of a table that is not changed meanwhile,
	// and others at most once. It stops at visit's first error and returns it.
	Each(ctx context.Context, table Name, visit func(key string, value []byte) error) error
	// Snapshot visits the operations that would make the wanted collections
	// again, as they all were at one moment after the call, while commits go on.
	// Collections come in order of shard and key, and a log's blocks in rising
	// order; other members may come twice. An operation's Key and Value are good
	// until visit returns. It stops at visit's first error and returns it, and
	// does not ride out a lost connection.
	Snapshot(ctx context.Context, want func(Name) bool, visit func(Shard, *Op) error) error

	// Usage reports how full the store is. Space that removals freed counts
	// as free within seconds.
	Usage(ctx context.Context) (Usage, error)
	Close() error
}
