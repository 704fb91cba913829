package gateway

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
)

func noSuchUser(name string) error {
	return message.Errorf(message.NotFound, "there is no user named %.200q", name)
}

// findUser takes a user whom the caller does not oversee for one that does not exist.
func (c *Caller) findUser(name string) *userSpec {
	if a := c.b.findUser(name); a != nil && c.oversees(a.tenant) {
		return a.standing.Load().spec
	}
	return nil
}

// Users lists, without secrets, the users whom an admin oversees.
func (c *Caller) Users() ([]access.Spec, error) {
	if err := c.standing().needAdmin("list users"); err != nil {
		return nil, err
	}
	c.b.mu.RLock()
	users := make([]access.Spec, 0, len(c.b.users))
	for _, a := range c.b.users {
		if c.oversees(a.tenant) {
			users = append(users, a.standing.Load().spec.Spec())
		}
	}
	c.b.mu.RUnlock()
	slices.SortFunc(users, func(a, b access.Spec) int { return strings.Compare(a.Name, b.Name) })
	return users, nil
}

// User returns a user, without secrets, to an admin or to that user.
func (c *Caller) User(name string) (access.Spec, error) {
	if s := c.standing(); s.spec.ID == 0 || s.spec.Name != name {
		if err := s.needAdmin("see other users"); err != nil {
			return access.Spec{}, err
		}
	}
	user := c.findUser(name)
	if user == nil {
		return access.Spec{}, noSuchUser(name)
	}
	return user.Spec(), nil
}

// PutUser makes or replaces a user. One that exists, and stays in its tenant,
// keeps its password unless spec has another.
func (c *Caller) PutUser(spec access.Spec, mode PutMode) (user access.Spec, created bool, err error) {
	return c.editUser(spec.Name, func(old *userSpec) (access.Spec, error) { return spec, mode.check(old != nil, "user", spec.Name) })
}

// PatchUser lets edit change a user that exists.
func (c *Caller) PatchUser(name string, edit func(*access.Spec) error) (access.Spec, error) {
	user, _, err := c.editUser(name, func(old *userSpec) (spec access.Spec, err error) {
		if old == nil {
			return spec, noSuchUser(name)
		}
		spec = old.Spec()
		err = edit(&spec)
		spec.Name = name
		if spec.Tenant != old.Tenant && spec.Password == "" && spec.PasswordHash == "" {
			spec.PasswordHash = old.PasswordHash
		}
		return spec, err
	})
	return user, err
}

func (c *Caller) editUser(name string, edit func(old *userSpec) (access.Spec, error)) (user access.Spec, created bool, err error) {
	err = c.manage(func(ch *change) error {
		if err := c.standing().needAdmin("change users"); err != nil {
			return err
		}
		old := c.findUser(name)
		spec, err := edit(old)
		if err == nil {
			err = c.confine(&spec)
		}
		if err == nil {
			err = ch.putUser(spec, old != nil && old.Declared)
		}
		if err == nil {
			user, created = ch.user(name).Spec(), old == nil
		}
		return err
	})
	return user, created, err
}

// confine keeps a user that the caller writes among those whom it oversees.
func (c *Caller) confine(spec *access.Spec) error {
	if here := c.Tenant(); here != "" {
		if spec.Tenant != "" && spec.Tenant != here {
			return message.Errorf(message.Forbidden, "this call is made in tenant %s, and cannot put a user in another", here)
		}
		spec.Tenant = here
	}
	old, most := c.findUser(spec.Name), c.b.options.Limits.PublishRate
	if most > 0 && spec.PublishRate > most && (old == nil || spec.PublishRate > old.PublishRate) {
		if err := c.standing().needOperator(fmt.Sprintf("raise a publish_rate above %d", most)); err != nil {
			return err
		}
	}
	if old == nil && c.b.findUser(spec.Name) != nil {
		// A login has only the name to go by. Who has it, and where, stays untold.
		return message.Errorf(message.Conflict, "the name %.200q is not available; choose another, such as one that starts with the tenant's", spec.Name)
	}
	return nil
}

// DeleteUser removes a user, and ends its connections.
func (c *Caller) DeleteUser(name string) error {
	return c.manage(func(ch *change) error {
		if err := c.standing().needAdmin("remove users"); err != nil {
			return err
		}
		if c.findUser(name) == nil {
			return noSuchUser(name)
		}
		ch.users[name] = nil
		return nil
	})
}

func (c *change) putUser(spec access.Spec, declared bool) error {
	old := c.user(spec.Name)
	var before *access.User
	if old != nil && old.Tenant == spec.Tenant { // one who moves starts anew
		before = &old.User
	}
	user, err := spec.Apply(before)
	if err != nil {
		return err
	}
	if before == nil {
		user.ID = c.b.engine.NewID()
	}
	if next := (&userSpec{*user, declared}); !reflect.DeepEqual(old, next) {
		c.users[spec.Name] = next
	}
	return nil
}
