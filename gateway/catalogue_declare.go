package gateway

import (
	"fmt"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/hook"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/remote"
)

// Declared is what the config file and the environment define.
type Declared struct {
	// AdminPassword, unless empty, makes the user admin an admin with that password.
	AdminPassword string
	// Tenants are made or given these limits, and never removed.
	Tenants []access.Tenant
	// Users that an earlier declaration had and this one lacks are removed.
	Users []access.Spec
	// Queues are made or patched, and never removed. They and Webhooks may be named tenant/name.
	Queues []DeclaredQueue
	// Webhooks come and go as Users do.
	Webhooks []hook.Spec
	// So do Bridges, which may be named tenant/name too.
	Bridges []remote.Spec
	// Partial keeps the users, webhooks and bridges of earlier declarations, as a start with no config file must.
	Partial bool
}

// DeclaredQueue is a queue of the config file.
type DeclaredQueue struct {
	Name     string
	Settings queue.Patch
}

// DeclarationError says which item of a [Declared] is at fault.
type DeclarationError struct {
	// Section is the config file's key: "tenants", "users", "queues", "webhooks" or "bridges".
	Section string
	Index   int
	Name    string
	Err     error
}

func (e *DeclarationError) Error() string { return fmt.Sprintf("%s: %s: %v", e.Section, e.Name, e.Err) }

func (e *DeclarationError) Unwrap() error { return e.Err }

// adminName is the user that AdminPassword makes.
const adminName = "admin"

var errTwice = message.BadField("name", "is defined twice")

func (b *broker) declare(d Declared) error {
	d.Users = b.hashAhead(b.engine.Context(), d.Users)
	return b.tenant("").manage(func(c *change) error {
		c.by = byConfig
		c.nameSite()
		if err := c.declareTenants(d.Tenants); err != nil {
			return err
		}
		if err := c.declareUsers(d); err != nil {
			return err
		}
		c.addTenants()
		seen := map[string]bool{}
		for i, q := range d.Queues {
			err := errTwice
			if !seen[q.Name] {
				err = c.at(q.Name, func(c *change, name string) error { return c.patchQueue(operator, name, q.Settings, false) })
			}
			if seen[q.Name] = true; err != nil {
				return &DeclarationError{"queues", i, q.Name, err}
			}
		}
		for i, q := range d.Queues {
			if err := c.at(q.Name, func(c *change, name string) error { return c.checkCycle(c.queue(name)) }); err != nil {
				return &DeclarationError{"queues", i, q.Name, err}
			}
		}
		if err := c.declareWebhooks(d); err != nil {
			return err
		}
		return c.declareBridges(d)
	})
}

// declareAgain is for a spool that may hold something else than at the start. If the
// declaration does not fit that, its users still do, so that somebody can log in and mend it.
func (b *broker) declareAgain(d Declared) error {
	err := b.declare(d)
	if err != nil {
		_ = b.declare(Declared{AdminPassword: d.AdminPassword, Users: d.Users, Partial: true}) // The first error is the one to tell.
	}
	return err
}

// at has edit work on the tenant and the name that the config file writes as one.
func (c *change) at(qualified string, edit func(c *change, name string) error) error {
	name, bare := access.Unqualify(qualified)
	t := c.b.tenants.find(name)
	if name != "" && (t == nil || t.stored.Load() == nil && c.tenants[t] == nil) {
		return message.BadField("name", "a / is only for tenant/name, and %v; add it to tenants", noSuchTenant(name))
	}
	return edit(c.in(t), bare)
}

func (c *change) declareTenants(declared []access.Tenant) error {
	seen := map[string]bool{}
	for i, limits := range declared {
		err := errTwice
		if !seen[limits.Name] {
			err = c.putTenant(limits)
		}
		if err != nil {
			return &DeclarationError{"tenants", i, limits.Name, err}
		}
		seen[limits.Name] = true
	}
	return nil
}

func (c *change) declareUsers(d Declared) error {
	seen := map[string]bool{}
	for i, spec := range d.Users {
		if spec.Name == adminName && d.AdminPassword != "" {
			spec.Password, spec.PasswordHash, spec.Admin, spec.Tenant = d.AdminPassword, "", true, ""
		}
		err := errTwice
		if !seen[spec.Name] {
			err = c.putUser(spec, true)
		}
		if seen[spec.Name] = true; err != nil {
			return &DeclarationError{"users", i, spec.Name, err}
		}
	}
	if d.AdminPassword != "" && !seen[adminName] {
		if err := c.putUser(access.Spec{Name: adminName, Password: d.AdminPassword, Admin: true}, false); err != nil {
			return fmt.Errorf("the admin's password: %w", err)
		}
		seen[adminName] = true
	}
	remaining := len(seen)
	c.b.mu.RLock()
	defer c.b.mu.RUnlock()
	for name, a := range c.b.users {
		if a.standing.Load().spec.Declared && !seen[name] && !d.Partial {
			c.users[name] = nil
		} else {
			remaining++
		}
	}
	if remaining == 0 && !c.b.options.AllowOpenMode {
		return ErrNoUser
	}
	return nil
}
