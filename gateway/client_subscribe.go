package gateway

import (
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/outbox"
	"github.com/sluice/sluice/gateway/retained"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/topics"
)

// SharePrefix starts the filters $share/<queue or group>/<filter>.
const SharePrefix = "$share/"

// A session's subscriptions may weigh maxWeight together: their texts, and
// baseWeight for each and for every level past freeLevels, which is a node of the index.
const (
	maxWeight  = 32 << 20
	baseWeight = 256
	freeLevels = 4
)

func weigh(filter string) int {
	levels := strings.Count(filter, "/") + 1
	return len(filter) + baseWeight*(1+max(levels-freeLevels, 0))
}

// RetainHandling says when a subscription is sent the retained messages.
type RetainHandling uint8

// The choices, as MQTT 5 numbers them.
const (
	RetainedAlways RetainHandling = iota
	RetainedIfNew
	RetainedNever
)

// Subscription is a request for messages and, afterwards, its outcome.
type Subscription struct {
	Filter string
	// QoS is lowered to what was granted.
	QoS                 byte
	NoLocal, KeepRetain bool
	Retained            RetainHandling
	// ID, unless 0, comes back with each message.
	ID int
	// Selector is for named queues.
	Selector string
	// Err is the refusal. If it is set beforehand, the request is skipped.
	Err error

	// owed says that it is to be sent the retained messages.
	owed bool
}

// subscription is one of a session's. Publishers read its session and terms;
// the rest is guarded by the session's lock.
type subscription struct {
	session *session
	terms   atomic.Pointer[outbox.Terms]
	text    string
	// filter is zero after $queue/, and name is empty for a plain subscription.
	filter       topics.Filter
	name         string
	selectorText string
	group        *group
	// told says that it keeps its group among this node's interests.
	told bool
	// replay is set while retained messages are owed.
	replay *retained.Cursor
}

func (sub *subscription) loadTerms() outbox.Terms { return *sub.terms.Load() }

func (sub *subscription) shared() bool { return strings.HasPrefix(sub.text, SharePrefix) }

// live reports whether it is served from memory.
func (sub *subscription) live() bool { return sub.name == "" && sub.session.queue == 0 }

func (sub *subscription) temporary() bool {
	return strings.HasPrefix(sub.name, temporaryPrefix) && sub.group == nil
}

func parseSubscription(s *session, text string) (*subscription, error) {
	sub := &subscription{session: s, text: strings.Clone(text)}
	filter := sub.text
	if name, direct := strings.CutPrefix(filter, QueuePrefix); direct {
		if strings.Contains(name, "/") {
			return nil, message.BadField("filter", "subscribe to $queue/<queue>, or with a filter to $share/<queue>/<filter>")
		}
		sub.name = name
		return sub, checkQueueName("filter", name)
	}
	if rest, shared := strings.CutPrefix(filter, SharePrefix); shared {
		if sub.name, filter, _ = strings.Cut(rest, "/"); sub.name == "" || filter == "" || strings.ContainsAny(sub.name, "+#") {
			return nil, message.BadField("filter", "write $share/<name>/<filter>, with no + or # in the name") // [MQTT-4.8.2-1] [MQTT-4.8.2-2]
		}
	}
	var err error
	if sub.filter, err = topics.ParseMQTT(filter); err != nil {
		return nil, message.BadField("filter", "%v", err)
	}
	return sub, nil
}

func (s *session) index() *topics.Index[*subscription] {
	if s.queue == 0 {
		return &s.tenant.sessions.live
	}
	return &s.tenant.sessions.stored
}

func (b *broker) remember(sub *subscription) {
	s := sub.session
	if s.subscriptions == nil {
		s.subscriptions = map[string]*subscription{}
	}
	s.subscriptions[sub.text] = sub
	if s.weight += weigh(sub.text); len(s.subscriptions) > 1 {
		s.overlaps.Store(true)
	}
	if sub.name == "" {
		s.index().Add(sub.filter, sub)
	}
	if sub.live() {
		b.interests.add(interest{s.tenant, sub.text})
	}
	if s.queue != 0 {
		s.tenant.sessions.subscribed.Add(1)
	}
}

// forget removes a subscription, and returns the records that the caller must store.
func (b *broker) forget(s *session, sub *subscription) []shard.Record {
	records := sub.records()
	for i := range records {
		records[i].Value = nil
	}
	delete(s.subscriptions, sub.text)
	s.weight, sub.replay = s.weight-weigh(sub.text), nil
	if sub.name == "" {
		s.index().Remove(sub.filter, sub)
	}
	if sub.live() {
		b.interests.remove(interest{s.tenant, sub.text})
	}
	sub.leave()
	return records
}

