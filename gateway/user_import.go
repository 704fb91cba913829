package gateway

import (
	"context"
	"fmt"
	"slices"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
)

// Imported counts the users of an import.
type Imported struct {
	Created  int `json:"created"`
	Replaced int `json:"replaced"`
}

// ImportUsers makes users, all or none. It changes those that exist only with
// replace. An error's field is users[N], counted from 0.
func (c *Caller) ImportUsers(ctx context.Context, specs []access.Spec, replace bool) (result Imported, err error) {
	// A trial without passwords finds most faults before any time is spent on hashes.
	trial := slices.Clone(specs)
	for i, spec := range trial {
		if spec.Check() == nil && spec.Password != "" {
			trial[i].Password, trial[i].NoPassword = "", true
		}
	}
	err = c.manage(func(ch *change) error {
		defer clear(ch.users)
		_, err := c.importUsers(ch, trial, replace)
		return err
	})
	if err != nil {
		return result, err
	}
	if specs = c.b.hashAhead(ctx, specs); ctx.Err() != nil {
		return result, message.Errorf(message.Unavailable, "the import was cancelled, and changed nothing")
	}
	err = c.manage(func(ch *change) (err error) {
		result, err = c.importUsers(ch, specs, replace)
		return err
	})
	return result, err
}

func (c *Caller) importUsers(ch *change, specs []access.Spec, replace bool) (result Imported, err error) {
	s := c.standing()
	if err := s.needAdmin("import users"); err != nil {
		return result, err
	}
	seen := make(map[string]bool, len(specs))
	for i, spec := range specs {
		old := c.findUser(spec.Name)
		switch err = c.confine(&spec); {
		case err != nil:
		case seen[spec.Name]:
			err = errTwice
		case old != nil && !replace:
			err = message.Errorf(message.Conflict, "it exists already, and replace is not set")
		case old != nil && old.Tenant != spec.Tenant:
			err = message.Errorf(message.Conflict, "it would change its tenant and lose all that it has; name its tenant, or move it first")
		case old != nil && old.ID == s.spec.ID && !spec.Admin:
			err = message.Errorf(message.Conflict, "the admin who is importing would no longer be one; leave that user out")
		default:
			err = ch.putUser(spec, old != nil && old.Declared)
		}
		if err != nil {
			return result, &message.Error{
				Code: message.CodeOf(err), Field: fmt.Sprintf("users[%d]", i),
				Detail: fmt.Sprintf("user %.200q: %v; nothing was imported", spec.Name, err),
			}
		}
		if seen[spec.Name] = true; old == nil {
			result.Created++
		} else {
			result.Replaced++
		}
	}
	return result, nil
}

// hashAhead returns specs with hashes for their passwords, so that the change
// that stores many users need not compute them one by one under its lock.
func (b *broker) hashAhead(ctx context.Context, specs []access.Spec) []access.Spec {
	return b.verifier.HashAll(ctx, specs, func(spec access.Spec) *access.User {
		if a := b.findUser(spec.Name); a != nil {
			return &a.standing.Load().spec.User
		}
		return nil
	})
}
