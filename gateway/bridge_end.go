package gateway

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/remote"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/observability"
)

// ErrBridgeRemoved is the cause of a bridge's context when it will not run again, here or on another node.
var ErrBridgeRemoved = errors.New("the bridge was removed")

// BridgeEnd is this site as one run of a bridge sees it.
type BridgeEnd struct {
	Plan *remote.Plan
	// Site is the id by which other brokers know this one, or this tenant of it.
	Site, ClientID string
	// Former are subscriptions that the bridge once had.
	Former         []string
	Mirrors        []*Mirrored
	MaxMessageSize int64
	Meter          *remote.Meter
	Log            *slog.Logger

	spec *bridgeSpec
	// out is nil unless the bridge sends.
	out    *queueSpec
	caller *Caller
	stop   context.CancelCauseFunc
	done   chan struct{}
}

func (b *broker) newBridgeEnd(spec *bridgeSpec) *BridgeEnd {
	t, name := spec.tenant, "bridge:"+spec.place().String()
	// The alerts are outside the tenants, since only operators see bridges.
	alarm := func(kind queue.AlertKind, cleared string) remote.Alarm {
		return func(detail string) {
			b.alerts.note(queue.Alert{Queue: spec.ID, Name: name, Kind: kind, Raised: detail != "", Detail: cmp.Or(detail, cleared)})
		}
	}
	e := &BridgeEnd{
		Plan: spec.plan, Site: t.site(), ClientID: cmp.Or(spec.ClientID, "sluice-"+t.site()+"-"+spec.Name), Former: spec.Former,
		MaxMessageSize: b.options.MaxMessageSize, Log: t.log.With("bridge", spec.Name),
		Meter: remote.NewMeter(alarm(queue.AlertBridge, "the bridge works, or has stopped"), alarm(queue.AlertBridgeRefusals, "no message has been refused lately")),
		spec:  spec, out: t.findQueue(spec.outQueue()), caller: &Caller{b: b, account: &account{tenant: t, ctx: b.engine.Context()}}, done: make(chan struct{}),
	}
	e.caller.account.standing.Store(newStanding(&userSpec{User: access.User{Name: "bridge:" + spec.Name, Admin: true}}, ""))
	for _, mirrored := range spec.Mirror {
		if source := t.findQueue(mirrored); source != nil { // or else a later change is being installed
			e.Mirrors = append(e.Mirrors, newMirrored(source, t.findQueue(spec.journalOf(mirrored))))
		}
	}
	return e
}

// Bind makes sink the consumer of the bridge's queue, with a window of one message.
func (e *BridgeEnd) Bind(sink queue.Sink) (*Consumer, error) {
	if e.out == nil {
		return nil, noSuchQueue(e.spec.outQueue())
	}
	return e.caller.b.bind(e.out.at(), queue.ConsumerOptions{Name: e.caller.Name(), User: brokerUser, Window: 1, SelfTimed: true}, sink)
}

// NewPublisher starts a line for what comes in, which waits for room and never enters the bridge's own queue.
func (e *BridgeEnd) NewPublisher(done func([]*Publication)) *Publisher {
	p := e.caller.NewPublisher(Patient, done)
	if e.out != nil {
		p.avoids = e.out.ID
	}
	return p
}

func (e *BridgeEnd) stats() (remote.Stats, error) {
	stats := e.Meter.Stats()
	if e.out != nil {
		held, err := e.caller.b.node.Stats([]shard.Place{e.out.at()}, false)
		if err != nil {
			return stats, err
		}
		stats.Lag = remote.Lag{Messages: held[0].Depth - held[0].Dying, Age: held[0].OldestAge}
	}
	for _, m := range e.Mirrors {
		lag, err := m.lag()
		if err != nil {
			return stats, err
		}
		stats.Messages, stats.Age = stats.Messages+lag.Messages, max(stats.Age, lag.Age)
		stats.Mirrors = append(stats.Mirrors, remote.MirrorStats{
			Queue: m.Name, Lag: lag, StandbyDepth: m.StandbyDepth.Load(), Problem: e.Meter.Problem(remote.Mirror(m.Name)),
		})
	}
	return stats, nil
}

// bridgeEnds are the bridges that run on this node.
type bridgeEnds struct {
	mu sync.Mutex
	// started is set once the config file is applied, so that nothing goes to a URL that it replaces.
	started bool
	running map[place]*BridgeEnd
	// unfinished counts the runs that are not done, stopped ones too.
	unfinished sync.WaitGroup
}