// Subscribe makes or replaces subscriptions, and returns once they are stored.
// Each that is refused gets its Err.
func (c *Client) Subscribe(requests []Subscription) error {
	b, s := c.caller.b, c.session
	// What was published with the retain flag just before should arrive as retained.
	if b.node.RetainsInTurns() {
		c.awaitBriefly()
		defer b.node.PauseRetaining(s.tenant.retained.Matcher(plainFilters(requests)))()
	} else if s.tenant.retained.Changing() {
		if err := b.engine.Sync(true); err != nil {
			return err
		}
		c.awaitBriefly() // for a bulky one
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var records []shard.Record
	for i := range requests {
		if r := &requests[i]; r.Err == nil {
			var changed []shard.Record
			changed, r.Err = c.subscribe(r)
			records = append(records, changed...)
		}
	}
	if err := b.node.Store(records); err != nil {
		return err
	}
	if !b.node.Alone() {
		if err := c.awaitOtherNodes(requests); err != nil {
			return err
		}
	}
	return c.startReplays()
}

func plainFilters(requests []Subscription) (filters []topics.Filter) {
	for _, r := range requests {
		if sub, err := parseSubscription(nil, r.Filter); err == nil && sub.name == "" {
			filters = append(filters, sub.filter)
		}
	}
	return filters
}

// awaitOtherNodes returns once they all send what the requests match. A node that has just
// joined may have retained something meanwhile without taking a turn here, so the walks start again.
func (c *Client) awaitOtherNodes(requests []Subscription) error {
	s := c.session
	if s.queue == 0 {
		if err := c.caller.b.node.Sync(false); err != nil {
			return err
		}
	}
	for _, r := range requests {
		if r.owed {
			c.beginWalk(s.subscriptions[r.Filter])
		}
	}
	return nil
}

func (c *Client) subscribe(r *Subscription) ([]shard.Record, error) {
	b, s := c.caller.b, c.session
	sub, existed := s.subscriptions[r.Filter]
	if !existed {
		err := b.options.Limits.checkSubscription(s, r.Filter)
		if err != nil {
			return nil, err
		}
		if sub, err = parseSubscription(s, r.Filter); err != nil {
			return nil, err
		}
		if s.weight+weigh(sub.text) > maxWeight {
			return nil, message.Errorf(message.QuotaExceeded, "the session has %d subscriptions and no room for more; use wildcards", len(s.subscriptions))
		}
	}
	if sub.name != "" {
		r.QoS = min(r.QoS, 1)
	}
	terms := outbox.NewTerms(r.QoS, r.KeepRetain, r.NoLocal, r.ID)
	if sub.name != "" {
		return c.subscribeToQueue(sub, existed, terms, r.Selector)
	}
	if r.Selector != "" {
		return nil, errSelectorNeedsQueue
	}
	if user := c.caller.standing(); !user.CanSubscribe(sub.filter) {
		return nil, message.Errorf(message.Forbidden, "user %q has no subscribe right that covers %.200q", user.spec.Name, sub.text)
	}
	r.owed = r.Retained == RetainedAlways || r.Retained == RetainedIfNew && !existed
	s.tenant.retained.Subscribe(func() {
		if sub.terms.Store(&terms); !existed {
			b.remember(sub)
		}
		// The walk starts after the subscription does, so that no message falls between them.
		if r.owed {
			c.beginWalk(sub)
		}
	})
	return sub.records(), nil
}

var errSelectorNeedsQueue = message.BadField("selector", "only a subscription to a named round-robin queue takes one")

// subscribeToQueue leaves no subscription under the filter if it fails.
func (c *Client) subscribeToQueue(sub *subscription, existed bool, terms outbox.Terms, selectorText string) ([]shard.Record, error) {
	b := c.caller.b
	if !existed {
		b.remember(sub)
	} else if terms != sub.loadTerms() || selectorText != sub.selectorText {
		c.detach(sub)
	}
	sub.terms.Store(&terms)
	sub.selectorText = strings.Clone(selectorText)
	if err := c.attach(sub); err != nil {
		c.detach(sub)
		if records := b.forget(c.session, sub); existed {
			return records, err
		}
		return nil, err
	}
	return sub.records(), nil
}

// Unsubscribe removes subscriptions, and reports which existed. What a queue
// has delivered under them can still be settled.
func (c *Client) Unsubscribe(filters []string) (existed []bool, err error) {
	b, s := c.caller.b, c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	existed = make([]bool, len(filters))
	var records []shard.Record
	for i, text := range filters {
		var sub *subscription
		if sub, existed[i] = s.subscriptions[text]; existed[i] {
			c.detach(sub)
			records = append(records, b.forget(s, sub)...)
		}
	}
	c.replays = slices.DeleteFunc(c.replays, func(sub *subscription) bool { return sub.replay == nil })
	return existed, b.node.Store(records)
}

// resume puts a persistent session's queue and subscriptions to work for a new connection.
func (c *Client) resume() error {
	b, s := c.caller.b, c.session
	if s.queue == 0 {
		return nil
	}
	if err := c.bind(bindingKey{from: outbox.Session}, "", c.binderOf(s.at())); err != nil {
		return err
	}
	var records []shard.Record
	var postponed error
	for _, sub := range s.subscriptions {
		if sub.replay != nil {
			c.replays = append(c.replays, sub)
		}
		group := sub.group
		switch err := c.attach(sub); message.CodeOf(err) {
		case "":
			if sub.group != group {
				records = append(records, sub.records()...)
			}
		case message.TooManyConsumers, message.Unavailable:
			postponed = err
		default:
			s.tenant.log.Warn("a subscription was removed", "client", s.id, "filter", sub.text, "reason", err)
			c.detach(sub)
			records = append(records, b.forget(s, sub)...)
		}
	}
	if err := b.node.Store(records); err != nil {
		return err
	}
	if postponed != nil {
		return postponed
	}
	return c.startReplays()
}
