package gateway

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/cluster"
	"github.com/sluice/sluice/gateway/endpoint"
	"github.com/sluice/sluice/gateway/issuer"
	"github.com/sluice/sluice/gateway/outlet"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/observability"
	"github.com/sluice/sluice/spool"
)

// ErrNoUser means that nobody could log in: there is no user, and open mode is not allowed.
var ErrNoUser = errors.New("no user exists")

// Options configure a [Gateway].
type Options struct {
	// Spool stays the caller's, to close after the gateway.
	Spool spool.Spool
	Log   *slog.Logger
	// Node says how other processes on a shared spool know this one.
	Node cluster.Settings
	// Telemetry, unless nil, gets the traces and metrics.
	Telemetry *observability.Telemetry
	// MaxMessageSize bounds a payload.
	MaxMessageSize int64
	// SpoolLimit, unless 0, bounds the bytes that all queues and retained messages hold together.
	SpoolLimit int64
	// SessionQuota bounds the bytes that wait for one MQTT session; 0 is 100 MB.
	SessionQuota int64
	// PublicURL, unless empty, is where senders of webhooks reach the broker.
	PublicURL string
	// CertificateName is the part of a verified client certificate that names its user.
	CertificateName access.CertificateName
	// Issuer, unless nil, lets JWTs log in.
	Issuer *issuer.Issuer
	Limits Limits
	// AllowOpenMode makes everyone an admin while no user exists.
	AllowOpenMode bool
	// Push makes the sender for a queue's push setting. If it is nil, nothing is pushed.
	Push func(queue string, to *endpoint.Endpoint) outlet.Sender
	// Bridge runs a bridge until ctx ends. If it is nil, none runs.
	Bridge func(ctx context.Context, end *BridgeEnd)
	// Declared is applied before the first call is served.
	Declared Declared
}

// Gateway runs a broker on a spool. If the spool fails for long, it ends that
// broker, with every [Caller] of it, and starts another once the spool is back.
type Gateway struct {
	options  Options
	verifier *access.Verifier
	current  atomic.Pointer[broker]
	declared atomic.Pointer[Declared]

	stop       context.CancelFunc
	supervisor sync.WaitGroup
	// readLast takes the metrics for the last export.
	readLast func()
}

// Start returns a gateway that is ready for calls.
func Start(ctx context.Context, options Options) (*Gateway, error) {
	options.Telemetry = cmp.Or(options.Telemetry, &observability.Telemetry{})
	g := &Gateway{options: options, verifier: access.NewVerifier()}
	g.verifier.MaxGuesses = options.Limits.FailedLogins
	g.declared.Store(&options.Declared)
	b, err := g.open(ctx)
	for errors.Is(err, cluster.ErrTryAgain) {
		b, err = g.open(ctx)
	}
	if err != nil {
		return nil, err
	}
	if err = b.declare(options.Declared); err != nil {
		b.close()
		return nil, err
	}
	b.startPushes()
	b.startBridges()
	g.current.Store(b)
	g.readLast = sync.OnceFunc(options.Telemetry.Export(g.readMetrics))
	ctx, g.stop = context.WithCancel(context.WithoutCancel(ctx))
	g.supervisor.Go(func() { g.supervise(ctx) })
	return g, nil
}

func (g *Gateway) supervise(ctx context.Context) {
	log := g.options.Log
	for {
		b := g.current.Load()
		select {
		case <-ctx.Done():
			return
		case <-b.engine.Context().Done():
		}
		cause := context.Cause(b.engine.Context())
		restoring := errors.Is(cause, errRestoring)
		if restoring {
			log.Info("a backup is being restored; clients are disconnected until the spool is back")
		} else {
			log.Error("the spool failed; clients are disconnected until it is back", "error", cause)
		}
		b.close()
		site := b.tenant("").site()
		if b = g.reopen(ctx); b == nil {
			return
		}
		// Only a spool that was restored or came back empty needs the file. Any other may have had a newer one from another node.
		if restoring || b.tenant("").site() != site {
			if err := b.declareAgain(*g.declared.Load()); err != nil {
				log.Error("the config file could not be applied again", "error", err)
			}
		}
		b.startPushes()
		b.startBridges()
		g.current.Store(b)
		log.Info("the spool is back")
	}
}

func (g *Gateway) reopen(ctx context.Context) *broker {
	const pause = 250 * time.Millisecond
	for told := ""; ; {
		b, err := g.open(ctx)
		if err == nil {
			return b
		}
		if ctx.Err() == nil && err.Error() != told {
			told = err.Error()
			g.options.Log.Error("the spool is still unavailable", "error", err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
	}
}

// Ready reports whether calls can be served now.
func (g *Gateway) Ready() bool { return g.current.Load().engine.Ready() }

// MaxMessageSize is the largest payload that may be published.
func (g *Gateway) MaxMessageSize() int64 { return g.options.MaxMessageSize }

// Declare makes the broker match a config file, whole or not at all.
func (g *Gateway) Declare(declared Declared) error {
	if err := g.current.Load().declare(declared); err != nil {
		return err
	}
	g.declared.Store(&declared)
	return nil
}

// HandOver passes this node's shards to the other nodes, if there are any. It goes on serving its clients.
func (g *Gateway) HandOver() {
	node := g.current.Load().node
	if !node.Alone() {
		g.readLast() // while it still has its queues' counters
	}
	node.HandOver()
}

// Close stores what is under way, answers it, and gives up the spool's leases.
func (g *Gateway) Close() error {
	g.readLast()
	g.stop()
	g.supervisor.Wait()
	b := g.current.Load()
	defer b.close()
	b.stopPushes()
	b.stopBridges()
	switch cause := context.Cause(b.engine.Context()); {
	case errors.Is(cause, errRestoring):
		return nil
	case cause != nil:
		return shard.ErrUnavailable
	}
	return b.node.Drain()
}
