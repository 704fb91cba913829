package queue

import (
	"cmp"
	"slices"
	"time"
)

const (
	// pullAckTimeout applies where neither the pull nor the queue sets one.
	pullAckTimeout = 30 * time.Second
	// pullerIdleness is how long a named consumer stays bound without pulling.
	pullerIdleness = 30 * time.Second
)

// pullerKey tells which pulls are one consumer.
type pullerKey struct {
	user           uint64
	name, selector string
}

func pullerKeyOf(o *ConsumerOptions) pullerKey {
	key := pullerKey{user: o.User, name: o.Name}
	if o.Selector != nil {
		key.selector = o.Selector.String()
	}
	return key
}

// Pull answers p once there are messages for it or its wait is over. id
// serves if its consumer is not yet bound.
func (q *Queue) Pull(id ConsumerID, p *Pull) {
	key := pullerKeyOf(&p.Consumer)
	c := q.pullers[key]
	if c == nil {
		var err error
		if c, err = q.bind(id, p.Consumer, nil); err != nil {
			p.Answer(Pulled{Err: err})
			return
		}
		q.addPuller(key, c)
	}
	p.deadline, p.horizon = q.env.Now+int64(p.Wait), q.newest
	c.pulls = append(c.pulls, p)
	if p.Wait > 0 {
		q.setDeadline(c, p.deadline)
	}
	q.list(c)
	q.expectAnswer(c)
}

func (q *Queue) addPuller(key pullerKey, c *consumer) {
	if q.pullers == nil {
		q.pullers = map[pullerKey]*consumer{}
	}
	q.pullers[key] = c
}

// CancelPull ends a pull's wait.
func (q *Queue) CancelPull(p *Pull) {
	if c := q.pullers[pullerKeyOf(&p.Consumer)]; c != nil {
		if i := slices.Index(c.pulls, p); i >= 0 {
			q.answerPull(c, i)
			q.unbindIfDone(c)
		}
	}
}

func (q *Queue) ackTimeout(c *consumer) int64 {
	if c.SelfTimed {
		return 0
	}
	if c.sink != nil {
		return int64(q.Settings.AckTimeout)
	}
	var asked time.Duration
	if len(c.pulls) > 0 {
		asked = c.pulls[0].AckTimeout
	}
	return int64(cmp.Or(asked, q.Settings.AckTimeout.Std(), pullAckTimeout))
}

// answerPull answers c's i'th pull with whatever c was just dispatched.
func (q *Queue) answerPull(c *consumer, i int) {
	p, answer := c.pulls[i], Pulled{Deliveries: c.out}
	c.pulls, c.out = slices.Delete(c.pulls, i, i+1), nil
	answer.Standby = len(answer.Deliveries) == 0 && q.standby(c)
	q.notePull(c)
	if c.Name == "" && q.Settings.keyed() {
		// The user's next call may come from another worker.
		for _, d := range answer.Deliveries {
			if f := c.open[d.Receipt.Seq]; f.hold == nil {
				f.hold = q.blockIf(true, d.Key)
				c.open[d.Receipt.Seq] = f
			}
		}
	}
	switch {
	case len(answer.Deliveries) == 0:
		p.Answer(answer)
	case q.Settings.atMostOnce():
		q.withhold(c, answer.Deliveries, func(bound bool) {
			if bound {
				q.notePull(c)
			} else {
				answer.Deliveries = nil
			}
			p.Answer(answer)
		})
	default:
		c.handed = c.served
		p.Answer(answer)
	}
}

func (q *Queue) answerPulls(c *consumer, more bool) {
	if len(c.out) > 0 {
		q.answerPull(c, 0)
	}
	for i := 0; i < len(c.pulls); {
		p := c.pulls[i]
		if p.deadline > q.env.Now {
			i++
			continue
		}
		// A message that was acknowledged before it was stored must not be missed.
		if patience := p.deadline + int64(time.Second); (more || !q.stored(p.horizon)) && q.env.Now < patience {
			q.expectAnswer(c)
			i++
			continue
		}
		q.answerPull(c, i)
	}
	q.unbindIfDone(c)
}

// notePull restarts the time for which a named consumer may stay idle.
func (q *Queue) notePull(c *consumer) {
	c.lastPull = q.env.Now
	if c.Name != "" && (c.deadline == 0 || c.deadline > c.lastPull+int64(pullerIdleness)) {
		q.setDeadline(c, c.lastPull+int64(pullerIdleness))
	}
}

// checkPuller looks after a pulling consumer whose deadline has passed.
func (q *Queue) checkPuller(c *consumer) {
	idleUntil := c.lastPull + int64(pullerIdleness)
	if len(c.pulls) == 0 && len(c.open) == 0 && idleUntil <= q.env.Now {
		q.unbind(c, false)
		return
	}
	if idleUntil > q.env.Now {
		q.setDeadline(c, idleUntil)
	}
	for _, p := range c.pulls {
		if p.deadline > q.env.Now {
			q.setDeadline(c, p.deadline)
		}
	}
	q.expectAnswer(c)
}
