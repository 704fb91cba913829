package gateway

import (
	"slices"
	"time"

	"github.com/sluice/sluice/gateway/cluster"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/outbox"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
)

// page is some retained messages on their way to a client.
type page struct {
	// source is set if they went straight to the outbox.
	source *outbox.Source
	// enqueued is the total of the session's queue once they were in it.
	enqueued int64
}

// beginWalk has a subscription owed what is retained now.
func (c *Client) beginWalk(sub *subscription) {
	set := c.session.tenant.retained
	if !set.MayMatch(sub.filter) {
		return
	}
	if sub.replay == nil {
		c.replays = append(c.replays, sub)
	}
	sub.replay = set.Walk(sub.filter, "")
}

// startReplays sends the retained messages that subscriptions are owed. The
// first go at once, so that they come before anything published afterwards.
func (c *Client) startReplays() error {
	const eagerPages = 8
	if c.replaying {
		return nil
	}
	var last *page
	for sent := 0; len(c.replays) > 0 && sent < eagerPages; {
		sub := c.replays[0]
		p, err := c.replayPage()
		if err != nil {
			return err
		}
		if p == nil {
			continue
		}
		if last, sent = p, sent+1; sub.replay != nil {
			break
		}
	}
	if c.replaying = last != nil; c.replaying {
		go c.keepReplaying(last)
	}
	return nil
}

// keepReplaying sends a page each time the one before has left.
func (c *Client) keepReplaying(last *page) {
	s := c.session
	for more := true; more && c.awaitPage(last); {
		s.mu.Lock()
		var err error
		if more = len(c.replays) > 0 && s.client.Load() == c; more {
			last, err = c.replayPage()
		}
		c.replaying = more
		if s.mu.Unlock(); err != nil {
			c.peer.End(err)
			return
		}
	}
}

// awaitPage returns false if the connection ends first.
func (c *Client) awaitPage(p *page) bool {
	const longestPause = 100 * time.Millisecond
	for pause := time.Millisecond / 4; p != nil; pause = min(2*pause, longestPause) {
		if p.source != nil && !c.box.Holds(p.source) {
			break
		}
		if p.source == nil {
			if stats, err := c.queueStats(); err != nil || stats.Enqueued-stats.Pending >= p.enqueued {
				return err == nil
			}
		}
		select {
		case <-c.closed:
			return false
		case <-time.After(pause):
		}
	}
	return true
}

func (c *Client) queueStats() (queue.Stats, error) {
	stats, err := c.caller.b.node.Stats([]shard.Place{c.session.at()}, false)
	if err != nil {
		return queue.Stats{}, err
	}
	return stats[0], nil
}

// replayPage takes a step for the first subscription in line, and returns nil if that found nothing.
func (c *Client) replayPage() (*page, error) {
	b, s, sub := c.caller.b, c.session, c.replays[0]
	messages, err := s.tenant.retained.Next(b.engine.Context(), sub.replay)
	if err != nil {
		return nil, err
	}
	if sub.replay.Done {
		sub.replay, c.replays = nil, c.replays[1:]
	}
	user, terms := c.caller.standing(), sub.loadTerms().ForReplay()
	messages = slices.DeleteFunc(messages, func(m *message.Message) bool {
		return !user.CanReceive(m.Topic) || terms.NoLocal() && m.Client == s.id
	})
	if s.queue != 0 {
		// The subscription's record keeps its place, so a later connection goes on from there.
		if err := b.node.Publish(shard.Manner{}, s.retainedCalls(terms, messages...)); err != nil {
			return nil, err
		}
		if err := b.node.Store(sub.records()); err != nil || len(messages) == 0 {
			return nil, err
		}
		stats, err := c.queueStats()
		return &page{enqueued: stats.Enqueued}, err
	}
	if len(messages) == 0 {
		return nil, nil
	}
	deliveries := make([]queue.Delivery, len(messages))
	for i, m := range messages {
		deliveries[i].Message = m
	}
	source := &outbox.Source{From: outbox.Live, Terms: terms}
	c.box.Hold(source, deliveries)
	return &page{source: source}, nil
}

// retainedCalls put retained messages in a persistent session's queue.
func (s *session) retainedCalls(terms outbox.Terms, messages ...*message.Message) []*shard.Publish {
	calls := make([]*shard.Publish, len(messages))
	for i, m := range messages {
		calls[i] = &shard.Publish{
			Arrival: queue.Arrival{Message: m, Unheard: true}, Tenant: s.tenant.holdings, Targets: []shard.Target{{Place: s.at(), Tag: string(terms)}},
		}
	}
	return calls
}

// handRetained gives a retained publication that is done to the subscriptions there are
// now. A persistent session that subscribed while it was under way has missed it, and gets it too.
func (p *Publisher) handRetained(pub *Publication, a *audience) {
	b, t, m := p.caller.b, p.tenant, pub.Message
	a.matched = "" // a subscription may have begun, and its walk passed the topic
	if pub.live() {
		pub.heard = p.offer(m, a)
	}
	if stored := pub.Err == nil && pub.call.Retained != nil; !stored || pub.subscribed == t.sessions.subscribed.Load() {
		return
	}
	reached := make(map[queue.ID]bool, len(pub.call.Targets))
	for _, t := range pub.call.Targets {
		reached[t.Queue] = true
	}
	a.matches = t.sessions.stored.Match(m.Topic, a.matches[:0])
	for _, r := range a.merge(a.matches, p.caller.client) {
		if !reached[r.session.queue] && b.mayReceive(r.session, m) {
			var line cluster.Line
			stored := p.trailing.noteLate()
			if line.Open(b.node, shard.Manner{}, stored); !line.Publish(r.session.retainedCalls(r.terms.ForReplay(), m)) {
				stored(nil)
			}
		}
	}
}
