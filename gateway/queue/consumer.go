package queue

import (
	"maps"
	"slices"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
	"github.com/sluice/sluice/gateway/selector"
	"github.com/sluice/sluice/topics"
)

// A consumer whose open messages come to maxOpenBytes is sent no more, or to
// scarceOpenBytes while those of all consumers come to [Node.MaxOpen].
const maxOpenBytes, scarceOpenBytes = 64 << 20, 256 << 10

// maxVacant is how many audiences without members a queue remembers.
const maxVacant = 16

type consumer struct {
	ConsumerOptions
	id ConsumerID
	// sink is nil for a consumer that pulls.
	sink     Sink
	audience *audience

	open      map[uint64]flight
	openBytes int64
	// deadline is no later than any of its flights, pulls or its idleness.
	deadline int64
	// stopped: it only settles. alone: it has a suspect open. draining: it
	// must have nothing open to take one.
	stopped, alone, draining bool

	owns int
	// work holds the partitions it owns that may have something to send.
	work              fifo[*partition]
	listed, answering bool
	// served numbers its last flight, and handed the last that it was told of.
	served, handed uint64
	out            []Delivery

	pulls    []*Pull
	lastPull int64

	dequeued, redelivered int64
}

// flight is an open message.
type flight struct {
	entry *store.Entry
	track *track
	// hold is set if the flight blocks its key.
	hold                    *hold
	sent, deadline, timeout int64
	// number counts the queue's flights.
	number  uint64
	attempt uint32
	// stray: it was resumed in a partition that another consumer holds. It
	// blocks its key, and the partition does not wait for it.
	stray bool
}

// audience is the consumers that take the same messages, and so share a cursor.
type audience struct {
	audienceKey
	selective bool
	filter    *topics.Filter
	selector  *selector.Selector
	members   int
	// ready holds members that may have room, in turn.
	ready fifo[*consumer]
	dry   bool
}

type audienceKey struct {
	filterText, selectorText string
	// below, unless 0, is a size that its members have proved unable to take.
	below int32
}

func (a *audience) takes(e *store.Entry) bool {
	return (a.below == 0 || e.Size < a.below) && (a.filter == nil || a.filter.Match(e.Message.Topic)) && a.selector.Match(e.Message)
}

// Bind adds a consumer that is sent messages as they come.
func (q *Queue) Bind(id ConsumerID, options ConsumerOptions, sink Sink) error {
	_, err := q.bind(id, options, sink)
	return err
}

func (q *Queue) bind(id ConsumerID, options ConsumerOptions, sink Sink) (*consumer, error) {
	if err := q.checkConsumer(&options); err != nil {
		return nil, err
	}
	if len(q.consumers) >= q.Settings.MaxConsumers {
		return nil, message.Errorf(message.TooManyConsumers, "queue %s has its %d consumers; raise max_consumers", q.Name, q.Settings.MaxConsumers)
	}
	c := &consumer{ConsumerOptions: options, id: id, sink: sink, open: map[uint64]flight{}}
	if q.byID == nil {
		q.byID = map[ConsumerID]*consumer{}
	}
	q.consumers, q.byID[id] = append(q.consumers, c), c
	q.joinAudience(c, 0)
	q.join(c)
	return c, nil
}

func (q *Queue) checkConsumer(o *ConsumerOptions) error {
	s := q.Settings
	switch {
	case o.AutoAck && !s.AllowQoS0:
		return message.Errorf(message.Invalid, "queue %s would lose messages at QoS 0; subscribe at QoS 1, or set allow_qos0", q.Name)
	case o.Filter != nil && slices.ContainsFunc(s.Filters, func(f topics.Filter) bool { return misread(*o.Filter, f) }):
		return message.Errorf(message.Invalid, "* and > are plain text in an MQTT filter, so %v misses the messages of queue %s; use + and # in their place, or $share/%[2]s/#",
			o.Filter, q.Name)
	case !s.keyed():
		return nil
	case o.Selector != nil:
		return message.Errorf(message.Invalid, "queue %s is %s; only a round-robin queue takes a consumer's selector", q.Name, s.Access)
	case o.Filter != nil:
		for _, f := range s.Filters {
			if !f.Excludes() && !o.Filter.Covers(f) {
				return q.narrowError(o.Filter, "subscription "+f.String())
			}
		}
	}
	return nil
}

// misread reports whether a filter copies a subscription whose wildcards MQTT lacks.
func misread(filter, subscription topics.Filter) bool {
	return !subscription.Excludes() && filter.String() == subscription.String() && !filter.Covers(subscription)
}

func (q *Queue) narrowError(filter *topics.Filter, missed string) error {
	return message.Errorf(message.Invalid, "the filter %v misses %s of queue %s, which is %s; use $share/%[3]s/#, or make the queue round-robin",
		filter, missed, q.Name, q.Settings.Access)
}

