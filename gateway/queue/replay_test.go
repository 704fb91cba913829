package queue

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
	"github.com/sluice/sluice/gateway/units"
)

func retaining(t *testing.T, change func(*Config)) Definition {
	return defined(t, func(c *Config) {
		c.Retention = units.Duration(time.Hour)
		change(c)
	})
}

func (r *rig) publishAll(payloads ...string) {
	for _, payload := range payloads {
		r.publish(arrivalOf(payload))
	}
	r.settle()
}

func (r *rig) replayed(t *testing.T, from uint64, want ...string) {
	t.Helper()
	if err := r.call().Replay(from); err != nil {
		t.Fatal(err)
	}
	if got := r.consume(); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestReplayFromTheStartATimeOrAMessage(t *testing.T) {
	r := newRig(store.DefaultLimits, retaining(t, func(*Config) {}))
	r.publishAll("a")
	r.wait(time.Minute)
	noon, c := r.now, arrivalOf("c")
	r.publishAll("b")
	r.publish(c)
	r.consume()
	r.publishAll("d")
	r.replayed(t, 0, "a", "b", "c", "d")
	r.replayed(t, uint64(noon), "b", "c", "d")
	r.replayed(t, r.browse(Browse{History: true, ID: c.Message.ID, Limit: 1})[0].Arrived, "c", "d")
	r.replayed(t, uint64(r.now)+uint64(time.Hour))
	if s := r.q.Stats(false); s.History != 4 || s.Replayed != 8 || s.Dequeued != 12 || s.Replay.State != ReplayDone {
		t.Errorf("got %+v", s)
	}
	r.wait(time.Hour + time.Second)
	r.replayed(t, 0)
	if left := r.disk.contents("heads"); left != nil || r.alarm != 0 {
		t.Errorf("past its retention, it keeps %v and wakes at %d", left, r.alarm)
	}
}

func TestHistoryGivesWay(t *testing.T) {
	const size = 2
	tenant := &Tenant{}
	for name, limit := range map[string]func(*rig){
		"quota":  func(r *rig) { r.call().Change(retaining(t, func(c *Config) { c.Quota = 4 * size }).Settings) },
		"tenant": func(*rig) { tenant.Limit.Store(Footprint(9, 9*size) / 2) },
		"node": func(r *rig) {
			for range r.node.LimitHistory(Footprint(5, 5*size) / 2) {
				r.call()
			}
		},
	} {
		def := retaining(t, func(*Config) {})
		*tenant = Tenant{}
		def.Tenant = tenant
		r := newRig(store.DefaultLimits, def)
		r.publishAll("a", "b", "c", "d")
		r.consume()
		limit(r)
		r.publishAll("e", "f")
		r.wait(time.Second)
		if s := r.q.Stats(false); s.History != 2 || s.Depth != 2 || tenant.Held() != Footprint(2, 2*size) {
			t.Errorf("%s: got %+v", name, s)
		}
		r.replayed(t, 0, "c", "d", "e", "f")
	}
}

func TestReplayTakesNoRoomFromPublishers(t *testing.T) {
	for _, overflow := range []Overflow{OverflowReject, OverflowRing} {
		r := newRig(store.DefaultLimits, retaining(t, func(c *Config) { c.MaxMessages, c.Overflow = 2, overflow }))
		r.publishAll("a", "b")
		r.consume()
		_ = r.call().Replay(0)
		r.settle()
		r.publishAll("c", "d")
		if got := r.consume(); !slices.Equal(got, []string{"a", "b", "c", "d"}) {
			t.Errorf("%s: got %v", overflow, got)
		}
	}
}

func TestReplayNeedsRetention(t *testing.T) {
	r := newRig(store.DefaultLimits, retaining(t, func(*Config) {}))
	r.publishAll("a")
	r.consume()
	r.call().Change(defined(t, func(*Config) {}).Settings)
	r.settle()
	if err := r.q.Replay(0); message.CodeOf(err) != message.Conflict || r.disk.contents("heads") != nil {
		t.Errorf("got %v, and the spool has %v", err, r.disk.contents("heads"))
	}
}

// replaySim has consumers that settle in any order, and rebuilds their state through crashes and changes.
type replaySim struct {
	*rig
	*rand.Rand
	t      *testing.T
	config Config
	open   map[ConsumerID][]Delivery
	// sent has each key's messages, by number, as they first came since the last replay began.
	sent map[string][]int
	// stored has those that the queue accepted and committed.
	stored map[string][]int
	last   int
}

func TestReplayRebuildsEveryKeyInOrder(t *testing.T) {
	for seed := range simSeeds(100) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			s := &replaySim{Rand: rand.New(rand.NewPCG(seed, 9)), t: t, stored: map[string][]int{}, sent: map[string][]int{}}
			s.play()
		})
	}
}

