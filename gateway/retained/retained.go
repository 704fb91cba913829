// Package retained keeps MQTT's retained messages: their topics in order in
// memory, and the messages themselves in the spool.
package retained

import (
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/btree"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/topics"
)

// Table is the key of the table that every shard has for them.
const Table = "retained"

// recordOf has no value, and so clears the topic. All tenants share the tables.
func (s *Set) recordOf(topic string) shard.Record {
	return shard.Record{Table: spool.Name{Shard: shard.Of(topic), Key: Table}, Key: s.tenant + "/" + topic}
}

// Matcher reports whether a record's key is that of a topic here which one of some filters matches.
func (s *Set) Matcher(filters []topics.Filter) func(key string) bool {
	return func(key string) bool {
		tenant, topic, _ := strings.Cut(key, "/")
		return tenant == s.tenant && slices.ContainsFunc(filters, func(f topics.Filter) bool { return f.Match(topic) })
	}
}

type entry struct {
	topic string
	// published tells a topic's messages apart.
	published, expires int64
	// version is when its publisher had handed it to the subscriptions, or unhanded.
	version uint64
	size    int
}

const unhanded = math.MaxUint64

func (e entry) footprint() int64 { return queue.Footprint(1, int64(e.size)) }

// Set is one tenant's retained messages. Its methods may be called concurrently.
type Set struct {
	spool  spool.Spool
	tenant string
	count  func(footprint int64)

	// handing keeps subscriptions from beginning while a message is handed to them. It is taken before mu.
	handing sync.RWMutex

	mu                sync.RWMutex
	entries, expiring *btree.BTreeG[entry]
	// writing lists, by topic and in order, the times of the changes that were begun and not ended.
	writing           map[string][]int64
	version           uint64
	latest, footprint int64
}

// New returns an empty set. count hears of each change to its footprint.
func New(in spool.Spool, tenant string, count func(footprint int64)) *Set {
	unlocked := btree.Options{NoLocks: true}
	return &Set{
		spool: in, tenant: tenant, count: count, writing: map[string][]int64{},
		entries: btree.NewBTreeGOptions(func(a, b entry) bool { return a.topic < b.topic }, unlocked),
		expiring: btree.NewBTreeGOptions(func(a, b entry) bool {
			return a.expires < b.expires || a.expires == b.expires && a.topic < b.topic
		}, unlocked),
	}
}

// Gist returns what a set keeps of a stored record.
func Gist(stored []byte) ([]byte, error) {
	m, err := decode(stored)
	return gistOf(m), err
}

func gistOf(m *message.Message) []byte {
	return message.AppendNumbers(make([]byte, 0, 16), m.PublishedAt, m.Expiry(), int64(m.Size()))
}

// Expired reports whether a stored record's time has run out.
func Expired(stored []byte, now int64) bool {
	m, err := decode(stored)
	return err == nil && m.TTL != 0 && m.Expiry() <= now
}

func decode(stored []byte) (*message.Message, error) {
	m, fields := &message.Message{}, message.ReadFields(stored)
	m.Read(&fields)
	return m, fields.Err()
}

// Begin returns the record that retains m or, if its payload is empty, clears
// its topic [MQTT-3.3.1-6]. It may raise m.PublishedAt a little. [Set.End] must follow.
func (s *Set) Begin(m *message.Message) *shard.Retained {
	record := &shard.Retained{Record: s.recordOf(m.Topic)}
	s.mu.Lock()
	s.latest = max(s.latest+1, m.PublishedAt)
	m.PublishedAt = s.latest
	if old, had := s.entries.Get(entry{topic: m.Topic}); had && s.writing[m.Topic] == nil {
		record.Replaces = old.footprint()
	}
	s.writing[m.Topic] = append(s.writing[m.Topic], m.PublishedAt)
	s.mu.Unlock()
	if len(m.Payload) > 0 {
		const framing = 64
		record.Value = m.Append(make([]byte, 0, m.Size()+len(m.Client)+framing))
		record.Gist = gistOf(m)
		record.Footprint = queue.Footprint(1, int64(m.Size()))
	}
	return record
}

// End says that m's record is stored and applied, or never will be. hand must give m to the
// subscriptions there are, and must not block. Later ones find it by their walks, and none gets it both ways.
func (s *Set) End(m *message.Message, hand func()) {
	s.handing.RLock()
	defer s.handing.RUnlock()
	s.mu.Lock()
	if left := slices.DeleteFunc(s.writing[m.Topic], func(at int64) bool { return at == m.PublishedAt }); len(left) > 0 {
		s.writing[m.Topic] = left
	} else {
		delete(s.writing, m.Topic)
	}
	if e, found := s.entries.Get(entry{topic: m.Topic}); found && e.published == m.PublishedAt {
		s.version++
		e.version = s.version
		s.entries.Set(e)
	}
	s.mu.Unlock()
	hand()
}

// Subscribe runs begin, which starts a subscription and its [Set.Walk], between calls of [Set.End].
func (s *Set) Subscribe(begin func()) {
	s.handing.Lock()
	defer s.handing.Unlock()
	begin()
}

// Apply takes in a record that some node has stored; a nil gist clears the topic.
// Those of one topic must come in the order of their writes.
func (s *Set) Apply(topic string, gist []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forget(topic)
	if s.version++; gist == nil {
		return
	}
	f := message.ReadFields(gist)
	e := entry{topic: strings.Clone(topic), published: f.Int(), expires: f.Int(), size: int(f.Int()), version: s.version}
	if _, begunHere := slices.BinarySearch(s.writing[topic], e.published); begunHere {
		e.version = unhanded
	}
	if s.entries.Set(e); e.expires != 0 {
		s.expiring.Set(e)
	}
	s.grow(e.footprint())
}

func (s *Set) forget(topic string) {
	old, had := s.entries.Delete(entry{topic: topic})
	if !had {
		return
	}
	s.grow(-old.footprint())
	if old.expires != 0 {
		s.expiring.Delete(old)
	}
}

func (s *Set) grow(footprint int64) {
	s.footprint += footprint
	s.count(footprint)
}

// Footprint is about how much of the spool the messages take.
func (s *Set) Footprint() int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.footprint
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

// Expire forgets some messages whose time has run out, and returns the deletions of their records.
func (s *Set) Expire(now int64) []shard.Record { return s.sweep(s.expiring, now) }

// Clear is as [Set.Expire] for messages of any age.
func (s *Set) Clear() []shard.Record { return s.sweep(s.entries, math.MaxInt64) }

func (s *Set) sweep(among *btree.BTreeG[entry], expiredBy int64) []shard.Record {
	const most = 4096
	s.mu.Lock()
	defer s.mu.Unlock()
	var swept []string
	among.Scan(func(e entry) bool {
		if e.expires <= expiredBy && s.writing[e.topic] == nil {
			swept = append(swept, e.topic)
		}
		return e.expires <= expiredBy && len(swept) < most
	})
	records := make([]shard.Record, len(swept))
	for i, topic := range swept {
		s.forget(topic)
		records[i] = s.recordOf(topic)
	}
	return records
}
