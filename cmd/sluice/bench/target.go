package bench

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/gateway/units"
	"github.com/sluice/sluice/httpapi/client"
)

// Target is a broker, and how it is to be measured.
type Target struct {
	// MQTT is a host and port, which may follow mqtts://, ws:// or wss://.
	MQTT           string
	TLS            *tls.Config
	User, Password string
	// API is nil for a broker other than Sluice.
	API *client.Client
	// Duration is how long a workload publishes, and LostAfter how long a
	// silence must last before what has not arrived counts as lost.
	Duration, LostAfter time.Duration

	// These replace a workload's own figures, where they are not 0.
	Depth, Publishers, Window, Consumers int
	Size                                 units.Size

	// ID names the run in place of a random one. It starts with "bench-".
	ID string
	// Keep leaves the run's queues, sessions and retained messages on the broker.
	Keep bool

	// Filled, unless nil, is called once the queue has its depth. In the workload backlog it may restart the broker.
	Filled func() error
	// Timing, unless nil, is called as the measured part begins, and its result as that ends.
	Timing func() (stop func())
	// Beside, unless nil, runs while messages flow, and they flow until it returns.
	Beside func() error
}

// Measure runs one workload. If the broker loses or reorders messages, it returns both the results and an error.
func (t *Target) Measure(ctx context.Context, name string) ([]Result, error) {
	w, err := find(name)
	if err == nil {
		err = t.adjust(&w)
	}
	if err != nil {
		return nil, err
	}
	results, err := t.measure(ctx, w)
	for _, r := range results {
		err = errors.Join(err, r.fault())
	}
	return results, err
}

// adjust puts the target's figures into a workload.
func (t *Target) adjust(w *workload) error {
	const largestSize = 16 << 20
	w.publishers, w.consumers = cmp.Or(t.Publishers, w.publishers), cmp.Or(t.Consumers, w.consumers)
	w.window, w.size = cmp.Or(t.Window, w.window), cmp.Or(int(t.Size), w.size)
	if w.stores() {
		w.depth = cmp.Or(t.Depth, w.depth)
	}
	switch generic := t.API == nil; {
	case w.publishers < 0 || w.consumers < 0 || w.depth < 0 || t.Duration <= 0 || t.LostAfter <= 0:
		return errors.New("--publishers, --consumers, --depth, --duration and --lost-after must be above 0")
	case w.window < 0 || w.window >= maxPacketID:
		return fmt.Errorf("--window must be from 1 to %d", maxPacketID-1)
	case w.size < stampSize || w.size > largestSize:
		return fmt.Errorf("--size must be from %d bytes to 16MiB", stampSize)
	case w.addressesEach() && w.publishers != 1:
		return fmt.Errorf("%s has one publisher; set its number of clients with --consumers", w.name)
	case generic && w.needsSluice():
		return fmt.Errorf("%s needs Sluice's queues, so it cannot run with --generic", w.name)
	case (generic || w.session) && w.stores() && w.consumers != 1 && w.consumers != w.publishers:
		return fmt.Errorf("%s: with sessions for a queue there must be one consumer, or one for each publisher", w.name)
	}
	return nil
}
