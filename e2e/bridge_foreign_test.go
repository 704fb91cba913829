package e2e

import (
	"bufio"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/spool/spooltest"
)

// oddBroker speaks one protocol level, and answers publishes in ways that no broker at hand can be made to.
type oddBroker struct {
	url   string
	level byte
	// window is its Receive Maximum in MQTT 5.
	window byte
	// answer returns the PUBACK's reason code, or -1 for no PUBACK.
	answer func(payload string) int

	mu    sync.Mutex
	taken []string
}

func startOddBroker(t *testing.T, level, window byte, answer func(payload string) int) *oddBroker {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	spooltest.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	b := &oddBroker{url: "mqtt://" + listener.Addr().String(), level: level, window: window, answer: answer}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go b.serve(conn)
		}
	}()
	return b
}

func (b *oddBroker) serve(conn net.Conn) {
	defer conn.Close()
	for in := bufio.NewReader(conn); ; {
		pk := packets.Packet{ProtocolVersion: b.level}
		first, _ := in.ReadByte()
		size, _, err := packets.DecodeLength(in)
		body := make([]byte, size)
		if _, short := io.ReadFull(in, body); err != nil || short != nil || pk.FixedHeader.Decode(first) != nil || pk.FixedHeader.Type == packets.Disconnect {
			return
		}
		_, _ = conn.Write(b.reply(&pk, body)) // the next read fails too
	}
}

func (b *oddBroker) reply(pk *packets.Packet, body []byte) []byte {
	const levelAt, unsupported = 6, 1
	switch kind := pk.FixedHeader.Type; {
	case kind == packets.Connect && body[levelAt] != b.level:
		return []byte{packets.Connack << 4, 2, 0, unsupported}
	case kind == packets.Connect && b.level == 5:
		return []byte{packets.Connack << 4, 6, 0, 0, 3, packets.PropReceiveMaximum, 0, b.window}
	case kind == packets.Connect:
		return []byte{packets.Connack << 4, 2, 0, 0}
	case kind == packets.Pingreq:
		return []byte{packets.Pingresp << 4, 0}
	case kind == packets.Subscribe:
		return []byte{packets.Suback << 4, 3, body[0], body[1], 1}
	case kind != packets.Publish || pk.PublishDecode(body) != nil:
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch code := b.answer(string(pk.Payload)); code {
	case -1:
		return nil
	case 0:
		b.taken = append(b.taken, string(pk.Payload))
		return []byte{packets.Puback << 4, 2, byte(pk.PacketID >> 8), byte(pk.PacketID)}
	default:
		return []byte{packets.Puback << 4, 3, byte(pk.PacketID >> 8), byte(pk.PacketID), byte(code)}
	}
}

func (b *oddBroker) payloads() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.taken)
}

func TestABridgeCopesWithOtherBrokersHabits(t *testing.T) {
	t.Parallel()
	edge := startBroker(t, embeddedSpool)
	a, busyFor := edge.api(), 4
	silent := startOddBroker(t, 4, 0, func(payload string) int { return map[string]int{"1": -1}[payload] })
	busy := startOddBroker(t, 5, 1, func(payload string) int {
		if payload == "2" && busyFor > 0 {
			busyFor--
			return 0x97
		}
		return map[string]int{"1": 0x80}[payload]
	})
	a.putBridge("silent", silent.url, `"out": ["up/#"], "in": ["down"], "keepalive": "1s"`)
	a.awaitBridge("silent", "problem", "set protocol to 3.1.1")
	a.ok("PATCH", "/v1/bridges/silent", `{"protocol": "3.1.1"}`)
	a.putBridge("busy", busy.url, `"out": ["up/#"]`)
	a.putBridge("web", "mqtt://"+edge.http, `"in": ["down"], "keepalive": "1s"`)
	a.putQueue("q", "")
	a.putBridge("standby", busy.url, `"mirror": ["q"]`)
	a.publishNumbers("up", 0, 4, 1)

	a.awaitBridge("standby", "problem", "is not a Sluice")
	a.awaitBridge("web", "problem", "check the port")
	for name, there := range map[string]*oddBroker{"silent": silent, "busy": busy} {
		a.awaitDepth(name+"_bridge", 0)
		expectList(t, "what "+name+" took", there.payloads(), []string{"0", "2", "3"})
		expectList(t, "what is dead of "+name, a.browseAll(name+"_bridge_dmq", "payload"), []string{"1"})
	}
}

func TestAGroupedQueueKeepsOrderWhenAnotherBrokerHasNoRoom(t *testing.T) {
	const count, keys = 140, 7
	bothSpools(t, func(t *testing.T, edge *broker) {
		a, refusals := edge.api(), map[string]int{"40": 0x97, "100": 0x97}
		there := startOddBroker(t, 5, 100, func(payload string) int {
			defer delete(refusals, payload)
			return refusals[payload]
		})
		network := layCable(t, strings.TrimPrefix(there.url, "mqtt://"), 0)
		a.putQueue("cloud_bridge", `{"access": "grouped"}`)
		a.putBridge("cloud", network.url, `"out": ["up/#"]`)
		a.publishNumbers("up", 0, count, 1)
		network.mend()
		a.awaitDepth("cloud_bridge", 0)
		taken := there.payloads()
		var seen [keys]int
		for _, payload := range taken {
			n, _ := strconv.Atoi(payload)
			if n/keys != seen[n%keys] {
				t.Fatalf("%d came as message %d of its key: %v", n, seen[n%keys], taken)
			}
			seen[n%keys]++
		}
		if len(taken) != count {
			t.Errorf("the other broker took %d messages", len(taken))
		}
	})
}
