package gateway

import (
	"context"
	"log/slog"
	"slices"
	"sync"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/retained"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/observability"
)

// broker is everything that was loaded from the spool, and ends with its engine.
type broker struct {
	options  Options
	log      *slog.Logger
	verifier *access.Verifier
	engine   *shard.Engine
	// tracer is nil unless traces are exported.
	tracer *observability.Tracer
	// workers end soon after the engine does.
	workers sync.WaitGroup

	// managing is held through a whole change of the catalogue.
	managing sync.Mutex
	// granting is held for reading from a check of rights until what it allowed
	// is in place, so that a revocation finds it.
	granting sync.RWMutex
	catalogue
	tenants  tenants
	sessions sessions
	subjects subjects
	failures failureCounts

	alerts    alertBoard
	undertake undertaker
	movers    movers
	pushes    pushes
}

func openBroker(ctx context.Context, options Options, verifier *access.Verifier) (*broker, error) {
	b := &broker{options: options, log: options.Log, verifier: verifier, tracer: options.Telemetry.Tracer}
	b.alerts.init()
	b.tenants.byName = map[string]*tenant{}
	engine, err := shard.Open(ctx, shard.Options{
		Spool: options.Spool, SpoolLimit: options.SpoolLimit, OnAlert: b.alerts.note, OnDying: b.buryLater,
		OnEvent: b.eventTracer(), OnCommit: options.Telemetry.RecordCommit,
	})
	if err != nil {
		return nil, err
	}
	b.engine = engine
	stop := context.AfterFunc(ctx, engine.Close)
	defer stop()
	if err := b.load(engine.Context()); err != nil {
		b.close()
		return nil, err
	}
	b.workers.Go(b.announceAlerts)
	b.workers.Go(b.keepSessions)
	b.workers.Go(b.keepSubjects)
	b.workers.Go(b.auditFailureCounts)
	return b, nil
}

// load reads the spool, and starts the engine.
func (b *broker) load(ctx context.Context) error {
	if err := b.sessions.init(b.options.SessionQuota); err != nil {
		return err
	}
	if err := b.loadTenants(ctx); err != nil {
		return err
	}
	named, err := b.loadCatalogue(ctx)
	if err != nil {
		return err
	}
	if err := b.loadSubjects(ctx); err != nil {
		return err
	}
	ledgers, err := b.loadWebhooks(ctx)
	if err != nil {
		return err
	}
	if err := retained.Load(ctx, b.options.Spool, func(name string) *retained.Set { return b.tenant(name).retained }); err != nil {
		return err
	}
	unnamed, cutOff, err := b.loadSessions(ctx)
	if err != nil {
		return err
	}
	if err := b.engine.Start(slices.Concat(named, ledgers, unnamed)); err != nil {
		return err
	}
	return b.store(cutOff)
}

func (b *broker) close() {
	b.engine.Close()
	b.stopPushes()
	b.workers.Wait()
}
