package mqtt

import (
	"bytes"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/mqtt/props"
	"github.com/sluice/sluice/gateway/outbox"
	"github.com/sluice/sluice/gateway/queue"
)

// The states of a connection's writer.
const (
	writerIdle = iota
	writerRunning
	writerWanted
)

const (
	// One write carries about writeBytes, or writeItems messages.
	writeBytes = 96 << 10
	writeItems = 512
	// spliceBytes is the size from which a payload is written from where it lies.
	spliceBytes = 8 << 10
)

// batch is the working memory of a writer.
type batch struct {
	items       []outbox.Item
	encoded     []byte
	properties  []byte
	splices     []splice
	vector      net.Buffers
	header      bytes.Buffer
	settlements []queue.Settlement
	// now is 0 until a message that expires needs it.
	now int64
}

// splice is a payload that belongs at an offset of what was encoded.
type splice struct {
	at      int
	payload []byte
}

var (
	batches       = sync.Pool{New: func() any { return &batch{items: make([]outbox.Item, 0, writeItems)} }}
	answerBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}
)

// Wake implements [gateway.Peer]: it has a writer run, soon.
func (c *conn) Wake() {
	if c.writer.Load() != writerWanted && c.writer.Swap(writerWanted) == writerIdle {
		go c.write()
	}
}

func (c *conn) write() {
	b := batches.Get().(*batch)
	defer batches.Put(b)
	for {
		c.writer.Store(writerRunning)
		more, flushed := c.gather(b)
		if err := b.writeTo(c.stream); err != nil {
			c.End(errLost)
		}
		if flushed != nil {
			close(flushed)
			return // and since it is never idle, no writer starts again
		}
		if !more && c.writer.CompareAndSwap(writerRunning, writerIdle) {
			return
		}
	}
}

// gather encodes the answers that wait, and then some deliveries.
func (c *conn) gather(b *batch) (more bool, flushed chan struct{}) {
	c.sending.Lock()
	c.mu.Lock()
	answers, flushed := c.answers, c.flushed
	c.answers = nil
	c.room.Signal()
	refusals, refusal := c.takeRefusals(flushed != nil)
	c.mu.Unlock()
	if answers != nil {
		b.encoded = append(b.encoded, answers.Bytes()...)
		answers.Reset()
		answerBuffers.Put(answers)
	}
	if !c.paused && !c.ending.Load() {
		more = c.gatherDeliveries(b)
	}
	if c.sending.Unlock(); refusal != nil {
		c.log(slog.LevelWarn, "a publish was refused", "reason", refusal, "times", refusals)
	}
	return more, flushed
}

// takeRefusals gives what to log: at most once a second, until the end.
func (c *conn) takeRefusals(last bool) (times int, refusal error) {
	now := c.server.clock.Load()
	if c.refusal == nil || now < c.quietUntil && !last {
		return 0, nil
	}
	refusal, times = c.refusal, c.refusals
	c.refusal, c.refusals, c.quietUntil = nil, 0, now+int64(time.Second)
	return times, refusal
}

func (c *conn) gatherDeliveries(b *batch) (more bool) {
	items := c.stalled
	if c.stalled = nil; len(items) == 0 {
		items = c.client.Take(b.items, c.window-len(c.open), writeBytes) // [MQTT-3.3.4-9]
	}
	for i := range items {
		if !c.deliver(b, &items[i]) {
			c.stalled = append(c.stalled, items[i:]...)
			break
		}
	}
	clear(items)
	if b.now = 0; len(b.settlements) > 0 {
		c.client.Settle(b.settlements)
		b.settlements = nil
	}
	c.starved = len(c.open) >= c.window || len(c.stalled) > 0
	return len(items) > len(c.stalled)
}

// deliver encodes an item or disposes of it, and returns false if it must wait.
func (c *conn) deliver(b *batch, item *outbox.Item) bool {
	var id uint16
	if item.QoS > 0 {
		var free bool
		if id, free = c.idFor(item); !free {
			return false
		}
	}
	secondsLeft, expired := b.timeLeft(item)
	if expired { // [MQTT-3.3.2-5]
		if item.Delivery != nil { // its queue expires and counts it
			b.settlements = append(b.settlements, queue.Settlement{Receipt: item.Delivery.Receipt, Outcome: queue.Unsent})
		} else {
			c.client.CountDrop()
		}
		return true
	}
	sent := c.appendPublish(b, item, id, secondsLeft)
	f := flight{from: item.From, awaits: packets.Puback + item.QoS - 1}
	if item.Delivery != nil {
		f.receipt = item.Delivery.Receipt
	}
	switch {
	case sent && item.QoS > 0:
		c.launch(id, f)
	case sent && item.Delivery != nil:
		b.settlements = append(b.settlements, queue.Settlement{Receipt: f.receipt, Outcome: queue.Ack})
	case !sent: // [MQTT-3.1.2-25]
		if item.Delivery != nil {
			b.settlements = append(b.settlements, queue.Settlement{Receipt: f.receipt, Outcome: queue.TooLarge})
		} else {
			c.client.CountDrop()
		}
		if now := c.server.clock.Load(); now >= c.oversizedUntil {
			c.oversizedUntil = now + int64(time.Second)
			c.log(slog.LevelWarn, "a message is too large for the client, and was not sent to it; raise the client's Maximum Packet Size", "limit", c.maxPacket)
		}
	}
	return true
}

// timeLeft is 0 for a message that never expires [MQTT-3.3.2-6].
// A named queue's open message does not expire, nor does one that a session's client was sent before.
func (b *batch) timeLeft(item *outbox.Item) (seconds uint32, expired bool) {
	expires := item.Message.Expiry()
	if item.Delivery != nil {
		expires = item.Delivery.ExpiresAt
	}
	if expires == 0 {
		return 0, false
	}
	if b.now == 0 {
		b.now = time.Now().UnixNano()
	}
	mayExpire := item.Delivery == nil || item.From != outbox.Named && item.Delivery.Receipt.Attempt == 1
	return props.SecondsLeft(b.now, expires), mayExpire && expires <= b.now
}

// writeTo writes what was gathered, and empties the batch.
func (b *batch) writeTo(w stream) (err error) {
	if len(b.splices) > 0 {
		from := 0
		for _, s := range b.splices {
			b.vector, from = append(b.vector, b.encoded[from:s.at], s.payload), s.at
		}
		if from < len(b.encoded) {
			b.vector = append(b.vector, b.encoded[from:])
		}
		vector := b.vector
		_, err = vector.WriteTo(w)
		clear(b.vector)
		clear(b.splices)
		b.vector, b.splices = b.vector[:0], b.splices[:0]
	} else if len(b.encoded) > 0 {
		_, err = w.Write(b.encoded)
	}
	b.encoded = b.encoded[:0]
	return err
}
