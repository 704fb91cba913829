package e2e

import (
	"bytes"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sluice/sluice/spool/redis/redistest"
)

// stormFault is one kind of fault. strike gets a node that no other fault has,
// and may leave it dead.
type stormFault struct {
	name string
	// ofRedis needs every replica in place, since only one may be lost at a time.
	ofRedis bool
	strike  func(s *storm, n *stormNode) (heal func())
}

var stormFaults = []stormFault{
	{"kill a node", false, func(_ *storm, n *stormNode) func() {
		n.kill()
		return func() {}
	}},
	{"stop a node", false, func(_ *storm, n *stormNode) func() {
		n.signal(syscall.SIGTERM)
		return func() { n.wait() }
	}},
	{"freeze a node", false, func(_ *storm, n *stormNode) func() {
		n.signal(syscall.SIGSTOP)
		return func() { n.signal(syscall.SIGCONT) }
	}},
	{"cut a node from Redis", false, func(s *storm, n *stormNode) func() { return s.cutFromRedis(n, func() bool { return true }) }},
	{"cut some links", false, func(s *storm, n *stormNode) func() { return allOf(n.cutLinks(), pickOne(s, s.nodes).cutLinks()) }},
	{"cut a node from everything", false, func(s *storm, n *stormNode) func() {
		n = s.oldest(n)
		return allOf(n.cutLinks(), s.cutFromRedis(n, func() bool { return true }))
	}},
	{"lose Redis's replies", false, (*storm).loseReplies},
	{"kill a primary", true, func(s *storm, _ *stormNode) func() {
		primary := pickOne(s, s.redis.Primaries())
		primary.Kill()
		return func() { primary.Restart() }
	}},
	{"freeze a primary", true, func(s *storm, _ *stormNode) func() {
		primary := pickOne(s, s.redis.Primaries())
		primary.Freeze()
		return primary.Thaw
	}},
	{"isolate a primary", true, func(s *storm, _ *stormNode) func() { return s.redis.Isolate(pickOne(s, s.redis.Primaries())) }},
	{"kill a replica", true, func(s *storm, _ *stormNode) func() {
		replica := s.pickReplica()
		replica.Kill()
		return func() { replica.Restart() }
	}},
	{"fail over on purpose", true, func(s *storm, _ *stormNode) func() {
		if len(s.redis.Sentinels) > 0 {
			s.redis.Sentinels[0].Do("SENTINEL", "FAILOVER", "main")
		} else {
			s.pickReplica().Do("CLUSTER", "FAILOVER")
		}
		return func() {}
	}},
}

var reshardFault = stormFault{"reshard", true, func(s *storm, _ *stormNode) func() {
	for range 4 {
		// Most keys belong to shards that are in use.
		if key, err := pickOne(s, s.redis.Primaries()).Do("RANDOMKEY").Text(); err == nil {
			s.redis.Reshard(key, func() { time.Sleep(10 * time.Millisecond) })
		}
	}
	return func() {}
}}

func pickOne[T any](s *storm, from []T) T { return from[s.random.IntN(len(from))] }

func (s *storm) pickReplica() *redistest.Node {
	primaries := s.redis.Primaries()
	return pickOne(s, slices.DeleteFunc(slices.Clone(s.redis.Nodes), func(n *redistest.Node) bool { return slices.Contains(primaries, n) }))
}

func allOf(steps ...func()) func() {
	return func() {
		for _, step := range steps {
			step()
		}
	}
}

// cutFromRedis silences a node's connections while when says so.
func (s *storm) cutFromRedis(n *stormNode, when func() bool) (heal func()) {
	var releases []func()
	for _, server := range s.redis.Nodes {
		releases = append(releases, server.Proxy.Hold(func(greeting []byte) bool { return bytes.Contains(greeting, []byte(n.name)) && when() }))
	}
	return allOf(releases...)
}

// cutLinks silences the links of all younger nodes to n.
func (n *stormNode) cutLinks() (heal func()) { return n.link.Hold(func([]byte) bool { return true }) }

// oldest returns the node whose links all pass its own proxy, as far as asked knows.
func (s *storm) oldest(asked *stormNode) *stormNode {
	members := asked.members()
	for _, n := range s.nodes {
		if len(members) > 0 && n.name == members[0].Name {
			return n
		}
	}
	return asked
}

func (s *storm) loseReplies(*stormNode) (heal func()) {
	const oneIn = 7
	var scripts atomic.Int64
	var ends []func()
	for _, server := range s.redis.Nodes {
		server.Proxy.Tamper(func(request []byte) bool {
			return bytes.Contains(request, []byte("#!lua")) && scripts.Add(1)%oneIn == 0
		})
		ends = append(ends, func() { server.Proxy.Tamper(nil) })
	}
	return allOf(ends...)
}

// suffer strikes with faults at once, of which only the first may be of Redis, and waits for the recovery.
func (s *storm) suffer(faults ...stormFault) {
	s.t.Helper()
	if faults[0].ofRedis {
		s.redis.Settle()
		time.Sleep(1100 * time.Millisecond) // Nodes look for new replicas once a second.
	}
	// Mostly past the timeouts of both Sluice and Redis, but also short of them, and near.
	length := 300*time.Millisecond + time.Duration(s.random.Int64N(int64(4500*time.Millisecond)))
	s.ledger.takeStall()
	victims := s.random.Perm(len(s.nodes))
	var heals []func()
	for i, fault := range faults {
		n := s.nodes[victims[i]]
		s.t.Logf("%s %s (%s), for %v", timeOfDay(time.Now()), fault.name, n.name, length.Round(10*time.Millisecond))
		heals = append(heals, fault.strike(s, n))
		time.Sleep(length / time.Duration(len(faults)))
	}
	allOf(heals...)()
	for _, n := range s.nodes {
		if n.cmd == nil {
			n.revive()
		}
	}
	healed := time.Now()
	s.awaitCalm()
	s.t.Logf("  calm %v later; a publisher waited for %v", time.Since(healed).Round(10*time.Millisecond), s.ledger.takeStall())
}
