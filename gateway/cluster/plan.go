package cluster

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

// stake is a node's part in a plan.
type stake struct {
	id uint64
	status
}

// plan says which shards each node should have. Counts differ by at most one,
// and a node gives up only what it has too many of. Every node makes the same
// plan from the same statuses; while they differ, the leases keep order.
func plan(nodes []stake) map[uint64]shard.Set {
	takers := slices.DeleteFunc(slices.Clone(nodes), func(s stake) bool { return s.Phase != Serving })
	quota := func(i int) int { return (spool.Shards + len(takers) - 1 - i) / len(takers) }
	if len(takers) == 0 { // those that leave last keep the shards going for each other
		takers = slices.DeleteFunc(slices.Clone(nodes), func(s stake) bool { return s.Phase != Leaving })
		quota = func(int) int { return spool.Shards }
	}
	slices.SortFunc(takers, func(a, b stake) int { return cmp.Compare(a.id, b.id) })

	shares, free := map[uint64]shard.Set{}, shard.Every
	fill := func(from func(stake) shard.Set) {
		for i, taker := range takers {
			for s := range (from(taker) & free).All() {
				if shares[taker.id].Len() < quota(i) {
					shares[taker.id] |= shard.Only(s)
					free &^= shard.Only(s)
				}
			}
		}
	}
	fill(func(s stake) shard.Set { return s.Holds })
	fill(func(stake) shard.Set { return shard.Every })
	return shares
}
