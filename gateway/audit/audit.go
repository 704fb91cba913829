// Package audit writes the log's lines about management changes and failed logins.
package audit

import (
	"context"
	"log/slog"
	"reflect"
	"strings"
	"time"
)

// Actor is who a line is about.
type Actor struct{ User, Address, Token string }

// Line holds names, never the value of a setting: any may be a secret.
type Line struct {
	Action, Target string
	More           []slog.Attr
}

// Log writes at every log level.
type Log struct {
	handler  slog.Handler
	failures failureCounts
}

// New returns a log that writes into another.
func New(into *slog.Logger) *Log { return &Log{handler: into.Handler()} }

// Write records what somebody has done.
func (l *Log) Write(who Actor, line Line) { l.write(slog.LevelInfo, who, line) }

func (l *Log) write(level slog.Level, who Actor, line Line) {
	record := slog.NewRecord(time.Now(), level, "audit", 0)
	record.AddAttrs(slog.String("user", who.User))
	if who.Address != "" {
		record.AddAttrs(slog.String("address", who.Address))
	}
	if who.Token != "" {
		record.AddAttrs(slog.String("via_token", who.Token))
	}
	record.AddAttrs(slog.String("action", line.Action), slog.String("target", line.Target))
	record.AddAttrs(line.More...)
	_ = l.handler.Handle(context.Background(), record) // there is nowhere else to tell of a log that fails
}

// Edit describes the making, change or deletion of something of a kind. old or next may be nil.
func Edit[Spec any](kind, name string, old, next *Spec) Line {
	switch {
	case old == nil:
		return Line{Action: kind + ".create", Target: name}
	case next == nil:
		return Line{Action: kind + ".delete", Target: name}
	}
	fields := changedFields(reflect.ValueOf(*old), reflect.ValueOf(*next))
	return Line{Action: kind + ".update", Target: name, More: []slog.Attr{slog.String("fields", strings.Join(fields, ","))}}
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
