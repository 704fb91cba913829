package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"sync"

	"github.com/sluice/sluice/gateway/backup"
	"github.com/sluice/sluice/gateway/shard"
)

var errHeld = errors.New("held since a restore; run sluice resume once the broker that was backed up has stopped for good")

// hold keeps a restored broker's pushes and bridges from reaching out. They have the identities of those
// at the broker that was backed up, so a rehearsal would repeat its deliveries and take its messages.
type hold struct {
	// lifted is set at the load, and is nil if nothing was held then.
	lifted chan struct{}
	once   sync.Once
}

func (h *hold) holds() bool {
	select {
	case <-h.lifted:
		return false
	default:
		return h.lifted != nil
	}
}

// reason is nil unless h holds.
func (h *hold) reason() error {
	if h.holds() {
		return errHeld
	}
	return nil
}

// await is for one who has seen that h holds.
func (h *hold) await(ctx context.Context) {
	select {
	case <-h.lifted:
	case <-ctx.Done():
	}
}

func (h *hold) lift() {
	if h.lifted != nil {
		h.once.Do(func() { close(h.lifted) })
	}
}

func (b *broker) readOrigin(stored []byte, loading bool) error {
	var origin backup.Origin
	if err := json.Unmarshal(stored, &origin); err != nil {
		return err
	}
	if loading {
		b.restoreID = origin.ID
	}
	switch {
	case !origin.Held:
		b.hold.lift()
	case loading:
		b.hold.lifted = make(chan struct{})
	}
	return nil
}

// Outreach counts what a broker runs against other systems.
type Outreach struct {
	Pushes  int `json:"pushes"`
	Bridges int `json:"bridges" doc:"Mirrors included."`
}

// held counts what waits for [Caller.Resume].
func (b *broker) held() (held Outreach) {
	if !b.hold.holds() {
		return held
	}
	return Outreach{Pushes: len(b.pushingQueues()), Bridges: len(b.bridgeSpecs())}
}

// Resume starts, on every node and for good, the pushes and bridges that a restore has held, and counts them.
func (c *Caller) Resume() (Outreach, error) {
	if err := c.standing().needOperator("resume pushes and bridges"); err != nil {
		return Outreach{}, err
	}
	held := c.b.held()
	return held, c.audited(c.b.resume(), "broker.resume", "")
}

func (b *broker) resume() error {
	if !b.hold.holds() {
		return nil
	}
	if err := b.node.Store([]shard.Record{backup.Origin{ID: b.restoreID}.Record()}); err != nil {
		return err
	}
	b.hold.lift()
	return nil
}
