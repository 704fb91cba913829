package observability

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"
)

const (
	// Each message may be logged linesPerWindow times in a logWindow.
	linesPerWindow = 50
	logWindow      = 10 * time.Second
	// Messages past a window's first mostMessages share one allowance.
	mostMessages  = 200
	otherMessages = "(various)"
)

// logLimit counts the lines of a window, which begins with its first line.
type logLimit struct {
	reports slog.Handler

	mu    sync.Mutex
	lines map[string]int
	timer *time.Timer
}

func (l *logLimit) allows(text string) bool {
	// Libraries put addresses and counts in the message itself.
	if at := strings.IndexAny(text, "0123456789"); at > 0 {
		text = text[:at]
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lines == nil {
		l.lines, l.timer = map[string]int{}, time.AfterFunc(logWindow, l.endWindow)
	}
	if l.lines[text] == 0 && len(l.lines) >= mostMessages {
		text = otherMessages
	}
	l.lines[text]++
	return l.lines[text] <= linesPerWindow
}

// endWindow says how many lines of each message were left out.
func (l *logLimit) endWindow() {
	l.mu.Lock()
	lines := l.lines
	if lines != nil {
		l.timer.Stop()
	}
	l.lines = nil
	l.mu.Unlock()
	for text, count := range lines {
		if count > linesPerWindow {
			slog.New(l.reports).Warn("log lines were suppressed", "like", text, "suppressed", count-linesPerWindow)
		}
	}
}

// limited drops the lines that are past their message's allowance.
type limited struct {
	slog.Handler
	limit *logLimit
}

func (h limited) Handle(ctx context.Context, r slog.Record) error {
	// No audit line may be lost. Those that anyone can cause are bounded where they are made.
	if r.Message == "audit" || h.limit.allows(r.Message) {
		return h.Handler.Handle(ctx, r)
	}
	return nil
}

func (h limited) WithAttrs(attrs []slog.Attr) slog.Handler {
	return limited{h.Handler.WithAttrs(attrs), h.limit}
}

func (h limited) WithGroup(name string) slog.Handler {
	return limited{h.Handler.WithGroup(name), h.limit}
}
