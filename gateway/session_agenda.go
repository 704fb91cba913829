package gateway

import (
	"math"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/gateway/retained"
	"github.com/sluice/sluice/gateway/shard"
)

// Every node keeps the agenda of the sessions that have no client, and the owner of a session's shard acts on it.

// dueNow is the place in the agenda of a session whose record is no longer right.
const dueNow = 1

// after returns when a wait that began as the session went offline is over.
func (s *session) after(wait time.Duration) int64 {
	return s.left + min(int64(wait), math.MaxInt64-s.left)
}

// cutOff reports whether the session's client was on a node that has left.
func (b *broker) cutOff(s *session) bool {
	return s.left == 0 && s.node != b.node.ID() && !b.node.Knows(s.node)
}

func (b *broker) nextDue(s *session) int64 {
	switch {
	case s.ended:
		return 0
	case b.cutOff(s):
		return dueNow
	case s.left == 0:
		return 0
	}
	owner := b.ownerOf(s)
	if owner == nil {
		return dueNow
	}
	for _, sub := range s.subscriptions {
		if sub.group != nil && owner.standing().checkGroup(sub.filter) != nil {
			return dueNow
		}
	}
	wait := s.expiry
	if s.will != nil {
		wait = min(wait, s.will.Delay)
	}
	if wait == Forever {
		return 0
	}
	return s.after(wait)
}

// schedule keeps the session's place in the agenda true.
func (b *broker) schedule(s *session) {
	due := b.nextDue(s)
	if due == s.due {
		return
	}
	all := &b.sessions
	all.mu.Lock()
	defer all.mu.Unlock()
	if s.due != 0 {
		all.agenda.Delete(s)
	}
	if s.due = due; due != 0 {
		all.agenda.Set(s)
	}
}

// attend does what is due for a session that is offline. It is for one who has its lock, or had its client.
func (b *broker) attend(s *session) error {
	if s.ended {
		return nil
	}
	defer b.schedule(s)
	if b.cutOff(s) {
		s.depart()
	}
	if s.left == 0 {
		return nil
	}
	now, owner := time.Now().UnixNano(), b.ownerOf(s)
	if s.after(s.expiry) <= now || owner == nil {
		return b.endSession(s)
	}
	if s.will != nil && s.after(s.will.Delay) <= now {
		if err := b.publishWill(s); err != nil {
			return err
		}
	}
	records := b.reviewGroups(s, owner)
	if s.unsaved {
		records = append(records, s.record())
	}
	return b.node.Store(records)
}

// endSession ends a session that has no client, and publishes its will if it still has one [MQTT-3.1.2-8].
func (b *broker) endSession(s *session) error {
	defer b.discard(s)
	if err := b.refreshMarks(s); err != nil {
		return err
	}
	var gone []shard.Record
	for _, sub := range s.subscriptions {
		gone = append(gone, b.forget(s, sub)...)
	}
	for mark := range s.marks.all() {
		gone = append(gone, s.markRecord(mark, opening{}))
	}
	if s.recorded {
		gone = append(gone, shard.Record{Table: s.table(sessionsTable), Key: s.ownKey()})
	}
	if s.will != nil {
		if err := b.publishWill(s); err != nil {
			return err
		}
	}
	return b.node.Store(gone)
}

// publishWill publishes under the rights that the user has now. The record
// forgets the will only afterwards, so a crash can repeat it but not lose it.
func (b *broker) publishWill(s *session) error {
	owner, pub := b.ownerOf(s), &Publication{Message: s.will.Message, Unheard: true}
	if s.will, s.unsaved = nil, true; owner == nil {
		return nil
	}
	publisher := owner.NewPublisher(Answered, func([]*Publication) {})
	if err := publisher.Publish([]*Publication{pub}); err != nil {
		return err
	}
	if publisher.Drain(); pub.Err != nil && b.engine.Context().Err() == nil {
		s.tenant.log.Warn("a will was refused", "client", s.id, "reason", pub.Err)
	}
	return nil
}

// keepSessions is the one goroutine that serves every offline session.
func (b *broker) keepSessions() {
	for ticks := time.Tick(100 * time.Millisecond); ; {
		select {
		case <-b.engine.Context().Done():
			return
		case <-b.sessions.stale:
			for _, t := range b.tenants.list() {
				visit(t.listSessions(), b.review)
			}
		case tick := <-ticks:
			now := tick.UnixNano()
			for _, t := range b.tenants.list() {
				if records := t.retained.Expire(now); len(records) > 0 {
					b.engine.Expire(records, func(stored []byte) bool { return retained.Expired(stored, now) })
				}
			}
			visit(b.dueHere(now), b.attendLocked)
		}
	}
}

func (b *broker) dueHere(now int64) (due []*session) {
	all := &b.sessions
	all.mu.Lock()
	defer all.mu.Unlock()
	all.agenda.Scan(func(s *session) bool {
		if s.due <= now && b.node.Owns(s.shard) {
			due = append(due, s)
		}
		return s.due <= now
	})
	return due
}

// visit works on many sessions at once, so that they share commits.
func visit(list []*session, work func(*session) error) {
	var workers errgroup.Group
	workers.SetLimit(256)
	for _, s := range list {
		workers.Go(func() error { return work(s) })
	}
	_ = workers.Wait() // work fails only as the broker ends
}

func (b *broker) attendLocked(s *session) error {
	unlock, err := s.tenant.lockSession(s.id)
	if err != nil {
		return err
	}
	defer unlock()
	// Its last node may still be waiting for the others to learn that the client left, and can take in no change before.
	if answer, err := s.tenant.yieldEverywhere(yielding{ID: s.id, User: brokerUser, Why: loggedOut}); err != nil || answer.Foreign {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return b.attend(s)
}

// reviewSoon has every session checked against the catalogue and the roster. Until
// then, the check of each delivery keeps a right that was taken away from being used.
func (all *sessions) reviewSoon() {
	select {
	case all.stale <- struct{}{}:
	default:
	}
}

func (b *broker) review(s *session) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if owner := b.ownerOf(s); owner != nil && s.client.Load() != nil {
		return b.node.Store(b.reviewGroups(s, owner))
	}
	b.schedule(s)
	return nil
}

// reviewGroups removes the shared subscriptions that cannot go on, and returns the records that the caller must store.
func (b *broker) reviewGroups(s *session, owner *Caller) (records []shard.Record) {
	client := s.client.Load()
	for _, sub := range s.subscriptions {
		if sub.group == nil {
			continue
		}
		err := owner.standing().checkGroup(sub.filter)
		if err == nil && client != nil {
			err = client.attach(sub)
		}
		if err == nil {
			continue
		}
		s.tenant.log.Warn("a subscription was removed", "client", s.id, "filter", sub.text, "reason", err)
		if client != nil {
			client.peer.End(err)
		}
		records = append(records, b.forget(s, sub)...)
	}
	return records
}
