package mqtt

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/outbox"
	"github.com/sluice/sluice/gateway/queue"
)

// A persistent session's messages take the packet ids up to sessionIDs, by
// their place in its queue, so that a resend has the same id even after a
// restart [MQTT-4.4.0-1]. All others take those above, in turn.
const (
	sessionIDs = 1 << 15
	maxWindow  = 1<<16 - 1 - sessionIDs
)

// flight is a delivery that awaits the client's answer.
type flight struct {
	receipt queue.Receipt
	from    outbox.Origin
	// awaits is the type of that answer.
	awaits byte
}

// flights is the state of the deliveries to one client.
type flights struct {
	open   map[uint16]flight
	window int
	lastID uint16
	// paused stops deliveries, and starved says that they wait for an answer.
	paused, starved bool
	// stalled were taken from the outbox, and wait for the first one's packet id.
	stalled []outbox.Item
	// named holds the aliases given to topics, which may be aliasRoom.
	named     map[string]uint16
	aliasRoom int
	// oversizedUntil is when, by the server's clock, a message that is too large may be logged again.
	oversizedUntil int64
}

// idFor returns false if the item must wait.
func (f *flights) idFor(item *outbox.Item) (uint16, bool) {
	if item.From == outbox.Session {
		id := 1 + (item.Delivery.Ordinal-1)%sessionIDs
		// Only QoS 2 relies on the id to recognise a resend.
		if _, taken := f.open[id]; !taken || item.QoS == 2 {
			return id, !taken
		}
	}
	if f.lastID == 0 { // so that a late ack from the client's last connection is unlikely to fit
		f.lastID = sessionIDs + rand.N[uint16](maxWindow)
	}
	for {
		f.lastID = max(f.lastID+1, sessionIDs+1)
		if _, taken := f.open[f.lastID]; !taken {
			return f.lastID, true
		}
	}
}

func (f *flights) launch(id uint16, what flight) {
	if f.open == nil {
		f.open = map[uint16]flight{}
	}
	f.open[id] = what
}

// pause stops or resumes deliveries. Once it has stopped them, the writer takes no more from the outbox.
func (c *conn) pause(paused bool) {
	c.sending.Lock()
	c.paused = paused
	if c.sending.Unlock(); !paused {
		c.Wake()
	}
}

// shrink frees what a connection that has gone quiet needed while it was busy.
func (c *conn) shrink() {
	c.sending.Lock()
	defer c.sending.Unlock()
	if len(c.open) == 0 {
		c.open = nil
	}
}

// Unsettled implements [gateway.Peer].
func (c *conn) Unsettled() map[queue.ConsumerID]bool {
	c.sending.Lock()
	defer c.sending.Unlock()
	consumers := map[queue.ConsumerID]bool{}
	for _, f := range c.open {
		consumers[f.receipt.Consumer] = true
	}
	for _, item := range c.stalled {
		if item.Delivery != nil {
			consumers[item.Delivery.Receipt.Consumer] = true
		}
	}
	return consumers
}

// handleAck serves PUBACK, PUBREC and PUBCOMP. One that fits no delivery is
// let pass, since clients that ack late do so across connections.
func (c *conn) handleAck(b *burst) {
	pk := &b.packet
	kind, id, failed := pk.FixedHeader.Type, pk.PacketID, pk.ReasonCode >= packets.ErrUnspecifiedError.Code
	c.sending.Lock()
	defer c.sending.Unlock()
	f := c.open[id]
	switch {
	case f.awaits == 0 && id <= sessionIDs && c.client.Resumed:
		// The message may still be sent again, and after a PUBREL the client would take it for a new one.
		return
	case kind == packets.Pubrec && !failed:
		release := newPublication(ref(packets.Pubrel, id, 0))
		if b.notes = append(b.notes, release); f.awaits == packets.Pubrec {
			c.open[id] = flight{awaits: packets.Pubcomp}
			release.SetMark(gateway.Outbound|gateway.Mark(id), true, new(f.receipt))
		} else if f.awaits != packets.Pubcomp {
			release.Ref = ref(packets.Pubrel, id, packets.ErrPacketIdentifierNotFound.Code)
		}
		return
	case kind != f.awaits:
		return
	case kind == packets.Pubcomp:
		done := newPublication(0)
		done.SetMark(gateway.Outbound|gateway.Mark(id), false, nil)
		b.notes = append(b.notes, done)
	case f.from != outbox.Live:
		b.settlements = append(b.settlements, settlement(f, pk))
	}
	delete(c.open, id)
	b.landed, c.starved = b.landed || c.starved, false
}

func settlement(f flight, ack *packets.Packet) queue.Settlement {
	s := queue.Settlement{Receipt: f.receipt, Outcome: queue.Ack}
	if ack.ReasonCode < packets.ErrUnspecifiedError.Code {
		return s
	}
	// Only a named queue tries again [MQTT-4.4.0-2] [MQTT-4.8.2-6].
	if s.Outcome = queue.Reject; f.from == outbox.Named && ack.ReasonCode != packets.ErrPayloadFormatInvalid.Code {
		s.Outcome = queue.Fail
	}
	s.Reason = cmp.Or(strings.Clone(ack.Properties.ReasonString), fmt.Sprintf("the consumer answered with reason code 0x%02X", ack.ReasonCode))
	return s
}
