package queue

import (
	"time"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/endpoint"
	"github.com/sluice/sluice/gateway/units"
)

// Access says how a queue shares its messages among consumers.
type Access string

// The access types.
const (
	Exclusive   Access = "exclusive"
	RoundRobin  Access = "round-robin"
	Partitioned Access = "partitioned"
	Grouped     Access = "grouped"
)

// Type says in which order a queue delivers, and what it keeps.
type Type string

// The queue types.
const (
	Standard  Type = "standard"
	Priority  Type = "priority"
	Sorted    Type = "sorted"
	LastValue Type = "last-value"
)

// Overflow says what a full queue does with one more message.
type Overflow string

// The overflow policies.
const (
	OverflowReject Overflow = "reject"
	OverflowRing   Overflow = "ring"
	OverflowBlock  Overflow = "block"
)

// RejectMode says when a queue that cannot take a message refuses the publisher.
type RejectMode string

// The values of reject_on_discard.
const (
	RejectAlways      RejectMode = "always"
	RejectWhenEnabled RejectMode = "when-enabled"
	RejectNever       RejectMode = "never"
)

// Persistence says which messages a publisher waits to have on disk.
type Persistence string

// The values of persistence.
const (
	AsPublished   Persistence = "as-published"
	PersistAlways Persistence = "always"
	PersistNever  Persistence = "never"
)

// NoDeadQueue is the dead_queue of a queue that discards its dead messages.
const NoDeadQueue = "none"

// Config is a queue's settings, under the names that users know.
type Config struct {
	Subscriptions  []string       `json:"subscriptions" doc:"Topic filters whose messages enter the queue. A leading ! excludes."`
	Selector       string         `json:"selector" doc:"A JMS condition that a message must meet to enter."`
	Access         Access         `json:"access" enum:"exclusive,round-robin,partitioned,grouped" doc:"Who gets a message: the first consumer, each in turn, the owner of its partition, or any with one open per key."`
	Partitions     int            `json:"partitions" doc:"The number of partitions, up to 1,000. Setting it makes the queue partitioned."`
	Key            string         `json:"key" doc:"Where the key comes from: topic, topic[2], topic[2,4], client, property:NAME or json:PATH. Empty is the publisher's key, else the topic."`
	RebalanceDelay units.Duration `json:"rebalance_delay" doc:"The wait before partitions move between live consumers."`
	HandoffTimeout units.Duration `json:"handoff_timeout" doc:"How long a moving partition waits for its open messages before their holder is unbound."`

	Type         Type   `json:"type" enum:"standard,priority,sorted,last-value" doc:"The order of delivery. It changes only on an empty queue."`
	SortKey      string `json:"sort_key" doc:"What a sorted queue sorts by, written like key."`
	LastValueKey string `json:"last_value_key" doc:"What a last-value queue keeps the newest of, written like key. Empty is the queue's key."`

	Quota            units.Size `json:"quota" doc:"The most bytes held, counting waiting, delayed and open messages."`
	MaxMessages      int64      `json:"max_messages" doc:"The most messages held; 0 is no limit."`
	Overflow         Overflow   `json:"overflow" enum:"reject,ring,block" doc:"When full: refuse, drop the oldest, or hold publishers until 80% full."`
	RejectOnDiscard  RejectMode `json:"reject_on_discard" enum:"always,when-enabled,never" doc:"Whether a full or paused queue refuses the publisher, or only skips the message."`
	LowPriorityLimit *int64     `json:"low_priority_limit" doc:"From this depth on, low priorities are refused."`
	LowPriorityBelow int        `json:"low_priority_below" doc:"Priorities under this level are low."`
	Incoming         bool       `json:"incoming" doc:"Whether messages enter. Turn it off to pause writes."`
	Outgoing         bool       `json:"outgoing" doc:"Whether messages go out. Turn it off to pause deliveries."`

	Owner      string            `json:"owner" doc:"The user with every right on the queue."`
	Permission access.Permission `json:"permission" enum:"no-access,read-only,consume,modify-topic,delete" doc:"What other users may do."`

	MaxConsumers int            `json:"max_consumers" doc:"The most consumers bound at once."`
	MaxUnacked   int            `json:"max_unacked" doc:"The most messages open at one consumer."`
	AllowQoS0    bool           `json:"allow_qos0" doc:"Admit QoS 0 consumers, whose messages are removed as they are sent."`
	AckTimeout   units.Duration `json:"ack_timeout" doc:"How long a message may stay open; 0 is no limit over MQTT and 30s over HTTP."`

	DeliveryDelay units.Duration `json:"delivery_delay" doc:"How long every message waits before its first delivery."`
	RespectTTL    bool           `json:"respect_ttl" doc:"Whether the publisher's time to live counts."`
	MaxTTL        units.Duration `json:"max_ttl" doc:"The longest time to live, also for messages without one; 0 is none."`
	MinTTL        units.Duration `json:"min_ttl" doc:"A shorter time to live is raised to this."`

	MaxRedeliveries      *int           `json:"max_redeliveries" doc:"How often a failed message is sent again; unset is without limit, and 0 never delivers twice."`
	RedeliveryDelay      units.Duration `json:"redelivery_delay" doc:"The wait after a message's first failure."`
	RedeliveryMultiplier float64        `json:"redelivery_multiplier" doc:"What each further failure multiplies the wait by, from 1 to 5."`
	RedeliveryMaxDelay   units.Duration `json:"redelivery_max_delay" doc:"The longest wait after a failure."`
	DeadQueue            string         `json:"dead_queue" doc:"The queue for expired, exhausted and rejected messages. Empty is <name>_dmq; none discards them."`
	RespectDMQEligible   bool           `json:"respect_dmq_eligible" doc:"Move only messages marked dmq-eligible, and discard the others."`

	Durable     bool           `json:"durable" doc:"Whether the queue and its messages survive a restart."`
	Persistence Persistence    `json:"persistence" enum:"as-published,always,never" doc:"Overrides whether a publisher waits for the disk."`
	DedupWindow units.Duration `json:"dedup_window" doc:"How long a message id is remembered; 0 turns deduplication off."`
	Retention   units.Duration `json:"retention" doc:"How long acked messages are kept for replay, in the room that the quota leaves; 0 keeps none."`
	Alerts      Thresholds     `json:"alerts" doc:"The levels at which alerts are raised and cleared."`

	Push *endpoint.Config `json:"push" group:"true" doc:"Posts each message to a URL; null is off. Only admins set or change it."`
}

