package mqtt

import (
	"bytes"
	"crypto/rand"
	"errors"
	"log/slog"
	"math"
	"strings"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/ingress"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/mqtt/props"
)

const (
	// maxConnectBytes has room for each of CONNECT's five texts at its longest.
	maxConnectBytes = 384 << 10
	// largestPacket is what a remaining length can express, and its header.
	largestPacket = 1<<28 - 1 + 5
	// receiveMaximum is how many publishes an MQTT 5 client may have unanswered.
	receiveMaximum = 4096
	// topicAliasMaximum is how many aliases are kept in each direction.
	topicAliasMaximum = 128
)

var versionNames = map[byte]string{3: "3.1", 4: "3.1.1", 5: "5"}

// greet serves a connection up to its CONNACK.
func (c *conn) greet() {
	if c.address == "" {
		c.address = c.socket.RemoteAddr().String() // this waits for a PROXY header
	}
	pk := new(packets.Packet)
	err := c.awaitConnect(pk)
	if err == nil {
		err = ingress.Refusal(c.socket)
	}
	c.version, c.bridge = pk.ProtocolVersion&^bridgeFlag, pk.ProtocolVersion&bridgeFlag != 0
	if most := pk.Properties.MaximumPacketSize; most != 0 { // it holds for a refusal too [MQTT-3.2.2-19]
		c.maxPacket = int(min(most, largestPacket))
	}
	if err == nil {
		err = c.connect(pk)
	}
	if err == nil {
		c.beginReading()
		return
	}
	if errors.Is(err, errLost) {
		c.log(slog.LevelDebug, "a connection ended before its CONNECT", "reason", err)
	} else {
		c.log(slog.LevelWarn, "an MQTT connection was refused", "user", access.Loggable(string(pk.Connect.Username)), "reason", err)
	}
	code := codesOf(err).connack
	if c.version != 5 {
		code = oldConnackCodes[code]
	}
	if c.version != 0 && code != 0 {
		c.answer(&packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Connack}, ReasonCode: code}, (*packets.Packet).ConnackEncode, err)
	}
	c.hangUp()
}

// awaitConnect does not note that it has heard from the client, so a trickle of bytes buys no time.
func (c *conn) awaitConnect(pk *packets.Packet) error {
	for {
		if err := c.framer.fill(); err != nil {
			return errors.Join(errLost, err)
		}
		if data := c.framer.data; len(data) > 0 && data[0] != packets.Connect<<4 {
			return violation("the first packet is not a CONNECT; check that the client uses this listener's kind: TCP, TLS or WebSocket") // [MQTT-3.1.0-1]
		}
		f, ok, err := c.framer.next()
		if err != nil {
			return err
		}
		if ok {
			c.patience.Store(0)
			return decode(pk, f, 0)
		}
	}
}

func sessionExpiry(seconds uint32) time.Duration {
	if seconds == math.MaxUint32 {
		return gateway.Forever
	}
	return time.Duration(seconds) * time.Second
}

func (c *conn) connect(pk *packets.Packet) error {
	params, asked := &pk.Connect, &pk.Properties
	c.id, c.terse = strings.Clone(params.ClientIdentifier), asked.RequestProblemInfoFlag && asked.RequestProblemInfo == 0
	if c.window = maxWindow; asked.ReceiveMaximum != 0 {
		c.window = min(c.window, int(asked.ReceiveMaximum))
	}
	c.framer.claim.Budget = c.claim.Budget
	c.aliasRoom = int(min(asked.TopicAliasMaximum, topicAliasMaximum))
	c.framer.limit = int(min(c.server.gateway.MaxMessageSize()+maxHeaderBytes, largestPacket))

	ack := &packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Connack}, Properties: packets.Properties{
		ReceiveMaximum: receiveMaximum, TopicAliasMaximum: topicAliasMaximum, MaximumPacketSize: uint32(min(c.framer.limit, 1<<28-1)),
	}}
	switch {
	case asked.AuthenticationMethod != "":
		return because(packets.ErrBadAuthenticationMethod, "log in with a user name and password") // [MQTT-4.12.0-1]
	case asked.AuthenticationData != nil:
		return violation("authentication data needs a method")
	case c.id == "" && c.version < 5 && !params.Clean:
		return because(packets.ErrClientIdentifierNotValid, "a persistent session needs a client id")
	case c.id == "":
		c.id = "auto-" + rand.Text()[:18]
		ack.Properties.AssignedClientID = c.id // [MQTT-3.2.2-16]
	}
	keepAlive := time.Duration(params.Keepalive) * time.Second
	if most := c.server.options.MaxKeepAlive; c.version == 5 && most != 0 && (keepAlive == 0 || keepAlive > most) {
		keepAlive = most
		ack.Properties.ServerKeepAlive, ack.Properties.ServerKeepAliveFlag = uint16(most/time.Second), true
	}
	if err := c.checkConnack(ack); err != nil {
		return err
	}
	if err := c.claimSession(pk); err != nil {
		return err
	}
	c.heard.Store(c.server.clock.Load())
	c.patience.Store(int64(keepAlive * 3 / 2))
	if c.linked {
		ack.Properties.User = []packets.UserProperty{{Key: props.Site, Val: c.client.Site()}}
	}
	ack.SessionPresent = c.client.Resumed && c.version > 3 // MQTT 3.1 reserves the byte
	c.answer(ack, (*packets.Packet).ConnackEncode, nil)
	c.resumeExchanges(pk)
	c.pause(false)
	return nil
}

