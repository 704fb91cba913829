package mqtt

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/mochi-mqtt/server/v2/packets"
)

const (
	// maxHeaderBytes bounds a packet's properties, and maxControlBytes any packet but PUBLISH.
	maxHeaderBytes  = 256 << 10
	maxControlBytes = 1 << 20
	// bridgeFlag is set in the protocol level by Mosquitto's bridges.
	bridgeFlag = 0x80
	dupFlag    = 0x08
)

// decode fills pk from a frame, for a client of an MQTT version, which is 0 before
// its CONNECT. mochi's codec does the work; what is added here is what it lets pass,
// or panics on. Only an ack's reason string still points into the frame afterwards.
func decode(pk *packets.Packet, f frame, version byte) (err error) {
	defer func() {
		if recover() != nil {
			err = errTruncated
		}
	}()
	*pk = packets.Packet{ProtocolVersion: version}
	if kind := f.first >> 4; version == 3 && (kind == packets.Pubrel || kind == packets.Subscribe || kind == packets.Unsubscribe) {
		f.first &^= dupFlag // MQTT 3.1 sets it on these too
	}
	if err := pk.FixedHeader.Decode(f.first); err != nil {
		return malformed("%v", err)
	}
	if pk.FixedHeader.Remaining = len(f.body); pk.FixedHeader.Type != packets.Publish && len(f.body) > maxControlBytes {
		return because(packets.ErrPacketTooLarge, "only a PUBLISH may have more than %d bytes", maxControlBytes)
	}
	switch pk.FixedHeader.Type {
	case packets.Publish:
		return decodePublish(pk, f.keep())
	case packets.Puback, packets.Pubrec, packets.Pubrel, packets.Pubcomp:
		if err := checkEnding(f.body, 2, version); err != nil {
			return err
		}
		return pk.PubackDecode(f.body) // the four have one form
	case packets.Connect:
		if version != 0 {
			return violation("a second CONNECT") // [MQTT-3.1.0-2]
		}
		return decodeConnect(pk, f.keep())
	case packets.Subscribe, packets.Unsubscribe:
		return decodeFilters(pk, f.keep())
	case packets.Disconnect:
		if err := checkEnding(f.body, 0, version); err != nil {
			return err
		}
		if len(f.body) > 0 {
			pk.ReasonCode = f.body[0] // the codec misses a reason that nothing follows
		}
		return pk.DisconnectDecode(f.keep())
	case packets.Pingreq:
		return checkEnding(f.body, 0, 4)
	}
	return violation("a client may not send packets of type %d here", pk.FixedHeader.Type)
}

// checkEnding checks that after so many bytes comes at most, in MQTT 5, a reason code and properties.
func checkEnding(body []byte, end int, version byte) (err error) {
	if version == 5 && len(body) > end {
		if end++; len(body) > end {
			end, err = skipProperties(body, end, version)
		}
	}
	if err == nil && end != len(body) {
		return malformed("a packet has %d bytes where %d belong", len(body), end)
	}
	return err
}

// skipText returns where the string or binary data at an offset ends, which may be past the body.
func skipText(body []byte, at int) int {
	if at+2 > len(body) {
		return at + 2
	}
	return at + 2 + int(binary.BigEndian.Uint16(body[at:]))
}

// skipProperties checks the properties at an offset, and returns where they end.
func skipProperties(body []byte, at int, version byte) (end int, err error) {
	if at > len(body) {
		return 0, errTruncated
	}
	if version != 5 {
		return at, nil
	}
	length, width, err := readVarint(body[at:])
	at += width
	switch end = at + length; {
	case err != nil:
		return 0, err
	case end > len(body):
		return 0, errTruncated
	case length > maxHeaderBytes:
		return 0, because(packets.ErrPacketTooLarge, "the properties have %d bytes, and the limit is %d", length, maxHeaderBytes)
	}
	for seen := uint64(0); at < end; {
		id := body[at]
		size, err := checkProperty(id, body[at+1:end])
		if err != nil {
			return 0, err
		}
		if seen&(1<<id) != 0 && id != packets.PropUser {
			return 0, violation("property %d is repeated", id)
		}
		seen, at = seen|1<<id, at+1+size
	}
	return end, nil
}

