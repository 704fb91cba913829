package bridge

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/mqtt/props"
	"github.com/sluice/sluice/gateway/remote"
)

const (
	// inboundWindow is the bridge's Receive Maximum. The link is not read while
	// more than that, or than inboundBytes, waits to be stored and acknowledged.
	inboundWindow = 2048
	inboundBytes  = 32 << 20
	// The packet ids of the bridge's SUBSCRIBE and UNSUBSCRIBE lie above those of its messages.
	subscriptionID   = largestWindow + 1
	unsubscriptionID = largestWindow + 2
)

// inbound publishes here what the other broker sends over one connection, and
// acknowledges each message once it is stored. A full queue makes it wait.
type inbound struct {
	b    *bridge
	link *link
	way  crossing

	// taking is held by the reader while it adds to the publisher's line.
	taking    sync.Mutex
	publisher *gateway.Publisher
	gathered  []*gateway.Publication
	finished  bool

	// wake holds a token while acks wait, and acking keeps their writes in order.
	wake   chan struct{}
	acking sync.Mutex

	mu sync.Mutex
	// room is signalled when there may be room for more.
	room            sync.Cond
	underWay, bytes int
	acks            []byte
	ackCount        int
	// finishing says that the connection is ending, and unanswering that no more may be acknowledged on it.
	finishing, unanswering bool
}

func newInbound(b *bridge, l *link) *inbound {
	in := &inbound{b: b, link: l, wake: make(chan struct{}, 1)}
	_, in.way = b.crossings(l)
	in.room.L, in.publisher = &in.mu, b.NewPublisher(in.published)
	return in
}

func (in *inbound) start() {
	context.AfterFunc(in.link.alive, in.stopWaiting)
	in.link.workers.Go(in.acknowledge)
	// Before MQTT 5, subscribing again brings every retained message again, so it is done only in doubt.
	if len(in.b.Plan.Asks) > 0 && (in.link.version == level5 || !in.b.subscribed.Load()) {
		in.link.workers.Go(in.subscribe)
	}
}

func (in *inbound) subscribe() {
	in.b.subscribed.Store(false)
	if err := in.link.subscribe(in.b.Plan.Asks); err != nil {
		in.b.Meter.Fail(remote.Inbound, fmt.Errorf("it cannot subscribe: %w; change the filters of in", err))
	}
	if len(in.b.Former) == 0 || !in.link.resumed {
		return
	}
	if err := in.link.unsubscribe(in.b.Former); err != nil {
		in.b.Log.Warn("a bridge cannot remove its former subscriptions, and will drop what they bring", "reason", err)
	}
}

// subscribe sends nothing that the other broker's terms rule out, since it would hang up on the way out too.
func (l *link) subscribe(asks []string) error {
	const newOnly = 1 // the Retain Handling
	pk := &packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Subscribe, Qos: 1}, PacketID: subscriptionID, ProtocolVersion: l.version}
	for _, ask := range asks {
		shared := remote.Shared(ask)
		switch {
		case shared && !l.shares:
			return errors.New("the other broker has no shared subscriptions")
		case !l.wildcards && strings.ContainsAny(ask, "+#"):
			return errors.New("the other broker takes no wildcards")
		}
		pk.Filters = append(pk.Filters, packets.Subscription{Filter: ask, Qos: 1, NoLocal: !shared, RetainAsPublished: true, RetainHandling: newOnly})
	}
	return l.send(encoded(pk, (*packets.Packet).SubscribeEncode))
}

func (l *link) unsubscribe(asks []string) error {
	pk := &packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Unsubscribe, Qos: 1}, PacketID: unsubscriptionID, ProtocolVersion: l.version}
	for _, ask := range asks {
		pk.Filters = append(pk.Filters, packets.Subscription{Filter: ask})
	}
	return l.send(encoded(pk, (*packets.Packet).UnsubscribeEncode))
}

func (in *inbound) answered(pk *packets.Packet) {
	for i, ask := range in.b.Plan.Asks {
		var problem error
		switch {
		case i >= len(pk.ReasonCodes):
			problem = errors.New("it gave no answer")
		case pk.ReasonCodes[i] >= firstFailure:
			problem = errors.New(describe(pk.ReasonCodes[i], pk.Properties.ReasonString))
		case pk.ReasonCodes[i] == 0:
			problem = errors.New("it grants only QoS 0, at which messages can be lost")
		default:
			continue
		}
		in.b.Meter.Fail(remote.Inbound, fmt.Errorf("the other broker refused the subscription %.200q: %w", ask, problem))
		in.link.workers.Go(func() { // somebody may grant the right meanwhile
			if sleep(in.link.alive, in.link.keepAlive); in.link.err() == nil {
				in.subscribe()
			}
		})
		return
	}
	in.b.subscribed.Store(true)
	in.b.Meter.Clear(remote.Inbound)
}

