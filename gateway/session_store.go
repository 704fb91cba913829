package gateway

import (
	"bytes"
	"errors"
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

func (s *session) table(key string) spool.Name { return spool.Name{Shard: s.shard, Key: key} }

func (s *session) ownKey() string { return s.tenant.name + "/" + s.id }

func (s *session) key(item string) string {
	return strconv.FormatUint(uint64(s.queue), 10) + ":" + item
}

// record returns the session's own record, which the caller must store.
func (s *session) record() shard.Record {
	s.recorded, s.unsaved = true, false
	value := message.AppendNumbers(nil, s.user, uint64(s.queue), uint64(s.expiry), uint64(s.left), s.node)
	if s.will != nil {
		m := s.will.Message
		value = message.AppendText(m.Append(message.AppendNumbers(value, s.will.Delay, m.Delay)), m.DedupID)
	}
	return shard.Record{Table: s.table(sessionsTable), Key: s.ownKey(), Value: value}
}

// readSession takes in a session's record, or with none its end.
func (b *broker) readSession(key string, stored []byte, loading bool) error {
	name, id, _ := strings.Cut(key, "/")
	t, f := b.tenant(name), message.ReadFields(bytes.Clone(stored))
	user, queueID := f.Uint(), queue.ID(f.Uint())
	s := t.findSession(id)
	if s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.client.Load() != nil { // which change came last is known only to the spool
			return errors.New("another node has changed the session of a client that is here")
		}
		if stored == nil || s.user != user || s.queue != queueID {
			b.discard(s)
		}
	}
	if stored == nil {
		return nil
	}
	if s == nil || s.ended {
		s = &session{tenant: t, id: id, user: user, queue: queueID, shard: shard.Of(id)}
		s.mu.Lock()
		defer s.mu.Unlock()
		b.enlist(s)
	}
	s.recorded, s.expiry, s.left, s.node, s.will = true, time.Duration(f.Int()), f.Int(), f.Uint(), nil
	if f.More() {
		s.will = &Will{Delay: time.Duration(f.Int()), Message: &message.Message{Delay: time.Duration(f.Int())}}
		s.will.Message.Read(&f)
		s.will.Message.DedupID = f.Text()
	}
	s.elsewhere.Store(s.left == 0)
	if b.node.Shared() && (!loading || s.left == 0) {
		s.marks.doubt()
	}
	b.schedule(s)
	return f.Err()
}

// readItem takes in a record that belongs to a persistent session. The session may have ended since it was written.
func (b *broker) readItem(key string, stored []byte, read func(s *session, item string, stored []byte) error) error {
	number, item, _ := strings.Cut(key, ":")
	id, err := strconv.ParseUint(number, 10, 64)
	b.sessions.mu.Lock()
	s := b.sessions.byQueue[queue.ID(id)]
	if b.sessions.mu.Unlock(); s == nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return read(s, item, stored)
}

// records returns what stores a subscription: nothing, if it ends with the connection.
func (sub *subscription) records() []shard.Record {
	s := sub.session
	if s.queue == 0 || sub.temporary() {
		return nil
	}
	grouped := 0
	if sub.group != nil {
		grouped = 1
	}
	value := message.AppendText(message.AppendText(message.AppendNumbers(nil, grouped), sub.loadTerms()), sub.selectorText)
	if sub.replay != nil {
		value = message.AppendText(value, sub.replay.From)
	}
	return []shard.Record{{Table: s.table(subscriptionsTable), Key: s.key(sub.text), Value: value}}
}

func (b *broker) readSubscription(s *session, text string, stored []byte) (err error) {
	sub, known := s.subscriptions[text]
	if stored == nil {
		if known {
			b.forget(s, sub)
		}
		if s.due == dueNow {
			b.schedule(s)
		}
		return nil
	}
	if !known {
		if sub, err = parseSubscription(s, text); err != nil {
			return err
		}
	}
	f := message.ReadFields(bytes.Clone(stored))
	grouped, terms := f.Uint() != 0, outbox.Terms(f.Text())
	sub.terms.Store(&terms)
	if sub.selectorText, sub.replay = f.Text(), nil; f.More() {
		sub.replay = s.tenant.retained.Walk(sub.filter, f.Text())
	}
	if grouped && sub.group == nil {
		sub.group, _ = s.tenant.holdGroup(sub)
	}
	if !known {
		b.remember(sub)
	}
	return f.Err()
}
