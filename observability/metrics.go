package observability

import (
	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
)

// Metric is a figure that is read when it is collected, so that counting
// costs a message nothing here. One reading serves both OTLP and Prometheus.
type Metric uint8

// The metrics.
const (
	QueueDepth Metric = iota
	QueueSize
	QueueQuota
	QueueOldestAge
	QueueOpen
	QueueDelayed
	QueueHistory
	QueueHistorySize
	QueueReplayed
	QueueConsumers
	QueueEnqueued
	QueueDelivered
	QueueRedelivered
	QueueRemoved
	QueueDeadLettered
	QueueRefused
	QueueSkipped
	PartitionLag
	PartitionOldestAge
	BridgeConnected
	BridgeHealthy
	BridgeLag
	BridgeLagAge
	BridgeConnects
	BridgeSent
	BridgeReceived
	BridgeRefused
	BridgeDropped
	BridgeLooped
	Published
	Unrouted
	Refused
	OpenSockets
	RefusedSockets
	Connections
	Connects
	OfflineSessions
	LiveDropped
	Retained
	Alerts
	SpoolReady
	SpoolHeld
	SpoolRoom
	Nodes
	NodeShards
	UnownedShards
	PeerLag
	PeerRoundTrip
	PeerBacklog
	tracesSkipped
	spansDropped
	metricCount
)

type definition struct {
	name, unit string
	// counter is set if the figure only rises, and otherwise it is a gauge.
	counter bool
	// label is the key of its label, if it has one besides the queue.
	label attribute.Key
	help  string
}

const (
	queueKey                   = semconv.MessagingDestinationNameKey
	partitionKey               = semconv.MessagingDestinationPartitionIDKey
	causeKey     attribute.Key = "sluice.cause"
	peerKey      attribute.Key = "sluice.peer"
	bridgeKey    attribute.Key = "sluice.bridge"

	gauge, counter = false, true
	messages       = "{message}"
)

