package e2e

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/spool/spooltest"
)

// scene is one scenario with one client. Its name is that of its queue, and
// starts its topics and client ids, so that many can share a broker.
type scene struct {
	*testing.T
	kit  toolkit
	b    *broker
	api  api
	name string
	seen journal
}

// eachToolkit runs a scenario with every client.
func eachToolkit(t *testing.T, b *broker, admin api, name string, scenario func(*scene)) {
	t.Helper()
	for i, kit := range []toolkit{mosquittoKit, paho5Kit, paho3Kit} {
		t.Run(name+"/"+kit.name, func(t *testing.T) {
			t.Parallel()
			if kit.name == mosquittoKit.name {
				for _, program := range []string{"mosquitto_pub", "mosquitto_sub", "stdbuf"} {
					spooltest.Need(t, program)
				}
			}
			scenario(&scene{T: t, kit: kit, b: b, api: api{t, admin.base, admin.user, admin.password}, name: name + strconv.Itoa(i)})
		})
	}
}

// queue makes the scene's queue, subscribed to its topics, with more settings as JSON members.
func (s *scene) queue(settings ...string) {
	s.Helper()
	s.api.putQueue(s.name, "{"+strings.Join(append(settings, `"subscriptions": ["`+s.name+`/#"]`), ",")+"}")
}

func (s *scene) id(role string) string { return s.name + "-" + role }

func (s *scene) filter() string { return "$share/" + s.name + "/" + s.name + "/#" }

func (s *scene) connect(who party) link {
	s.Helper()
	l, err := s.kit.connect(s.b, who, &s.seen)
	if err != nil {
		s.Fatal(err)
	}
	s.Cleanup(l.cut)
	return l
}

func (s *scene) consume(role string) link {
	s.Helper()
	l := s.connect(party{id: s.id(role)})
	s.must(l.subscribe(s.filter()))
	return l
}

func (s *scene) publish(levels string, payloads ...string) {
	s.Helper()
	l := s.connect(party{id: s.id("publisher")})
	s.must(l.send(s.name+"/"+levels, payloads...))
	l.leave()
}

func (s *scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scene) awaitStats(done func(queueStats) bool) queueStats {
	s.Helper()
	return s.api.awaitStats(s.name, done)
}

// awaitBalance waits until the partitions are at rest, evenly among so many consumers.
func (s *scene) awaitBalance(consumers int) {
	s.Helper()
	eventually(s, "the partitions to be balanced", func() bool {
		var answer struct {
			Stats struct {
				PerPartition []struct {
					Consumer string
					Moving   bool
				} `json:"per_partition"`
			}
		}
		s.api.ok("GET", "/v1/queues/"+s.name, "").decode(&answer)
		owned := map[string]int{}
		for _, p := range answer.Stats.PerPartition {
			if owned[p.Consumer]++; p.Moving || p.Consumer == "" {
				return false
			}
		}
		counts := slices.Sorted(maps.Values(owned))
		return len(counts) == consumers && counts[consumers-1]-counts[0] <= 1
	})
}

// traffic counts up on each of some topics until stop, which returns how far each came.
func (s *scene) traffic(topics ...string) (stop func() map[string]int) {
	const batch = 10
	var stopping atomic.Bool
	var publishers errgroup.Group
	counts := make([]int, len(topics))
	for i, topic := range topics {
		l := s.connect(party{id: s.id("traffic" + strconv.Itoa(i))})
		publishers.Go(func() (err error) {
			for ; err == nil && !stopping.Load(); counts[i] += batch {
				err = l.send(topic, counting(counts[i], counts[i]+batch)...)
			}
			return err
		})
	}
	return func() map[string]int {
		s.Helper()
		stopping.Store(true)
		s.must(publishers.Wait())
		sent := map[string]int{}
		for i, topic := range topics {
			sent[topic] = counts[i]
		}
		return sent
	}
}

// awaitMore waits until the queue has taken so many more messages.
func (s *scene) awaitMore(count int) {
	s.Helper()
	before := s.api.stats(s.name).Enqueued
	s.awaitStats(func(now queueStats) bool { return now.Enqueued >= before+count })
}