// checkConnack refuses a client that could not be told of its success [MQTT-3.1.2-24].
func (c *conn) checkConnack(ack *packets.Packet) error {
	var encoded bytes.Buffer
	ack.ProtocolVersion = c.version
	if _ = ack.ConnackEncode(&encoded); encoded.Len() > c.maxPacket {
		return because(packets.ErrImplementationSpecificError, "the CONNACK has %d bytes; raise the client's Maximum Packet Size", encoded.Len())
	}
	return nil
}

func (c *conn) claimSession(pk *packets.Packet) error {
	params := &pk.Connect
	request := gateway.Connection{
		Clean: params.Clean, Expiry: sessionExpiry(pk.Properties.SessionExpiryInterval), Window: c.window,
		Manner: gateway.Connected, Done: c.published, Protocol: versionNames[c.version], Address: c.address,
	}
	if c.version < 5 {
		if request.Manner = gateway.Unrefusable; !params.Clean {
			request.Expiry = gateway.Forever
		}
	}
	if c.linked = props.User(&pk.Properties, props.Site) != ""; c.linked {
		request.Manner = gateway.Patient
	}
	if params.WillFlag {
		m := &message.Message{Topic: params.WillTopic, Payload: params.WillPayload, QoS: params.WillQos, Retain: params.WillRetain}
		if err := errors.Join(checkResponseTopic(&params.WillProperties), props.Set(m, &params.WillProperties)); err != nil {
			return err
		}
		request.Will = &gateway.Will{Message: m, Delay: time.Duration(params.WillProperties.WillDelayInterval) * time.Second}
	}
	credentials := gateway.Credentials{User: string(params.Username), Password: string(params.Password), Client: c.id, Address: request.Address}
	if c.secure != nil {
		credentials.TLS = new(c.secure.ConnectionState())
	}
	caller, err := c.server.gateway.Login(c.server.ctx, credentials)
	if err != nil {
		return err
	}
	if c.client, err = caller.Connect(request, c); err != nil {
		return err
	}
	c.farewell.Expiry = request.Expiry
	c.unwatch = caller.Watch(func(reason error) { c.End(loggedOut(reason)) })
	return nil
}

// loggedOut keeps the details of a spool's failure from clients.
func loggedOut(cause error) error {
	if message.CodeOf(cause) != message.Internal {
		return cause
	}
	return message.Errorf(message.Unavailable, "the spool is unavailable; connect again shortly")
}

// resumeExchanges takes up the session's QoS 2 exchanges, and repeats their PUBRELs [MQTT-4.4.0-1].
func (c *conn) resumeExchanges(scratch *packets.Packet) {
	c.sending.Lock()
	defer c.sending.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, mark := range c.client.Marks() {
		if id := uint16(mark); mark&gateway.Outbound == 0 {
			c.setReceived(id, true)
		} else {
			c.launch(id, flight{awaits: packets.Pubcomp})
			c.appendAck(scratch, packets.Pubrel, id, 0, nil)
		}
	}
}