var definitions = [metricCount]definition{
	QueueDepth:         {"sluice.queue.depth", messages, gauge, "", "Messages held."},
	QueueSize:          {"sluice.queue.size", "By", gauge, "", "Bytes that count against the quota."},
	QueueQuota:         {"sluice.queue.quota", "By", gauge, "", "The most bytes that the queue may hold."},
	QueueOldestAge:     {"sluice.queue.oldest_age", "s", gauge, "", "The age of the oldest message."},
	QueueOpen:          {"sluice.queue.open", messages, gauge, "", "Messages sent and not settled."},
	QueueDelayed:       {"sluice.queue.delayed", messages, gauge, "", "Messages waiting for a delay or a redelivery."},
	QueueHistory:       {"sluice.queue.history", messages, gauge, "", "Acked messages kept for replay."},
	QueueHistorySize:   {"sluice.queue.history.size", "By", gauge, "", "The bytes of the acked messages kept for replay."},
	QueueReplayed:      {"sluice.queue.replayed", messages, counter, "", "Messages that replays put back."},
	QueueConsumers:     {"sluice.queue.consumers", "{consumer}", gauge, "", "Bound consumers."},
	QueueEnqueued:      {"sluice.queue.enqueued", messages, counter, "", "Messages that entered."},
	QueueDelivered:     {"sluice.queue.delivered", messages, counter, "", "Deliveries, first and later."},
	QueueRedelivered:   {"sluice.queue.redelivered", messages, counter, "", "Deliveries after a message's first."},
	QueueRemoved:       {"sluice.queue.removed", messages, counter, causeKey, "Messages that left, by cause."},
	QueueDeadLettered:  {"sluice.queue.dead_lettered", messages, counter, "", "Those of the removed messages that moved to the dead message queue."},
	QueueRefused:       {"sluice.queue.refused", messages, counter, causeKey, "Publishes that the queue refused, by cause."},
	QueueSkipped:       {"sluice.queue.skipped", messages, counter, causeKey, "Accepted publishes that the queue went without, by cause."},
	PartitionLag:       {"sluice.partition.lag", messages, gauge, partitionKey, "Messages held by each of a queue's deepest partitions."},
	PartitionOldestAge: {"sluice.partition.oldest_age", "s", gauge, partitionKey, "The age of the oldest message in each of those partitions."},
	BridgeConnected:    {"sluice.bridge.connected", "", gauge, bridgeKey, "1 while the bridge has a connection, and otherwise 0."},
	BridgeHealthy:      {"sluice.bridge.healthy", "", gauge, bridgeKey, "1 while it is connected and has no problem, and otherwise 0."},
	BridgeLag:          {"sluice.bridge.lag", messages, gauge, bridgeKey, "A queue's messages that have yet to reach the other broker or the standby."},
	BridgeLagAge:       {"sluice.bridge.lag_age", "s", gauge, bridgeKey, "The age of the oldest of those."},
	BridgeConnects:     {"sluice.bridge.connects", "{connection}", counter, bridgeKey, "Connections that the bridge made."},
	BridgeSent:         {"sluice.bridge.sent", messages, counter, bridgeKey, "Messages that the other broker acknowledged."},
	BridgeReceived:     {"sluice.bridge.received", messages, counter, bridgeKey, "Messages that came in and were stored."},
	BridgeRefused:      {"sluice.bridge.refused", messages, counter, bridgeKey, "Messages that the other broker would not take."},
	BridgeDropped:      {"sluice.bridge.dropped", messages, counter, bridgeKey, "Messages that came in and could never be stored."},
	BridgeLooped:       {"sluice.bridge.looped", messages, counter, bridgeKey, "Messages not carried, because they had been on the other side already."},
	Published:          {"sluice.publish.accepted", messages, counter, "", "Publishes accepted."},
	Unrouted:           {"sluice.publish.unrouted", messages, counter, "", "Accepted publishes that reached no queue or subscriber."},
	Refused:            {"sluice.publish.refused", messages, counter, causeKey, "Publishes refused, by error code."},
	OpenSockets:        {"sluice.connections.open", "{connection}", gauge, semconv.NetworkProtocolNameKey, "Open connections, logged in or not."},
	RefusedSockets:     {"sluice.connections.refused", "{connection}", counter, semconv.NetworkProtocolNameKey, "Connections refused by the limit on connections or on open files."},
	Connections:        {"sluice.mqtt.connections", "{connection}", gauge, semconv.NetworkProtocolVersionKey, "MQTT clients that are connected."},
	Connects:           {"sluice.mqtt.connects", "{connection}", counter, "", "MQTT connections accepted."},
	OfflineSessions:    {"sluice.mqtt.offline_sessions", "{session}", gauge, "", "MQTT sessions whose client is away."},
	LiveDropped:        {"sluice.mqtt.dropped", messages, counter, "", "Messages dropped for slow subscribers that have no stored session."},
	Retained:           {"sluice.retained", messages, gauge, "", "Retained messages held."},
	Alerts:             {"sluice.alerts", "{alert}", gauge, "", "Open alerts."},
	SpoolReady:         {"sluice.spool.ready", "", gauge, "", "1 while the spool answers, and otherwise 0."},
	SpoolHeld:          {"sluice.spool.held", "By", gauge, "", "About how much of the spool the queues' messages take."},
	SpoolRoom:          {"sluice.spool.room", "By", gauge, "", "How much more may be published."},
	Nodes:              {"sluice.cluster.nodes", "{node}", gauge, "", "Nodes on the roster."},
	NodeShards:         {"sluice.cluster.shards", "{shard}", gauge, "", "Shards that this node runs."},
	UnownedShards:      {"sluice.cluster.unowned_shards", "{shard}", gauge, "", "Shards that no node is known to run."},
	PeerLag:            {"sluice.cluster.peer.lag", "s", gauge, peerKey, "The time since another node last renewed its place."},
	PeerRoundTrip:      {"sluice.cluster.peer.round_trip", "s", gauge, peerKey, "The time for an answer over the link to another node."},
	PeerBacklog:        {"sluice.cluster.peer.backlog", "By", gauge, peerKey, "What waits to be sent to another node."},
	tracesSkipped:      {"sluice.tracing.skipped", messages, counter, "", "Sampled messages left untraced, because of the rate limit or a slow collector."},
	spansDropped:       {"sluice.tracing.dropped", "{span}", counter, "", "Spans that found no room to wait, or whose export failed."},
}

var commitDuration = definition{name: "sluice.commit.duration", unit: "s", help: "How long the spool took to store one group of writes."}

// Point is one value of a metric.
type Point struct {
	Metric Metric
	// Queue is empty for the broker's own figures. Label is the value of the
	// metric's other label, and must be one of a few.
	Queue, Label string
	Value        float64
}

// Reading gives each of the present points to observe.
type Reading func(observe func(Point)) error

func (p Point) appendLabels(labels []attribute.KeyValue) []attribute.KeyValue {
	if p.Queue != "" {
		labels = append(labels, queueKey.String(p.Queue))
	}
	if p.Label != "" {
		labels = append(labels, definitions[p.Metric].label.String(p.Label))
	}
	return labels
}

// WatchListeners adds the listeners' points to those of the process.
func (t *Telemetry) WatchListeners(read func(observe func(Point))) { t.listeners.Store(&read) }

func (t *Telemetry) readOwn(observe func(Point)) {
	if read := t.listeners.Load(); read != nil {
		(*read)(observe)
	}
	if t.Tracer != nil {
		observe(Point{Metric: tracesSkipped, Value: float64(t.Tracer.skipped.Load())})
		observe(Point{Metric: spansDropped, Value: float64(t.Tracer.dropped.Load())})
	}
}
