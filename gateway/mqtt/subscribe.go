package mqtt

import (
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway"
)

// yieldToSubscribers lets a SUBSCRIBE that arrived just before a lone publish,
// on another connection, take effect first. MQTT does not promise that, but
// brokers with one thread do it, and programs that do not wait for SUBACK rely on it.
func (s *Server) yieldToSubscribers() {
	runtime.Gosched() // of the readers that one poll wakes, the last runs first
	if s.subscribing.Load() > 0 {
		time.Sleep(time.Millisecond)
	}
}

// handleFilters serves a SUBSCRIBE or UNSUBSCRIBE. Deliveries pause meanwhile,
// so that none overtakes the answer.
func (c *conn) handleFilters(pk *packets.Packet) error {
	c.pause(true)
	defer c.pause(false)
	if pk.FixedHeader.Type == packets.Subscribe {
		return c.subscribe(pk)
	}
	return c.unsubscribe(pk)
}

func (c *conn) subscribe(pk *packets.Packet) error {
	requests, selector := make([]gateway.Subscription, len(pk.Filters)), ""
	for _, property := range pk.Properties.User {
		if strings.EqualFold(property.Key, "selector") {
			selector = property.Val
		}
	}
	for i, f := range pk.Filters {
		if f.NoLocal && strings.HasPrefix(f.Filter, gateway.SharePrefix) {
			return violation("a shared subscription cannot be No Local") // [MQTT-3.8.3-4]
		}
		// A bridge would loop without the first, and lose retain flags without the second.
		requests[i] = gateway.Subscription{
			Filter: f.Filter, QoS: f.Qos, NoLocal: f.NoLocal || c.bridge, KeepRetain: f.RetainAsPublished || c.bridge,
			Retained: gateway.RetainHandling(f.RetainHandling), ID: f.Identifier, Selector: selector,
		}
		if slices.Contains(c.server.options.DenyFilters, f.Filter) {
			requests[i].Err = because(packets.ErrUnspecifiedError, "this server is set to deny the filter %q", f.Filter)
		}
	}
	if err := c.client.Subscribe(requests); err != nil {
		return err
	}
	ack := &packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Suback}, PacketID: pk.PacketID}
	var refusal error
	for _, r := range requests {
		code := r.QoS
		if r.Err != nil {
			c.log(slog.LevelWarn, "a subscription was refused", "filter", r.Filter[:min(len(r.Filter), 200)], "reason", r.Err)
			if refusal, code = r.Err, packets.ErrUnspecifiedError.Code; c.version == 5 {
				code = codesOf(r.Err).suback
			}
		}
		ack.ReasonCodes = append(ack.ReasonCodes, code)
	}
	c.answer(ack, (*packets.Packet).SubackEncode, refusal)
	return nil
}

func (c *conn) unsubscribe(pk *packets.Packet) error {
	filters := make([]string, len(pk.Filters))
	for i, f := range pk.Filters {
		filters[i] = f.Filter
	}
	existed, err := c.client.Unsubscribe(filters)
	if err != nil {
		return err
	}
	ack := &packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Unsuback}, PacketID: pk.PacketID, ReasonCodes: make([]byte, len(filters))}
	for i := range existed {
		if !existed[i] {
			ack.ReasonCodes[i] = packets.CodeNoSubscriptionExisted.Code
		}
	}
	c.answer(ack, (*packets.Packet).UnsubackEncode, nil)
	return nil
}
