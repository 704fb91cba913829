package queue

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
	"github.com/sluice/sluice/gateway/selector"
)

// load is one feature at work.
type load struct {
	name, settings  string
	consumers, keys int
	// shape changes the n'th arrival.
	shape func(a *Arrival, n int)
	// failEvery, unless 0, fails one delivery in so many.
	failEvery int
}

func scatter(n int) int { return int(uint32(n) * 2654435761 >> 8) }

var loads = []load{
	{name: "standard", settings: `{}`, consumers: 1},
	{name: "round-robin", settings: `{"access": "round-robin", "max_unacked": 100}`, consumers: 4},
	{name: "round-robin-1000", settings: `{"access": "round-robin", "max_unacked": 1}`, consumers: 1000},
	{name: "partitioned", settings: `{"partitions": 16}`, consumers: 4},
	{name: "partitioned-1000", settings: `{"partitions": 1000, "max_unacked": 10}`, consumers: 100},
	{name: "grouped", settings: `{"access": "grouped", "max_unacked": 100}`, consumers: 4},
	{name: "grouped-few-keys", settings: `{"access": "grouped"}`, consumers: 4, keys: 50},
	{name: "priority", settings: `{"type": "priority"}`, consumers: 1, shape: func(a *Arrival, n int) { _ = a.Message.SetPriority(strconv.Itoa(n % 10)) }},
	{name: "sorted", settings: `{"type": "sorted", "sort_key": "client"}`, consumers: 1, shape: func(a *Arrival, n int) { a.Message.Client = strconv.Itoa(scatter(n)) }},
	{name: "retention", settings: `{"retention": "1s"}`, consumers: 1},
	{name: "sorted-grouped", settings: `{"type": "sorted", "sort_key": "client", "access": "grouped"}`, consumers: 1, keys: 50, shape: func(a *Arrival, n int) { a.Message.Client = strconv.Itoa(scatter(n)) }},
	{name: "last-value", settings: `{"type": "last-value", "last_value_key": "client"}`, consumers: 1, shape: func(a *Arrival, n int) { a.Message.Client = strconv.Itoa(n) }},
	{name: "ttl", settings: `{"max_ttl": "1h"}`, consumers: 1},
	{name: "delivery-delay", settings: `{"delivery_delay": "2ms"}`, consumers: 1},
	{name: "own-delay", settings: `{}`, consumers: 1, shape: func(a *Arrival, _ int) { a.Message.Delay = 2 * time.Millisecond }},
	{name: "dedup", settings: `{}`, consumers: 1, shape: func(a *Arrival, n int) { a.Dedup = strconv.Itoa(n) }},
	{name: "at-most-once", settings: `{"max_redeliveries": 0}`, consumers: 1},
	{name: "failures", settings: `{"redelivery_delay": "2ms"}`, consumers: 1, failEvery: 20},
}

// bench is a rig with a publisher, and consumers that answer in the next round.
type bench struct {
	*rig
	load
	keyNames         []string
	published, acked int
	open             []Receipt
}

const benchRound = 256

func newBench(tb testing.TB, l load, depth int) *bench {
	b := &bench{rig: newRig(store.DefaultLimits, Definition{Settings: compile(tb, l.settings)}), load: l}
	if l.keys == 0 {
		l.keys = 10_000
	}
	for i := range l.keys {
		b.keyNames = append(b.keyNames, "key"+strconv.Itoa(i))
	}
	for b.published < depth {
		b.round(benchRound)
	}
	sink := sinkFuncs{unbound: func(err error) { tb.Fatal(err) }, deliver: func(deliveries []Delivery) {
		for i := range deliveries {
			b.open = append(b.open, deliveries[i].Receipt)
		}
	}}
	for range l.consumers {
		if err := b.call().Bind(b.nextID(), ConsumerOptions{}, sink); err != nil {
			tb.Fatal(err)
		}
	}
	b.wait(time.Second)
	return b
}

var benchPayload = make([]byte, 100)

// round publishes that many messages, and answers at most a round's worth.
func (b *bench) round(publishes int) {
	messages, a := make([]message.Message, publishes), &Arrival{}
	for i := range messages {
		messages[i] = message.Message{Topic: "t", Key: b.keyNames[b.published%len(b.keyNames)], Payload: benchPayload, PublishedAt: b.now}
		*a = Arrival{Message: &messages[i]}
		if b.shape != nil {
			b.shape(a, b.published)
		}
		b.publish(a)
		b.published++
	}
	answered := min(len(b.open), benchRound)
	for i, receipt := range b.open[:answered] {
		s := Settlement{Receipt: receipt, Outcome: Fail}
		if b.failEvery == 0 || i%b.failEvery != b.failEvery-1 {
			s.Outcome = Ack
			b.acked++
		}
		b.call().Settle(&s)
	}
	b.open = b.open[:copy(b.open, b.open[answered:])]
	b.setTime(b.now + int64(time.Millisecond))
	b.settle()
}

