package queue

import (
	"encoding/base64"
	"encoding/binary"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/selector"
	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/topics"
)

// ID identifies a queue, and is never reused.
type ID uint64

// ConsumerID identifies one binding of a consumer, and is never reused.
type ConsumerID uint64

// Definition is everything that a queue is told about itself.
type Definition struct {
	ID       ID
	Name     string
	Shard    spool.Shard
	Settings *Settings
	// Tenant is nil for a queue outside the tenants.
	Tenant *Tenant
	// Session marks the queue behind an MQTT session or shared subscription.
	// It numbers its messages, never takes one for poison, and shrinks when
	// sessions together hold too much of the spool.
	Session bool
	// Temporary marks a queue that ends with its connection.
	Temporary bool
	// Journal marks a queue that keeps another's arrivals until a standby has
	// them. It delivers nothing, and its messages neither expire nor move.
	Journal bool
}

// Arrival is a message on its way into one queue.
type Arrival struct {
	Message *message.Message
	// Tag is stored with the message in this queue alone, and comes back on its deliveries.
	Tag string
	// Dedup, unless empty, is a short key that repeats when the message does.
	Dedup string
	// DedupWindow, unless 0, replaces the queue's.
	DedupWindow time.Duration
	// Moved marks a message from another queue: it gets no second delay, and
	// is refused rather than skipped, since skipping would lose it.
	Moved bool
	// Unheard marks a message whose publisher cannot be told of a refusal.
	Unheard bool
	// Promised marks a message for which room was promised earlier, so that
	// it is accepted where it would be refused. Undo its reservation first.
	Promised bool
}

// ConsumerOptions describes a consumer.
type ConsumerOptions struct {
	// Name is shown in the stats.
	Name string
	// User is the id of the user whose rights the binding rests on.
	User uint64
	// Window, unless 0, lowers max_unacked.
	Window int
	// Filter, unless nil, is the only topics that the consumer may be sent.
	Filter   *topics.Filter
	Selector *selector.Selector
	// AutoAck marks a QoS 0 consumer, which settles each message as it writes it.
	AutoAck bool
	// Serial keeps to one open message per key, where the queue keeps order.
	Serial bool
	// SelfTimed marks a consumer that fails its own messages at ack_timeout, and so is never unbound for it.
	SelfTimed bool
}

// Sink takes a consumer's deliveries. Its methods run on the loop that drives
// every queue, so they must neither block nor wait for a call into it.
type Sink interface {
	// Deliver may keep the messages but not the slice.
	Deliver([]Delivery)
	// Unbound says that the queue ended the binding, and why. Whatever the
	// consumer had open goes to others, so it must stop working on it.
	Unbound(reason error)
}

// Delivery is one sending of a message.
type Delivery struct {
	Message *message.Message
	Receipt Receipt
	Key     string
	Tag     string
	// ExpiresAt is in Unix nanoseconds; 0 is never.
	ExpiresAt int64
	// Log and Receipt.Seq are the message's [Location].
	Log uint32
	// Partition is -1 on a queue without partitions.
	Partition int32
	// Ordinal counts a session's messages, wrapping, and survives restarts.
	Ordinal uint16
}

// Receipt names one delivery, so that an old one never settles another.
type Receipt struct {
	Queue    ID
	Consumer ConsumerID
	Seq      uint64
	// Attempt is the delivery count, from 1.
	Attempt uint32
}

// receiptBytes is fixed, so that a message's id is never taken for a receipt.
const receiptBytes = 28

func (r Receipt) String() string {
	var raw [receiptBytes]byte
	binary.BigEndian.PutUint64(raw[0:], uint64(r.Queue))
	binary.BigEndian.PutUint64(raw[8:], uint64(r.Consumer))
	binary.BigEndian.PutUint64(raw[16:], r.Seq)
	binary.BigEndian.PutUint32(raw[24:], r.Attempt)
	return base64.RawURLEncoding.EncodeToString(raw[:])
}

// ParseReceipt reads what [Receipt.String] wrote.
func ParseReceipt(text string) (Receipt, error) {
	raw, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || len(raw) != receiptBytes {
		return Receipt{}, message.Errorf(message.Invalid, "%.64q is not a receipt", text)
	}
	order := binary.BigEndian
	return Receipt{ID(order.Uint64(raw)), ConsumerID(order.Uint64(raw[8:])), order.Uint64(raw[16:]), order.Uint32(raw[24:])}, nil
}

// Outcome is a consumer's verdict on a delivery.
type Outcome uint8

// The outcomes.
const (
	// Ack removes the message.
	Ack Outcome = iota
	// Fail sends it again after the redelivery delay.
	Fail
	// Reject sends it to the dead message queue.
	Reject
	// Extend starts its ack timeout again.
	Extend
	// Unsent gives back a message that never reached the consumer.
	Unsent
	// TooLarge gives back a message that the consumer cannot take. It goes to
	// a consumer that can, or else to the dead message queue.
	TooLarge
)

// Settlement answers one delivery.
type Settlement struct {
	Receipt Receipt
	Outcome Outcome
	// Reason describes a failure or rejection.
	Reason string
	// RetryAfter is the least wait before a failed message is sent again.
	RetryAfter time.Duration
}

// Pull asks for messages on behalf of a consumer that has no connection.
type Pull struct {
	// Consumer's Name may be empty: all of a user's unnamed pulls are one consumer.
	Consumer ConsumerOptions
	Max      int
	Wait     time.Duration
	// AckTimeout, unless 0, replaces the queue's.
	AckTimeout time.Duration
	// Answer is called once, under the rules of [Sink].
	Answer func(Pulled)

	deadline int64
	// horizon is the newest message that the queue held when the pull came.
	horizon uint64
}

// Pulled answers a [Pull].
type Pulled struct {
	Deliveries []Delivery
	// Standby says that other consumers own the whole queue.
	Standby bool
	Err     error
}

// Browse asks for a queue's messages in the order of their arrival in it.
type Browse struct {
	// After is a [Page.Next] or an [Item.Seq]; 0 is the start.
	After uint64
	// Through, unless 0, is the last position wanted.
	Through  uint64
	Limit    int
	Selector *selector.Selector
	// ID, unless zero, picks one message.
	ID message.ID
	// Dead picks the messages that wait to move to the dead message queue.
	Dead bool
	// History picks the acked messages that are kept, in the order of their acks.
	History bool
}

// Page is a bounded step of a browse; it may be empty and still not the last.
type Page struct {
	Items []Item
	// Next is where to go on, or 0 at the end.
	Next uint64
	// Newest is the position of the queue's newest message.
	Newest uint64
}

// Location is where a message is stored.
type Location struct {
	Log uint32
	Seq uint64
}

// State is what a held message is waiting for.
type State string

// The states.
const (
	Pending    State = "pending"
	Dispatched State = "dispatched"
	Delayed    State = "delayed"
	Dying      State = "dying"
	Acked      State = "acked"
)

// Item is a message as it lies in a queue.
type Item struct {
	Location
	Message *message.Message
	Key     string
	// Arrived is the position at which it entered the queue.
	Arrived uint64
	// Partition is -1 on a queue without partitions.
	Partition            int
	State                State
	ExpiresAt            int64
	Deliveries, Failures int
	LastError            string
}
