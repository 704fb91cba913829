package gateway

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/outbox"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

// A session's tables are in the shard of its client id. The first is keyed by
// its tenant, a slash and that id, and the others by its queue id, a colon and the item.
const (
	sessionsTable      = "sessions"
	subscriptionsTable = "subscriptions"
	marksTable         = "qos2"
)

func (s *session) table(key string) spool.Name { return spool.Name{Shard: shard.Of(s.id), Key: key} }

func (s *session) ownKey() string { return s.tenant.name + "/" + s.id }

func (s *session) key(item string) string {
	return strconv.FormatUint(uint64(s.queue), 10) + ":" + item
}

// record returns the session's own record, which the caller must store.
func (s *session) record() shard.Record {
	s.recorded = true
	value := message.AppendNumbers(nil, s.user, uint64(s.queue), uint64(s.expiry), uint64(s.left))
	if s.will == nil {
		value = message.AppendNumbers(value, 0)
	} else {
		m := s.will.Message
		value = message.AppendText(m.Append(message.AppendNumbers(value, 1, s.will.Delay, m.Delay)), m.DedupID)
	}
	return shard.Record{Table: s.table(sessionsTable), Key: s.ownKey(), Value: value}
}

func (b *broker) readSession(key string, stored []byte) (*session, error) {
	name, id, _ := strings.Cut(key, "/")
	f := message.ReadFields(stored)
	s := &session{tenant: b.tenant(name), id: id, recorded: true, user: f.Uint(), queue: queue.ID(f.Uint()), expiry: time.Duration(f.Int()), left: f.Int()}
	if f.Uint() == 1 {
		s.will = &Will{Delay: time.Duration(f.Int()), Message: &message.Message{Delay: time.Duration(f.Int())}}
		s.will.Message.Read(&f)
		s.will.Message.DedupID = f.Text()
	}
	return s, f.Err()
}

// records returns what stores a subscription: nothing, if it ends with the connection.
func (sub *subscription) records() []shard.Record {
	s := sub.session
	if s.queue == 0 || sub.temporary() {
		return nil
	}
	var groupID queue.ID
	if sub.group != nil {
		groupID = sub.group.queue
	}
	value := message.AppendText(message.AppendText(message.AppendNumbers(nil, groupID), sub.loadTerms()), sub.selectorText)
	if sub.replay == nil {
		value = message.AppendNumbers(value, 0)
	} else {
		value = message.AppendText(message.AppendNumbers(value, 1), sub.replay.From)
	}
	return []shard.Record{{Table: s.table(subscriptionsTable), Key: s.key(sub.text), Value: value}}
}

func (b *broker) readSubscription(s *session, text string, stored []byte) error {
	sub, err := parseSubscription(s, text)
	if err != nil {
		return err
	}
	f := message.ReadFields(stored)
	groupID, terms := queue.ID(f.Uint()), outbox.Terms(f.Text())
	sub.terms.Store(&terms)
	if sub.selectorText = f.Text(); f.Uint() == 1 {
		sub.replay = s.tenant.retained.Walk(sub.filter, f.Text())
	}
	if groupID != 0 {
		b.join(sub, groupID)
	}
	b.remember(sub)
	return f.Err()
}

// markRecord stores a mark's place in the order, or with 0 removes it.
func (s *session) markRecord(mark Mark, order uint64) shard.Record {
	record := shard.Record{Table: s.table(marksTable), Key: s.key(strconv.Itoa(int(mark)))}
	if order != 0 {
		record.Value = message.AppendNumbers(nil, order)
	}
	return record
}

func (s *session) setMark(mark Mark, order uint64) {
	if order == 0 {
		delete(s.marks, mark)
		return
	}
	if s.marks == nil {
		s.marks = map[Mark]uint64{}
	}
	s.marks[mark] = order
}

func readMark(s *session, item string, stored []byte) error {
	mark, err := strconv.ParseUint(item, 10, 32)
	f := message.ReadFields(stored)
	if s.setMark(Mark(mark), f.Uint()); err != nil {
		return err
	}
	return f.Err()
}

// loadSessions returns the queues of sessions and shared subscriptions, and
// the records of the sessions that were connected when the last broker ended.
func (b *broker) loadSessions(ctx context.Context) (queues []queue.Definition, cutOff []shard.Record, err error) {
	now := time.Now().UnixNano()
	for i := range spool.Shard(spool.Shards) {
		byQueue := map[string]*session{}
		each := func(table string, visit func(string, []byte) error) {
			if err == nil {
				err = b.options.Spool.Each(ctx, spool.Name{Shard: i, Key: table}, visit)
			}
		}
		items := func(read func(*session, string, []byte) error) func(string, []byte) error {
			return func(key string, stored []byte) error {
				id, item, _ := strings.Cut(key, ":")
				if s := byQueue[id+":"]; s != nil {
					return read(s, item, stored)
				}
				return message.ErrDamaged
			}
		}
		each(sessionsTable, func(key string, stored []byte) error {
			s, err := b.readSession(key, stored)
			if s.tenant.sessions.byID[s.id] = s; s.queue != 0 {
				byQueue[s.key("")], queues = s, append(queues, b.defineSession(s))
			}
			if s.left == 0 {
				s.left = now
				cutOff = append(cutOff, s.record())
			}
			b.schedule(s)
			return err
		})
		each(subscriptionsTable, items(b.readSubscription))
		if each(marksTable, items(readMark)); err != nil {
			return nil, nil, fmt.Errorf("reading the MQTT sessions: %w", err)
		}
	}
	for _, t := range b.tenants.list() {
		for _, g := range t.sessions.groups {
			queues = append(queues, b.defineGroup(g))
		}
	}
	b.sessions.reviewSoon()
	return queues, cutOff, nil
}
