// Package outbox holds what waits to be written to one MQTT connection, in
// the order of its arrival: live messages, which exist only in memory and are
// dropped past a quota, and deliveries, which their source paces.
package outbox

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
)

// Origin is where an item comes from.
type Origin uint8

// The origins. Every item but a Live one must be settled.
const (
	// Live: a publisher, or the retained messages.
	Live Origin = iota
	// Session: the queue of a persistent session.
	Session
	// Group: the queue of a shared subscription.
	Group
	// Named: a named queue.
	Named
)

// Item is one message to write.
type Item struct {
	Message *message.Message
	// Delivery is nil if From is Live.
	Delivery *queue.Delivery
	Terms    Terms
	From     Origin
	QoS      byte
	Retain   bool
}

// Source is a supplier of deliveries to one box.
type Source struct {
	From Origin
	// Terms, if empty, are in each delivery's tag.
	Terms     Terms
	withdrawn bool
}

type share struct {
	turn   uint64
	parcel *Parcel
	next   int
	terms  Terms
}

type batch struct {
	turn       uint64
	source     *Source
	deliveries []queue.Delivery
}

// Box is one connection's outbox. Its methods never wait, and may be called concurrently.
type Box struct {
	budget *Budget
	wake   func()
	alarm  func(dropping bool)

	mu               sync.Mutex
	live             line[share]
	held             line[batch]
	turns            uint64
	depth, dropped   int64
	dropping, closed bool
	// bytes is the cost of the live messages, and taken that of all that were ever taken.
	bytes, taken, lagAt atomic.Int64
}

// New makes a box. wake hears that there may be something to take, and alarm
// that the box began to drop messages or has emptied since. Neither may block,
// and alarm must not call the box.
func New(budget *Budget, wake func(), alarm func(dropping bool)) *Box {
	b := &Box{budget: budget, wake: wake, alarm: alarm}
	b.lagAt.Store(min(lagBytes, budget.Quota/2))
	return b
}

// Put adds live messages, and drops the oldest past the quota. It reports
// whether the box lags, so that the publisher should [Await] it.
func (b *Box) Put(p *Parcel, terms Terms) (lags bool) {
	b.mu.Lock()
	if b.closed {
		b.mu.Unlock()
		p.Skip()
		return false
	}
	if b.depth == 0 {
		b.budget.holders.Add(1)
	}
	b.turns++
	b.live.push(share{turn: b.turns, parcel: p, terms: terms})
	b.depth += int64(len(p.messages))
	bytes := b.bytes.Add(p.bytes)
	for most := b.budget.allowance(); bytes > most && b.depth > 1; b.dropped++ {
		bytes = b.bytes.Add(-cost(b.popLive()))
		b.budget.Dropped.Add(1)
		b.setDropping(true)
	}
	b.mu.Unlock()
	b.wake()
	return bytes > b.lagAt.Load()
}

// popLive leaves bytes to its caller.
func (b *Box) popLive() *message.Message {
	s := b.live.first()
	m := s.parcel.messages[s.next]
	if s.next++; s.next == len(s.parcel.messages) {
		s.parcel.Skip()
		b.live.pop()
	}
	if b.depth--; b.depth == 0 {
		b.budget.holders.Add(-1)
		b.lagAt.Store(min(lagBytes, b.budget.Quota/2))
		b.setDropping(false)
	}
	return m
}

func (b *Box) setDropping(dropping bool) {
	if dropping != b.dropping {
		b.dropping = dropping
		b.alarm(dropping)
	}
}

// Hold adds deliveries, and keeps the slice. It returns false if their source was withdrawn.
func (b *Box) Hold(source *Source, deliveries []queue.Delivery) bool {
	b.mu.Lock()
	open := !source.withdrawn && !b.closed
	if open && len(deliveries) > 0 {
		b.turns++
		b.held.push(batch{b.turns, source, deliveries})
	}
	b.mu.Unlock()
	b.wake()
	return open
}

// Holds reports whether any of a source's deliveries are still to be taken.
func (b *Box) Holds(source *Source) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.ContainsFunc(b.held.all(), func(h batch) bool { return h.source == source })
}

// Withdraw shuts a source out, and returns its deliveries that were not taken.
func (b *Box) Withdraw(source *Source) (unsent []queue.Delivery) {
	b.mu.Lock()
	defer b.mu.Unlock()
	source.withdrawn = true
	b.held = line[batch]{items: slices.DeleteFunc(b.held.all(), func(h batch) bool {
		if h.source == source {
			unsent = append(unsent, h.deliveries...)
		}
		return h.source == source
	})}
	return unsent
}

// Take appends the next items, until into is full, they pass a size in bytes,
// or one would be more than window at QoS 1 or 2.
func (b *Box) Take(into []Item, window, bytes int) []Item {
	b.mu.Lock()
	defer b.mu.Unlock()
	var freed int64
	for len(into) < cap(into) && bytes > 0 {
		var item Item
		s, h := b.live.first(), b.held.first()
		if h != nil && (s == nil || h.turn < s.turn) {
			item = h.item()
		} else if h = nil; s != nil {
			item = s.terms.item(s.parcel.messages[s.next], Live)
		} else {
			break
		}
		if item.QoS > 0 {
			if window--; window < 0 {
				break
			}
		}
		size := item.Message.Size()
		if into, bytes = append(into, item), bytes-size; h == nil {
			b.popLive()
			freed += int64(size) + messageOverhead
		} else if h.deliveries = h.deliveries[1:]; len(h.deliveries) == 0 {
			b.held.pop()
		}
	}
	if freed > 0 {
		b.bytes.Add(-freed)
		b.taken.Add(freed)
	}
	return into
}

func (h *batch) item() Item {
	d, terms := &h.deliveries[0], h.source.Terms
	if terms == "" {
		terms = Terms(d.Tag)
	}
	item := terms.item(d.Message, h.source.From)
	if item.From != Live {
		item.Delivery = d
	}
	return item
}

// CountDrop counts a live message that was taken and could not be sent.
func (b *Box) CountDrop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.dropped++
}

// Backlog counts the live messages that wait, their cost in bytes, and those that were dropped.
func (b *Box) Backlog() (depth, bytes, dropped int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.depth, b.bytes.Load(), b.dropped
}

// Close forgets everything, and takes no more.
func (b *Box) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.depth > 0 {
		b.popLive()
	}
	b.bytes.Store(0)
	b.closed, b.held = true, line[batch]{}
}
