package queue

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/selector"
	"github.com/sluice/sluice/gateway/units"
	"github.com/sluice/sluice/topics"
)

// The odd nanoseconds keep different deadlines from falling together.
const (
	ms              = units.Duration(time.Millisecond)
	shortestHandoff = 700*ms + 13
)

// randomConfig changes each group of settings with that chance.
func (s *sim) randomConfig(percent int) Config {
	for {
		c := s.config
		for _, vary := range []func(){
			func() {
				c.Access, c.Partitions = pick(s, Exclusive, RoundRobin, Partitioned, Partitioned, Grouped), 0
				if c.Access == Partitioned {
					c.Partitions = pick(s, 1, 2, 3, 7)
				}
			},
			func() {
				c.Type, c.SortKey, c.LastValueKey = pick(s, Standard, Standard, Priority, Sorted, LastValue), "", ""
				switch c.Type {
				case Sorted:
					c.SortKey = "property:rank"
				case LastValue:
					c.LastValueKey = pick(s, "", "property:rank")
				}
				c.Key = pick(s, "", "topic[2]", "client")
			},
			func() {
				c.RebalanceDelay, c.HandoffTimeout = pick(s, 0, 500*ms+101), pick(s, shortestHandoff, 30_000*ms+13)
			},
			func() { c.Quota, c.MaxMessages = pick[units.Size](s, 70, 600, 1e9, 1e9), pick[int64](s, 0, 5, 40, 80) },
			func() { c.Overflow = pick(s, OverflowReject, OverflowRing, OverflowBlock) },
			func() { c.RejectOnDiscard = pick(s, RejectAlways, RejectWhenEnabled, RejectNever) },
			func() { c.LowPriorityLimit, c.LowPriorityBelow = pick(s, nil, nil, nil, new(int64(8))), 1+s.IntN(9) },
			func() { c.Incoming, c.Outgoing = s.chance(95), s.chance(90) },
			func() { c.MaxConsumers, c.MaxUnacked, c.AllowQoS0 = pick(s, 2, 6), pick(s, 1, 3, 1000), s.chance(50) },
			func() { c.AckTimeout = pick(s, 0, 0, 1100*ms+1009) },
			func() { c.DeliveryDelay = pick(s, 0, 0, 0, 0, 400*ms, 3000*ms) },
			func() {
				c.RespectTTL, c.MinTTL, c.MaxTTL = s.chance(70), pick(s, 0, 0, 2000*ms), pick(s, 0, 0, 0, 20_000*ms)
			},
			func() { c.MaxRedeliveries = pick(s, nil, nil, nil, new(0), new(1), new(3)) },
			func() {
				c.RedeliveryDelay, c.RedeliveryMaxDelay = pick(s, 0, 300*ms+7, 4000*ms+7), pick(s, 1000*ms+7, 64_000*ms+7)
				c.RedeliveryMultiplier = pick(s, 1.0, 2, 5)
			},
			func() { c.DeadQueue, c.RespectDMQEligible = pick(s, "", "", NoDeadQueue), s.chance(20) },
			func() { c.Durable, c.Persistence = s.chance(80), pick(s, AsPublished, PersistAlways, PersistNever) },
			func() { c.Retention = pick(s, 0, 0, 1500*ms, 20_000*ms) },
			func() { c.DedupWindow = pick(s, 0, 2000*ms, 600_000*ms) },
			func() {
				c.Alerts.Depth = pick(s, nil, &Threshold[int64]{Raise: 8})
				c.Alerts.Age = pick(s, nil, &Threshold[units.Duration]{Raise: 2000 * ms})
			},
		} {
			if s.chance(percent) {
				vary()
			}
		}
		if _, err := Compile(c); err == nil {
			return c
		}
	}
}

// describeConfig shows what differs from the defaults.
func describeConfig(c Config) (text string) {
	defaults := reflect.ValueOf(Defaults())
	for field, value := range reflect.ValueOf(c).Fields() {
		if !reflect.DeepEqual(value.Interface(), defaults.FieldByName(field.Name).Interface()) {
			raw, _ := json.Marshal(value.Interface())
			text += fmt.Sprintf("%s=%s ", field.Tag.Get("json"), raw)
		}
	}
	return text
}

func (s *sim) change() { s.apply(s.randomConfig(pick(s, 10, 30))) }

func (s *sim) apply(c Config) {
	old := s.config
	settings, _ := Compile(c)
	rekeyed := c.Type != old.Type || c.Key != old.Key || c.LastValueKey != old.LastValueKey
	field := s.q.Settings.NeedsEmpty(settings)
	s.require((field != "") == rekeyed, "changing type or keys gave %q", field)
	if rekeyed && len(s.messages) > 0 {
		c.Type, c.Key, c.SortKey, c.LastValueKey = old.Type, old.Key, old.SortKey, old.LastValueKey
		settings, _ = Compile(c)
	}
	s.log("change %s", describeConfig(c))
	s.config, s.relaid = c, s.relaid || c.Partitions != old.Partitions
	s.reshaping = s.reshaping || c.Access != old.Access || c.Partitions != old.Partitions
	s.call().Change(settings)
	for _, client := range slices.Clone(s.clients) {
		if !s.admits(client) {
			s.require(!s.bound(client), "%v stays bound against the settings", client)
			s.giveBackAll(client, false)
		}
	}
	s.audit()
}

