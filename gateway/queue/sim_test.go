package queue

import (
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"os"
	"reflect"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway/queue/store"
)

// simSeeds gives that many seeds, unless SLUICE_SIM_SEEDS says how many. SLUICE_SIM_FROM says which is first.
func simSeeds(count uint64) iter.Seq[uint64] {
	number := func(name string, fallback uint64) uint64 {
		if n, err := strconv.ParseUint(os.Getenv(name), 10, 64); err == nil {
			return n
		}
		return fallback
	}
	return func(yield func(uint64) bool) {
		for i := range number("SLUICE_SIM_SEEDS", count) {
			if !yield(number("SLUICE_SIM_FROM", 0) + i) {
				return
			}
		}
	}
}

// TestSimulation plays random histories against a model.
func TestSimulation(t *testing.T) {
	failures := 0
	for seed := range simSeeds(150) {
		if failures == 3 {
			return
		}
		if _, fault := simulate(seed, false); fault != nil {
			trace, _ := simulate(seed, true)
			t.Errorf("seed %d: %v\nreplay with SLUICE_SIM_FROM=%[1]d SLUICE_SIM_SEEDS=1\n%[3]s", seed, fault, strings.Join(trace, "\n"))
			failures++
		}
	}
}

func TestSimulationReplaysExactly(t *testing.T) {
	for seed := range uint64(10) {
		first, _ := simulate(seed, true)
		if second, _ := simulate(seed, true); !slices.Equal(first, second) {
			t.Errorf("seed %d gave two different traces", seed)
		}
	}
}

// sim is one history: a real queue, and the model that it must agree with.
type sim struct {
	*rig
	*rand.Rand
	// model follows memory, flushing the commit in flight, and stored the disk.
	model
	flushing, stored model

	clients []*client
	// spent holds receipts that must be stale.
	spent                    []Receipt
	acks                     []lateAck
	maxResting, maxParked    int
	session                  bool
	keys, published, batches int
	startedAt, balancedBy    int64
	// reshaping: a new access or partition count waits for what is open.
	reshaping bool

	tracing bool
	trace   []string
}

type violation string

func (s *sim) require(ok bool, format string, args ...any) {
	if !ok {
		panic(violation(fmt.Sprintf(format, args...)))
	}
}

func (s *sim) log(format string, args ...any) {
	if s.tracing {
		s.trace = append(s.trace, fmt.Sprintf("%14v ", time.Duration(s.now-rigEpoch))+fmt.Sprintf(format, args...))
	}
}

func pick[T any](s *sim, choices ...T) T { return choices[s.IntN(len(choices))] }

func (s *sim) chance(percent int) bool { return s.IntN(100) < percent }

func simulate(seed uint64, tracing bool) (trace []string, fault error) {
	s := &sim{Rand: rand.New(rand.NewPCG(seed, 7)), tracing: tracing}
	defer func() {
		switch caught := recover().(type) {
		case nil:
		case violation:
			fault = fmt.Errorf("%s", caught)
		default:
			fault = fmt.Errorf("panic: %v\n%s", caught, debug.Stack())
		}
		trace = s.trace
	}()
	s.begin()
	s.play(pick(s, 100, 400, 800))
	s.end()
	return nil, nil
}

func (s *sim) begin() {
	s.model = model{dedup: map[string]int64{}, config: Defaults()}
	s.config = s.randomConfig(100)
	s.stored = s.clone()
	s.maxResting, s.maxParked = pick(s, 3, 1000, 1000), pick(s, 1, 8, 1000)
	s.session, s.keys = s.chance(10), pick(s, 1, 2, 4, 12)
	s.rig = newRig(store.Limits{
		CacheBytes: pick(s, 0, 1500, 6000, 1<<20), CacheKeys: pick(s, 0, 6, 1000), SieveBytes: pick(s, 0, 1<<20, 1<<20),
		BlockEntries: pick(s, 1, 3, 16),
		BlockBytes:   pick(s, 60, 4096), IndexPage: pick(s, 1, 2, 64), Effort: pick(s, 1, 5, 1000),
	}, s.definition())
	s.disk.short = s.chance(30)
	s.disk.beforeRead = func() {
		if s.flight != nil && s.chance(10) {
			s.land()
		}
	}
	s.started()
	s.log("limits %+v, resting %d, parked %d, session %v\n%s", s.limits, s.maxResting, s.maxParked, s.session, describeConfig(s.config))
}

func (s *sim) definition() Definition {
	settings, err := Compile(s.config)
	s.require(err == nil, "%v", err)
	return Definition{Settings: settings, Session: s.session}
}

func (s *sim) started() {
	s.node.MaxResting, s.node.MaxParked = s.maxResting, s.maxParked
	s.clients, s.reshaping, s.blocked, s.startedAt = nil, false, false, s.now
	s.acks = nil
}

// play takes random steps. Each history has its own mix, and the mix drifts,
// so that backlogs build up and drain.
func (s *sim) play(steps int) {
	actions := []struct {
		weight int
		act    func()
	}{
		{30, s.publishSome}, {30, s.settleSome}, {6, s.bind}, {6, s.pull}, {4, s.leave}, {15, s.stepCommit},
		{12, s.passTime}, {10, s.rest}, {3, s.change}, {2, s.crash}, {2, s.removeSome}, {3, s.bury}, {1, s.purge},
		{2, s.handOver}, {2, s.failOver},
	}
	var bag []func()
	for step := range steps {
		if step%100 == 0 {
			bag = []func(){s.rest}
			for _, a := range actions {
				bag = append(bag, slices.Repeat([]func(){a.act}, a.weight*pick(s, 0, 1, 1, 1, 3))...)
			}
		}
		pick(s, bag...)()
		if s.runnable && s.chance(70) {
			s.runAndCheck()
		}
	}
}

