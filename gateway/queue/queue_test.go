package queue

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
	"github.com/sluice/sluice/gateway/selector"
	"github.com/sluice/sluice/topics"
)

// These tests cover what the simulation leaves out.

func rigWith(t *testing.T, settings string, keys ...string) *rig {
	t.Helper()
	r := newRig(store.DefaultLimits, Definition{Settings: compile(t, settings)})
	for _, key := range keys {
		r.publish(&Arrival{Message: &message.Message{Topic: "t", Key: key}})
	}
	r.settle()
	return r
}

var deaf = sinkFuncs{deliver: func([]Delivery) {}, unbound: func(error) {}}

func TestAFailedOrDamagedReadIsAnError(t *testing.T) {
	away := errors.New("away")
	for want, harm := range map[error]func(*disk){
		away: func(d *disk) { d.err = away },
		message.ErrDamaged: func(d *disk) {
			log := d.collections["q:1:log:1"]
			id, data, _ := log.Min()
			log.Set(id, data[:len(data)-2])
		},
	} {
		r := rigWith(t, `{}`, "a")
		harm(r.disk)
		r.start(r.q.Definition)
		if err := store.Guard(func() { r.browse(Browse{Limit: 1}) }); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestAnOrderedQueueRefusesANarrowFilter(t *testing.T) {
	r := rigWith(t, `{"subscriptions": ["a/+", "!b/#"]}`)
	for text, want := range map[string]string{
		"#": "<nil>", "a/#": "<nil>",
		"a/1": "the filter a/1 misses subscription a/+ of queue q, which is exclusive; use $share/q/#, or make the queue round-robin",
	} {
		filter, _ := topics.Parse(text)
		if got := fmt.Sprint(r.q.Bind(r.nextID(), ConsumerOptions{Filter: &filter}, deaf)); got != want {
			t.Errorf("%s: got %s", text, got)
		}
	}
}

func TestEvictPassesOnWhatAUserHadOpen(t *testing.T) {
	r, revoked := rigWith(t, `{}`, "a"), errors.New("revoked")
	var told error
	err := errors.Join(
		r.call().Bind(1, ConsumerOptions{User: 7}, sinkFuncs{deaf.deliver, func(err error) { told = err }}),
		r.call().Bind(2, ConsumerOptions{User: 8}, deaf))
	r.settle()
	r.call().Evict(func(user uint64) error { return map[uint64]error{7: revoked}[user] })
	r.settle()
	if s := r.q.Stats(true); err != nil || !errors.Is(told, revoked) || s.Consumers != 1 || s.PerConsumer[0].Redelivered != 1 {
		t.Errorf("%v; told %v; %+v", err, told, s)
	}
}

func TestResetStatsIsStoredAndKeepsTheDepth(t *testing.T) {
	r := rigWith(t, `{}`, "a", "b")
	r.call().ResetStats()
	r.settle()
	r.start(r.q.Definition)
	if s := r.q.Stats(false); s.Totals != (Totals{}) || s.Depth != 2 {
		t.Errorf("%+v", s)
	}
}

func TestLongLastValueKeysStayApart(t *testing.T) {
	long := strings.Repeat("k", 100)
	if r := rigWith(t, `{"type": "last-value"}`, long+"a", long+"b", long+"a"); r.q.Depth() != 2 {
		t.Errorf("the depth is %d", r.q.Depth())
	}
}

func TestASessionShrinksToItsShare(t *testing.T) {
	def := Definition{Settings: compile(t, `{"overflow": "ring"}`), Session: true}
	r := newRig(store.DefaultLimits, def)
	r.node.SessionShare = 100
	def.ID = 2
	small, large := New(r.node, def), r.q
	for q, count := range map[*Queue]int{small: 1, large: 9} {
		for range count {
			r.q = q
			r.publish(&Arrival{Message: &message.Message{Payload: make([]byte, 10)}})
		}
	}
	r.q = large
	for range 20 {
		r.publish(&Arrival{Message: &message.Message{Payload: make([]byte, 10)}})
	}
	if small.Depth() != 1 || large.Depth() != 9 || r.node.Held() != Footprint(10, 100) {
		t.Errorf("the sessions hold %d and %d messages, in %d bytes", small.Depth(), large.Depth(), r.node.Held())
	}
}

func TestPastSelectorsAreForgotten(t *testing.T) {
	r := rigWith(t, `{"access": "round-robin"}`, "a")
	for i := range 3 * maxVacant {
		picky, _ := selector.Parse(fmt.Sprintf("n = %d", i))
		r.call().Pull(r.nextID(), &Pull{Consumer: ConsumerOptions{Selector: picky}, Max: 1, Answer: func(Pulled) {}})
		r.settle()
	}
	if cursors := len(r.q.tracks[1].cursors); cursors != maxVacant {
		t.Errorf("%d cursors are kept", cursors)
	}
}

func TestSortedOrderSurvivesMergingPartitions(t *testing.T) {
	r := rigWith(t, `{"type": "sorted", "sort_key": "client", "partitions": 7, "outgoing": false}`)
	r.node.Limits.Effort = 1
	for _, key := range strings.Fields("5 2 8 1 9 3 7 4 6") {
		r.publish(&Arrival{Message: &message.Message{Key: key, Client: key}})
	}
	got := ""
	err := r.call().Bind(1, ConsumerOptions{}, sinkFuncs{deliver: func(deliveries []Delivery) {
		for _, d := range deliveries {
			got += d.Key
		}
	}})
	r.settle()
	r.call().Change(compileOn(t, r.q.Settings.Config, `{"partitions": 0, "outgoing": true}`))
	r.settle()
	if err != nil || got != "123456789" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestAFilterWithWildcardsThatMQTTLacksIsRefused(t *testing.T) {
	for _, access := range []Access{Exclusive, RoundRobin} {
		for text, remedy := range map[string]string{"a/>": "a/#", "a/*/c": "a/+/c", "a/red*": "a/+"} {
			r := rigWith(t, fmt.Sprintf(`{"access": %q, "subscriptions": [%q]}`, access, text))
			bind := func(text string) error {
				filter, _ := topics.ParseMQTT(text)
				return r.q.Bind(r.nextID(), ConsumerOptions{Filter: &filter}, deaf)
			}
			if copied, mended := bind(text), bind(remedy); !strings.Contains(fmt.Sprint(copied), "use + and #") || mended != nil {
				t.Errorf("%s: %s gave %v, and %s gave %v", access, text, copied, remedy, mended)
			}
		}
	}
}

func TestConsumersGetFewMessagesWhileTheNodeHasManyOpen(t *testing.T) {
	const size = scarceOpenBytes / 2
	r := rigWith(t, `{"access": "round-robin"}`)
	r.node.MaxOpen = 5 * size
	for range 20 {
		r.publish(&Arrival{Message: &message.Message{Payload: make([]byte, size)}})
	}
	got := map[ConsumerID][]Delivery{}
	for id := range ConsumerID(2) {
		keep := func(d []Delivery) { got[id] = append(got[id], d...) }
		if err := r.call().Bind(id+1, ConsumerOptions{}, sinkFuncs{keep, deaf.unbound}); err != nil {
			t.Fatal(err)
		}
		r.settle()
	}
	r.call().Settle(&Settlement{Receipt: got[1][0].Receipt, Outcome: Ack})
	r.settle()
	if len(got[0]) != 5 || len(got[1]) != 3 {
		t.Errorf("the first got %d, and the second, which acked one, %d", len(got[0]), len(got[1]))
	}
	if r.q.Close(nil); r.node.openBytes != 0 {
		t.Errorf("%d bytes still count as open", r.node.openBytes)
	}
}

func TestPullsThatComeAndGoReachEveryPartition(t *testing.T) {
	const count = 4
	var keys []string
	for i := range 100 {
		keys = append(keys, fmt.Sprint(i))
	}
	r, served := rigWith(t, fmt.Sprintf(`{"partitions": %d}`, count), keys...), map[int32]int{}
	for range 2 * count {
		var got Delivery
		r.call().Pull(r.nextID(), &Pull{Max: 1, Answer: func(p Pulled) { got = p.Deliveries[0] }})
		r.settle()
		r.call().Settle(&Settlement{Receipt: got.Receipt, Outcome: Ack})
		r.settle()
		served[got.Partition]++
	}
	if fmt.Sprint(served) != "map[0:2 1:2 2:2 3:2]" {
		t.Errorf("the partitions were served %v times", served)
	}
}
