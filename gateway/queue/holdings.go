package queue

import "sync/atomic"

// Footprint is about how much of the spool messages of that total size take.
func Footprint(messages, bytes int64) int64 { return bytes + 48*messages }

// Holdings is what a node, or one tenant of it, keeps in the spool.
type Holdings struct {
	// Retained is the [Footprint] of the retained messages. Any goroutine may change it.
	Retained atomic.Int64
	// Here is the load of this node's queues, and Elsewhere that of the others'.
	Here, Elsewhere Load
	// Reserved is the [Footprint] of the messages that this node has promised room to.
	Reserved int64

	copies int64
}

// Load is what some queues hold.
type Load struct {
	// Queued is the [Footprint] of their messages, and History that of their histories.
	Queued, History int64
	// Sessions counts those of sessions that are not empty, which hold SessionBytes.
	Sessions, SessionBytes int64
}

// Plus returns the sum.
func (l Load) Plus(o Load) Load {
	return Load{l.Queued + o.Queued, l.History + o.History, l.Sessions + o.Sessions, l.SessionBytes + o.SessionBytes}
}

// Less returns the difference.
func (l Load) Less(o Load) Load {
	return l.Plus(Load{-o.Queued, -o.History, -o.Sessions, -o.SessionBytes})
}

// Held is the [Footprint] of every message.
func (h *Holdings) Held() int64 { return h.Here.Queued + h.Elsewhere.Queued + h.Retained.Load() }

// add records a change to q, which was or was not empty before it.
func (h *Holdings) add(q *Queue, wasEmpty bool, messages, bytes int64) {
	h.Here.Queued += Footprint(messages, bytes)
	if !q.Session {
		return
	}
	h.Here.SessionBytes += bytes
	if empty := q.depth == 0; wasEmpty && !empty {
		h.Here.Sessions++
	} else if empty && !wasEmpty {
		h.Here.Sessions--
	}
}

// sessionQuota lowers a session's quota to an equal part of share, while sessions together hold more.
func (h *Holdings) sessionQuota(quota, share int64) int64 {
	if all := h.Here.Plus(h.Elsewhere); share > 0 && all.SessionBytes > share {
		return min(quota, share/max(all.Sessions, 1))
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

// Title is the Name, and empty for nil, which is outside the tenants.
func (t *Tenant) Title() string {
	if t == nil {
		return ""
	}
	return t.Name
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
