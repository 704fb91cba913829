// Package observability sets up what operators watch Sluice by.
package observability

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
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

// NewLog returns a log that writes one line for each event from level up.
func NewLog(w io.Writer, format LogFormat, level slog.Leveler) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if format == LogJSON {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}
