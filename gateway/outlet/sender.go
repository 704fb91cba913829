package outlet

import (
	"context"
	"time"

	"github.com/sluice/sluice/gateway/queue"
)

// Sender carries a queue's messages to somewhere outside Sluice. The gateway
// runs it as one of the queue's consumers.
type Sender interface {
	// Send makes one attempt, which it must itself end within the queue's
	// ack_timeout, and returns soon after ctx ends. It is called concurrently.
	Send(ctx context.Context, d *queue.Delivery) Sent
	// Close follows the last Send.
	Close()
}

// Sent is the outcome of one attempt.
type Sent struct {
	Fault Fault
	// Status is the receiver's own code, or 0 if it did not answer.
	Status int
	// Reason describes a fault. Anyone who may see the queue can read it.
	Reason string
	// RetryAfter is the wait that the receiver asked for.
	RetryAfter time.Duration
}

// Fault says how an attempt failed, and so how likely the next is to fail too.
type Fault uint8

// The faults.
const (
	// NoFault: the receiver took the message.
	NoFault Fault = iota
	// Declined: the receiver works, and did not take this message.
	Declined
	// Overloaded: the receiver is in trouble, perhaps because of this message.
	Overloaded
	// Unreachable: there was no connection, so the message cannot be the cause.
	Unreachable
)
