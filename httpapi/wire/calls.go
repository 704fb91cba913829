package wire

import (
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/cluster"
	"github.com/sluice/sluice/gateway/units"
)

// Published is the outcome of one publish.
type Published struct {
	ID        string   `json:"id,omitzero" doc:"The stored message's id; for a duplicate, that of the first."`
	Queues    []string `json:"queues" doc:"The queues that hold the message."`
	Duplicate bool     `json:"duplicate" doc:"The message was stored before, and not again."`
	Error     *Problem `json:"error,omitzero" doc:"In a batch: why this message was refused."`
}

// BatchResults answers a batch.
type BatchResults struct {
	Refused int         `json:"refused" doc:"How many results have an error."`
	Results []Published `json:"results" doc:"One for each message, in order."`
}

// Receive asks a queue for messages.
type Receive struct {
	Consumer   string         `json:"consumer,omitzero" doc:"A name that stays bound between calls, and keeps its partitions."`
	Max        *int           `json:"max,omitzero" doc:"The most messages to return, up to 10,000; 1 unless set."`
	Wait       units.Duration `json:"wait,omitzero" doc:"How long to wait for the first message, up to 5m."`
	AckTimeout units.Duration `json:"ack_timeout,omitzero" doc:"How long these messages may stay open; the queue's unless set."`
	Selector   string         `json:"selector,omitzero" doc:"A JMS condition that the messages must meet. Round-robin queues only."`
}

// Received answers a [Receive].
type Received struct {
	Messages []Message `json:"messages"`
	Standby  bool      `json:"standby" doc:"Other consumers own the whole queue."`
}

// Settle gives a verdict on each of some receipts.
type Settle struct {
	Ack        []string       `json:"ack,omitzero" doc:"Remove these messages."`
	Fail       []string       `json:"fail,omitzero" doc:"Send these again after the redelivery delay."`
	Reject     []string       `json:"reject,omitzero" doc:"Move these to the dead message queue."`
	Extend     []string       `json:"extend,omitzero" doc:"Start the ack timeout of these again."`
	Reason     string         `json:"reason,omitzero" doc:"Kept as the last error of the failed and rejected messages."`
	RetryAfter units.Duration `json:"retry_after,omitzero" doc:"The least wait before the failed messages are sent again."`
}

// Settled answers a [Settle].
type Settled struct {
	Stale []string `json:"stale" doc:"Receipts that changed nothing: their delivery had timed out or was settled already."`
}

// Browsed is a page of a queue's messages.
type Browsed struct {
	Messages []Message `json:"messages"`
	Next     string    `json:"next,omitzero" doc:"Pass it as after to go on. Absent at the end."`
}

// Subscriptions are topic filters to add to a queue or remove from it.
type Subscriptions struct {
	Subscriptions []string `json:"subscriptions"`
}

// Purged answers a purge.
type Purged struct {
	Purged int64 `json:"purged" doc:"Messages removed."`
}

// Replay says where a replay begins.
type Replay struct {
	From string `json:"from" doc:"start, an RFC 3339 time, or the id of an acked message."`
}

// Redrive picks dead messages to send back: all, unless it says otherwise.
type Redrive struct {
	IDs      []string `json:"ids,omitzero" doc:"Only the messages with these ids."`
	Selector string   `json:"selector,omitzero" doc:"Only the messages that meet this JMS condition."`
	To       string   `json:"to,omitzero" doc:"A queue that takes them in place of their origins."`
}

// Route names the queues that subscribe to a topic.
type Route struct {
	Topic  string   `json:"topic"`
	Queues []string `json:"queues"`
}

// Queues lists queues by name.
type Queues struct {
	Queues []gateway.QueueInfo `json:"queues"`
}

// Users lists users by name.
type Users struct {
	Users []access.Spec `json:"users"`
}

// Tenants lists tenants by name.
type Tenants struct {
	Tenants []gateway.TenantInfo `json:"tenants"`
}

// Clients lists MQTT sessions by client id.
type Clients struct {
	Clients []gateway.ClientInfo `json:"clients"`
}

// Webhooks lists webhooks by name.
type Webhooks struct {
	Webhooks []gateway.WebhookInfo `json:"webhooks"`
}

// Nodes lists the nodes of the cluster.
type Nodes struct {
	Nodes []cluster.Info `json:"nodes"`
}

// Bridges lists bridges by name.
type Bridges struct {
	Bridges []gateway.BridgeInfo `json:"bridges"`
}

// Alerts lists the open alerts, oldest first.
type Alerts struct {
	Alerts []gateway.Alert `json:"alerts"`
}

// Status is the broker's version and figures.
type Status struct {
	Version  string `json:"version"`
	OpenMode bool   `json:"open_mode" doc:"No user exists, so anyone local is an admin."`
	gateway.Status
}

// Health answers a health check that passes.
type Health struct {
	Status string `json:"status" enum:"ok"`
}
