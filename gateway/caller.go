package gateway

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
)

// account is a user's presence in a running broker. It ends when the user is
// removed, moved or given another password, and its callers end with it.
type account struct {
	tenant   *tenant
	standing atomic.Pointer[standing]
	ctx      context.Context
	end      context.CancelCauseFunc
	// token is the id of the API token that the account stands for, and expires the end of any token that has one.
	token   string
	expires time.Time
	// pace is nil for the broker itself.
	pace *pace
}

func (b *broker) newAccount(spec *userSpec) *account {
	a := &account{tenant: b.tenant(spec.Tenant), pace: new(pace)}
	a.ctx, a.end = context.WithCancelCause(b.engine.Context())
	a.standing.Store(newStanding(spec, ""))
	return a
}

// installUser puts a stored change to work; a nil spec removes the user.
func (b *broker) installUser(name string, spec *userSpec) {
	var old *userSpec
	defer func() { b.installTokens(old, b.users[name]) }()
	if a := b.users[name]; a != nil {
		old = a.standing.Load().spec
		if spec != nil && spec.ID == old.ID && spec.PasswordHash == old.PasswordHash {
			a.standing.Store(newStanding(spec, ""))
			return
		}
		a.revoke()
		delete(b.users, name)
		delete(b.usersByID, old.ID)
		b.verifier.Forget(old.ID)
	}
	if spec != nil {
		a := b.newAccount(spec)
		b.users[name], b.usersByID[spec.ID] = a, a
	}
}

// revoke leaves the account's callers with no rights, and ends their context.
func (a *account) revoke() { a.revokeFor(errLoggedOut) }

func (a *account) revokeFor(reason error) {
	a.standing.Store(a.standing.Load().stripped())
	a.end(reason)
}

func (b *broker) updateOpenMode() {
	switch open := b.options.AllowOpenMode && len(b.users) == 0; {
	case open && b.anyone == nil:
		b.anyone = b.newAccount(&userSpec{User: access.User{Admin: true}})
	case !open && b.anyone != nil:
		b.anyone.revoke()
		b.anyone = nil
	}
}

// Caller is a user who has logged in. Its methods may be called concurrently,
// and each is checked against the user's rights at that moment.
type Caller struct {
	b       *broker
	account *account
	client  string
	address string
	own     atomic.Pointer[standing]
	// visited is the tenant that an operator has picked, or nil.
	visited *tenant
}

// OpenMode reports whether anyone may call as an admin, without logging in.
func (g *Gateway) OpenMode() bool { return g.current.Load().accountByID(0) != nil }

// Context ends when the caller must log in again: its user is gone, or the spool failed.
func (c *Caller) Context() context.Context { return c.account.ctx }

// LoggedOut reports whether the client must log in again.
func (c *Client) LoggedOut() bool { return c.caller.Context().Err() != nil }

// Name is the user's, and empty in open mode.
func (c *Caller) Name() string { return c.standing().spec.Name }

// Admin reports whether the user may do everything in the tenant that it acts in.
func (c *Caller) Admin() bool { return c.standing().spec.Admin }

func (c *Caller) standing() *standing {
	shared := c.account.standing.Load()
	if c.visited != nil && !shared.operates() {
		return shared.stripped()
	}
	if c.client == "" || shared.spec.Admin {
		return shared
	}
	own := c.own.Load()
	if own == nil || own.spec != shared.spec {
		own = newStanding(shared.spec, c.client)
		c.own.Store(own)
	}
	return own
}

func noSuchQueue(name string) error {
	return message.Errorf(message.NotFound, "there is no queue named %.200q", name)
}

// queue returns a named queue on which the caller has a permission.
func (c *Caller) queue(name string, needed access.Permission) (*queueSpec, error) {
	spec := c.tenant().findQueue(name)
	if spec == nil {
		return nil, noSuchQueue(name)
	}
	return spec, c.standing().check(spec, needed)
}
