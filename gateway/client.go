package gateway

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/outbox"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
)

// Peer is the network's side of a [Client].
type Peer interface {
	// Wake says that [Client.Take] may have something. It must not block.
	Wake()
	// End asks the peer to stop and call [Client.Close]. It must not block, and may be repeated.
	End(reason error)
	// Unsettled names the consumers whose deliveries the peer took and has not settled.
	Unsettled() map[queue.ConsumerID]bool
}

// Connection describes an MQTT connection that asks for its session.
type Connection struct {
	// Clean discards the session that the client id has.
	Clean bool
	// Expiry is how long the session outlasts the connection.
	Expiry time.Duration
	Will   *Will
	// Window is the most deliveries at QoS 1 or 2 that may be unanswered.
	Window int
	// Manner and Done are those of the client's [Publisher].
	Manner Manner
	Done   func([]*Publication)
	// Protocol and Address are for display.
	Protocol, Address string
}

// Client is a connection's hold on its session. Take may be called by one
// goroutine, and the rest by one other.
type Client struct {
	// Publisher is the client's line of publications.
	*Publisher
	// Resumed says that the session was there before.
	Resumed bool

	session *session
	peer    Peer
	box     *outbox.Box
	// notes carries the marks that must not wait behind a publish.
	notes             *Publisher
	window            int
	protocol, address string
	since             time.Time
	closed            chan struct{}

	// The rest is guarded by the session's lock.
	bindings map[bindingKey]*binding
	// stopped bindings may still have deliveries to be settled.
	stopped   []*binding
	temporary []*queueSpec
	replays   []*subscription
	replaying bool
}

// Connect gives a peer the session of the caller's client id. If another
// connection has it, that one is ended first [MQTT-3.1.4-3].
func (c *Caller) Connect(request Connection, peer Peer) (*Client, error) {
	if will := request.Will; will != nil {
		trial := *will.Message
		if _, err := c.tenant().checkPublication(c.standing(), &trial); err != nil {
			return nil, err
		}
	}
	if err := c.checkRoomForSession(request); err != nil {
		return nil, err
	}
	t := c.tenant()
	t.connections.Add(1)
	client, err := c.claimSession(request, peer)
	if err != nil {
		t.connections.Add(-1)
	}
	return client, err
}

func (c *Caller) claimSession(request Connection, peer Peer) (*Client, error) {
	b, t, user := c.b, c.tenant(), c.standing().spec.ID
	unlock, err := t.lockSession(c.client)
	if err != nil {
		return nil, err
	}
	defer unlock()
	errForeign := func() error {
		return message.Errorf(message.Forbidden, "the client id %.200q belongs to another user; choose another, or have an admin delete its session", c.client)
	}
	switch yielded, err := t.yieldEverywhere(yielding{ID: c.client, User: user}); {
	case err != nil:
		return nil, err
	case c.Context().Err() != nil:
		return nil, shard.ErrUnavailable
	case yielded.Foreign:
		return nil, errForeign()
	case !yielded.Ended: // one that takes over another's client id always fits
		if err := t.checkConnections(yielded.Connections); err != nil {
			return nil, err
		}
	}
	if s := t.findSession(c.client); s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		switch err = b.attend(s); {
		case err != nil || s.ended:
		case s.user != user:
			return nil, errForeign()
		case request.Clean:
			err = b.endSession(s)
		default:
			return c.open(s, true, request, peer)
		}
		if err != nil {
			return nil, err
		}
	}
	s := &session{tenant: t, id: c.client, user: user, shard: shard.Of(c.client)}
	if request.Expiry > 0 {
		s.queue = queue.ID(b.engine.NewID())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	b.enlist(s)
	return c.open(s, false, request, peer)
}

