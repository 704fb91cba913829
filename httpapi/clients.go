package httpapi

import "github.com/sluice/sluice/httpapi/wire"

func (c call) listClients() error {
	clients, err := c.caller.Clients()
	return c.answer(wire.Clients{Clients: clients}, err)
}

func (c call) disconnectClient() error {
	switch session, err := c.flag("session"); {
	case err != nil:
		return err
	case session:
		return c.deleteSession()
	}
	return c.answerEmpty(c.caller.DisconnectClient(c.path("id")))
}

func (c call) deleteSession() error { return c.answerEmpty(c.caller.DeleteSession(c.path("id"))) }
