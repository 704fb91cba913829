package gateway

import (
	"context"
	"log/slog"
	"sync"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/topics"
)

// broker is everything that was loaded from the spool, and ends with its engine.
type broker struct {
	options  Options
	log      *slog.Logger
	verifier *access.Verifier
	engine   *shard.Engine
	// workers end soon after the engine does.
	workers sync.WaitGroup

	// managing is held through a whole change of the catalogue.
	managing sync.Mutex
	// granting is held for reading from a check of rights until what it allowed
	// is in place, so that a revocation finds it.
	granting sync.RWMutex
	catalogue
	routes topics.Index[*route]

	alerts    alertBoard
	undertake undertaker
	counters  counters
}

func openBroker(ctx context.Context, options Options, verifier *access.Verifier) (*broker, error) {
	b := &broker{options: options, log: options.Log, verifier: verifier}
	b.alerts.init()
	engine, err := shard.Open(ctx, shard.Options{
		Spool: options.Spool, SpoolLimit: options.SpoolLimit, OnAlert: b.alerts.note, OnDying: b.buryLater,
	})
	if err != nil {
		return nil, err
	}
	b.engine = engine
	stop := context.AfterFunc(ctx, engine.Close)
	defer stop()
	var queues []queue.Definition
	if queues, err = b.loadCatalogue(engine.Context()); err == nil {
		err = engine.Start(queues)
	}
	if err != nil {
		b.close()
		return nil, err
	}
	b.workers.Go(b.announceAlerts)
	return b, nil
}

func (b *broker) close() {
	b.engine.Close()
	b.workers.Wait()
}