func (b *broker) startBridges() {
	b.bridgeEnds.mu.Lock()
	b.bridgeEnds.started, b.bridgeEnds.running = b.options.Bridge != nil, map[place]*BridgeEnd{}
	b.bridgeEnds.mu.Unlock()
	b.placeBridges()
}

// placeBridges runs here, with their present settings, the bridges whose shards are here.
func (b *broker) placeBridges() {
	ends := &b.bridgeEnds
	ends.mu.Lock()
	defer ends.mu.Unlock()
	if !ends.started {
		return
	}
	specs, replaced := b.bridgeSpecs(), map[place]*BridgeEnd{}
	for at, e := range ends.running {
		switch spec := specs[at]; {
		case spec == nil:
			e.stop(ErrBridgeRemoved)
		case spec != e.spec || !b.node.Owns(spec.shard()):
			e.stop(nil)
		default:
			continue
		}
		replaced[at] = e
		delete(ends.running, at)
	}
	for at, spec := range specs {
		if ends.running[at] == nil && b.node.Owns(spec.shard()) {
			e := b.newBridgeEnd(spec)
			var ctx context.Context
			ctx, e.stop = context.WithCancelCause(b.engine.Context())
			ends.running[at] = e
			ends.unfinished.Go(func() { e.run(ctx, replaced[at]) })
		}
	}
}

// run begins once the run that this one replaces, if there is one, is done.
func (e *BridgeEnd) run(ctx context.Context, replaced *BridgeEnd) {
	defer close(e.done)
	if replaced != nil {
		<-replaced.done
	}
	defer e.Meter.Close()
	b := e.caller.b
	if b.hold.holds() {
		e.Meter.Hold(errHeld)
		b.hold.await(ctx)
		e.Meter.Resume()
	}
	b.options.Bridge(ctx, e)
}

// stopBridges gives the messages under way a moment to finish, if the engine still runs.
func (b *broker) stopBridges() {
	ends := &b.bridgeEnds
	ends.mu.Lock()
	ends.started = false
	for _, e := range ends.running {
		e.stop(nil)
	}
	ends.mu.Unlock()
	ends.unfinished.Wait()
}

func (ends *bridgeEnds) list() []*BridgeEnd {
	ends.mu.Lock()
	defer ends.mu.Unlock()
	return slices.SortedFunc(maps.Values(ends.running), func(a, b *BridgeEnd) int { return a.spec.place().compare(b.spec.place()) })
}

// bridgeStats describes those of some bridges that run here.
func (b *broker) bridgeStats(ids []queue.ID) (_ map[queue.ID]remote.Stats, err error) {
	stats := map[queue.ID]remote.Stats{}
	for _, e := range b.bridgeEnds.list() {
		if slices.Contains(ids, e.spec.ID) {
			if stats[e.spec.ID], err = e.stats(); err != nil {
				return nil, err
			}
		}
	}
	return stats, nil
}

// ofBridges shows the bridges that run here.
func (g readout) ofBridges(b *broker) {
	flag := map[bool]float64{true: 1}
	for _, e := range b.bridgeEnds.list() {
		s, err := e.stats()
		if err != nil { // it is being removed, or the next reading fails too
			continue
		}
		name := e.spec.place().String()
		g.showBy(observability.BridgeConnected, name, flag[s.State == remote.Connected || s.State == remote.Hindered])
		g.showBy(observability.BridgeHealthy, name, flag[s.State == remote.Connected])
		for metric, count := range map[observability.Metric]int64{
			observability.BridgeConnects: s.Connects, observability.BridgeSent: s.Sent, observability.BridgeReceived: s.Received,
			observability.BridgeRefused: s.Refused, observability.BridgeDropped: s.Dropped, observability.BridgeLooped: s.Looped,
		} {
			g.showBy(metric, name, float64(count))
		}
		if e.out != nil {
			s.Mirrors = []remote.MirrorStats{{Queue: e.out.Name, Lag: s.Lag}}
		}
		for _, m := range s.Mirrors {
			of := readout{place{e.spec.tenant, m.Queue}.String(), g.observe}
			of.showBy(observability.BridgeLag, name, float64(m.Messages))
			of.showBy(observability.BridgeLagAge, name, m.Age)
		}
	}
}
