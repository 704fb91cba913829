package queue

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sluice/sluice/gateway/queue/store"
)

// Open is a message that a consumer was handed and has not settled.
type Open struct {
	Location
	Attempt uint32
	// Deadline is in Unix nanoseconds; 0 starts the ack timeout afresh.
	Deadline int64
	// Timeout, unless 0, replaces the queue's ack timeout. It is in nanoseconds.
	Timeout int64
}

// Claim is a consumer that stays bound while its queue moves between nodes.
type Claim struct {
	Consumer ConsumerID
	Options  ConsumerOptions
	// Sink is nil for a consumer that pulls.
	Sink Sink
	// Open is in any order.
	Open    []Open
	Stopped bool

	// The rest is what only the queue knew, and may be left out.
	Partitions            []int
	Dequeued, Redelivered int64
}

// HandOver ends the queue's stay on this node, once its last flush is
// committed. It writes nothing and unbinds nobody, answers waiting pulls with
// reason, and leaves no trace in the [Node]. The queue must not be used again.
func (q *Queue) HandOver(reason error) []Claim {
	claims, owned := make([]Claim, len(q.consumers)), q.owned()
	for i, c := range q.consumers {
		claims[i] = Claim{
			Consumer: c.id, Options: c.ConsumerOptions, Sink: c.sink, Open: c.handedOpen(), Stopped: c.stopped,
			Partitions: owned[c], Dequeued: c.dequeued, Redelivered: c.redelivered,
		}
		c.refusePulls(reason)
	}
	q.forgetConsumers()
	q.releaseAll()
	q.clearAlerts()
	q.account(-q.depth, -q.bytes)
	for _, t := range q.tracks {
		t.log.Release()
		if t.order != nil {
			t.order.Release()
		}
	}
	for _, table := range []*store.Table{q.notesTable, q.lastValues} {
		if table != nil {
			table.Release()
		}
	}
	for _, d := range q.dedup {
		d.table.Release()
	}
	q.releaseHistory()
	q.store.Release()
	q.dirty = false
	return claims
}

func (c *consumer) handedOpen() (open []Open) {
	for _, seq := range slices.Sorted(maps.Keys(c.open)) {
		if f := c.open[seq]; f.number <= c.handed && !f.entry.Gone() {
			open = append(open, Open{Location{f.track.log.ID, seq}, f.attempt, f.deadline, f.timeout})
		}
	}
	return open
}

// claimed is an open message and who says that they have it.
type claimed struct {
	Open
	by *consumer
}

// Resume binds the consumers that the queue had elsewhere, in the order given,
// and opens their messages at them without a delivery, so that their receipts
// still settle. It is called once, before the first [Queue.Run].
//
// A consumer that the settings refuse is told so. A message that is gone is
// ignored, and of two claims to one message the later attempt counts.
func (q *Queue) Resume(claims []Claim) {
	var open []claimed
	wishes := map[int]*consumer{}
	for _, claim := range claims {
		c := q.rebind(claim)
		if c == nil {
			continue
		}
		for _, o := range claim.Open {
			if t := q.tracks[o.Log]; t != nil && t.role == lane {
				open = append(open, claimed{o, c})
			}
		}
		for _, p := range claim.Partitions {
			wishes[p] = c
		}
	}
	// Newest first: whoever has a partition's newest message holds the partition.
	slices.SortStableFunc(open, func(a, b claimed) int {
		return cmp.Or(cmp.Compare(b.Seq, a.Seq), cmp.Compare(b.Attempt, a.Attempt))
	})
	const stride = 256
	for some := range slices.Chunk(open, stride) {
		for _, o := range slices.Backward(some) {
			if log := q.tracks[o.Log].log; log.Scattered {
				log.Want(o.Seq)
			} else {
				log.Seek(o.Seq) // which reads ahead
			}
		}
		q.env.Fetch()
		for _, o := range some {
			q.reopen(o.by, o.Open)
		}
	}
	q.keepHolders(wishes)
	for _, c := range slices.Clone(q.consumers) {
		q.unbindIfDone(c)
	}
}

// rebind returns nil if the consumer is refused.
func (q *Queue) rebind(claim Claim) *consumer {
	c, err := q.bind(claim.Consumer, claim.Options, claim.Sink)
	if err != nil {
		if claim.Sink != nil {
			claim.Sink.Unbound(err)
		}
		return nil
	}
	c.dequeued, c.redelivered, c.stopped = claim.Dequeued, claim.Redelivered, claim.Stopped
	if c.sink == nil {
		q.notePull(c)
		if key := pullerKeyOf(&c.ConsumerOptions); q.pullers[key] == nil && !c.stopped {
			q.addPuller(key, c)
		} else {
			c.stopped = true
		}
	}
	if c.stopped {
		q.leave(c)
	}
	return c
}

// reopen starts a flight again, unless the spool shows that it has ended.
func (q *Queue) reopen(c *consumer, o Open) {
	t := q.tracks[o.Log]
	e := t.log.Get(o.Seq)
	if e == nil || e.IsOpen() {
		return
	}
	history, attempt := q.historyOf(e), int(o.Attempt)
	if attempt < history.deliveries || attempt <= history.failures || attempt == history.deliveries && history.due != 0 {
		return
	}
	history.deliveries, history.due = attempt, 0
	s, p := q.Settings, t.partition
	f := flight{entry: e, track: t, attempt: o.Attempt, deadline: o.Deadline, timeout: cmp.Or(o.Timeout, q.ackTimeout(c))}
	if f.timeout == 0 {
		f.deadline = 0
	}
	f.stray = !s.shared() && p.open > 0 && p.holder != c
	unnamed := c.sink == nil && c.Name == "" && s.keyed()
	f.hold = q.blockIf(f.stray || unnamed || q.serial(c, history), s.key.of(e.Message))
	q.takeOff(c, &f, history)
	c.handed = c.served
	if current := q.layout().partitions; p.index >= len(current) || current[p.index] != p {
		q.pinned = true
		q.awaitOpen()
	}
}

// keepHolders leaves each partition with its former owner, or else with whoever has its messages.
func (q *Queue) keepHolders(wishes map[int]*consumer) {
	for i, p := range q.layout().partitions {
		if wishes[i] == nil && p != nil && p.open > 0 && !p.holder.stopped {
			wishes[i] = p.holder
		}
	}
	if q.owners != nil {
		q.owners.Assign(wishes)
		q.rebalanceAt = 0
		q.planRebalance()
	} else if active := wishes[0]; active != nil && q.Settings.Access == Exclusive && q.standby(active) {
		others := slices.DeleteFunc(q.consumers, func(c *consumer) bool { return c == active })
		q.consumers = slices.Insert(others, 0, active)
	}
	q.reassign()
}
