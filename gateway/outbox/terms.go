package outbox

import (
	"encoding/binary"

	"github.com/sluice/sluice/gateway/message"
)

// Terms say how a subscription wants its messages: a byte of flags, and then
// the subscription identifiers. They are text so that a queue can store them
// as a message's tag.
type Terms string

const (
	qosMask = 3

	flagKeepRetain = 1 << (iota + 1)
	flagNoLocal
	flagReplay
)

// NewTerms makes a subscription's terms. An id of 0 is none.
func NewTerms(qos byte, keepRetain, noLocal bool, id int) Terms {
	t := []byte{qos}
	if keepRetain {
		t[0] |= flagKeepRetain
	}
	if noLocal {
		t[0] |= flagNoLocal
	}
	if id != 0 {
		t = binary.AppendUvarint(t, uint64(id))
	}
	return Terms(t)
}

// QoS is the highest that the subscription takes.
func (t Terms) QoS() byte { return t[0] & qosMask }

// NoLocal reports whether the subscriber wants none of its own messages.
func (t Terms) NoLocal() bool { return t[0]&flagNoLocal != 0 }

// Replay reports whether the message is worth sending only while it is its topic's retained one.
func (t Terms) Replay() bool { return t[0]&flagReplay != 0 }

// ForReplay returns the terms of a retained message that is sent because of a new subscription.
func (t Terms) ForReplay() Terms { return t.withFlags(t[0] | flagReplay | flagKeepRetain) }

// Merge returns the terms of the one copy that serves two subscriptions [MQTT-3.3.4-2].
func (t Terms) Merge(other Terms) Terms {
	return t.withFlags((t[0]|other[0])&^qosMask|max(t.QoS(), other.QoS())) + other[1:]
}

func (t Terms) withFlags(flags byte) Terms { return Terms([]byte{flags}) + t[1:] }

// AppendIDs appends each subscription identifier as a varint, after the byte prefix.
func (t Terms) AppendIDs(b []byte, prefix byte) []byte {
	for i, starts := 1, true; i < len(t); i++ {
		if starts {
			b = append(b, prefix)
		}
		b, starts = append(b, t[i]), t[i] < 0x80
	}
	return b
}

func (t Terms) item(m *message.Message, from Origin) Item {
	item := Item{Message: m, Terms: t, From: from, QoS: t.QoS()}
	if from != Named {
		item.QoS, item.Retain = min(item.QoS, m.QoS), m.Retain && t[0]&flagKeepRetain != 0
	}
	return item
}
