package mqtt

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
	"github.com/sluice/sluice/gateway/mqtt/props"
	"github.com/sluice/sluice/gateway/outbox"
)

func seeds(f *testing.F) (all [][]byte) {
	for _, test := range violations {
		all = append(all, []byte(test.raw))
	}
	filters := func(pk *packet) { pk.Filters = packets.Subscriptions{{Filter: "a/#", Qos: 1}, {Filter: "b"}} }
	for _, version := range []byte{3, 4, 5} {
		pks := []*packet{
			mqtttest.Hello(version, "id", persistent, mqtttest.Will("w", "", 1), mqtttest.Login("u", "p"), window(3)),
			new(client).Message("t", strings.Repeat("x", 500), 2, ttl(1), mqtttest.Property("a", "b")),
			mqtttest.New(packets.Subscribe, 1, filters, subscriptionID(300)), mqtttest.New(packets.Unsubscribe, 1, filters),
			mqtttest.New(packets.Puback, 1, reason(0x80), mqtttest.Property("a", "b")), mqtttest.New(packets.Disconnect, 0, mqtttest.Expiry(1)),
		}
		all = append(all, mqtttest.Encode(f, version, pks...))
		for _, pk := range pks {
			all = append(all, mqtttest.Encode(f, version, pk))
		}
	}
	return all
}

// frames returns the packets of a stream, encoded again.
func frames(t *testing.T, from io.Reader, limit int) []byte {
	var out bytes.Buffer
	f := &framer{from: from, limit: limit}
	defer f.release()
	for f.fill() == nil {
		if received := len(f.big); cap(f.big) > 4*received+readBytes {
			t.Fatalf("%d bytes are held for %d that arrived", cap(f.big), received)
		}
		for {
			next, ok, err := f.next()
			if err != nil {
				return out.Bytes()
			}
			if !ok {
				break
			}
			start := out.Len()
			(&packets.FixedHeader{Remaining: len(next.body)}).Encode(&out)
			out.Bytes()[start] = next.first
			if out.Write(next.body); out.Len()-start > limit {
				t.Fatalf("a packet of %d bytes passed", out.Len()-start)
			}
		}
	}
	return out.Bytes()
}

// However a stream is cut into reads, its packets are the same, and are its own bytes.
func FuzzFraming(f *testing.F) {
	for _, seed := range seeds(f) {
		f.Add(seed, uint32(0))
	}
	f.Add([]byte{0x30, 0x80, 0x80, 0x04}, uint32(readBytes+2))
	f.Add([]byte{0x30, 0xFF, 0xFF, 0x3E}, uint32(100))
	f.Fuzz(func(t *testing.T, stream []byte, padding uint32) {
		const limit = 1 << 20
		stream = append(bytes.Clone(stream), make([]byte, padding%(2*readBytes))...)
		whole := frames(t, bytes.NewReader(stream), limit)
		if !bytes.HasPrefix(stream, whole) {
			t.Fatalf("the packets %x are not the stream's", whole)
		}
		for _, cut := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader} {
			if pieces := frames(t, cut(bytes.NewReader(stream)), limit); !bytes.Equal(pieces, whole) {
				t.Fatalf("in pieces the packets are %x, and whole %x", pieces, whole)
			}
		}
	})
}

// Nothing makes the decoder panic, and what it accepts outlives the read buffer.
func FuzzDecode(f *testing.F) {
	for _, seed := range seeds(f) {
		_, width, _ := readVarint(seed[1:])
		f.Add(seed[0], seed[1+width:], true)
		f.Add(seed[0], seed[1+width:], false)
	}
	f.Fuzz(func(t *testing.T, first byte, body []byte, modern bool) {
		version := byte(4)
		if modern {
			version = 5
		}
		if first>>4 == packets.Connect {
			version = 0
		}
		var pk, again packet
		buffer := bytes.Clone(body)
		if err := decode(&pk, frame{first: first, body: buffer}, version); err != nil {
			if code := codesOf(err).disconnect; code <= 0x80 {
				t.Fatalf("%v has the reason code 0x%02X", err, code)
			}
			return
		}
		if kind := pk.FixedHeader.Type; kind < packets.Puback || kind > packets.Pubcomp {
			clear(buffer)
		}
		must(t, decode(&again, frame{first: first, body: body}, version))
		equal(t, "the packet", pk, again)
	})
}

// A delivery is, byte for byte, what mochi's encoder makes of it.
func FuzzPublishEncoding(f *testing.F) {
	f.Add("t", "", "", uint32(0), uint32(0), byte(0), false)
	f.Add("a/ü", strings.Repeat("x", 200), "text", uint32(9), uint32(300), byte(2), true)
	f.Add("t", strings.Repeat("x", spliceBytes), strings.Repeat("y", 130), uint32(1), uint32(1<<28-1), byte(1), true)
	f.Fuzz(func(t *testing.T, topic, payload, text string, seconds, id uint32, qos byte, modern bool) {
		if text = strings.NewReplacer("+", "", "#", "").Replace(props.WellFormed(text)); len(topic)+len(text) > 65535 {
			return
		}
		c := &conn{version: 4, maxPacket: largestPacket}
		if qos, id = qos%3, id%(1<<28); modern {
			c.version = 5
		}
		m := &message.Message{
			Topic: topic, Payload: []byte(payload), Text: true, ContentType: text, ResponseTopic: text,
			CorrelationData: []byte(text), Properties: []message.Property{{Name: "n", Value: text}},
		}
		b, got := &batch{}, &bytes.Buffer{}
		c.appendPublish(b, &outbox.Item{Message: m, QoS: qos, Retain: true, Terms: outbox.NewTerms(qos, false, false, int(id))}, 1, seconds)
		must(t, b.writeTo(got))
		want := new(client).Message(topic, payload, qos, retain, ttl(seconds), subscriptionID(int(id)), mqtttest.Property("n", text), func(pk *packet) {
			p := &pk.Properties
			p.PayloadFormat, p.PayloadFormatFlag, p.ContentType, p.ResponseTopic, p.CorrelationData = 1, true, text, text, []byte(text)
		})
		equal(t, "the bytes", got.Bytes(), mqtttest.Encode(t, c.version, want))
	})
}

// BenchmarkPublishEncoding shows why deliveries do not go through mochi's encoder.
func BenchmarkPublishEncoding(b *testing.B) {
	m := &message.Message{Topic: "bench/1/data", Payload: make([]byte, 256)}
	b.Run("own", func(b *testing.B) {
		c, out, item := &conn{version: 5, maxPacket: largestPacket}, &batch{}, &outbox.Item{Message: m, QoS: 1, Terms: outbox.NewTerms(1, false, false, 0)}
		for b.Loop() {
			out.encoded = out.encoded[:0]
			c.appendPublish(out, item, 1, 0)
		}
	})
	b.Run("mochi", func(b *testing.B) {
		var out bytes.Buffer
		pk := new(client).Message(m.Topic, string(m.Payload), 1)
		for pk.ProtocolVersion = 5; b.Loop(); out.Reset() {
			must(b, pk.PublishEncode(&out))
		}
	})
}
