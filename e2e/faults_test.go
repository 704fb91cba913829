package e2e

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool/redis/redistest"
)

const shortStormPace = 50 * time.Millisecond

// TestFaults is short unless SLUICE_SOAK gives a duration. The seed, from
// SLUICE_SOAK_SEED, fixes the faults and their lengths, but not the timing.
func TestFaults(t *testing.T) {
	soak := os.Getenv("SLUICE_SOAK")
	length, err := time.ParseDuration(cmp.Or(soak, "20s"))
	if err != nil {
		t.Fatalf("SLUICE_SOAK: %v", err)
	}
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("SLUICE_SOAK_SEED"), "1"), 10, 64)
	if err != nil {
		t.Fatalf("SLUICE_SOAK_SEED: %v", err)
	}
	pace := shortStormPace
	if soak != "" {
		pace /= 5
	}
	t.Logf("seed %d", seed)
	t.Run("sentinel", func(t *testing.T) {
		t.Parallel()
		startStorm(t, redistest.StartSentinel(t, 1), 2*seed, pace).weather(stormFaults, length)
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		startStorm(t, redistest.StartCluster(t, 1), 2*seed+1, pace).weather(append(slices.Clone(stormFaults), reshardFault), length)
	})
}

// weather deals the faults like cards, a third of them with a second, until the time is up.
func (s *storm) weather(faults []stormFault, length time.Duration) {
	seconds := slices.DeleteFunc(slices.Clone(faults), func(f stormFault) bool { return f.ofRedis })
	var deck []int
	for end := time.Now().Add(length); time.Now().Before(end); deck = deck[1:] {
		if len(deck) == 0 {
			deck = s.random.Perm(len(faults))
		}
		if s.random.IntN(3) == 0 {
			s.suffer(faults[deck[0]], pickOne(s, seconds))
		} else {
			s.suffer(faults[deck[0]])
		}
	}
	s.endPublishing()
	s.checkConsumed()
	s.checkRetained()
	s.checkStored()
	s.report()
}

// A commit arrives long after its node was replaced. The checker must find
// the damage if the fence lets it through, and otherwise nothing.
func TestFenceStopsALateCommit(t *testing.T) {
	t.Run("whole", func(t *testing.T) {
		t.Parallel()
		delayCommit(t, strings.NewReplacer()).report()
	})
	t.Run("broken", func(t *testing.T) {
		t.Parallel()
		// A stream's refusal of an old id would mostly end the script, so that goes too.
		findings := delayCommit(t, strings.NewReplacer("if due then", "if 1>0 then", "= redis.call, KEYS", "=redis.pcall, KEYS")).ledger.found()
		if !slices.ContainsFunc(findings, func(f string) bool { return strings.HasPrefix(f, "lost: ") }) {
			t.Errorf("the checker found no loss, but only %q", findings)
		}
		t.Log(findings)
	})
}

// delayCommit has the proxy edit the commit script, whose length must stay.
func delayCommit(t *testing.T, edit *strings.Replacer) *storm {
	s := startStorm(t, redistest.StartStandalone(t, 0), 1, shortStormPace)
	archive := int(shard.Of(stormArchive))
	var owner *stormNode
	s.until(func() string {
		for _, owner = range s.nodes {
			if slices.ContainsFunc(owner.members(), func(m node) bool { return m.Self && slices.Contains(m.Shards, archive) }) {
				return ""
			}
		}
		return "no node has the archive"
	})
	writesArchive := regexp.MustCompile(fmt.Sprintf(`\{%d\.\d+\}:heads`, archive))
	var caught atomic.Bool
	heal := s.cutFromRedis(owner, caught.Load)
	s.redis.Nodes[0].Proxy.Tamper(func(request []byte) bool {
		if bytes.Contains(request, []byte("if due then")) {
			copy(request, edit.Replace(string(request)))
			caught.CompareAndSwap(false, writesArchive.Match(request))
		}
		return false
	})
	s.awaitShares(slices.DeleteFunc(slices.Clone(s.nodes), func(n *stormNode) bool { return n == owner })...)
	owner.kill() // Its clients move on, and its commit stays in the network.
	s.awaitFlow()
	s.endPublishing()
	for _, n := range s.nodes {
		if n != owner {
			n.stop()
		}
	}
	heal()
	s.until(func() string {
		if strings.Contains(s.redis.Nodes[0].Must("CLIENT", "LIST"), owner.name) {
			return "the commit has not arrived"
		}
		return ""
	})
	s.checkStored()
	return s
}
