package queue

import (
	"slices"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
	"github.com/sluice/sluice/partitions"
)

// shareOut sets the consumers up for the queue's access and partition count.
func (q *Queue) shareOut() {
	count := q.layout().count
	switch {
	case count == 0:
		q.owners = nil
	case q.owners == nil:
		q.owners = partitions.New[*consumer](count)
	default:
		q.owners.Resize(count)
	}
	q.audiences, q.vacant = nil, nil
	for _, c := range q.consumers {
		c.draining = false
		q.joinAudience(c, 0)
		if q.owners != nil && !c.stopped {
			q.owners.Join(c)
		}
	}
	if len(q.consumers) > 0 {
		q.rebalance()
	}
}

func (q *Queue) join(c *consumer) {
	if q.owners != nil {
		q.owners.Join(c)
		q.planRebalance()
	}
	q.reassign()
}

func (q *Queue) planRebalance() {
	if q.rebalanceAt == 0 && !q.owners.Balanced() {
		q.rebalanceAt = q.env.Now + int64(q.Settings.RebalanceDelay)
		q.choresAt = store.Sooner(q.choresAt, q.rebalanceAt)
	}
}

func (q *Queue) leave(c *consumer) {
	if q.owners != nil {
		q.owners.Leave(c)
	}
	q.reassign()
}

func (q *Queue) rebalance() {
	q.rebalanceAt = 0
	if q.owners != nil {
		q.owners.Rebalance()
	}
	q.reassign()
}

// reassign tells the partitions who owns them. A partition that is open at
// another consumer starts its handoff: it alone waits, and not for ever.
func (q *Queue) reassign() {
	for _, c := range q.consumers {
		c.owns = 0
	}
	l := q.layout()
	for i := range l.partitions {
		p := l.partition(i)
		p.owner = nil
		switch {
		case q.owners != nil:
			p.owner, _ = q.owners.Owner(i)
		case !q.Settings.shared():
			if first := slices.IndexFunc(q.consumers, func(c *consumer) bool { return !c.stopped }); first >= 0 {
				p.owner = q.consumers[first]
			}
		}
		if p.owner != nil {
			p.owner.owns++
		}
		if p.open == 0 || q.reshapeBy != 0 || p.owner == nil || p.owner == p.holder {
			p.handoffAt = 0
		} else if p.handoffAt == 0 {
			p.handoffAt = q.env.Now + int64(q.Settings.HandoffTimeout)
			q.choresAt = store.Sooner(q.choresAt, p.handoffAt)
		}
	}
	q.offerAll()
}

// owned lists each consumer's partitions, if the queue has any.
func (q *Queue) owned() map[*consumer][]int {
	owned := map[*consumer][]int{}
	for i := range q.layout().count {
		if owner := q.layout().partition(i).owner; owner != nil {
			owned[owner] = append(owned[owner], i)
		}
	}
	return owned
}

func (q *Queue) standby(c *consumer) bool {
	return !q.Settings.shared() && c.owns == 0
}

// doChores acts on every deadline of a consumer, pull or handoff that has passed.
func (q *Queue) doChores() {
	now := q.env.Now
	if q.choresAt != 0 && q.choresAt <= now {
		q.choresAt = 0
		if q.rebalanceAt != 0 && q.rebalanceAt <= now {
			q.rebalance()
		}
		for _, p := range q.layout().partitions {
			if p == nil || p.handoffAt == 0 {
				continue
			}
			if p.handoffAt <= now {
				q.evictSlow(p.holder)
			}
			q.choresAt = store.Sooner(q.choresAt, p.handoffAt)
		}
		for _, c := range slices.Clone(q.consumers) {
			if q.reshapeBy != 0 && q.reshapeBy <= now && len(c.open) > 0 {
				q.evictSlow(c)
			} else if c.deadline != 0 && c.deadline <= now {
				q.checkDeadlines(c)
			}
			q.choresAt = store.Sooner(q.choresAt, c.deadline)
		}
		q.choresAt = store.Sooner(q.choresAt, store.Sooner(q.rebalanceAt, q.reshapeBy))
	}
	if q.reshapeBy != 0 && q.flights == 0 {
		q.reshape()
	}
}

func (q *Queue) evictSlow(c *consumer) {
	q.evict(c, message.Errorf(message.AckTimeout, "queue %s had to hand its messages to another consumer, and this one kept some past handoff_timeout (%v)",
		q.Name, q.Settings.HandoffTimeout), true)
}

func (q *Queue) setDeadline(c *consumer, at int64) {
	c.deadline, q.choresAt = store.Sooner(c.deadline, at), store.Sooner(q.choresAt, at)
}

func (q *Queue) checkDeadlines(c *consumer) {
	c.deadline = 0
	var overdue []uint64
	for seq, f := range c.open {
		switch {
		case f.deadline == 0 || f.number > c.handed: // a withheld message's time has not begun
		case f.deadline <= q.env.Now:
			overdue = append(overdue, seq)
		default:
			q.setDeadline(c, f.deadline)
		}
	}
	slices.Sort(overdue)
	const reason = "not settled within ack_timeout"
	if c.sink == nil {
		for _, seq := range overdue {
			q.fail(c, seq, reason, 0)
		}
		q.checkPuller(c)
	} else if len(overdue) > 0 {
		// The others may only have been stuck behind the oldest.
		q.fail(c, overdue[0], reason, 0)
		q.evict(c, message.Errorf(message.AckTimeout, "a message of queue %s was %s (%v)", q.Name, reason, q.Settings.AckTimeout), true)
	}
}