// Defaults returns the settings of a new queue.
func Defaults() Config {
	const second = units.Duration(time.Second)
	return Config{
		Subscriptions: []string{}, Access: Exclusive, RebalanceDelay: second, HandoffTimeout: 30 * second,
		Type: Standard, Quota: 1_000_000_000, Overflow: OverflowReject, RejectOnDiscard: RejectAlways,
		LowPriorityBelow: 5, Incoming: true, Outgoing: true, Permission: access.NoAccess,
		MaxConsumers: 1000, MaxUnacked: 1000, RespectTTL: true,
		RedeliveryDelay: second, RedeliveryMultiplier: 2, RedeliveryMaxDelay: 64 * second,
		Durable: true, Persistence: AsPublished, DedupWindow: 600 * second,
		Alerts: Thresholds{Quota: &Threshold[units.Share]{Raise: units.Percent(80), Clear: new(units.Percent(60))}},
	}
}

// Thresholds holds the alerts that are on.
type Thresholds struct {
	Quota       *Threshold[units.Share]    `json:"quota,omitempty" doc:"A share of quota or max_messages, whichever is fuller."`
	Depth       *Threshold[int64]          `json:"depth,omitempty" doc:"Messages held."`
	Bytes       *Threshold[units.Size]     `json:"bytes,omitempty" doc:"Bytes held."`
	Age         *Threshold[units.Duration] `json:"age,omitempty" doc:"The age of the oldest message."`
	MessageSize *Threshold[units.Size]     `json:"message_size,omitempty" doc:"The size of an arriving message."`
	LowPriority *Threshold[units.Share]    `json:"low_priority,omitempty" doc:"The depth, as a share of low_priority_limit."`
}

// Threshold raises an alert at Raise or above, and clears it at Clear or below.
type Threshold[T ~int64] struct {
	Raise T  `json:"raise"`
	Clear *T `json:"clear,omitempty" doc:"Three quarters of raise unless set."`
}

func (t *Threshold[T]) levels() (raise, clear int64) {
	if t.Clear == nil {
		return int64(t.Raise), int64(t.Raise) - (int64(t.Raise)+3)/4
	}
	return int64(t.Raise), int64(*t.Clear)
}

func (t *Threshold[T]) valid() bool {
	if t == nil {
		return true
	}
	raise, clear := t.levels()
	return clear >= 0 && clear < raise
}
