package gateway

import (
	"reflect"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
)

func noSuchUser(name string) error {
	return message.Errorf(message.NotFound, "there is no user named %.200q", name)
}

// Users lists every user, without secrets, for an admin.
func (c *Caller) Users() ([]access.Spec, error) {
	if err := c.standing().needAdmin("list users"); err != nil {
		return nil, err
	}
	c.b.mu.RLock()
	users := make([]access.Spec, 0, len(c.b.users))
	for _, a := range c.b.users {
		users = append(users, a.standing.Load().spec.Spec())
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
	a := c.b.findUser(name)
	if a == nil {
		return access.Spec{}, noSuchUser(name)
	}
	return a.standing.Load().spec.Spec(), nil
}

// PutUser makes or replaces a user. One that exists keeps its password unless spec has another.
func (c *Caller) PutUser(spec access.Spec) (user access.Spec, created bool, err error) {
	return c.editUser(spec.Name, func(old *userSpec) (access.Spec, error) { return spec, nil })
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
		return spec, err
	})
	return user, err
}

func (c *Caller) editUser(name string, edit func(old *userSpec) (access.Spec, error)) (user access.Spec, created bool, err error) {
	err = c.manage(func(ch *change) error {
		if err := c.standing().needAdmin("change users"); err != nil {
			return err
		}
		old := ch.user(name)
		spec, err := edit(old)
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

// DeleteUser removes a user, and ends its connections.
func (c *Caller) DeleteUser(name string) error {
	return c.manage(func(ch *change) error {
		if err := c.standing().needAdmin("remove users"); err != nil {
			return err
		}
		if ch.user(name) == nil {
			return noSuchUser(name)
		}
		ch.users[name] = nil
		return nil
	})
}

func (c *change) putUser(spec access.Spec, declared bool) error {
	old := c.user(spec.Name)
	var before *access.User
	if old != nil {
		before = &old.User
	}
	user, err := spec.Apply(before)
	if err != nil {
		return err
	}
	if old == nil {
		user.ID = c.b.engine.NewID()
	}
	if next := (&userSpec{*user, declared}); !reflect.DeepEqual(old, next) {
		c.users[spec.Name] = next
	}
	return nil
}
