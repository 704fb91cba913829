package cluster

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

func TestPlansAreEvenAndMoveLittle(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var nodes []stake
	for step := range 2000 {
		var leaver shard.Set
		joins := len(nodes) < 2 || len(nodes) < 70 && random.IntN(2) == 0
		if joins {
			nodes = append(nodes, stake{uint64(step + 1), status{Phase: Serving}})
		} else {
			i := random.IntN(len(nodes))
			leaver = nodes[i].Holds
			nodes = slices.Delete(nodes, i, i+1)
		}
		shares := plan(nodes)
		var all, moved shard.Set
		for i := range nodes {
			n, share := &nodes[i], shares[nodes[i].id]
			if least := spool.Shards / len(nodes); all&share != 0 || share.Len() < least || share.Len() > least+1 {
				t.Fatalf("step %d: one of %d nodes gets %064b", step, len(nodes), share)
			}
			all, moved, n.Holds = all|share, moved|share&^n.Holds, share
		}
		if joins {
			leaver = nodes[len(nodes)-1].Holds
		}
		if all != shard.Every || moved != leaver {
			t.Fatalf("step %d: %d shards are given out, and %d move where %d must", step, all.Len(), moved.Len(), leaver.Len())
		}
	}
}

func TestTheLastNodesToLeaveKeepEveryShard(t *testing.T) {
	shares := plan([]stake{{1, status{Phase: Leaving, Holds: 0xF0}}, {2, status{Phase: Leaving, Holds: 0x0F}}, {3, status{Phase: Joining}}})
	if shares[1] != ^shard.Set(0x0F) || shares[2] != 0x0F || shares[3] != 0 {
		t.Errorf("the shares are %x", shares)
	}
}

func TestAdvertisedAddresses(t *testing.T) {
	for wanted, want := range map[string]string{"": "10.0.0.1:7", "a.example": "a.example:7", "a.example:9": "a.example:9", "a:0": "a:7", "::1": "[::1]:7", "[::1]": "[::1]:7"} {
		if got := advertised(wanted, "10.0.0.1:7"); got != want {
			t.Errorf("%q gave %s, want %s", wanted, got, want)
		}
	}
}
