package bench

import (
	"errors"
	"fmt"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
)

// consumer takes, checks and acks messages on one connection.
type consumer struct {
	run  *run
	conn *connection
	// ledgers has one for each publisher.
	ledgers   []ledger
	latencies []time.Duration
	// subscribed is closed, and bound set, at the SUBACK.
	subscribed chan struct{}
	bound      bool
}

// startConsumer returns once the consumer's subscription is granted.
func (r *run) startConsumer(index int) (*consumer, error) {
	const headroom, sharedBuffer = 1 << 10, 256 << 10
	conn, err := r.dial(consumerName(index), r.sessions(), max(r.size+headroom, sharedBuffer/r.consumers, min(8*r.size, sharedBuffer)))
	if err != nil {
		return nil, err
	}
	c := &consumer{run: r, conn: conn, ledgers: r.ledgers[index%len(r.ledgers)], subscribed: make(chan struct{})}
	if err := conn.subscribe(r.filter(index), r.consumerQoS()); err != nil {
		return nil, err
	}
	r.consuming.Go(func() {
		if err := c.consume(); !conn.left.Load() {
			r.fail(fmt.Errorf("consumer %d: %w", index, err))
		}
	})
	select {
	case <-c.subscribed:
		return c, nil
	case <-r.ctx.Done():
		return nil, r.failure()
	case <-time.After(handshakeTimeout):
		return nil, errors.New("no answer to SUBSCRIBE")
	}
}

func consumerName(index int) string { return fmt.Sprintf("sub-%d", index) }

func (c *consumer) consume() error {
	r := c.run
	for {
		var fresh int64
		for more := true; more; more = c.conn.ready() {
			header, body, err := c.conn.read()
			if err != nil {
				return err
			}
			switch {
			case header>>4 == packets.Suback:
				err = c.granted(body)
			case header == pubrel && len(body) >= 2:
				c.conn.answer(pubcomp, body)
			default:
				err = c.take(header, body, &fresh)
			}
			if err != nil {
				return err
			}
		}
		if fresh > 0 {
			r.lastArrival.Store(int64(r.clock()))
			r.received.add(fresh)
		}
		if fresh > 0 && c.bound {
			r.keepDepth()
		}
		if err := c.conn.flush(); err != nil {
			return err
		}
	}
}

func (c *consumer) granted(suback []byte) error {
	if c.bound {
		return errMalformed
	}
	if err := checkGranted(suback, c.run.consumerQoS()); err != nil {
		return err
	}
	c.bound = true
	close(c.subscribed)
	return nil
}

func checkGranted(suback []byte, qos byte) error {
	if len(suback) < 3 {
		return errMalformed
	}
	if code := suback[len(suback)-1]; code != qos {
		return fmt.Errorf("the broker answered a subscription at QoS %d with code %#x; check the user's rights and the broker's limits", qos, code)
	}
	return nil
}

// take adds to fresh the number of published messages that this one accounts for.
func (c *consumer) take(header byte, body []byte, fresh *int64) error {
	const sampleEvery = 17
	r := c.run
	if header>>4 != packets.Publish {
		return errMalformed
	}
	payload, err := c.conn.open(header, body)
	if err != nil {
		return err
	}
	if len(payload) != r.size || readStamp(payload).publisher >= uint64(len(c.ledgers)) {
		return errors.New("a message arrived that this run did not send, or was damaged")
	}
	s := readStamp(payload)
	if !c.ledgers[s.publisher].record(s.seq) {
		return nil
	}
	if r.versions == 1 || (s.seq+1)%r.versions == 0 {
		*fresh += int64(r.versions)
	}
	if r.depth == 0 && (s.seq%sampleEvery == 0 || r.pause > 0) {
		c.latencies = append(c.latencies, r.clock()-s.sent)
	}
	return nil
}
