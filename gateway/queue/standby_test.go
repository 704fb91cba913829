package queue

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway/message"
)

// follow sends an update over the wire, and stores it.
func (r *rig) follow(t *testing.T, update Update) (Progress, error) {
	t.Helper()
	read, err := ReadUpdate(update.Append(nil))
	if err != nil {
		t.Fatal(err)
	}
	defer r.settle()
	return r.call().Follow(read)
}

func standbyOf(t *testing.T, active *rig, settings string) *rig {
	t.Helper()
	standby := rigWith(t, settings)
	standby.setTime(active.now)
	for _, update := range []Update{{Source: "a"}, {Source: "a", Copies: active.q.Extract(Extract{Limit: MaxCopies}).Copies}} {
		if _, err := standby.follow(t, update); err != nil {
			t.Fatal(err)
		}
	}
	return standby
}

func (r *rig) deliveredKeys(t *testing.T) *string {
	t.Helper()
	keys := new(string)
	sink := sinkFuncs{unbound: deaf.unbound, deliver: func(deliveries []Delivery) {
		for _, d := range deliveries {
			*keys += d.Key
		}
	}}
	if err := r.call().Bind(r.nextID(), ConsumerOptions{}, sink); err != nil {
		t.Fatal(err)
	}
	r.settle()
	return keys
}

func TestAStandbyHoldsStillUntilItIsPromoted(t *testing.T) {
	for _, settings := range []string{
		`{}`, `{"partitions": 1}`, `{"delivery_delay": "1s"}`, `{"type": "priority"}`,
		`{"type": "sorted", "sort_key": "property:none"}`, `{"type": "last-value"}`,
	} {
		active := rigWith(t, settings, "c", "a")
		active.wait(2 * time.Second)
		active.publish(&Arrival{Message: &message.Message{Topic: "t", Key: "b", Delay: time.Minute}})
		active.publish(&Arrival{Message: &message.Message{Topic: "t", Key: "x", TTL: time.Minute, PublishedAt: active.now}})
		active.settle()
		standby := standbyOf(t, active, settings)
		standby.start(standby.q.Definition)
		keys := standby.deliveredKeys(t)
		standby.wait(time.Hour)
		held := func(r *rig) []byte {
			return (&Update{Copies: r.q.Extract(Extract{Limit: MaxCopies}).Copies}).Append(nil)
		}
		if got, want := held(standby), held(active); *keys != "" || !bytes.Equal(got, want) {
			t.Errorf("%s: delivered %q, and holds %x, want %x", settings, *keys, got, want)
		}
		if verdict := standby.publish(&Arrival{Message: &message.Message{Topic: "t"}}); verdict != Refuse {
			t.Errorf("%s: a publish got verdict %d", settings, verdict)
		}
		standby.call().Promote()
		standby.wait(time.Second)
		if *keys != "cab" {
			t.Errorf("%s: delivered %q after the promotion", settings, *keys)
		}
	}
}

func TestASweepKeepsWhatTheActiveSiteHas(t *testing.T) {
	active := rigWith(t, `{"partitions": 3}`, "a", "b", "c", "d", "e")
	standby := standbyOf(t, active, `{}`)
	at := active.q.Extract(Extract{Limit: MaxCopies, Outline: true}).Positions
	progress, err := standby.follow(t, Update{Source: "a", Sweep: Sweep{After: at[0], Through: at[3], Keep: at[2:3]}})
	if want := (Progress{Newest: at[4], Swept: at[3], Depth: 3}); err != nil || progress != want {
		t.Errorf("got %+v, %v, want %+v", progress, err, want)
	}
	standby.call().Promote()
	if keys := standby.deliveredKeys(t); *keys != "ace" {
		t.Errorf("delivered %q", *keys)
	}
}

func TestAStandbyRefusesUpdatesThatCouldLoseMessages(t *testing.T) {
	active := rigWith(t, `{}`, "a", "b")
	copies := active.q.Extract(Extract{Limit: MaxCopies}).Copies
	last, dropAll := copies[1].Seq, Sweep{Through: copies[1].Seq}
	promoted := standbyOf(t, active, `{}`)
	promoted.call().Promote()
	promoted.settle()
	promoted.start(promoted.q.Definition)
	later := func(by time.Duration) []Copy { return []Copy{{Seq: last + uint64(by), Message: copies[0].Message}} }
	for _, c := range []struct {
		queue  *rig
		update Update
		want   string
	}{
		{promoted, Update{Source: "a", Sweep: dropAll}, "was promoted"},
		{promoted, Update{Source: "a", After: last, Copies: later(1)}, "was promoted"},
		{rigWith(t, `{}`, "a", "b"), Update{Source: "a"}, "messages of its own"},
		{standbyOf(t, active, `{}`), Update{Source: "b"}, "another site"},
		{standbyOf(t, active, `{}`), Update{Source: "b", Sweep: dropAll}, "another site"},
		{standbyOf(t, active, `{}`), Update{Source: "a", Copies: copies}, "not where"},
		{standbyOf(t, active, `{}`), Update{Source: "a", After: last, Copies: later(0)}, "out of order"},
		{standbyOf(t, active, `{}`), Update{Source: "a", After: last, Copies: later(time.Hour)}, "clock"},
		{standbyOf(t, active, `{"max_messages": 2}`), Update{Source: "a", After: last, Copies: later(1)}, "is full"},
	} {
		if _, err := c.queue.follow(t, c.update); err == nil || !strings.Contains(err.Error(), c.want) || c.queue.q.Depth() != 2 {
			t.Errorf("got %v and a depth of %d, want %q", err, c.queue.q.Depth(), c.want)
		}
	}
}

func TestATruncatedUpdateIsRefused(t *testing.T) {
	update := Update{Source: "a", Sweep: Sweep{Through: 9, Keep: []uint64{3}}, Copies: rigWith(t, `{}`, "a").q.Extract(Extract{Limit: 1}).Copies}
	data := update.Append(nil)
	for n := range data {
		if _, err := ReadUpdate(data[:n]); message.CodeOf(err) != message.Invalid {
			t.Errorf("%d of %d bytes: got %v", n, len(data), err)
		}
	}
}