func (s *sim) stepCommit() {
	switch {
	case s.flight != nil:
		s.log("committed")
		for _, m := range s.messages {
			m.stored = m.stored || m.flushed
		}
		s.stored = s.flushing
		s.commit()
		s.checkHandovers()
	case s.q.Dirty() || s.chance(10):
		s.log("flush")
		s.require(s.q.Dirty() || s.node.Pending() == 0, "the queue wrote and is not dirty")
		for _, m := range s.messages {
			m.flushed = true
		}
		s.flushing = s.clone()
		s.flush()
	}
}

// quiesce runs and commits until the queue has nothing to do at this time.
func (s *sim) quiesce() {
	for rounds := 0; s.runnable || s.flight != nil || s.q.Dirty(); rounds++ {
		s.require(rounds < 20_000, "the queue spins")
		if s.runnable {
			s.runAndCheck()
		}
		if !s.runnable || s.chance(20) {
			s.stepCommit()
		}
	}
}

func (s *sim) rest() {
	s.quiesce()
	s.log("at rest")
	s.checkAtRest()
}

func (s *sim) passTime() {
	s.advanceTo(s.now + s.Int64N(int64(pick(s, time.Millisecond, time.Second, time.Second, 5*time.Second, time.Minute))))
}

// advanceTo stops at each alarm, or now and then comes late. With a pulled
// message open it never does, since the model could not tell which timeout struck first.
func (s *sim) advanceTo(until int64) {
	for s.now < until {
		for rounds := 0; s.runnable; rounds++ {
			s.require(rounds < 20_000, "the queue spins")
			s.runAndCheck()
		}
		pulled := slices.ContainsFunc(s.clients, func(c *client) bool { return c.puller && len(c.open) > 0 })
		if pulled || s.chance(80) {
			s.setTime(store.Sooner(until, s.alarm))
		} else {
			s.setTime(until)
		}
	}
}

func (s *sim) crash() {
	s.restart()
	s.audit()
}

func (s *sim) restart() {
	if s.flight != nil && (s.landed || s.chance(50)) {
		s.land()
		s.stored = s.flushing
	}
	s.log("crash, with the last flush landed: %v", s.landed)
	for _, c := range s.clients {
		for _, o := range c.open {
			s.spent = append(s.spent, o.receipt)
		}
	}
	s.model = s.stored.clone()
	for _, m := range s.messages {
		m.at, m.stored, m.flushed = nil, true, true
	}
	s.now += 1000 + s.Int64N(int64(3*time.Second))
	s.start(s.definition())
	s.started()
}

// end drains the queue or deletes it as it is, and looks for leftovers.
func (s *sim) end() {
	if s.chance(60) {
		s.drain()
		s.require(s.disk.contents("heads") == nil, "a drained queue left %v", s.disk.contents("heads"))
		s.require(len(s.q.holds)+len(s.q.notes)+len(s.q.resting) == 0, "a drained queue keeps holds or notes")
		s.require(s.cached("cacheBytes") == 0, "a drained queue keeps blocks cached")
	}
	q := s.q
	s.q = nil
	if s.chance(30) {
		s.log("drop after a restart")
		if saved := s.boot(); saved != nil {
			DropSaved(s.node, 1, 0, saved)
		}
	} else {
		s.log("drop")
		q.Close(errSimEnd)
		q.Drop()
	}
	if s.flight != nil {
		s.commit()
	}
	s.flush()
	s.commit()
	s.require(s.disk.contents() == nil, "a dropped queue left %v", s.disk.contents())
	s.requireNodeEmpty()
}

func (s *sim) requireNodeEmpty() {
	bytes, keys := s.cached("cacheBytes")+s.cached("sieveBytes"), s.cached("cacheKeys")
	s.require(bytes == 0 && keys == 0 && s.node.Here == Load{} && s.node.Sessions.Bytes == 0,
		"a queue that is gone counts for %d cached bytes, %d cached keys and %d held bytes", bytes, keys, s.node.Here.Queued)
}

var errSimEnd = errors.New("the simulation ended")

func (s *sim) cached(counter string) int64 {
	return reflect.ValueOf(s.node.Env).Elem().FieldByName(counter).Int()
}

// drain shows that one consumer that acks gets everything that is left.
func (s *sim) drain() {
	s.log("drain")
	s.quiesce()
	for _, c := range slices.Clone(s.clients) {
		s.unbind(c, false)
	}
	config := s.config
	config.Outgoing, config.AckTimeout = true, 0
	s.apply(config)
	c := s.bindClient(&client{})
	for rounds := 0; len(s.messages) > 0; rounds++ {
		s.require(rounds < 2000, "the queue does not drain")
		s.rest()
		s.bury()
		if len(c.open) == 0 {
			s.advanceTo(s.now + int64(2*time.Second))
			s.quiesce()
		}
		for len(c.open) > 0 {
			s.settleOne(c, c.open[0], Ack)
		}
	}
	s.rest()
	s.require(s.disk.collections["q:1:timers"] == nil, "a drained queue keeps timers")
	s.advanceTo(s.now + int64(s.config.DedupWindow) + int64(20*time.Minute))
	s.rest()
	s.require(s.alarm == 0, "an empty queue still wakes")
}