func (s *sim) publishSome() {
	for range pick(s, 1, 1, 3, 8) {
		if len(s.messages) < 100 {
			s.publishOne()
		}
	}
}

func (s *sim) publishOne() {
	s.published++
	m := &held{n: s.published, colour: pick(s, "red", "blue"), rank: s.IntN(12) - 3, priority: pick(s, 1, 4, 4, 9), arrived: s.now}
	m.key = "k" + strconv.Itoa(s.IntN(s.keys))
	m.source = &message.Message{
		Topic: m.colour + "/" + m.key, Key: m.key, Client: m.key, PublishedAt: s.now, DMQEligible: s.chance(50),
		Payload:    fmt.Appendf(nil, "%-*d", pick(s, 4, 4, 20, 60), m.n),
		Properties: []message.Property{{Name: "rank", Value: strconv.Itoa(m.rank)}},
		TTL:        pick(s, 0, 0, 0, 0, 900*ms, 9000*ms).Std(),
	}
	s.require(m.source.SetPriority(strconv.Itoa(m.priority)) == nil, "bad priority")
	if s.chance(8) {
		m.source.Delay = pick(s, 200*ms, 2500*ms).Std()
	}
	if s.chance(20) { // from a node whose clock is a little off
		m.source.ID = message.ID{Stamp: uint64(s.now + s.Int64N(500) - 400), Node: uint32(m.n)}
	}
	a := &Arrival{Message: m.source, Unheard: s.chance(10), Tag: pick(s, "", "tag")}
	a.Moved = !a.Unheard && s.chance(5)
	if s.chance(20) {
		a.Dedup, a.DedupWindow = "id"+strconv.Itoa(s.IntN(8)), pick(s, 0, 0, 5*time.Second)
	}
	if s.q.LooksUp(a) && s.chance(50) {
		s.q.WantRecords(a)
		s.node.Fetch()
		s.q.WantEntries(a)
		s.node.Fetch()
	}
	verdict := s.publish(a)
	s.log("publish %v %s rank %d priority %d size %d ttl %v delay %v dedup %q: verdict %d",
		m, m.source.Topic, m.rank, m.priority, m.source.Size(), m.source.TTL, m.source.Delay, a.Dedup, verdict)
	s.arrive(m, a, verdict)
}

// client is a consumer, as the model sees it.
type client struct {
	id      ConsumerID
	options ConsumerOptions
	puller  bool
	// colour and ranked stand for its filter and its selector.
	colour string
	ranked bool
	// below, unless 0, is a size that it could not take.
	below   int
	stopped bool
	open    []*opened
	pulls   []*pullCall
	// received holds the batches of deliveries that were not yet checked.
	received [][]Delivery
	evicted  error
	activeAt int64
}

type pullCall struct {
	*Pull
	until int64
}

func (c *client) String() string { return fmt.Sprintf("c%d", c.id) }

func (c *client) unnamed() bool { return c.puller && c.options.Name == "" }

func (c *client) sink() Sink {
	return sinkFuncs{
		func(d []Delivery) { c.received = append(c.received, slices.Clone(d)) },
		func(err error) { c.evicted = err },
	}
}

func (s *sim) describe(c *client) {
	c.id = s.nextID()
	if c.colour != "" {
		filter, _ := topics.Parse(c.colour + "/#")
		c.options.Filter = &filter
	}
	if c.ranked {
		c.options.Selector, _ = selector.Parse("rank > 2")
	}
}

func (s *sim) bind() {
	c := &client{options: ConsumerOptions{Window: pick(s, 0, 0, 1, 4), Serial: s.chance(15), AutoAck: s.chance(5)}}
	narrow := 4
	if s.config.Access == RoundRobin {
		narrow = 30
	}
	if s.chance(narrow) {
		c.colour = pick(s, "red", "blue")
	}
	c.ranked = s.chance(narrow)
	s.bindClient(c)
}

func (s *sim) bindClient(c *client) *client {
	s.describe(c)
	err := s.call().Bind(c.id, c.options, c.sink())
	s.log("bind %v window %d serial %v colour %q ranked %v: %v", c, c.options.Window, c.options.Serial, c.colour, c.ranked, err)
	s.join(c, err)
	return c
}

