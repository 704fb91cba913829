package e2e

import (
	"crypto/tls"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

func TestNodesAreOneBroker(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, 3, unhurried...)
	a, b, c := nodes[0], nodes[1], nodes[2]

	t.Run("a refusal on one node leaves the message on none", func(t *testing.T) {
		roomy, small := b.nameOn("roomy"), c.nameOn("small")
		a.api().putQueue(roomy, `{"subscriptions": ["both/#"]}`)
		b.api().putQueue(small, `{"subscriptions": ["both/#"], "max_messages": 2}`)
		live := b.dial5().Connect("both-live").Subscribe("both/#", 1)
		p := a.dial5().Connect("both-publisher")
		for i := range 5 {
			p.Send(p.Message("both/x", strconv.Itoa(i), 1))
		}
		for _, want := range []byte{0, 0, 0x97, 0x97, 0x97} {
			expectCode(t, "a publish", p.Expect(packets.Puback).ReasonCode, want)
		}
		if kept, refused := c.api().stats(roomy), a.api().stats(small); kept.Depth != 2 || refused.Depth != 2 || refused.Refused != 3 {
			t.Errorf("the queues have %+v and %+v", kept, refused)
		}
		// An MQTT 3 publisher waits for room instead, and nothing overtakes it.
		old := mqtttest.Dial(t, a.mqtt, 4).Connect("both-old")
		old.Send(old.Message("both/x", "5", 1), old.Message("both/x", "6", 1))
		a.dial5().Connect("both-small").Subscribe("$queue/"+small, 1).Consume("0", "1", "5", "6")
		c.dial5().Connect("both-roomy").Subscribe("$queue/"+roomy, 1).Consume("0", "1", "5", "6")
		live.Consume("0", "1", "5", "6")
	})

	t.Run("a session follows its client, and its will comes first", func(t *testing.T) {
		id := c.nameOn("rover")
		watcher := c.dial5().Connect("watcher").Subscribe("gone/#", 1)
		first := a.dial5().Connect(id, mqtttest.Persistent, mqtttest.Will("gone/rover", "will", 0)).Subscribe("rover/#", 2)
		c.dial5().Connect("rover-publisher").Publish("rover/1", "open", 2)
		open := first.Receive("open")
		second := b.dial5().Connect(id, mqtttest.Persistent)
		first.ExpectEnd(0x8E)
		if again := second.Ack(second.Receive("open")); again.PacketID != open.PacketID || !again.FixedHeader.Dup {
			t.Errorf("the resend has id %d, was %d, and DUP %v", again.PacketID, open.PacketID, again.FixedHeader.Dup)
		}
		watcher.Consume("will")
		if listed := a.api().ok("GET", "/v1/clients", "").body; !strings.Contains(listed, `"node":"n1"`) {
			t.Errorf("the clients are %s", listed)
		}
		c.api().ok("DELETE", "/v1/clients/"+id+"/session", "")
		second.ExpectEnd(0x98)
		a.api().do("DELETE", "/v1/clients/"+id, "").expect(404)
	})

	t.Run("retained messages and shared subscriptions", func(t *testing.T) {
		p := a.dial5().Connect("keeper")
		for i := range 9 {
			p.Publish("kept/"+strconv.Itoa(i), strconv.Itoa(i), 1, mqtttest.Retain)
		}
		p.Publish("kept/0", "", 1, mqtttest.Retain)
		b.dial5().Connect("late").Subscribe("kept/#", 1).Consume(counting(1, 9)...)

		one := b.dial5().Connect("member1").Subscribe("$share/g/work/#", 1)
		two := c.dial5().Connect("member2").Subscribe("$share/g/work/#", 1)
		p.Publish("work/x", "0", 1)
		p.Publish("work/x", "1", 1)
		got := []string{string(one.Expect(packets.Publish).Payload), string(two.Expect(packets.Publish).Payload)}
		if slices.Sort(got); !slices.Equal(got, counting(0, 2)) {
			t.Errorf("the members got %q", got)
		}
	})

	t.Run("the link turns strangers away", func(t *testing.T) {
		address := a.api().nodes()[0].Address
		if !strings.HasPrefix(address, "127.0.0.1:") {
			t.Errorf("the link listens on %s", address)
		}
		conn, err := tls.Dial("tcp", address, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2"}, Certificates: []tls.Certificate{strangersCertificate(t)}})
		if err == nil {
			defer conn.Close()
			_, err = conn.Read(make([]byte, 1))
		}
		if err == nil || !strings.Contains(err.Error(), "bad certificate") {
			t.Errorf("a stranger got %v", err)
		}
	})
}

func TestConsumersKeepWhatTheyHoldWhenTheirQueueMoves(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*broker){
		"SIGTERM": (*broker).stop, "kill": (*broker).kill, "freeze": func(b *broker) { b.signal(syscall.SIGSTOP) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := startBroker(t, redisSpool, unhurried...)
			b, owner := a.join("n1", unhurried...), a.join("n2")
			awaitSpread(t, a, b, owner)
			before, queue := a.shards(), owner.nameOn("q")
			a.api().putQueue(queue, `{"subscriptions": ["t/#"]}`)
			active := b.dial5().Connect("active").Subscribe("$queue/"+queue, 1)
			standby := a.dial5().Connect("standby").Subscribe("$queue/"+queue, 1)
			watcher := a.dial5().Connect("watcher").Subscribe("gone", 1)
			stranded := owner.dial5().Connect("stranded", mqtttest.Will("gone", "will", 0))
			p := a.dial5().Connect("publisher")
			p.Publish("t/k", "0", 1)
			p.Publish("t/k", "1", 1)
			first, second := active.Receive("0"), active.Receive("1")

			lose(owner)
			active.Ack(first)
			p.Publish("t/k", "2", 1)
			active.Ack(second)
			active.Consume("2")
			watcher.Consume("will")
			awaitSpread(t, a, b)
			stats := b.api().awaitStats(queue, func(s queueStats) bool { return s.Depth == 0 })
			if stats.Enqueued != 3 || stats.Redelivered != 0 || stats.Consumers != 2 || standby.Unread() != 0 {
				t.Errorf("the queue has %+v", stats)
			}
			if after := a.shards(); slices.ContainsFunc(before, func(s int) bool { return !slices.Contains(after, s) }) {
				t.Errorf("a node that stayed had the shards %v, and has %v", before, after)
			}
			if name != "freeze" {
				return
			}
			// What reached it while it was frozen must not be acknowledged.
			stranded.Send(stranded.Message("t/k", "stale", 1))
			owner.signal(syscall.SIGCONT)
			if rest := stranded.Rest(); slices.ContainsFunc(rest, func(pk *mqtttest.Packet) bool { return pk.FixedHeader.Type == packets.Puback }) {
				t.Errorf("the node that woke answered %v", rest)
			}
			awaitSpread(t, a, b, owner)
			p.Publish("t/k", "3", 1)
			active.Consume("3")
		})
	}
}
