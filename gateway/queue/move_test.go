package queue

import (
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
)

func defined(t *testing.T, change func(*Config)) Definition {
	t.Helper()
	config := Defaults()
	change(&config)
	settings, err := Compile(config)
	if err != nil {
		t.Fatal(err)
	}
	return Definition{Settings: settings}
}

func arrivalOf(payload string) *Arrival {
	return &Arrival{Message: &message.Message{Topic: payload, Payload: []byte(payload)}}
}

// consume acks all that the queue will send, and returns the payloads.
func (r *rig) consume() (payloads []string) {
	var open []Delivery
	id := r.nextID()
	_ = r.call().Bind(id, ConsumerOptions{}, sinkFuncs{func(d []Delivery) { open = append(open, d...) }, func(error) {}})
	for r.settle(); len(open) > 0; r.settle() {
		payloads = append(payloads, string(open[0].Message.Payload))
		r.call().Settle(&Settlement{Receipt: open[0].Receipt})
		open = open[1:]
	}
	r.call().Unbind(id, false)
	return payloads
}

func TestReservationsTakeRoom(t *testing.T) {
	for overflow, refusal := range map[Overflow]Verdict{OverflowReject: Refuse, OverflowBlock: Hold, OverflowRing: Accept} {
		r := newRig(store.DefaultLimits, defined(t, func(c *Config) { c.MaxMessages, c.Overflow = 1, overflow }))
		first, promised := arrivalOf("a"), arrivalOf("b")
		promised.Promised = true
		r.q.Reserve(first)
		if verdict, _ := r.q.Admit(arrivalOf("c")); verdict != refusal {
			t.Errorf("%s: got verdict %d beside a reservation", overflow, verdict)
		}
		r.q.Unreserve(int64(first.Message.Size()))
		if a, b := r.publish(first), r.publish(promised); a != Accept || b != Accept {
			t.Errorf("%s: got verdicts %d and %d", overflow, a, b)
		}
	}
}

func TestNewTypeWaitsForMessagesOfTheOld(t *testing.T) {
	sorted := defined(t, func(c *Config) { c.Type, c.SortKey = Sorted, "topic" })
	for name, change := range map[string]func(*rig){
		"change":  func(r *rig) { r.call().Change(sorted.Settings) },
		"restart": func(r *rig) { r.start(sorted) },
	} {
		r := newRig(store.DefaultLimits, defined(t, func(*Config) {}))
		for _, want := range [][]string{{"b", "a"}, {"a", "b"}} {
			r.publish(arrivalOf("b"))
			r.publish(arrivalOf("a"))
			r.settle()
			change(r)
			if got := r.consume(); !slices.Equal(got, want) {
				t.Errorf("%s: got %v, want %v", name, got, want)
			}
		}
	}
}

func TestRestoreShowsNoUncommittedMessageOfAnotherQueue(t *testing.T) {
	def := defined(t, func(*Config) {})
	r := newRig(store.DefaultLimits, def)
	r.node.Follow(uint64(r.now + int64(time.Hour)))
	r.publish(arrivalOf("from a fast clock"))
	r.settle()
	saved := r.boot()
	uncommitted := r.node.Stamp()
	r.reopen(def, saved)
	if r.node.Stored(uncommitted) {
		t.Error("a stamp counts as stored before its commit")
	}
	if got := r.consume(); len(got) != 1 {
		t.Errorf("got %v", got)
	}
}