func (in *inbound) arrived(pk *packets.Packet, oversized bool) {
	if pk.FixedHeader.Qos > 1 {
		in.link.fail(errors.New("the other broker sent a message at QoS 2, though the bridge asked for QoS 1"))
		return
	}
	pub := &gateway.Publication{Ref: uint32(pk.PacketID), Unheard: pk.FixedHeader.Qos == 0, Weight: pk.FixedHeader.Remaining}
	m := &message.Message{Topic: pk.TopicName, Payload: pk.Payload, QoS: pk.FixedHeader.Qos, Retain: pk.FixedHeader.Retain}
	_ = props.Set(m, &pk.Properties) // elsewhere, a name such as priority may mean something else
	m.DedupID = ""                   // the ids of two publishers there would pass for one's here
	topic, wanted := in.b.Plan.LocalTopic(m.Topic)
	trail, fresh := in.way.cross(m, topic)
	switch {
	case !wanted: // it is acknowledged in its turn, with no message
	case !fresh:
		in.b.Meter.Looped.Add(1)
	case oversized:
		pub.Message, pub.Err = &message.Message{Topic: strings.Clone(topic)}, message.Errorf(message.TooLarge, "it is larger than --max-message-size")
	default:
		m.Properties = slices.DeleteFunc(m.Properties, func(p message.Property) bool { return p.Name == trailProperty })
		m.Topic, m.Properties = topic, append(m.Properties, message.Property{Name: trailProperty, Value: trail})
		pub.Message = m
	}
	in.gathered = append(in.gathered, pub)
}

// submit publishes what has gathered, and waits until there is room for more.
func (in *inbound) submit() error {
	if len(in.gathered) == 0 {
		return nil
	}
	in.mu.Lock()
	in.underWay += len(in.gathered)
	for _, pub := range in.gathered {
		in.bytes += pub.Weight
	}
	in.mu.Unlock()
	if err := in.publish(); err != nil {
		return err
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	for !in.finishing && (in.underWay+in.ackCount > inboundWindow || in.bytes > inboundBytes) {
		in.room.Wait()
	}
	return nil
}

func (in *inbound) publish() (err error) {
	in.taking.Lock()
	defer in.taking.Unlock()
	if !in.finished {
		err = in.publisher.Publish(in.gathered)
	}
	clear(in.gathered)
	in.gathered = in.gathered[:0]
	return err
}

// published runs under the rules of [gateway.Caller.NewPublisher].
func (in *inbound) published(done []*gateway.Publication) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.underWay -= len(done)
	for _, pub := range done {
		in.bytes -= pub.Weight
		in.answer(pub)
	}
	in.room.Signal()
	notify(in.wake)
}

func (in *inbound) answer(pub *gateway.Publication) {
	code := byte(0)
	switch {
	case pub.Err == nil && pub.Message != nil:
		in.b.Meter.Received.Add(1)
	case pub.Err == nil:
	case in.finishing || in.unanswering || message.CodeOf(pub.Err) == message.Unavailable:
		in.unanswering = true // so that the other broker sends it again, with all that follows
		if !in.finishing {
			in.link.fail(pub.Err)
		}
	default:
		code = unusable
		in.b.Meter.Drop(fmt.Sprintf("a message that came in on %.200q was dropped: %v", pub.Message.Topic, pub.Err))
	}
	if pub.Unheard || in.unanswering {
		return
	}
	in.ackCount++
	if code != 0 && in.link.version == level5 {
		in.acks = append(binary.BigEndian.AppendUint16(append(in.acks, packets.Puback<<4, 3), uint16(pub.Ref)), code)
	} else {
		in.acks = binary.BigEndian.AppendUint16(append(in.acks, packets.Puback<<4, 2), uint16(pub.Ref))
	}
}

func (in *inbound) acknowledge() {
	for {
		select {
		case <-in.link.alive.Done():
			return
		case <-in.wake:
			in.writeAcks()
		}
	}
}

func (in *inbound) writeAcks() {
	in.acking.Lock()
	defer in.acking.Unlock()
	in.mu.Lock()
	acks := in.acks
	in.acks, in.ackCount = nil, 0
	in.room.Signal()
	in.mu.Unlock()
	if len(acks) > 0 {
		in.link.write(acks)
	}
}

func (in *inbound) stopWaiting() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.finishing = true
	in.room.Signal()
}

// finish takes no more, and acknowledges what is under way once it is stored.
func (in *inbound) finish() {
	in.taking.Lock()
	in.finished = true
	in.taking.Unlock()
	in.stopWaiting()
	in.publisher.Drain()
	in.writeAcks()
}