func (s *sim) pull() {
	c := &client{puller: true, options: ConsumerOptions{Name: pick(s, "", "", "x", "y")}, ranked: s.chance(15)}
	known := slices.IndexFunc(s.clients, func(o *client) bool {
		return o.puller && o.options.Name == c.options.Name && o.ranked == c.ranked
	})
	s.describe(c)
	id := c.id
	if known >= 0 {
		c = s.clients[known]
	}
	p := &pullCall{Pull: &Pull{
		Consumer: c.options, Max: pick(s, 1, 2, 10), Wait: pick(s, 0, 0, 2*time.Second), AckTimeout: pick(s, 0, 1700*ms+10007).Std(),
	}}
	p.until = s.now + int64(p.Wait)
	p.Answer = func(answer Pulled) {
		s.require(slices.Contains(c.pulls, p), "a pull was answered twice")
		s.require(len(answer.Deliveries) <= p.Max, "a pull got more than its max")
		c.pulls, c.activeAt = slices.DeleteFunc(c.pulls, func(o *pullCall) bool { return o == p }), s.now
		if answer.Err != nil {
			c.evicted = answer.Err
		}
		if len(answer.Deliveries) > 0 {
			c.received = append(c.received, answer.Deliveries)
		}
	}
	c.pulls = append(c.pulls, p)
	s.call().Pull(id, p.Pull)
	s.log("pull %v name %q ranked %v max %d wait %v timeout %v: %v", c, c.options.Name, c.ranked, p.Max, p.Wait, p.AckTimeout, c.evicted)
	if known < 0 {
		s.join(c, c.evicted)
	}
}

func (s *sim) leave() {
	if len(s.clients) == 0 {
		return
	}
	switch c := pick(s, s.clients...); {
	case c.puller && len(c.pulls) > 0 && s.chance(70):
		s.log("cancel a pull of %v", c)
		s.call().CancelPull(pick(s, c.pulls...).Pull)
	case c.puller:
		s.log("evict %v", c)
		s.call().evict(s.q.byID[c.id], errSimEnd, false)
		s.giveBackAll(c, false)
	case s.chance(25):
		s.log("stop %v", c)
		c.stopped = true
		s.call().Stop(c.id)
	default:
		s.unbind(c, s.chance(70))
	}
	s.audit()
}

func (s *sim) unbind(c *client, lost bool) {
	s.log("unbind %v, lost: %v", c, lost)
	s.call().Unbind(c.id, lost)
	s.giveBackAll(c, lost)
	s.audit()
}

func (s *sim) settleSome() {
	if len(s.spent) > 0 && s.chance(10) {
		stale := pick(s, s.spent...)
		s.require(!s.call().Settle(&Settlement{Receipt: stale}), "the stale receipt %+v settled", stale)
	}
	for n := pick(s, 1, 1, 5); n > 0 && len(s.clients) > 0; n-- {
		c := pick(s, s.clients...)
		if len(c.open) == 0 {
			continue
		}
		o := pick(s, c.open[0], pick(s, c.open...))
		if o.batch != 0 {
			s.settleOne(c, o, pick(s, Ack, Ack, Ack, Ack, Ack, Fail, Fail, Fail, pick(s, Reject, Extend, Unsent, TooLarge)))
		}
	}
}

func (s *sim) settleOne(c *client, o *opened, outcome Outcome) {
	settlement := Settlement{Receipt: o.receipt, Outcome: outcome, Reason: "no", RetryAfter: pick(s, 0, 0, 0, 2*time.Second)}
	s.log("%v settles %v: %s, retry after %v", c, o.held, [...]string{"ack", "fail", "reject", "extend", "unsent", "too large"}[outcome], settlement.RetryAfter)
	s.require(s.q.PulledBy(o.receipt, 0) == c.puller, "PulledBy is wrong")
	s.require(s.call().Settle(&settlement), "a good receipt was stale")
	if outcome == Ack {
		s.acks = append(s.acks[max(len(s.acks)-5, 0):], lateAck{c, o})
	}
	s.settled(c, o, settlement)
	s.audit()
}

func (s *sim) purge() {
	s.log("purge")
	s.require(s.call().Purge() == int64(len(s.messages)), "purge miscounted")
	for len(s.messages) > 0 {
		s.forget(s.messages[0], &s.totals.Discarded)
	}
	s.audit()
}

func (s *sim) removeSome() {
	if len(s.messages) == 0 {
		return
	}
	m := pick(s, s.messages...)
	s.log("remove %v", m)
	items := s.browse(Browse{ID: m.source.ID, Limit: 1})
	s.require(len(items) == 1, "browsing for %v found %d", m, len(items))
	s.require(s.call().Remove([]Location{items[0].Location, items[0].Location}, Discarded) == 1, "remove miscounted")
	s.forget(m, &s.totals.Discarded)
	s.audit()
}

// bury moves the dead messages out, if the queue has said that there are any.
func (s *sim) bury() {
	if !s.dying {
		return
	}
	s.dying = false
	for _, item := range s.browse(Browse{Dead: true, Limit: 4}) {
		m := s.find(item.Message)
		s.log("bury %v", m)
		s.require(m != nil && m.dying, "%s is not dying", item.Message.Payload)
		s.call().Remove([]Location{item.Location}, Dead)
		s.forget(m, &s.totals.Dead)
	}
	s.audit()
}

func (s *sim) dedupWindow(a *Arrival) int64 {
	return int64(cmp.Or(a.DedupWindow, s.config.DedupWindow.Std()))
}
