package httpapi

import (
	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/httpapi/wire"
)

func (c call) listUsers() error {
	users, err := c.caller.Users()
	return c.answer(wire.Users{Users: users}, err)
}

func (c call) getUser() error { return c.answer(c.caller.User(c.path("name"))) }

func (c call) putUser() error {
	var spec access.Spec
	if err := c.decode(&spec); err != nil {
		return err
	}
	spec.Name = c.path("name")
	return c.answerPut(c.caller.PutUser(spec, c.putMode()))
}

func (c call) patchUser() error {
	body, err := wire.ReadBody(c.w, c.r, maxJSONBody)
	if err != nil {
		return err
	}
	return c.answer(c.caller.PatchUser(c.path("name"), func(spec *access.Spec) error { return wire.Decode(body, spec) }))
}

func (c call) deleteUser() error { return c.answerEmpty(c.caller.DeleteUser(c.path("name"))) }
