package queue

import "sync/atomic"

// Footprint is about how much of the spool messages of that total size take.
func Footprint(messages, bytes int64) int64 { return bytes + 48*messages }

// Holdings is what a node, or one tenant of it, keeps in the spool.
type Holdings struct {
	// Outside is the [Footprint] of the retained messages, and of other nodes' queues. Any goroutine may change it.
	Outside atomic.Int64
	// OutsideHistory is that of the histories on other nodes, likewise.
	OutsideHistory atomic.Int64

	held, sessionBytes, sessionsHolding, history, copies int64
}

// Load is the [Footprint] of the messages in one node's queues, and in their histories.
type Load struct{ Queued, History int64 }

// Plus returns the sum.
func (l Load) Plus(other Load) Load { return Load{l.Queued + other.Queued, l.History + other.History} }

// Less returns the difference.
func (l Load) Less(other Load) Load { return Load{l.Queued - other.Queued, l.History - other.History} }

// Local is this node's.
func (h *Holdings) Local() Load { return Load{h.held, h.history} }

// Held is the [Footprint] of every message.
func (h *Holdings) Held() int64 { return h.held + h.Outside.Load() }

// add records a change to q, which was or was not empty before it.
func (h *Holdings) add(q *Queue, wasEmpty bool, messages, bytes int64) {
	h.held += Footprint(messages, bytes)
	if !q.Session {
		return
	}
	h.sessionBytes += bytes
	if empty := q.depth == 0; wasEmpty && !empty {
		h.sessionsHolding++
	} else if empty && !wasEmpty {
		h.sessionsHolding--
	}
}

// sessionQuota lowers a session's quota to an equal part of share, while sessions together hold more.
func (h *Holdings) sessionQuota(quota, share int64) int64 {
	if share > 0 && h.sessionBytes > share {
		return min(quota, share/max(h.sessionsHolding, 1))
	}
	return quota
}

// Tenant is what the queues of one tenant share.
type Tenant struct {
	Name string
	// Limit, unless 0, bounds Held, and half of it is for sessions. Any goroutine may change it.
	Limit atomic.Int64
	Holdings
}

// account records messages coming or going.
func (q *Queue) account(messages, bytes int64) {
	wasEmpty := q.depth == 0
	q.depth += messages
	q.bytes += bytes
	q.tally.Depth += messages
	q.tally.Bytes += bytes
	q.touch()
	q.env.add(q, wasEmpty, messages, bytes)
	if q.Tenant != nil {
		q.Tenant.add(q, wasEmpty, messages, bytes)
	}
}
