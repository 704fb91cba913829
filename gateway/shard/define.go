package shard

import (
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
)

// Define makes a queue, or gives it new settings and ends its seal. It does not wait.
func (e *Engine) Define(def queue.Definition) {
	e.post(func() {
		s := e.slots[def.ID]
		if s == nil {
			e.slots[def.ID] = &slot{def: def}
			return
		}
		s.def = def
		e.unseal(s)
	})
}

// Drop deletes a queue with all that it holds. It does not wait: what a crash
// leaves of a queue that nobody defines is removed when its shard is next loaded.
func (e *Engine) Drop(id queue.ID) {
	e.post(func() {
		s := e.slots[id]
		delete(e.slots, id)
		if s == nil || s.q == nil {
			return
		}
		s.q.Close(message.Errorf(message.NotFound, "queue %s was deleted", s.def.Name))
		s.q.Drop()
		e.next.urgent = true
		e.retire(s)
	})
}

// retire ends a slot that is no longer among the engine's.
func (e *Engine) retire(s *slot) {
	s.dropped = true
	delete(e.loaded[s.def.Shard], s)
	e.setAlarm(s, 0)
	e.retryParked(s)
}

// sealTime ends a seal whose maker has gone.
const sealTime = int64(20 * time.Second)

// ErrSealed makes any publisher wait, since a seal is brief.
var ErrSealed = message.Errorf(message.Unavailable, "the queue is being changed; try again shortly")

// Seal keeps messages from entering or leaving a queue until it is defined
// again, dropped or unsealed. Unless anyway, it fails if the queue holds any.
func (e *Engine) Seal(at Place, anyway bool) error {
	return e.run(false, func() error {
		s, err := e.locate(at)
		if err != nil {
			return err
		}
		if held := s.q.Depth() + s.reserved; held > 0 && !anyway {
			return message.Errorf(message.NotEmpty, "queue %s holds %d messages", s.def.Name, held)
		}
		e.seal(s)
		return nil
	})
}

// Unseal undoes Seal.
func (e *Engine) Unseal(at Place) error {
	return e.run(false, func() error {
		s, err := e.locate(at)
		if err == nil {
			e.unseal(s)
		}
		return err
	})
}

func (e *Engine) seal(s *slot) {
	s.sealedUntil = e.node.Now + sealTime
	s.q.Change(s.def.Settings.Sealed())
}

// unseal puts the queue's own settings to work.
func (e *Engine) unseal(s *slot) {
	s.sealedUntil = 0
	if s.q != nil && s.q.Settings != s.def.Settings {
		s.q.Change(s.def.Settings)
		e.touch(s)
	}
}
