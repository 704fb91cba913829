package gateway

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/audit"
	"github.com/sluice/sluice/gateway/cluster"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/gateway/spans"
)

// broker is everything that was loaded from the spool, and ends with its node.
type broker struct {
	options  Options
	log      *slog.Logger
	verifier *access.Verifier
	// node reaches queues wherever they are, and engine is its own.
	node   *cluster.Node
	engine *shard.Engine
	calls  calls
	tracer spans.Tracer
	audit  *audit.Log
	// workers end soon after the engine does.
	workers sync.WaitGroup

	// managing is held through a whole change of the catalogue, whichever node made it.
	managing sync.Mutex
	catalogue
	tenants   tenants
	sessions  sessions
	subjects  subjects
	interests interests
	// departures says that a node has left.
	departures chan struct{}

	// waiters are spare, by manner.
	waiters [len(manners)]sync.Pool

	alerts     alertBoard
	undertake  undertaker
	pushes     pushes
	bridgeEnds bridgeEnds
	hold       hold
}

func openBroker(ctx context.Context, options Options, verifier *access.Verifier) (*broker, error) {
	b := &broker{options: options, log: options.Log, verifier: verifier, tracer: spans.New(options.Telemetry.Tracer), audit: audit.New(options.Log), departures: make(chan struct{}, 1)}
	if err := b.sessions.init(options.SessionQuota); err != nil {
		return nil, err
	}
	b.alerts.init()
	b.initCatalogue()
	b.tenants.byName, b.subjects.until = map[string]*tenant{}, map[uint64]time.Time{}
	b.node = cluster.New(cluster.Options{Settings: options.Node, Host: host{b}, Log: b.log, Engine: shard.Options{
		Spool: options.Spool, SpoolLimit: options.SpoolLimit, OnAlert: b.alerts.note, OnDying: b.buryLater, OnRetained: b.noteRetained,
		MayConsume: b.mayConsume, OnEvent: b.tracer.OnEvent(), OnCommit: options.Telemetry.RecordCommit,
	}})
	b.engine = b.node.Engine
	b.interests.init(b.node.Shared())
	b.defineCalls()

	defer context.AfterFunc(ctx, func() { b.engine.End(ctx.Err()) })()
	founder, err := b.node.Join()
	if err == nil {
		err = b.dropEphemeral(founder)
	}
	if err != nil {
		b.close()
		return nil, err
	}
	b.sessions.reviewSoon()
	b.workers.Go(b.announceAlerts)
	b.workers.Go(b.keepSessions)
	b.workers.Go(b.keepSubjects)
	b.workers.Go(func() { b.audit.CountFailures(b.engine.Context()) })
	if b.node.Shared() {
		b.workers.Go(b.keepPeers)
		b.workers.Go(func() { b.engine.KeepCount(b.loadsElsewhere) })
	}
	b.workers.Go(b.discardAbandonedRestore)
	return b, nil
}

func (b *broker) close() {
	b.node.Close()
	b.stopPushes()
	b.stopBridges()
	b.workers.Wait()
}
