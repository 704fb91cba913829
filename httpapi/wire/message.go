package wire

import (
	"cmp"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/units"
)

// Message is a message in JSON. What was received can be published as it
// came: the fields that Sluice sets are then ignored.
type Message struct {
	ID                    string     `json:"id,omitzero" doc:"Set by Sluice. In a publish it stands in for idempotency_key."`
	Receipt               string     `json:"receipt,omitzero" only:"read" doc:"Names this delivery in a settle."`
	Topic                 string     `json:"topic"`
	Payload               Text       `json:"payload,omitzero" doc:"A payload that is valid UTF-8. In a publish, any other JSON value stands for its own text."`
	PayloadBase64         []byte     `json:"payload_base64,omitzero" doc:"Any other payload."`
	ContentType           string     `json:"content_type,omitzero"`
	Key                   string     `json:"key,omitzero" doc:"The partition key."`
	Partition             *int       `json:"partition,omitzero" only:"read" doc:"Absent on a queue without partitions."`
	Priority              *int       `json:"priority,omitzero" doc:"From 0 to 9; 4 unless set."`
	Properties            Properties `json:"properties,omitzero" doc:"User properties. The values of a repeated name are joined by a comma and a space."`
	ResponseTopic         string     `json:"response_topic,omitzero"`
	CorrelationData       Text       `json:"correlation_data,omitzero" doc:"Correlation data that is valid UTF-8."`
	CorrelationDataBase64 []byte     `json:"correlation_data_base64,omitzero" doc:"Any other correlation data."`

	PublishedAt   time.Time `json:"published_at,omitzero" only:"read"`
	ExpiresAt     time.Time `json:"expires_at,omitzero" only:"read"`
	DeliveryCount *int      `json:"delivery_count,omitzero" only:"read" doc:"Deliveries so far, this one included."`
	Redelivered   *bool     `json:"redelivered,omitzero" only:"read"`
	Dead          *Death    `json:"dead,omitzero" only:"read" doc:"How the message came to a dead message queue."`

	State     queue.State `json:"state,omitzero" only:"read" enum:"pending,dispatched,delayed,dying" doc:"In a browse: what the message is waiting for."`
	Failures  int         `json:"failures,omitzero" only:"read" doc:"In a browse: its failed deliveries from this queue."`
	LastError string      `json:"last_error,omitzero" only:"read" doc:"In a browse: the reason for the last of them."`

	TTL            units.Duration `json:"ttl,omitzero" only:"write" doc:"The time to live."`
	Delay          units.Duration `json:"delay,omitzero" only:"write" doc:"The wait before the first delivery."`
	Retain         bool           `json:"retain,omitzero" only:"write" doc:"Keep it as its topic's retained message."`
	IdempotencyKey string         `json:"idempotency_key,omitzero" only:"write" doc:"A repeat within the queue's dedup_window is not stored again."`
}

// Death is the history of a dead message.
type Death struct {
	Reason    message.DeadReason `json:"reason" enum:"expired,exhausted,rejected,too-large,queue-deleted"`
	From      string             `json:"from" doc:"The queue that it left."`
	Failures  int                `json:"failures" doc:"Its failed deliveries there."`
	LastError string             `json:"last_error,omitzero"`
}

// Bytes returns the payload, whichever field carries it.
func (m *Message) Bytes() []byte {
	if m.PayloadBase64 != nil {
		return m.PayloadBase64
	}
	return m.Payload
}

// SetPayload puts a payload in the field that can carry it.
func (m *Message) SetPayload(payload []byte) {
	if payload == nil {
		payload = []byte{}
	}
	m.Payload, m.PayloadBase64 = textOrBinary(payload)
}

func textOrBinary(data []byte) (Text, []byte) {
	if utf8.Valid(data) {
		return data, nil
	}
	return nil, data
}

// Delivered is the JSON form of a delivery.
func Delivered(d *queue.Delivery) Message {
	m := stored(d.Message, d.Key, int(d.Partition), int(d.Receipt.Attempt), d.ExpiresAt)
	m.Receipt = d.Receipt.String()
	return m
}

// Held is the JSON form of a message that lies in a queue.
func Held(item *queue.Item) Message {
	m := stored(item.Message, item.Key, item.Partition, item.Deliveries, item.ExpiresAt)
	m.State, m.Failures, m.LastError = item.State, item.Failures, item.LastError
	return m
}

func stored(from *message.Message, key string, partition, deliveries int, expiresAt int64) Message {
	// One allocation serves all the fields in which zero differs from absent.
	numbers := &struct {
		partition, priority, deliveries int
		redelivered                     bool
	}{partition, from.Priority(), deliveries, deliveries > 1}
	m := Message{
		ID: from.ID.String(), Topic: from.Topic, ContentType: from.ContentType, Key: cmp.Or(key, from.Key),
		Properties: from.Properties, ResponseTopic: from.ResponseTopic, PublishedAt: time.Unix(0, from.PublishedAt).UTC(),
		Priority: &numbers.priority, DeliveryCount: &numbers.deliveries, Redelivered: &numbers.redelivered,
	}
	m.SetPayload(from.Payload)
	m.CorrelationData, m.CorrelationDataBase64 = textOrBinary(from.CorrelationData)
	if partition >= 0 {
		m.Partition = &numbers.partition
	}
	if expiresAt != 0 {
		m.ExpiresAt = time.Unix(0, expiresAt).UTC()
	}
	if death := from.Dead; death != nil {
		m.Dead = (*Death)(death)
		m.Properties = slices.Concat(m.Properties, Properties{
			{Name: message.PropertyDeadReason, Value: string(death.Reason)}, {Name: message.PropertyDeadFrom, Value: death.From},
		})
	}
	if m.Properties == nil {
		m.Properties = Properties{}
	}
	return m
}