func (s *replaySim) play() {
	s.config = Defaults()
	s.config.Retention, s.config.RedeliveryDelay, s.config.MaxUnacked = units.Duration(time.Hour), 100*ms, 1+s.IntN(8)
	s.config.Type = []Type{Standard, Standard, Priority}[s.IntN(3)]
	if s.config.Type == Priority {
		s.config.MaxUnacked = 1 // so that they are acked in order
	}
	s.rig = newRig(store.Limits{
		CacheBytes: s.IntN(4) * 200, CacheKeys: s.IntN(20), BlockEntries: 1 + s.IntN(8), BlockBytes: 4096, IndexPage: 1 + s.IntN(4), Effort: 1 + s.IntN(6),
	}, s.reshaped())
	s.bindAll()
	s.steps(150)
	for range 1 + s.IntN(3) {
		s.shunFailed()
		if err := s.call().Replay(0); err != nil {
			s.t.Fatal(err)
		}
		s.run()
		s.sent = map[string][]int{}
		s.ackAll() // late, so they must join the replay
		s.commitAll()
		s.steps(s.IntN(200))
	}
	s.drain()
	if !maps.EqualFunc(s.sent, s.stored, slices.Equal) {
		s.t.Fatalf("got %v\nwant %v", s.sent, s.stored)
	}
	stats := s.q.Stats(false)
	if stats.History != stats.Enqueued || stats.Enqueued+stats.Replayed != stats.Dequeued+stats.Discarded || stats.Replay.Missed != 0 {
		s.t.Fatalf("got %+v, %+v", stats, stats.Replay)
	}
	s.q.Close(errSimEnd)
	s.q.Drop()
	s.q = nil
	s.flush()
	s.commit()
	if left := s.disk.contents(); left != nil || s.node.Here.History != 0 || s.node.copies != 0 {
		s.t.Fatalf("a dropped queue left %v", left)
	}
}

// shunFailed drains the queue if a message came back, since that would follow its key's acked ones.
func (s *replaySim) shunFailed() {
	sent := slices.ContainsFunc(s.browse(Browse{Limit: 100}), func(item Item) bool {
		return item.Deliveries > 0 && item.State != Dispatched && !s.q.tracks[item.Log].replays()
	})
	if sent {
		s.drain()
		s.publishSome()
		s.settle()
	}
}

func (s *replaySim) reshaped() Definition {
	s.config.Access, s.config.Partitions = []Access{Exclusive, Grouped, Partitioned}[s.IntN(3)], 0
	if s.config.Access == Partitioned {
		s.config.Partitions = 1 + s.IntN(4)
	}
	return defined(s.t, func(c *Config) { *c = s.config })
}

func (s *replaySim) bindAll() {
	s.open = map[ConsumerID][]Delivery{}
	for range 1 + s.IntN(3) {
		id := s.nextID()
		_ = s.call().Bind(id, ConsumerOptions{}, sinkFuncs{func(batch []Delivery) {
			s.open[id] = append(s.open[id], batch...)
			for _, d := range batch {
				if n, _ := strconv.Atoi(string(d.Message.Payload)); !slices.Contains(s.sent[d.Key], n) {
					s.sent[d.Key] = append(s.sent[d.Key], n)
				}
			}
		}, func(error) { delete(s.open, id) }})
	}
}

func (s *replaySim) steps(count int) {
	for range count {
		switch roll := s.IntN(100); {
		case roll < 10:
			s.publishSome()
		case roll < 50:
			s.settleAny([]Outcome{Ack, Ack, Ack, Ack, Fail}[s.IntN(5)])
		case roll < 70:
			s.run()
		case roll < 90 && s.flight == nil:
			s.flush()
		case roll < 90:
			s.commit()
		case roll < 94:
			s.setTime(s.now + int64(70*time.Millisecond))
		case roll < 96:
			s.call().Change(s.reshaped().Settings)
		case roll < 98:
			s.now += int64(time.Millisecond)
			s.start(s.q.Definition)
			s.bindAll()
		default:
			s.commitAll()
			claims := s.q.HandOver(errMoved)
			s.reopen(s.q.Definition, s.node.Load(0)[1])
			s.call().Resume(claims)
		}
	}
}

func (s *replaySim) commitAll() {
	if s.flight != nil {
		s.commit()
	}
	s.flush()
	s.commit()
}

func (s *replaySim) publishSome() {
	for range 1 + s.IntN(6) {
		s.last++
		key := "k" + strconv.Itoa(s.IntN(5))
		s.publish(&Arrival{Message: &message.Message{Topic: key, Payload: []byte(strconv.Itoa(s.last))}})
		s.stored[key] = append(s.stored[key], s.last)
	}
	s.commitAll()
}

func (s *replaySim) settleAny(outcome Outcome) (found bool) {
	for _, id := range slices.Sorted(maps.Keys(s.open)) {
		if open := s.open[id]; len(open) > 0 {
			i := s.IntN(len(open))
			s.call().Settle(&Settlement{Receipt: open[i].Receipt, Outcome: outcome})
			s.open[id], found = slices.Delete(open, i, i+1), true
		}
	}
	return found
}

func (s *replaySim) ackAll() {
	for more := true; more; {
		more = s.settleAny(Ack)
	}
}

func (s *replaySim) drain() {
	s.commitAll()
	for rounds := 0; s.q.Depth() > 0 || s.q.replay.feeds(); rounds++ {
		if rounds == 5000 {
			s.t.Fatalf("it does not drain: %+v", s.q.Stats(false))
		}
		s.settle()
		if !s.settleAny(Ack) {
			s.wait(100 * time.Millisecond)
		}
	}
	s.settle()
}
