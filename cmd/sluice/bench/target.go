package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/httpapi/client"
)

// target is the broker under test.
type target struct {
	address, user, password string
	// api is nil for a broker other than Sluice.
	api *client.Client
	// duration is how long a workload publishes, and lostAfter how long a
	// silence must last before what has not arrived counts as lost.
	duration, lostAfter time.Duration
}

func newRunID() string { return fmt.Sprintf("bench-%06x", rand.N(1<<24)) }

// sessions reports whether persistent sessions stand in for a queue.
func (r *run) sessions() bool { return r.stores() && r.target.api == nil }

func (r *run) hasQueue() bool { return r.stores() && r.target.api != nil }

func (r *run) topic(index int) string { return fmt.Sprintf("%s/%d/data", r.id, index) }

func (r *run) filter(consumer int) string {
	switch {
	case r.hasQueue():
		return fmt.Sprintf("$share/%s/%[1]s/#", r.id)
	case r.pattern == idle || r.sessions() && r.consumers > 1:
		return r.topic(consumer)
	}
	return r.id + "/#"
}

// dial opens a connection that hangUp will end.
func (r *run) dial(name string, persistent bool, bufferSize int) (*connection, error) {
	dialer := net.Dialer{Timeout: handshakeTimeout}
	socket, err := dialer.DialContext(r.ctx, "tcp", r.target.address)
	if err != nil {
		return nil, fmt.Errorf("cannot open MQTT connection %d: %w; check --mqtt, and the limit on open files", len(r.connections)+1, err)
	}
	c, err := connect(socket, login{r.id + "-" + name, r.target.user, r.target.password, r.mqtt5, persistent}, bufferSize)
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	r.connections = append(r.connections, c)
	return c, nil
}

func (r *run) createQueue() error {
	if !r.hasQueue() {
		return nil
	}
	settings := queue.Patch{"subscriptions": []byte(`["` + r.id + `/#"]`), "quota": []byte(`"1TB"`)}
	if err := json.Unmarshal([]byte("{"+r.settings+"}"), &settings); err != nil {
		return err
	}
	_, err := r.target.api.PutQueue(r.ctx, r.id, settings, gateway.CreateOnly)
	if _, ok := errors.AsType[*client.Unreachable](err); ok {
		return fmt.Errorf("%w; give Sluice's HTTP address with --server, or --generic for another broker", err)
	}
	return err
}

// cleanUp removes the run's queue or sessions, even after an interrupt.
func (r *run) cleanUp() error {
	var cancel context.CancelFunc
	r.ctx, cancel = context.WithTimeout(context.WithoutCancel(r.ctx), handshakeTimeout)
	defer cancel()
	if r.hasQueue() {
		if err := r.target.api.DeleteQueue(r.ctx, r.id, true); err != nil {
			return fmt.Errorf("the queue %s is left behind: %w", r.id, err)
		}
	}
	for i := 0; r.sessions() && len(r.senders) > 0 && i < r.consumers; i++ {
		c, err := r.dial(consumerName(i), false, ackBuffer)
		if err != nil {
			return fmt.Errorf("the sessions %s-sub-* are left behind: %w", r.id, err)
		}
		c.disconnect()
	}
	return nil
}
