package queue

import (
	"time"

	"github.com/sluice/sluice/gateway/queue/store"
)

// Totals count what happened to a queue since its stats were last reset.
type Totals struct {
	Enqueued    int64 `json:"enqueued" doc:"Messages stored."`
	Dequeued    int64 `json:"dequeued" doc:"Messages acked or redriven."`
	Redelivered int64 `json:"redelivered" doc:"Deliveries after a message's first."`
	Expired     int64 `json:"expired" doc:"Messages whose time ran out, whether or not they then moved to the dead message queue."`
	Dead        int64 `json:"dead" doc:"Messages moved to the dead message queue."`
	Discarded   int64 `json:"discarded" doc:"Messages purged, deleted, replaced, dropped by ring, skipped by a full queue, or dead with nowhere to go."`
	Refused     int64 `json:"refused" doc:"Publishes that this queue refused."`
	Skipped     int64 `json:"skipped" doc:"Those of the discarded messages that never entered."`
	Replayed    int64 `json:"replayed" doc:"Messages that replays put back."`
	Duplicates  int64 `json:"duplicates" doc:"Repeated publishes that were acknowledged and not stored."`
}

func (t *Totals) counters() []*int64 {
	return []*int64{&t.Enqueued, &t.Dequeued, &t.Redelivered, &t.Expired, &t.Dead, &t.Discarded, &t.Refused, &t.Skipped, &t.Duplicates, &t.Replayed}
}

// Stats is a queue's state at one moment.
type Stats struct {
	Depth        int64   `json:"depth" doc:"All messages held."`
	Pending      int64   `json:"pending" doc:"Messages ready to be sent."`
	Dispatched   int64   `json:"dispatched" doc:"Messages sent and not settled."`
	Delayed      int64   `json:"delayed" doc:"Messages waiting for a delay or a redelivery."`
	Dying        int64   `json:"dying" doc:"Messages waiting to move to the dead message queue."`
	Bytes        int64   `json:"bytes" doc:"What counts against the quota."`
	OldestAge    float64 `json:"oldest_age" doc:"The age of the oldest message, in seconds."`
	History      int64   `json:"history" doc:"Acked messages kept for replay. They are no part of depth."`
	HistoryBytes int64   `json:"history_bytes" doc:"Their size. They give way as bytes nears the quota."`
	HistoryAge   float64 `json:"history_age" doc:"How far back they reach, in seconds."`
	Totals
	Replay       *ReplayStats     `json:"replay,omitempty" group:"true" doc:"The latest replay, if there was one."`
	Consumers    int              `json:"consumers"`
	PerPartition []PartitionStats `json:"per_partition,omitempty"`
	PerConsumer  []ConsumerStats  `json:"per_consumer,omitempty"`
	Standby      bool             `json:"standby,omitzero" doc:"The queue copies one at another site, and delivers nothing until it is promoted."`
	// Push is filled in by the gateway.
	Push *SenderStats `json:"push,omitempty" group:"true" doc:"How the push is doing, if the queue has one."`
}

// PartitionStats is one partition's part of [Stats].
type PartitionStats struct {
	Partition  int     `json:"partition"`
	Depth      int64   `json:"depth"`
	Dispatched int64   `json:"dispatched"`
	Bytes      int64   `json:"bytes"`
	OldestAge  float64 `json:"oldest_age"`
	Consumer   string  `json:"consumer,omitempty" doc:"Its owner."`
	Moving     bool    `json:"moving,omitempty" doc:"It waits for messages that are open at its former owner."`
}

// ConsumerStats is one consumer's part of [Stats].
type ConsumerStats struct {
	Name        string `json:"name"`
	Standby     bool   `json:"standby"`
	Dispatched  int64  `json:"dispatched"`
	Dequeued    int64  `json:"dequeued"`
	Redelivered int64  `json:"redelivered"`
	Partitions  []int  `json:"partitions,omitempty"`
}

// Stats reads no storage. With detail it lists partitions and consumers.
func (q *Queue) Stats(detail bool) Stats {
	s := Stats{
		Depth: q.depth, Bytes: q.bytes, Dispatched: q.open, Delayed: int64(len(q.resting)),
		OldestAge: q.age(q.oldest()).Seconds(), Totals: q.totals, Consumers: len(q.consumers), Standby: q.isStandby(),
	}
	for _, t := range q.side {
		switch t.role {
		case embargo, delayed:
			s.Delayed += t.log.Count()
		case limbo:
			s.Dying += t.log.Count()
		}
	}
	s.Replay = q.replayStats()
	if q.history != nil {
		s.History, s.HistoryBytes = q.historySize()
		s.HistoryAge = q.age(q.history.log.Since()).Seconds()
	}
	s.Pending = s.Depth - s.Dispatched - s.Delayed - s.Dying
	if !detail {
		return s
	}
	for i := range q.layout().count {
		p := q.layout().partition(i)
		part := PartitionStats{Partition: i, Dispatched: p.open, Moving: p.handoffAt != 0}
		for _, t := range p.lanes {
			part.Depth += t.log.Count()
			part.Bytes += t.log.Bytes()
			part.OldestAge = max(part.OldestAge, q.age(t.log.Since()).Seconds())
		}
		if p.owner != nil {
			part.Consumer = p.owner.Name
		}
		s.PerPartition = append(s.PerPartition, part)
	}
	owned := q.owned()
	for _, c := range q.consumers {
		s.PerConsumer = append(s.PerConsumer, ConsumerStats{
			Name: c.Name, Standby: q.standby(c), Dispatched: int64(len(c.open)),
			Dequeued: c.dequeued, Redelivered: c.redelivered, Partitions: owned[c],
		})
	}
	return s
}

// ResetStats sets the totals to zero.
func (q *Queue) ResetStats() {
	q.totals = Totals{}
	for _, c := range q.consumers {
		c.dequeued, c.redelivered = 0, 0
	}
	q.touch()
}

// oldest returns when the oldest message at the head of a track arrived, or store.End.
func (q *Queue) oldest() uint64 {
	first := store.End
	for _, t := range q.tracks {
		first = min(first, t.log.Since())
	}
	return first
}

func (q *Queue) age(seq uint64) time.Duration {
	if seq == store.End {
		return 0
	}
	return time.Duration(max(0, q.env.Now-int64(seq)))
}