func (c *Caller) open(s *session, resumed bool, request Connection, peer Peer) (*Client, error) {
	b := c.b
	s.owner.Store(c)
	s.expiry, s.will = request.Expiry, request.Will // a will that was waiting is not sent [MQTT-3.1.3-9]
	s.left, s.node = 0, b.node.ID()
	if b.schedule(s); s.queue != 0 || s.will != nil {
		if err := cmp.Or(b.refreshMarks(s), b.node.Store([]shard.Record{s.record()})); err != nil {
			return nil, err
		}
	}
	client := &Client{
		Publisher: c.NewPublisher(request.Manner, request.Done), Resumed: resumed, session: s, peer: peer, window: request.Window,
		protocol: request.Protocol, address: request.Address, since: time.Now(), closed: make(chan struct{}),
	}
	alertID := queue.ID(b.engine.NewID())
	client.box = outbox.New(&b.sessions.budget, peer.Wake, func(dropping bool) {
		alert := queue.Alert{Queue: alertID, Tenant: s.tenant.holdings, Name: s.name(), Kind: queue.AlertDiscarding, Raised: dropping, Detail: "the client has caught up or gone"}
		if dropping {
			alert.Detail = "the client is too slow, and its oldest messages are being dropped; raise --session-quota, or use a named queue"
		}
		b.alerts.note(alert)
	})
	client.client = client
	s.client.Store(client)
	s.tenant.counters.connects.Add(1)
	if err := client.resume(); err != nil {
		peer.End(err)
	}
	return client, nil
}

// Take appends what to write next, as [outbox.Box.Take] does. It gives nothing only if nothing can be taken.
func (c *Client) Take(into []outbox.Item, window, bytes int) []outbox.Item {
	s := c.caller.standing()
	for {
		items := c.box.Take(into[:0], window, bytes)
		if len(items) == 0 {
			return items
		}
		var withheld []queue.Settlement
		items = slices.DeleteFunc(items, func(item outbox.Item) bool {
			outcome := queue.Reject
			switch {
			case item.From == outbox.Named: // the queue's permission is all it needs
				return false
			case !s.CanReceive(item.Message.Topic):
				if item.From == outbox.Group || s.spec.ID != c.session.user || c.caller.Context().Err() != nil {
					outcome = queue.Unsent // another member, or this user's next login, may have it
					c.peer.End(message.Errorf(message.Forbidden, "the user no longer has a subscribe right that covers %.200q", item.Message.Topic))
				}
			case item.Terms.Replay() && (item.Delivery == nil || item.Delivery.Receipt.Attempt == 1) && !c.session.tenant.retained.Current(item.Message):
				outcome = queue.Ack // its successor came, or comes, by the subscription
			default:
				return false
			}
			if item.Delivery != nil {
				withheld = append(withheld, queue.Settlement{Receipt: item.Delivery.Receipt, Outcome: outcome})
			}
			return true
		})
		if len(withheld) > 0 {
			c.Settle(withheld)
		}
		if len(items) > 0 || slices.ContainsFunc(withheld, func(w queue.Settlement) bool { return w.Outcome == queue.Unsent }) {
			c.traceLive(items)
			return items
		}
	}
}

// Settle is [Caller.Settle].
func (c *Client) Settle(settlements []queue.Settlement) { c.caller.Settle(settlements) }

// CountDrop is [outbox.Box.CountDrop].
func (c *Client) CountDrop() { c.box.CountDrop() }

// Note submits publications that have no message, on a line of their own, so
// that they never wait for room. Done gets them as it gets the others.
func (c *Client) Note(publications []*Publication) error {
	if c.notes == nil {
		c.notes = c.caller.NewPublisher(Connected, c.done)
		c.notes.client = c
	}
	return c.notes.Publish(publications)
}

// Farewell says how a connection ended.
type Farewell struct {
	// Lost says that the client vanished, which counts against what it had open.
	Lost bool
	// Withdrawn discards the will.
	Withdrawn bool
	// Expiry is the session's from now on.
	Expiry time.Duration
}

// Close gives the session up. When it returns, every publication is done, and
// after them the will, unless that has a delay. Take must not be running.
func (c *Client) Close(farewell Farewell) {
	b, s := c.caller.b, c.session
	defer close(c.closed)
	defer s.tenant.connections.Add(-1)
	s.mu.Lock()
	defer s.mu.Unlock()
	c.unbindAll(farewell.Lost)
	c.box.Close()
	if c.Drain(); c.notes != nil {
		c.notes.Drain()
	}
	s.client.Store(nil)
	s.depart()
	if s.expiry = farewell.Expiry; farewell.Withdrawn {
		s.will = nil
	}
	// These fail only as the broker ends, and the next one finds the session cut off.
	_ = c.dropTemporaries()
	_ = b.attend(s)
}
