package observability

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"go.opentelemetry.io/otel/trace"
)

// LogFormat says how the lines of the log are written.
type LogFormat string

// The formats.
const (
	LogText LogFormat = "text"
	LogJSON LogFormat = "json"
)

// ParseLogFormat reads a format's name, in any letter case.
func ParseLogFormat(text string) (LogFormat, error) {
	format := LogFormat(strings.ToLower(text))
	if format != LogText && format != LogJSON {
		return "", fmt.Errorf("%.64q is not a log format: use text or json", text)
	}
	return format, nil
}

// ParseLogLevel reads a level's name, in any letter case.
func ParseLogLevel(text string) (slog.Level, error) {
	switch strings.ToLower(text) {
	case "debug":
		return slog.LevelDebug, nil
	case "info":
		return slog.LevelInfo, nil
	case "warn", "warning":
		return slog.LevelWarn, nil
	case "error":
		return slog.LevelError, nil
	}
	return 0, fmt.Errorf("%.64q is not a log level: use debug, info, warn or error", text)
}

// NewLogHandler returns a handler that writes one line for each event from level up.
func NewLogHandler(w io.Writer, format LogFormat, level slog.Leveler) slog.Handler {
	options := &slog.HandlerOptions{Level: level}
	if format == LogJSON {
		return slog.NewJSONHandler(w, options)
	}
	return slog.NewTextHandler(w, options)
}

// traceIDs adds to a line the ids of the span in its context.
type traceIDs struct{ slog.Handler }

func (h traceIDs) Handle(ctx context.Context, r slog.Record) error {
	if span := trace.SpanContextFromContext(ctx); span.IsValid() {
		r = r.Clone()
		r.AddAttrs(slog.String("trace_id", span.TraceID().String()), slog.String("span_id", span.SpanID().String()))
	}
	return h.Handler.Handle(ctx, r)
}

func (h traceIDs) WithAttrs(attrs []slog.Attr) slog.Handler {
	return traceIDs{h.Handler.WithAttrs(attrs)}
}

func (h traceIDs) WithGroup(name string) slog.Handler { return traceIDs{h.Handler.WithGroup(name)} }

// alsoExported exports each line that it writes. Unlike [slog.MultiHandler] it
// does not ask for the level again, so that audit lines pass at any.
type alsoExported struct {
	slog.Handler
	export slog.Handler
}

func (h alsoExported) Handle(ctx context.Context, r slog.Record) error {
	return errors.Join(h.Handler.Handle(ctx, r), h.export.Handle(ctx, r))
}

func (h alsoExported) WithAttrs(attrs []slog.Attr) slog.Handler {
	return alsoExported{h.Handler.WithAttrs(attrs), h.export.WithAttrs(attrs)}
}

func (h alsoExported) WithGroup(name string) slog.Handler {
	return alsoExported{h.Handler.WithGroup(name), h.export.WithGroup(name)}
}

// exportable passes lines on with their text made fit for OTLP.
type exportable struct{ slog.Handler }

func (h exportable) Handle(ctx context.Context, r slog.Record) error {
	clean := slog.NewRecord(r.Time, r.Level, cleanText(r.Message), r.PC)
	r.Attrs(func(a slog.Attr) bool {
		clean.AddAttrs(cleanAttr(a))
		return true
	})
	return h.Handler.Handle(ctx, clean)
}

func (h exportable) WithAttrs(attrs []slog.Attr) slog.Handler {
	return exportable{h.Handler.WithAttrs(cleanAttrs(attrs))}
}

func (h exportable) WithGroup(name string) slog.Handler {
	return exportable{h.Handler.WithGroup(name)}
}

func cleanAttrs(attrs []slog.Attr) []slog.Attr {
	clean := make([]slog.Attr, len(attrs))
	for i, a := range attrs {
		clean[i] = cleanAttr(a)
	}
	return clean
}

func cleanAttr(a slog.Attr) slog.Attr {
	switch value := a.Value.Resolve(); value.Kind() {
	case slog.KindGroup:
		return slog.GroupAttrs(a.Key, cleanAttrs(value.Group())...)
	case slog.KindString, slog.KindAny:
		return slog.String(a.Key, cleanText(value.String()))
	}
	return a
}

// cleanText returns a short copy in valid UTF-8, since one bad byte costs a
// whole batch. As a copy it keeps no message's memory from being freed.
func cleanText(text string) string {
	const longest = 1024
	return strings.ToValidUTF8(strings.Clone(text[:min(len(text), longest)]), "\uFFFD")
}
