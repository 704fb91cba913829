package bridge

import (
	"errors"
	"fmt"
	"sync"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/mqtt/props"
	"github.com/sluice/sluice/gateway/queue"
)

var (
	errFull     = errors.New("the standby has no room")
	errTooLarge = errors.New("it is too large for the standby; raise --max-message-size there")
)

// calls carries the updates of a link's mirrors: each is a PUBLISH, and its PUBACK is the answer.
type calls struct {
	link *link

	mu     sync.Mutex
	open   map[uint16]chan answer
	lastID uint16
}

type answer struct {
	queue.Progress
	err error
}

func newCalls(l *link) *calls { return &calls{link: l, open: map[uint16]chan answer{}} }

// send returns once the update is written. Updates are taken in that order.
func (c *calls) send(name string, u *queue.Update) (<-chan answer, error) {
	payload, answered := u.Append(nil), make(chan answer, 1)
	c.mu.Lock()
	c.lastID = c.lastID%largestWindow + 1
	head, fits := c.link.appendPublish(nil, props.MirrorPrefix+name, c.lastID, false, nil, len(payload))
	if fits {
		c.open[c.lastID] = answered
	}
	c.mu.Unlock()
	if !fits {
		return nil, errTooLarge
	}
	c.link.write(head, payload)
	return answered, nil
}

func (c *calls) acked(pk *packets.Packet) {
	var a answer
	switch words := pk.Properties.ReasonString; {
	case pk.ReasonCode == quotaExceeded:
		a.err = fmt.Errorf("%w: %.400q", errFull, words)
	case pk.ReasonCode >= firstFailure:
		a.err = fmt.Errorf("the standby says %.400q", words)
	default:
		if _, err := fmt.Sscanf(words, props.Progress, &a.Newest, &a.Depth); err != nil {
			a.err = fmt.Errorf("the standby's answer, %.100q, cannot be read: %w", words, err)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if answered := c.open[pk.PacketID]; answered != nil {
		delete(c.open, pk.PacketID)
		answered <- a
	}
}

func (c *calls) arrived(*packets.Packet, bool) {}

func (c *calls) answered(*packets.Packet) {}

func (c *calls) idle() error { return nil }
