// Package retained keeps MQTT's retained messages: their topics in order in
// memory, and the messages themselves in the spool.
package retained

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/tidwall/btree"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/topics"
)

const tableKey = "retained"

func tableOf(topic string) spool.Name { return spool.Name{Shard: shard.Of(topic), Key: tableKey} }

type entry struct {
	topic string
	// published tells a topic's messages apart.
	published, expires int64
	version            uint64
	size               int
}

// Set is the retained messages. Its methods may be called concurrently.
type Set struct {
	spool spool.Spool

	mu                sync.RWMutex
	entries, expiring *btree.BTreeG[entry]
	// writing counts, by topic, the changes that were begun and not ended.
	writing map[string]int
	version uint64
	latest  int64
}

// Load reads the set that a spool holds. Nothing may write the spool meanwhile.
func Load(ctx context.Context, from spool.Spool) (*Set, error) {
	unlocked := btree.Options{NoLocks: true}
	s := &Set{
		spool: from, writing: map[string]int{},
		entries: btree.NewBTreeGOptions(func(a, b entry) bool { return a.topic < b.topic }, unlocked),
		expiring: btree.NewBTreeGOptions(func(a, b entry) bool {
			return a.expires < b.expires || a.expires == b.expires && a.topic < b.topic
		}, unlocked),
	}
	for i := range spool.Shard(spool.Shards) {
		err := from.Each(ctx, spool.Name{Shard: i, Key: tableKey}, func(_ string, stored []byte) error {
			m, err := decode(stored)
			if err == nil {
				s.put(m)
			}
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("reading the retained messages: %w", err)
		}
	}
	return s, nil
}

func decode(stored []byte) (*message.Message, error) {
	m, fields := &message.Message{}, message.ReadFields(stored)
	m.Read(&fields)
	return m, fields.Err()
}

// Begin returns the record that retains m or, if its payload is empty, clears
// its topic [MQTT-3.3.1-6]. It may raise m.PublishedAt a little. [Set.End] must follow.
func (s *Set) Begin(m *message.Message) *shard.Record {
	s.mu.Lock()
	s.latest = max(s.latest+1, m.PublishedAt)
	m.PublishedAt = s.latest
	s.writing[m.Topic]++
	s.mu.Unlock()
	record := &shard.Record{Table: tableOf(m.Topic), Key: m.Topic}
	if len(m.Payload) > 0 {
		const framing = 64
		record.Value = m.Append(make([]byte, 0, m.Size()+len(m.Client)+framing))
	}
	return record
}

// End says whether m's record was stored. Those that were must end in the order of their writes.
func (s *Set) End(m *message.Message, stored bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.writing[m.Topic]--; s.writing[m.Topic] == 0 {
		delete(s.writing, m.Topic)
	}
	if !stored {
		return
	}
	if old, had := s.entries.Delete(entry{topic: m.Topic}); had && old.expires != 0 {
		s.expiring.Delete(old)
	}
	if s.version++; len(m.Payload) > 0 {
		s.put(m)
	}
}

func (s *Set) put(m *message.Message) {
	e := entry{topic: strings.Clone(m.Topic), published: m.PublishedAt, expires: m.Expiry(), version: s.version, size: m.Size()}
	if s.entries.Set(e); e.expires != 0 {
		s.expiring.Set(e)
	}
}

// Changing reports whether any change was begun and has not ended.
func (s *Set) Changing() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.writing) > 0
}

// Current reports whether m is the last change to its topic.
func (s *Set) Current(m *message.Message) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	e, found := s.entries.Get(entry{topic: m.Topic})
	return found && e.published == m.PublishedAt || !found && len(m.Payload) == 0
}

// Len counts the retained messages.
func (s *Set) Len() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.entries.Len()
}

// Expire forgets some messages whose time has run out, and has remove delete
// their records. remove must order them before any later record, and not block.
func (s *Set) Expire(now int64, remove func([]shard.Record)) {
	const most = 4096
	s.mu.Lock()
	defer s.mu.Unlock()
	var records []shard.Record
	s.expiring.Scan(func(e entry) bool {
		if e.expires <= now && s.writing[e.topic] == 0 {
			records = append(records, shard.Record{Table: tableOf(e.topic), Key: e.topic})
		}
		return e.expires <= now && len(records) < most
	})
	for _, r := range records {
		e, _ := s.entries.Delete(entry{topic: r.Key})
		s.expiring.Delete(e)
	}
	if len(records) > 0 {
		remove(records)
	}
}

// Cursor is a walk, in the order of topics, through the messages that match a
// filter. It leaves out those retained after it was made.
type Cursor struct {
	// From is the first topic still to look at, and Done says that there is none.
	From string
	Done bool

	filter  topics.Filter
	version uint64
}

// Walk makes a cursor.
func (s *Set) Walk(filter topics.Filter, from string) *Cursor {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return &Cursor{From: max(from, filter.Prefix()), filter: filter, version: s.version}
}

// Next moves a cursor a bounded step, and returns the messages that it passed, which may be none.
func (s *Set) Next(ctx context.Context, c *Cursor) ([]*message.Message, error) {
	lookups := s.step(c)
	if len(lookups) == 0 {
		return nil, nil
	}
	values, err := s.spool.Get(ctx, lookups)
	if err != nil {
		return nil, err
	}
	messages := make([]*message.Message, 0, len(values))
	for _, value := range values {
		if value[0] == nil {
			continue // it was cleared meanwhile
		}
		m, err := decode(value[0])
		if err != nil {
			return nil, err
		}
		messages = append(messages, m)
	}
	return messages, nil
}

func (s *Set) step(c *Cursor) (lookups []spool.Lookup) {
	const mostSeen, mostFound, mostBytes = 8192, 512, 1 << 20
	s.mu.RLock()
	defer s.mu.RUnlock()
	prefix, literal, seen, bytes := c.filter.Prefix(), c.filter.Literal(), 0, 0
	c.Done = true
	s.entries.Ascend(entry{topic: c.From}, func(e entry) bool {
		if !strings.HasPrefix(e.topic, prefix) {
			return false
		}
		if seen++; seen > mostSeen || len(lookups) == mostFound || bytes >= mostBytes {
			c.From, c.Done = e.topic, false
			return false
		}
		if e.version <= c.version && c.filter.Match(e.topic) {
			lookups, bytes = append(lookups, spool.Lookup{Table: tableOf(e.topic), Keys: []string{e.topic}}), bytes+e.size
		}
		return !literal
	})
	return lookups
}
