package gateway

import (
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/audit"
)

// No user's name has a colon, so none can pass for these three.
var (
	byBroker = audit.Actor{User: "sluice:broker"}
	byConfig = audit.Actor{User: "sluice:config"}
)

const openModeUser = "sluice:open-mode"

func (c *Caller) actor() audit.Actor {
	who := audit.Actor{User: c.Name(), Address: c.address, Token: c.account.token}
	if who.User == "" {
		who.User = openModeUser
	}
	return who
}

// manage is [tenant.manage] for a change that the caller answers for.
func (c *Caller) manage(edit func(*change) error) error {
	who := c.actor()
	return c.tenant().manage(func(ch *change) error {
		ch.by = who
		return edit(ch)
	})
}

// audited records an action outside the catalogue unless it failed, and returns err.
func (c *Caller) audited(err error, action, target string, more ...slog.Attr) error {
	if err == nil {
		c.b.audit.Write(c.actor(), audit.Line{Action: action, Target: access.Qualify(c.Tenant(), target), More: more})
	}
	return err
}

// audit records a change that is stored, and not yet installed.
func (c *change) audit() {
	var lines []audit.Line
	c.b.mu.RLock()
	for t, limits := range c.tenants {
		lines = append(lines, audit.Edit("tenant", t.name, t.stored.Load(), limits))
	}
	for _, name := range slices.Sorted(maps.Keys(c.users)) {
		var old *userSpec
		if a := c.b.users[name]; a != nil {
			old = a.standing.Load().spec
		}
		lines = appendUserEdit(lines, name, old, c.users[name])
	}
	for _, at := range slices.SortedFunc(maps.Keys(c.queues), place.compare) {
		if !strings.HasPrefix(at.name, temporaryPrefix) { // those are part of a connection
			lines = append(lines, audit.Edit("queue", at.String(), at.tenant.queues[at.name].load(), c.queues[at]))
		}
	}
	for _, at := range slices.SortedFunc(maps.Keys(c.webhooks), place.compare) {
		lines = append(lines, audit.Edit("webhook", at.String(), at.tenant.webhooks[at.name], c.webhooks[at]))
	}
	for _, at := range slices.SortedFunc(maps.Keys(c.bridges), place.compare) {
		lines = append(lines, audit.Edit("bridge", at.String(), c.b.bridges[at], c.bridges[at]))
	}
	c.b.mu.RUnlock()
	for _, line := range lines {
		c.b.audit.Write(c.by, line)
	}
}

func appendUserEdit(lines []audit.Line, name string, old, next *userSpec) []audit.Line {
	before := len(lines)
	if old != nil && next != nil && old.ID == next.ID {
		for _, edit := range []struct {
			action      string
			has, hasNot []access.Token
		}{{"token.revoke", old.Tokens, next.Tokens}, {"token.create", next.Tokens, old.Tokens}} {
			for _, token := range edit.has {
				if !slices.ContainsFunc(edit.hasNot, func(t access.Token) bool { return t.ID == token.ID }) {
					lines = append(lines, audit.Line{Action: edit.action, Target: name, More: []slog.Attr{slog.String("token_id", token.ID)}})
				}
			}
		}
	}
	if len(lines) > before { // a change of tokens changes nothing else
		return lines
	}
	return append(lines, audit.Edit("user", name, old, next))
}
