// Package message defines the message that every layer passes on, its stored
// form, and the catalogue of errors that users can meet.
package message

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"time"
	"unique"
)

// DefaultPriority is the priority of a message whose publisher set none.
const DefaultPriority = 4

// Message is one published message. Once published it is shared between
// queues and consumers, and nobody may change it or what it points to.
type Message struct {
	ID ID
	// PublishedAt is in Unix nanoseconds.
	PublishedAt int64
	Topic       string
	Payload     []byte
	// Key is the partition key that the publisher gave.
	Key string
	// Client is the publisher's MQTT client id, or its user name over HTTP.
	Client          string
	ContentType     string
	ResponseTopic   string
	CorrelationData []byte
	// Properties keep their order and may repeat a name.
	Properties []Property
	// TTL is the publisher's time to live; 0 is none.
	TTL time.Duration
	// Dead is set on a message in a dead message queue.
	Dead *Death
	// shared keeps a payload of [SharedBytes] known to those who read it next.
	shared unique.Handle[string]

	// Delay and DedupID act on arrival and are not stored.
	Delay   time.Duration
	DedupID string

	QoS byte
	// priority is one more than the level, so that the zero value is unset.
	priority byte
	Retain   bool
	// Text is MQTT's payload format indicator.
	Text bool
	// Transient marks a message whose publisher does not wait for the disk.
	Transient   bool
	DMQEligible bool
	Tracing     Tracing
}

// Property is a user property.
type Property struct{ Name, Value string }

// DeadReason says why a message was moved to a dead message queue.
type DeadReason string

// The reasons.
const (
	Expired      DeadReason = "expired"
	Exhausted    DeadReason = "exhausted"
	Rejected     DeadReason = "rejected"
	Oversized    DeadReason = "too-large"
	QueueDeleted DeadReason = "queue-deleted"
)

// Death is the history of a dead message.
type Death struct {
	Reason DeadReason
	// From is the name of the queue that it left.
	From string
	// Failures counts its failed deliveries, and LastError describes the last.
	Failures  int
	LastError string
}

// Died returns a copy of m for a dead message queue, where it has no time to live.
func (m *Message) Died(death Death) *Message {
	dead := *m
	dead.TTL, dead.Dead = 0, &death
	return &dead
}

// Priority is from 0 to 9.
func (m *Message) Priority() int {
	if m.priority == 0 {
		return DefaultPriority
	}
	return int(m.priority) - 1
}

// Property returns the first property with the name.
func (m *Message) Property(name string) (value string, ok bool) {
	for _, p := range m.Properties {
		if p.Name == name {
			return p.Value, true
		}
	}
	return "", false
}

// Expiry is when the publisher's time to live runs out, in Unix nanoseconds; 0 is never.
func (m *Message) Expiry() int64 {
	if m.TTL == 0 {
		return 0
	}
	return m.PublishedAt + min(int64(m.TTL), math.MaxInt64-m.PublishedAt)
}

// Size is what the message counts for against a quota. It leaves out the room
// that a client id and the list of properties take, up to a usual amount.
func (m *Message) Size() int {
	const usualID, usualProperties, propertyBytes = 256, 64, 32
	n := len(m.Topic) + len(m.Payload) + len(m.Key) + len(m.ContentType) + len(m.ResponseTopic) + len(m.CorrelationData)
	for _, p := range m.Properties {
		n += len(p.Name) + len(p.Value)
	}
	return n + max(len(m.Client)-usualID, 0) + propertyBytes*max(len(m.Properties)-usualProperties, 0)
}

// ID identifies a message in every queue that it enters, and through moves.
// Its text sorts by time of arrival.
type ID struct {
	// Stamp is about the time of arrival in Unix nanoseconds, and never repeats on one node.
	Stamp uint64
	// Node is random, and keeps apart the stamps of different processes.
	Node uint32
}

const idBytes = 12

func (id ID) append(b []byte) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(b, id.Stamp), id.Node)
}

func idFrom(b []byte) ID {
	return ID{Stamp: binary.BigEndian.Uint64(b), Node: binary.BigEndian.Uint32(b[8:])}
}

func (id ID) String() string {
	var text [2 * idBytes]byte
	return string(id.AppendTo(text[:0]))
}

// AppendTo appends the id's text to b.
func (id ID) AppendTo(b []byte) []byte {
	var raw [idBytes]byte
	return hex.AppendEncode(b, id.append(raw[:0]))
}

// ParseID reads what [ID.String] wrote.
func ParseID(text string) (ID, error) {
	raw, err := hex.DecodeString(text)
	if err != nil || len(raw) != idBytes {
		return ID{}, Errorf(Invalid, "%q is not a message id", text)
	}
	return idFrom(raw), nil
}
