package gateway

import (
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway/access"
)

// actor is who an audit line is about. No user's name has a colon, so none can pass for these three.
type actor struct{ user, address, token string }

var (
	byBroker = actor{user: "sluice:broker"}
	byConfig = actor{user: "sluice:config"}
)

const openModeUser = "sluice:open-mode"

func (c *Caller) actor() actor {
	who := actor{c.Name(), c.address, c.account.token}
	if who.user == "" {
		who.user = openModeUser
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

// auditLine holds names, never the value of a setting: any may be a secret.
type auditLine struct {
	action, target string
	more           []slog.Attr
}

// audit writes at every log level.
func (b *broker) audit(level slog.Level, who actor, line auditLine) {
	record := slog.NewRecord(time.Now(), level, "audit", 0)
	record.AddAttrs(slog.String("user", who.user))
	if who.address != "" {
		record.AddAttrs(slog.String("address", who.address))
	}
	if who.token != "" {
		record.AddAttrs(slog.String("via_token", who.token))
	}
	record.AddAttrs(slog.String("action", line.action), slog.String("target", line.target))
	record.AddAttrs(line.more...)
	_ = b.log.Handler().Handle(b.engine.Context(), record) // there is nowhere else to tell of a log that fails
}

// audited records an action outside the catalogue unless it failed, and returns err.
func (c *Caller) audited(err error, action, target string, more ...slog.Attr) error {
	if err == nil {
		c.b.audit(slog.LevelInfo, c.actor(), auditLine{action, access.Qualify(c.Tenant(), target), more})
	}
	return err
}

// audit records a change that is stored, and not yet installed.
func (c *change) audit() {
	var lines []auditLine
	c.b.mu.RLock()
	for t, limits := range c.tenants {
		lines = append(lines, lineOf("tenant", t.name, t.stored.Load(), limits))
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
			lines = append(lines, lineOf("queue", at.String(), at.tenant.queues[at.name].load(), c.queues[at]))
		}
	}
	for _, at := range slices.SortedFunc(maps.Keys(c.webhooks), place.compare) {
		lines = append(lines, lineOf("webhook", at.String(), at.tenant.webhooks[at.name], c.webhooks[at]))
	}
	for _, at := range slices.SortedFunc(maps.Keys(c.bridges), place.compare) {
		lines = append(lines, lineOf("bridge", at.String(), c.b.bridges[at], c.bridges[at]))
	}
	c.b.mu.RUnlock()
	for _, line := range lines {
		c.b.audit(slog.LevelInfo, c.by, line)
	}
}

func appendUserEdit(lines []auditLine, name string, old, next *userSpec) []auditLine {
	before := len(lines)
	if old != nil && next != nil && old.ID == next.ID {
		for _, edit := range []struct {
			action      string
			has, hasNot []access.Token
		}{{"token.revoke", old.Tokens, next.Tokens}, {"token.create", next.Tokens, old.Tokens}} {
			for _, token := range edit.has {
				if !slices.ContainsFunc(edit.hasNot, func(t access.Token) bool { return t.ID == token.ID }) {
					lines = append(lines, auditLine{edit.action, name, []slog.Attr{slog.String("token_id", token.ID)}})
				}
			}
		}
	}
	if len(lines) > before { // a change of tokens changes nothing else
		return lines
	}
	return append(lines, lineOf("user", name, old, next))
}

func lineOf[Spec any](kind, name string, old, next *Spec) auditLine {
	switch {
	case old == nil:
		return auditLine{action: kind + ".create", target: name}
	case next == nil:
		return auditLine{action: kind + ".delete", target: name}
	}
	fields := changedFields(reflect.ValueOf(*old), reflect.ValueOf(*next))
	return auditLine{kind + ".update", name, []slog.Attr{slog.String("fields", strings.Join(fields, ","))}}
}

// changedFields gives the JSON names of the settings in which two structs differ.
func changedFields(old, next reflect.Value) (names []string) {
	for i := range old.NumField() {
		field := old.Type().Field(i)
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case !field.IsExported() || strings.HasSuffix(name, "_id") || name == "grants":
		case field.Type.Kind() == reflect.Struct && (field.Anonymous || name == "config"):
			names = append(names, changedFields(old.Field(i), next.Field(i))...)
		case !reflect.DeepEqual(old.Field(i).Interface(), next.Field(i).Interface()):
			names = append(names, name)
		}
	}
	return names
}
