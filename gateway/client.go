package gateway

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/outbox"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
)

// Reasons for which a [Peer] is ended, besides those of the catalogue.
var (
	ErrTakenOver = errors.New("another connection took over this client id; give each client its own")
	ErrDismissed = errors.New("the connection was ended through the API")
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
	if err := c.takeSeat(); err != nil {
		return nil, err
	}
	client, err := c.claimSession(request, peer)
	if err != nil {
		c.tenant().connections.Add(-1)
	}
	return client, err
}

func (c *Caller) claimSession(request Connection, peer Peer) (*Client, error) {
	for c.Context().Err() == nil {
		s, resumed := c.lockSession(request.Expiry > 0)
		var client *Client
		holder, err := c.makeWay(s, resumed && request.Clean)
		if err == nil && holder == nil && !s.ended {
			client, err = c.open(s, resumed, request, peer)
		}
		if s.mu.Unlock(); client != nil || err != nil {
			return client, err
		}
		if holder != nil {
			holder.peer.End(ErrTakenOver)
			<-holder.closed
		}
	}
	return nil, shard.ErrUnavailable
}

// lockSession finds or makes the session of the caller's client id.
func (c *Caller) lockSession(persistent bool) (s *session, found bool) {
	t, all := c.tenant(), &c.b.sessions
	all.mu.Lock()
	if s, found = t.sessions.byID[c.client]; found {
		all.mu.Unlock()
		s.mu.Lock()
		return s, true
	}
	defer all.mu.Unlock()
	if s = (&session{tenant: t, id: c.client, user: c.standing().spec.ID}); persistent {
		s.queue = queue.ID(c.b.engine.NewID())
	}
	s.mu.Lock()
	t.sessions.byID[s.id] = s
	return s, false
}

// makeWay ends a session that must not be resumed, or returns the client that has to leave it first.
func (c *Caller) makeWay(s *session, clean bool) (holder *Client, err error) {
	if err := c.b.attend(s); err != nil || s.ended {
		return nil, err
	}
	if s.user != c.standing().spec.ID && c.b.ownerOf(s) != nil {
		return nil, message.Errorf(message.Forbidden, "the client id %.200q belongs to another user; choose another, or have an admin delete its session", s.id)
	}
	if holder = s.client.Load(); holder == nil && clean {
		err = c.b.endSession(s)
	}
	return holder, err
}

func (c *Caller) open(s *session, resumed bool, request Connection, peer Peer) (*Client, error) {
	b := c.b
	s.owner.Store(c)
	s.expiry, s.will, s.left = request.Expiry, request.Will, 0 // a will that was waiting is not sent [MQTT-3.1.3-9]
	if b.schedule(s); s.queue != 0 || s.will != nil {
		change := shard.Change{Records: []shard.Record{s.record()}}
		if s.queue != 0 && !resumed {
			change.Define = []queue.Definition{b.defineSession(s)}
		}
		if err := b.engine.Change(change).Wait(); err != nil {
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

// Mark names an open QoS 2 exchange: a packet id, with [Outbound] if the broker chose it.
type Mark uint32

// Outbound marks a delivery that the client has, and must still be told to release.
const Outbound Mark = 1 << 16

// Marks returns the open exchanges of the session, oldest first. It must be called before anything is published.
func (c *Client) Marks() []Mark {
	marks := c.session.marks
	return slices.SortedFunc(maps.Keys(marks), func(a, b Mark) int { return cmp.Compare(marks[a], marks[b]) })
}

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
	if s.left, s.expiry = time.Now().UnixNano(), farewell.Expiry; farewell.Withdrawn {
		s.will = nil
	}
	// These fail only as the broker ends, and the next one finds the session cut off.
	_ = c.dropTemporaries()
	if b.attend(s) == nil && !s.ended {
		_ = b.store([]shard.Record{s.record()})
	}
}
