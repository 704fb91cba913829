package retained

import (
	"context"
	"strings"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/topics"
)

// Cursor is a walk, in the order of topics, through the messages that match a
// filter. It leaves out those retained after it was made.
type Cursor struct {
	// From is the first topic still to look at, and Done says that there is none.
	From string
	Done bool

	filter  topics.Filter
	version uint64
}

// MayMatch is false only if a walk would find nothing.
func (s *Set) MayMatch(filter topics.Filter) (may bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	prefix := filter.Prefix()
	s.entries.Ascend(entry{topic: prefix}, func(e entry) bool {
		may = e.topic == prefix || !filter.Literal() && strings.HasPrefix(e.topic, prefix)
		return false
	})
	return may
}

// Walk makes a cursor.
func (s *Set) Walk(filter topics.Filter, from string) *Cursor {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return &Cursor{From: max(from, filter.Prefix()), filter: filter, version: s.version}
}

// Next moves a cursor a bounded step, and returns the messages that it passed, which may be none.
func (s *Set) Next(ctx context.Context, c *Cursor) ([]*message.Message, error) {
	lookups, published := s.step(c)
	if len(lookups) == 0 {
		return nil, nil
	}
	values, err := s.spool.Get(ctx, lookups)
	if err != nil {
		return nil, err
	}
	messages := make([]*message.Message, 0, len(values))
	for i, value := range values {
		if value[0] == nil {
			continue // it was cleared meanwhile
		}
		m, err := decode(value[0])
		if err != nil {
			return nil, err
		}
		if m.PublishedAt == published[i] { // or else it was replaced, and the subscription brings this one
			messages = append(messages, m)
		}
	}
	return messages, nil
}

func (s *Set) step(c *Cursor) (lookups []spool.Lookup, published []int64) {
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
			r := s.recordOf(e.topic)
			lookups, bytes = append(lookups, spool.Lookup{Table: r.Table, Keys: []string{r.Key}}), bytes+e.size
			published = append(published, e.published)
		}
		return !literal
	})
	return lookups, published
}
