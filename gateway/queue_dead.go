package gateway

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice/gateway/audit"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/spans"
)

// undertaker knows which queues' dead messages are being moved: a queue is
// present while they are, and true if more have died since that began.
type undertaker struct {
	mu     sync.Mutex
	queues map[queue.ID]bool
}

// buryLater runs on the engine's loop.
func (b *broker) buryLater(id queue.ID) {
	u := &b.undertake
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.queues == nil {
		u.queues = map[queue.ID]bool{}
	}
	if _, running := u.queues[id]; !running {
		b.workers.Go(func() { b.keepBurying(id) })
	}
	u.queues[id] = true
}

func (u *undertaker) takeWork(id queue.ID) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.queues[id] {
		delete(u.queues, id)
		return false
	}
	u.queues[id] = false
	return true
}

// keepBurying moves a queue's dead messages, waiting for as long as they cannot move.
func (b *broker) keepBurying(id queue.ID) {
	const pause = 250 * time.Millisecond
	ctx := b.engine.Context()
	for b.undertake.takeWork(id) {
		alert := queue.Alert{Queue: id, Kind: queue.AlertDeadQueue}
		for spec := b.queueByID(id); spec != nil; spec = b.queueByID(id) {
			err := b.moving(id, func() error { return b.bury(ctx, spec, true, spec.tenant.manage) })
			if err == nil || ctx.Err() != nil || !b.node.Owns(spec.Shard) { // the next owner goes on
				break
			}
			if !alert.Raised {
				alert.Tenant, alert.Name, alert.Raised, alert.Detail = spec.tenant.holdings, spec.Name, true, "dead messages are waiting: "+err.Error()
				b.alerts.note(alert)
			}
			select {
			case <-ctx.Done():
			case <-time.After(pause):
			}
		}
		if alert.Raised {
			alert.Raised, alert.Detail = false, "no dead message is waiting"
			b.alerts.note(alert)
		}
	}
}

// bury moves a queue's dead messages, or else all that it holds, to its dead
// message queue. manage serves to make that queue. The caller has the queue's turn to move.
func (b *broker) bury(ctx context.Context, spec *queueSpec, onlyDead bool, manage func(func(*change) error) error) error {
	return b.scan(ctx, spec.at(), queue.Browse{Limit: movePage, Dead: onlyDead}, func(items []queue.Item) (bool, error) {
		var transfers []transfer
		var discarded []queue.Location
		for _, item := range items {
			dead := item.Message
			if spec.deadQueueName() == "" || item.State != queue.Dying && spec.Config.RespectDMQEligible && !dead.DMQEligible {
				discarded = append(discarded, item.Location)
				continue
			}
			if item.State != queue.Dying {
				dead = dead.Died(message.Death{
					Reason: message.QueueDeleted, From: spec.Name, Failures: item.Failures, LastError: item.LastError,
				})
			}
			transfers = append(transfers, transfer{from: item.Location, copy: dead})
		}
		if len(discarded) > 0 {
			if _, err := b.calls.remove.On(spec.at(), removal{discarded, queue.Discarded}); err != nil || len(transfers) == 0 {
				return true, err
			}
		}
		target, err := b.deadQueue(spec, manage)
		if err != nil {
			return false, err
		}
		for i := range transfers {
			transfers[i].to = target
		}
		moved, err := b.move(spec.at(), transfers, queue.Dead)
		spec.tenant.logDeaths(ctx, transfers[:moved], target.Name)
		return true, err
	})
}

// deadQueue returns the queue for spec's dead messages, and makes it on first need.
func (b *broker) deadQueue(spec *queueSpec, manage func(func(*change) error) error) (*queueSpec, error) {
	name := spec.deadQueueName()
	target := spec.tenant.findQueue(name)
	if target == nil {
		err := manage(func(c *change) error {
			if target = c.queue(name); target != nil {
				return nil
			}
			origin := c.queue(spec.Name)
			if origin == nil {
				return noSuchQueue(spec.Name)
			}
			// A tenant at its limit must still have somewhere for each queue's dead messages.
			if own := name == spec.Name+deadSuffix && !spec.Automatic; !own {
				if err := c.t.checkRoomForQueue(); err != nil {
					return err
				}
			}
			target = c.t.newQueueSpec(name)
			target.Automatic, target.OwnerID, target.MadeByAdmin = true, origin.OwnerID, origin.MadeByAdmin && origin.passesContentsOn()
			target.Config.Owner, target.Config.Permission = origin.Config.Owner, origin.Config.Permission
			target.Config.Quota = max(target.Config.Quota, origin.Config.Quota)
			c.queues[target.place()] = target
			return target.compile()
		})
		if err != nil {
			return nil, err
		}
	}
	// The name may have passed to somebody who should not see these messages.
	if target.ID != spec.DeadID && target.OwnerID != spec.OwnerID && !target.MadeByAdmin {
		return nil, message.Errorf(message.Forbidden, "queue %s has another owner than %s; give it the same one, or set dead_queue", name, spec.Name)
	}
	return target, nil
}

// deleteWithContents passes a queue's messages on, and deletes it once it is empty.
// The caller has the queue's turn to move.
func (b *broker) deleteWithContents(ctx context.Context, spec *queueSpec, by audit.Actor) error {
	// The bulk moves while other changes can still be made.
	if err := b.bury(ctx, spec, false, spec.tenant.manage); err != nil {
		return err
	}
	unlock, err := b.lockCatalogue()
	if err != nil {
		return err
	}
	defer unlock()
	if spec = b.queueByID(spec.ID); spec == nil {
		return nil
	}
	unseal, err := b.node.Seal(spec.at(), true)
	if err != nil {
		return err
	}
	defer unseal()
	for deleted := false; err == nil && !deleted; {
		if err = b.bury(ctx, spec, false, spec.tenant.apply); err == nil {
			err = spec.tenant.apply(func(c *change) error {
				c.by = by
				return c.deleteQueue(spec, false)
			})
		}
		// A message that moved inside the queue during the pass needs another.
		if deleted = err == nil; message.CodeOf(err) == message.NotEmpty {
			err = nil
		}
	}
	return err
}

// logDeaths says where messages went, with their trace ids even if they are not sampled.
func (t *tenant) logDeaths(ctx context.Context, moved []transfer, to string) {
	for _, transfer := range moved {
		m := transfer.copy
		t.log.InfoContext(spans.ContextOf(m).Into(ctx), "a message moved to the dead message queue",
			"id", m.ID.String(), "queue", m.Dead.From, "dead_queue", to, "reason", m.Dead.Reason, "last_error", m.Dead.LastError)
	}
}