// BenchmarkFlow is the cost of one message, in and out, at a steady depth.
func BenchmarkFlow(b *testing.B) {
	for _, l := range loads {
		for _, depth := range []int{0, 300_000} {
			b.Run(fmt.Sprintf("%s/depth=%d", l.name, depth), func(b *testing.B) {
				q := newBench(b, l, depth)
				b.ReportAllocs()
				for n := 1; b.Loop(); n++ {
					for q.acked < n {
						q.round(min(benchRound, max(0, depth+4*benchRound-q.published+q.acked)))
					}
				}
			})
		}
	}
}

// BenchmarkRing is the cost of one arrival at a full ring.
func BenchmarkRing(b *testing.B) {
	for _, partitions := range []int{0, 1000} {
		b.Run(fmt.Sprintf("partitions=%d", partitions), func(b *testing.B) {
			q := newBench(b, load{settings: fmt.Sprintf(`{"overflow": "ring", "max_messages": 50000, "partitions": %d}`, partitions)}, 50_000)
			for n := 0; b.Loop(); n++ {
				if n%benchRound == 0 {
					q.round(benchRound)
				}
			}
		})
	}
}

// BenchmarkEmptyPull is the cost of an unnamed pull that finds nothing for it.
func BenchmarkEmptyPull(b *testing.B) {
	picky, _ := selector.Parse("colour = 'red'")
	for _, c := range []struct {
		name, settings string
		depth          int
		selector       *selector.Selector
	}{
		{"standard", `{}`, 0, nil},
		{"partitions=1000", `{"partitions": 1000}`, 0, nil},
		{"selector/depth=300000", `{"access": "round-robin"}`, 300_000, picky},
	} {
		b.Run(c.name, func(b *testing.B) {
			q := newBench(b, load{settings: c.settings}, c.depth)
			for b.Loop() {
				q.call().Pull(q.nextID(), &Pull{Consumer: ConsumerOptions{Selector: c.selector}, Max: 1, Answer: func(Pulled) {}})
				q.settle()
			}
		})
	}
}

func TestThePlainPathAllocatesByTheBlock(t *testing.T) {
	for _, l := range loads[:2] {
		q := newBench(t, l, 0)
		if allocations := testing.AllocsPerRun(50, func() { q.round(benchRound) }); allocations > benchRound/8 {
			t.Errorf("%s: %v allocations for %d messages", l.name, allocations, benchRound)
		}
	}
}

func TestPullingWithASelectorReadsABacklogOnce(t *testing.T) {
	picky, _ := selector.Parse("colour = 'red'")
	q := newBench(t, load{settings: `{"access": "round-robin"}`}, 2000)
	q.node.Limits.CacheBytes = 0
	pull := func() (reads int) {
		q.node.Trim()
		before := q.disk.reads
		q.call().Pull(q.nextID(), &Pull{Consumer: ConsumerOptions{Selector: picky}, Max: 1, Answer: func(Pulled) {}})
		q.settle()
		return q.disk.reads - before
	}
	if first, second := pull(), pull(); first == 0 || second != 0 {
		t.Errorf("the first pull made %d reads, and the second %d", first, second)
	}
}

// BenchmarkReplay is the cost of reading, copying and acking one message of a history.
func BenchmarkReplay(b *testing.B) {
	const kept = 300_000
	for _, partitions := range []int{0, 16, 1000} {
		b.Run(fmt.Sprintf("partitions=%d", partitions), func(b *testing.B) {
			q := newBench(b, load{settings: fmt.Sprintf(`{"retention": "1h", "partitions": %d}`, partitions), consumers: 1}, kept)
			for q.acked < kept {
				q.round(0)
			}
			before := q.disk.reads
			for n := kept; b.Loop(); n++ {
				if n%kept == 0 {
					_ = q.call().Replay(0)
				}
				for q.acked <= n {
					q.round(0)
				}
			}
			b.ReportMetric(float64(q.disk.reads-before)/float64(b.N), "reads/op")
		})
	}
}
