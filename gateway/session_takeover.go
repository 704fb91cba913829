package gateway

import (
	"errors"

	"github.com/sluice/sluice/gateway/message"
)

// A session is changed only by the node that has its client or, while it has
// none, by one that holds its lock. So whoever wants it takes the lock, and has
// the other nodes yield.

// Reasons for which a [Peer] is ended, besides those of the catalogue.
var (
	ErrTakenOver = errors.New("another connection took over this client id; give each client its own")
	ErrDismissed = errors.New("the connection was ended through the API")
)

// dismissal says why a connection must end.
type dismissal uint8

const (
	takenOver dismissal = iota
	dismissed
	loggedOut
)

func (d dismissal) reason() error {
	switch d {
	case takenOver:
		return ErrTakenOver
	case dismissed:
		return ErrDismissed
	}
	return errLoggedOut
}

// yielding asks for the end of a client id's connection, on behalf of a user or an admin.
// On behalf of the broker's own user it ends none that may go on, and only waits for one that is closing.
type yielding struct {
	Tenant, ID string
	User       uint64
	Admin      bool
	Why        dismissal
}

// yielded is a node's answer.
type yielded struct {
	// Ended says that it had the connection, and Foreign that it has one of another user.
	Ended, Foreign bool
	// Connections is how many the tenant has left there.
	Connections int64
}

// lockSession keeps everyone else from a client id that has no connection.
func (t *tenant) lockSession(id string) (unlock func(), _ error) {
	return t.b.node.Lock("session:" + t.name + "/" + id)
}

// yield returns once the connection has stored all that it will.
func (b *broker) yield(y yielding) (answer yielded, err error) {
	t := b.tenant(y.Tenant)
	if s := t.findSession(y.ID); s != nil {
		s.mu.Lock() // and so waits for a connection that is closing
		client := s.client.Load()
		s.mu.Unlock()
		answer.Foreign = client != nil && !y.Admin && s.user != y.User && b.ownerOf(s) != nil
		if answer.Ended = client != nil && !answer.Foreign; answer.Ended {
			client.peer.End(y.Why.reason())
			<-client.closed
		}
		if answer.Ended && !b.node.Alone() {
			err = b.node.Sync(false) // so that its acks and its unbinding come before its successor
		}
	}
	answer.Connections = t.connections.Load()
	return answer, err
}

// yieldEverywhere is for one who holds the session's lock.
func (t *tenant) yieldEverywhere(y yielding) (all yielded, _ error) {
	y.Tenant = t.name
	answers, err := t.b.calls.yield.Everywhere(y)
	for _, a := range answers {
		all = yielded{all.Ended || a.Ended, all.Foreign || a.Foreign, all.Connections + a.Connections}
	}
	return all, err
}

// dismiss ends a client id's connection, and if asked its session too.
func (t *tenant) dismiss(y yielding, andSession bool) error {
	unlock, err := t.lockSession(y.ID)
	if err != nil {
		return err
	}
	defer unlock()
	answer, err := t.yieldEverywhere(y)
	if err != nil {
		return err
	}
	s := t.findSession(y.ID)
	if s != nil && !answer.Foreign && (y.Admin || s.user == y.User) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if andSession && !s.ended {
			return t.b.endSession(s)
		}
	} else if !answer.Ended {
		return noSuchClient(y.ID)
	}
	return nil
}

func noSuchClient(id string) error {
	return message.Errorf(message.NotFound, "there is no client with the id %.200q", id)
}
