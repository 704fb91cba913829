package shard

import (
	"iter"
	"math/bits"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/spool"
)

// Of returns the shard that a name belongs to.
func Of(name string) spool.Shard { return spool.Shard(xxhash.Sum64String(name) % spool.Shards) }

// Place is where a queue is.
type Place struct {
	Queue queue.ID
	Shard spool.Shard
}

// Set is some shards, a bit for each.
type Set uint64

// Every holds all of the shards.
const Every = ^Set(0)

// Only returns the set of one shard.
func Only(shard spool.Shard) Set { return 1 << shard }

// Has reports whether a shard is in the set.
func (s Set) Has(shard spool.Shard) bool { return s&Only(shard) != 0 }

// Len counts the shards.
func (s Set) Len() int { return bits.OnesCount64(uint64(s)) }

// First returns the lowest shard of a set that is not empty.
func (s Set) First() spool.Shard { return spool.Shard(bits.TrailingZeros64(uint64(s))) }

// All yields the shards in rising order.
func (s Set) All() iter.Seq[spool.Shard] {
	return func(yield func(spool.Shard) bool) {
		for rest := s; rest != 0 && yield(rest.First()); rest &= rest - 1 {
		}
	}
}