// checkProperty returns the size of the value that rest starts with.
func checkProperty(id byte, rest []byte) (size int, err error) {
	flag, positive := false, false
	switch id {
	case packets.PropPayloadFormat, packets.PropRequestProblemInfo, packets.PropRequestResponseInfo:
		size, flag = 1, true
	case packets.PropReceiveMaximum, packets.PropTopicAliasMaximum, packets.PropTopicAlias:
		size, positive = 2, id == packets.PropReceiveMaximum
	case packets.PropMessageExpiryInterval, packets.PropSessionExpiryInterval, packets.PropWillDelayInterval, packets.PropMaximumPacketSize:
		size, positive = 4, id == packets.PropMaximumPacketSize
	case packets.PropSubscriptionIdentifier:
		_, size, err = readVarint(rest)
		positive = true
	case packets.PropUser:
		size = skipText(rest, skipText(rest, 0))
	case packets.PropContentType, packets.PropResponseTopic, packets.PropCorrelationData, packets.PropReasonString,
		packets.PropAuthenticationMethod, packets.PropAuthenticationData, packets.PropServerReference:
		size = skipText(rest, 0)
	default:
		err = malformed("a client may not send property %d", id)
	}
	switch {
	case err != nil:
		return 0, err
	case size > len(rest):
		return 0, errTruncated
	case flag && rest[0] > 1, positive && !slices.ContainsFunc(rest[:size], func(b byte) bool { return b != 0 }):
		return 0, violation("property %d has a value that is not allowed", id)
	}
	return size, nil
}

func decodePublish(pk *packets.Packet, body []byte) error {
	at := skipText(body, 0)
	if pk.FixedHeader.Qos > 0 {
		at += 2
	}
	if _, err := skipProperties(body, at, pk.ProtocolVersion); err != nil {
		return err
	}
	if err := pk.PublishDecode(body); err != nil {
		return err
	}
	if code := pk.PublishValidate(topicAliasMaximum); code.Code != 0 {
		return code
	}
	return nil
}

func decodeFilters(pk *packets.Packet, body []byte) error {
	at, err := skipProperties(body, 2, pk.ProtocolVersion)
	if err != nil {
		return err
	}
	if pk.FixedHeader.Type == packets.Unsubscribe {
		err = pk.UnsubscribeDecode(body)
	} else if err = pk.SubscribeDecode(body); err == nil {
		for _, f := range pk.Filters {
			if at = skipText(body, at) + 1; body[at-1]&0xC0 != 0 {
				return malformed("a subscription has reserved options") // [MQTT-3.8.3-5]
			}
			if f.RetainHandling > 2 {
				return violation("a subscription has Retain Handling 3")
			}
		}
	}
	if err == nil && (pk.PacketID == 0 || len(pk.Filters) == 0) {
		return violation("a packet lacks its packet id or filters") // [MQTT-2.2.1-3] [MQTT-3.8.3-2] [MQTT-3.10.3-2]
	}
	return err
}

// decodeConnect sets the protocol version as soon as it knows one to answer
// in. A bridge's keeps its flag.
func decodeConnect(pk *packets.Packet, body []byte) error {
	at := skipText(body, 0)
	if at+4 > len(body) {
		return errTruncated
	}
	name, level, flags := body[2:at], body[at], body[at+1]
	if !bytes.Equal(name, []byte("MQTT")) && !bytes.Equal(name, []byte("MQIsdp")) {
		return violation("the client does not speak MQTT") // [MQTT-3.1.2-1]
	}
	version := level &^ bridgeFlag
	if version < 3 || version > 5 || level == 5|bridgeFlag || (version == 3) != (len(name) > 4) {
		pk.ProtocolVersion = 4
		return because(packets.ErrUnsupportedProtocolVersion, "protocol level %d is not 3.1, 3.1.1 or 5", level) // [MQTT-3.1.2-2]
	}
	const will, password, user = 0x04, 0x40, 0x80
	pk.ProtocolVersion = level
	at, err := skipProperties(body, at+4, version)
	if at = skipText(body, at); err == nil && flags&will != 0 {
		at, err = skipProperties(body, at, version)
		at = skipText(body, skipText(body, at))
	}
	for _, field := range []byte{user, password} {
		if flags&field != 0 {
			at = skipText(body, at)
		}
	}
	if err == nil {
		err = checkEnding(body, at, 4)
	}
	if err == nil {
		err = pk.ConnectDecode(body)
	}
	// The codec's own check refuses an empty password or will, and bridges.
	switch c := &pk.Connect; {
	case errors.Is(err, packets.ErrClientIdentifierNotValid): // that code is for a well-formed id [MQTT-3.1.3-4]
		return malformed("the client id is not UTF-8 without NUL")
	case err != nil:
		return err
	case pk.ReservedBit != 0: // [MQTT-3.1.2-3]
		return malformed("the reserved connect flag is set")
	case c.WillQos > 2, !c.WillFlag && (c.WillQos > 0 || c.WillRetain): // [MQTT-3.1.2-11] [MQTT-3.1.2-12] [MQTT-3.1.2-13]
		return malformed("the will's flags are not allowed")
	case !utf8.Valid(c.Username), bytes.IndexByte(c.Username, 0) >= 0: // [MQTT-3.1.3-12]
		return malformed("the user name is not UTF-8 without NUL")
	case version == 4 && c.PasswordFlag && !c.UsernameFlag:
		return malformed("a password needs a user name")
	case version < 5 && c.WillFlag && (c.WillTopic == "" || strings.ContainsAny(c.WillTopic, "+#")): // only MQTT 5 has a code for it
		return malformed("the will's topic is empty, or holds + or #")
	}
	return nil
}