// keepsFilterFor reports whether new settings fault only the consumer's
// filter, which then stays bound until it misses a message.
func (c *consumer) keepsFilterFor(s *Settings) bool {
	return (!c.AutoAck || s.AllowQoS0) && c.Selector == nil
}

func (q *Queue) joinAudience(c *consumer, below int32) {
	wanted := audience{}
	if !q.Settings.keyed() {
		wanted = audience{filter: c.Filter, selector: c.Selector, audienceKey: audienceKey{below: below}}
		if c.Filter != nil {
			wanted.filterText = c.Filter.String()
		}
		if c.Selector != nil {
			wanted.selectorText = c.Selector.String()
		}
	}
	same := func(a *audience) bool { return a.audienceKey == wanted.audienceKey }
	if i := slices.IndexFunc(q.vacant, same); i >= 0 {
		q.audiences = append(q.audiences, q.vacant[i])
		q.vacant = slices.Delete(q.vacant, i, i+1)
	}
	i := slices.IndexFunc(q.audiences, same)
	if i < 0 {
		wanted.selective = wanted.audienceKey != audienceKey{}
		i, q.audiences = len(q.audiences), append(q.audiences, &wanted)
	}
	c.audience, c.listed = q.audiences[i], false
	c.audience.members++
}

func (q *Queue) leaveAudience(c *consumer) {
	a := c.audience
	a.ready.remove(c)
	a.members--
	if a.members > 0 {
		return
	}
	q.audiences = slices.DeleteFunc(q.audiences, func(other *audience) bool { return other == a })
	if !a.selective {
		return
	}
	// It keeps its cursors for a while, or each pull with a selector would read the whole backlog.
	q.vacant = append(q.vacant, a)
	if len(q.vacant) > maxVacant {
		for _, t := range q.tracks {
			delete(t.cursors, q.vacant[0])
		}
		q.vacant = slices.Delete(q.vacant, 0, 1)
	}
}

// Stop ends a consumer's deliveries. It stays bound until it has settled them.
func (q *Queue) Stop(id ConsumerID) {
	if c := q.byID[id]; c != nil && !c.stopped {
		c.stopped = true
		q.leave(c)
		q.unbindIfDone(c)
	}
}

// Unbind removes a consumer, and sends what it had open to others. A lost
// consumer is one that vanished without a word.
func (q *Queue) Unbind(id ConsumerID, lost bool) {
	if c := q.byID[id]; c != nil {
		q.unbind(c, lost)
	}
}

// Evict unbinds every consumer for whose user check gives a reason.
func (q *Queue) Evict(check func(user uint64) error) {
	for _, c := range slices.Clone(q.consumers) {
		if reason := check(c.User); reason != nil {
			q.evict(c, reason, false)
		}
	}
}

func (q *Queue) evict(c *consumer, reason error, lost bool) {
	c.tell(reason)
	q.unbind(c, lost)
}

func (c *consumer) tell(reason error) {
	if c.sink != nil {
		c.sink.Unbound(reason)
	}
	c.refusePulls(reason)
}

func (c *consumer) refusePulls(reason error) {
	for _, p := range c.pulls {
		p.Answer(Pulled{Err: reason})
	}
	c.pulls = nil
}

func (q *Queue) unbind(c *consumer, lost bool) {
	delete(q.byID, c.id)
	if key := pullerKeyOf(&c.ConsumerOptions); q.pullers[key] == c {
		delete(q.pullers, key)
	}
	q.consumers = slices.DeleteFunc(q.consumers, func(other *consumer) bool { return other == c })
	c.stopped, c.out = true, nil
	q.leaveAudience(c)
	for _, seq := range slices.Sorted(maps.Keys(c.open)) {
		q.giveBack(c, seq, lost)
	}
	q.leave(c)
}

// unbindIfDone ends a binding that lasts only while something is under way.
func (q *Queue) unbindIfDone(c *consumer) {
	unnamed := c.sink == nil && c.Name == ""
	if len(c.open) == 0 && len(c.pulls) == 0 && (c.stopped || unnamed) && q.byID[c.id] == c {
		q.unbind(c, false)
	}
}

func (q *Queue) hasRoom(c *consumer) bool {
	open, most := len(c.open), int64(maxOpenBytes)
	if q.env.openBytes >= q.env.MaxOpen {
		most = scarceOpenBytes
	}
	return open < q.Settings.MaxUnacked && (c.Window == 0 || open < c.Window) && c.openBytes < most &&
		!c.stopped && !c.alone && (!c.draining || open == 0) && (c.sink != nil || len(c.pulls) > 0)
}

// countHeld adds to the size of a consumer's open messages.
func (q *Queue) countHeld(c *consumer, bytes int64) {
	c.openBytes += bytes
	q.env.openBytes += bytes
}

// forgetConsumers is for a queue that ends here.
func (q *Queue) forgetConsumers() {
	for _, c := range q.byID {
		q.countHeld(c, -c.openBytes)
	}
	q.byID = nil
}
