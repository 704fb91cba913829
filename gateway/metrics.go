package gateway

import (
	"errors"
	"slices"
	"strconv"

	"github.com/sluice/sluice/gateway/cluster"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/observability"
	"github.com/sluice/sluice/spool"
)

// shownPartitions is how many of a queue's deepest partitions get series of their own.
const shownPartitions = 8

// Metrics reads the figures of the queues that the caller may see, and for an operator the broker's too.
func (c *Caller) Metrics() (*observability.Scrape, error) {
	c = c.scraper()
	return c.b.options.Telemetry.Scrape(c.readMetrics, c.overseesAll())
}

// readMetrics serves each export over OTLP.
func (g *Gateway) readMetrics(observe func(observability.Point)) error {
	return g.current.Load().tenant("").self.readMetrics(observe)
}

func (c *Caller) readMetrics(observe func(observability.Point)) error {
	if !c.b.engine.Ready() {
		observe(observability.Point{Metric: observability.SpoolReady})
		return shard.ErrUnavailable
	}
	var specs []*queueSpec
	for _, t := range c.overseen() {
		specs = append(specs, c.visibleQueues(t)...)
	}
	var figures []queue.Figures
	err := shard.ErrMoved
	for errors.Is(err, shard.ErrMoved) { // each node shows the queues that it runs
		specs = slices.DeleteFunc(specs, func(spec *queueSpec) bool { return spec.temporary() || !c.b.node.Owns(spec.Shard) })
		figures, err = c.b.engine.Figures(placesOf(specs), shownPartitions)
	}
	if err != nil {
		return err
	}
	for i, spec := range specs {
		readout{c.nameFor(spec.tenant.name, spec.Name), observe}.ofQueue(spec, &figures[i])
	}
	if !c.overseesAll() {
		return nil
	}
	sessions, temporaries, err := c.b.engine.SharedTallies()
	if err != nil {
		return err
	}
	readout{observability.Sessions, observe}.ofTally(&sessions)
	readout{observability.Temporary, observe}.ofTally(&temporaries)
	readout{"", observe}.ofBridges(c.b)
	return readout{"", observe}.ofBroker(c.b)
}

// readout reads out the figures of one queue or, if that is empty, of the broker.
type readout struct {
	queue   string
	observe func(observability.Point)
}

func (g readout) show(metric observability.Metric, value int64) { g.showBy(metric, "", float64(value)) }

func (g readout) showBy(metric observability.Metric, label string, value float64) {
	g.observe(observability.Point{Metric: metric, Queue: g.queue, Label: label, Value: value})
}

// showRare leaves out what has never happened, which is most causes on most queues.
func (g readout) showRare(metric observability.Metric, cause string, count int64) {
	if count > 0 {
		g.showBy(metric, cause, float64(count))
	}
}

func (g readout) ofQueue(spec *queueSpec, f *queue.Figures) {
	g.show(observability.QueueQuota, int64(spec.Config.Quota))
	g.show(observability.QueueOpen, f.Open)
	g.show(observability.QueueDelayed, f.Delayed)
	g.show(observability.QueueConsumers, f.Consumers)
	g.showBy(observability.QueueOldestAge, "", f.OldestAge)
	g.ofTally(&f.Tally)
	if spec.Config.Retention > 0 {
		g.show(observability.QueueHistory, f.History)
		g.show(observability.QueueHistorySize, f.HistoryBytes)
		g.show(observability.QueueReplayed, f.Replayed)
	}
	for _, lag := range f.Deepest {
		partition := strconv.Itoa(lag.Partition)
		g.showBy(observability.PartitionLag, partition, float64(lag.Depth))
		g.showBy(observability.PartitionOldestAge, partition, lag.OldestAge)
	}
}

func (g readout) ofTally(t *queue.Tally) {
	g.show(observability.QueueDepth, t.Depth)
	g.show(observability.QueueSize, t.Bytes)
	g.show(observability.QueueEnqueued, t.Enqueued)
	g.show(observability.QueueDelivered, t.Delivered)
	g.show(observability.QueueRedelivered, t.Redelivered)
	g.show(observability.QueueDeadLettered, t.DeadLettered)
	g.showBy(observability.QueueRemoved, queue.Dequeued.Name(), float64(t.Removed[queue.Dequeued]))
	for cause := queue.Dequeued + 1; cause < queue.Dead; cause++ {
		g.showRare(observability.QueueRemoved, cause.Name(), t.Removed[cause])
	}
	g.ofDenials(observability.QueueRefused, t.Refused)
	g.ofDenials(observability.QueueSkipped, t.Skipped)
	g.showRare(observability.QueueSkipped, queue.DuplicateCause, t.Duplicates)
}

func (g readout) ofDenials(metric observability.Metric, d queue.Denials) {
	g.showRare(metric, string(message.QuotaExceeded), d.Full)
	g.showRare(metric, string(message.IncomingOff), d.IncomingOff)
}

func (g readout) ofBroker(b *broker) error {
	space, err := b.engine.Space()
	if err != nil {
		return err
	}
	g.show(observability.SpoolReady, 1)
	g.show(observability.SpoolHeld, space.Held)
	g.show(observability.SpoolRoom, space.Room)
	g.show(observability.Alerts, int64(len(b.alerts.list())))
	g.ofNodes(b.node.Nodes())

	connected, refused := map[string]int64{"3.1": 0, "3.1.1": 0, "5": 0}, map[message.Code]int64{}
	var offline, connects, published, unrouted, retained int64
	for _, t := range b.tenants.list() {
		t.counters.refusals.addTo(refused)
		connects, retained = connects+t.counters.connects.Load(), retained+int64(t.retained.Len())
		published, unrouted = published+t.counters.published.Load(), unrouted+t.counters.unrouted.Load()
		for _, s := range t.listSessions() {
			if client := s.client.Load(); client != nil {
				connected[client.protocol]++
			} else if !s.connected() && b.node.Owns(s.shard) {
				offline++
			}
		}
	}
	g.show(observability.Retained, retained)
	g.show(observability.Published, published)
	g.show(observability.Unrouted, unrouted)
	for code, count := range refused {
		g.showRare(observability.Refused, string(code), count)
	}
	for version, count := range connected {
		g.showBy(observability.Connections, version, float64(count))
	}
	g.show(observability.OfflineSessions, offline)
	g.show(observability.Connects, connects)
	g.show(observability.LiveDropped, b.sessions.budget.Dropped.Load())
	return nil
}

func (g readout) ofNodes(nodes []cluster.Info) {
	unowned := spool.Shards
	for _, n := range nodes {
		unowned -= len(n.Shards)
		if n.Self {
			g.show(observability.NodeShards, int64(len(n.Shards)))
			continue
		}
		g.showBy(observability.PeerLag, n.Name, n.Lag)
		g.showBy(observability.PeerRoundTrip, n.Name, n.RoundTrip)
		g.showBy(observability.PeerBacklog, n.Name, float64(n.Backlog))
	}
	g.show(observability.Nodes, int64(len(nodes)))
	g.show(observability.UnownedShards, int64(max(unowned, 0)))
}
