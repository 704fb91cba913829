// Package queue is one queue as a state machine. It has no clock, goroutine
// or I/O: its driver sets the time, and it reads and writes through [store].
//
// A message moves between tracks, each of them a log, and is open at a
// consumer only from a lane:
//
//	            ┌─► delayed ─┐      ┌──────── Fail, consumer lost ───────┐
//	arrival ────┼────────────┼─► lane ──► open ──► Ack: gone             │
//	            └─► embargo ─┘      ▲      ├─────────────────────────────┘
//	      lane of a former layout ──┘      ▼ Reject, exhausted, expired
//	                                     limbo ──► the dead message queue
//
// With retention an ack copies the message to a history, from which a replay
// copies it into a lane again.
//
// A driver calls whatever methods it needs and then [Queue.Run], which
// delivers. It also runs a queue at [Queue.WakeAt] and after [Queue.Committed].
package queue
