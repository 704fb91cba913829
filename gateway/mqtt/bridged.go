package mqtt

import (
	"fmt"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/mqtt/props"
)

// handleUpdate serves another Sluice that mirrors a queue here. Its updates are
// large and few, so the reader itself waits until each is stored.
func (c *conn) handleUpdate(queue string, pk *packets.Packet) error {
	if pk.FixedHeader.Qos != 1 {
		return violation("an update for a standby must have QoS 1")
	}
	progress, err := c.client.Follow(queue, pk.Payload)
	ack := &packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Puback}, PacketID: pk.PacketID}
	if err != nil {
		ack.ReasonCode = codesOf(err).puback
	} else {
		ack.Properties.ReasonString = fmt.Sprintf(props.Progress, progress.Newest, progress.Depth)
	}
	c.heard.Store(c.server.clock.Load()) // this wait was not the client's doing
	c.answer(ack, (*packets.Packet).PubackEncode, err)
	return nil
}

// isPassing reports whether a refusal is no verdict on its message, which a bridge would take it for.
func (c *conn) isPassing(refusal error) bool {
	return message.CodeOf(refusal) == message.RateLimited || c.reason != nil || c.client.LoggedOut()
}
