package audit

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
)

const (
	failurePeriod = 10 * time.Second
	// cheapFailures is how many lines one host gets in a period for failures that cost no hash.
	cheapFailures = 1000
)

// failureSource is where failed logins come from: a host, and a name if that name is barred there.
type failureSource struct {
	host                   netip.Addr
	user, protocol, reason string
}

// failureCounts bounds the lines about failed logins that anyone can cause at any rate.
type failureCounts struct {
	mu sync.Mutex
	// left is how many more lines a source gets in this period. Below 0 it counts those that got none.
	left map[failureSource]int
}

// spend reports whether a failure is among a source's first few in this period.
func (f *failureCounts) spend(source failureSource, allowance int) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.left == nil {
		f.left = map[failureSource]int{}
	}
	left, known := f.left[source]
	if !known {
		left = allowance
	}
	f.left[source] = left - 1
	return left > 0
}

func (f *failureCounts) endPeriod() map[failureSource]int {
	f.mu.Lock()
	defer f.mu.Unlock()
	left := f.left
	f.left = nil
	return left
}

// LoginFailed gives a failed login a line, or a place in its source's count. client is empty over HTTP.
func (l *Log) LoginFailed(user, client, address string, err error) {
	user, line := access.Loggable(user), Line{"login.fail", "http", []slog.Attr{slog.Any("reason", err)}}
	if client != "" {
		line.Target, line.More = "mqtt", append(line.More, slog.String("client", access.Loggable(client)))
	}
	host, ownLine := access.HostOf(address), true
	switch {
	case errors.Is(err, access.ErrWrongPassword): // the pace of hashing bounds these
	case message.CodeOf(err) == message.RateLimited:
		ownLine = l.failures.spend(failureSource{host, user, line.Target, err.Error()}, 1)
	default:
		ownLine = l.failures.spend(failureSource{host, "", line.Target, "a flood of bad tokens or of repeated wrong passwords"}, cheapFailures)
	}
	if ownLine {
		l.write(slog.LevelWarn, Actor{User: user, Address: address}, line)
	}
}

// CountFailures accounts, after each period and at the end, for the failed logins that got no line.
func (l *Log) CountFailures(ctx context.Context) {
	for periods := time.Tick(failurePeriod); ctx.Err() == nil; {
		select {
		case <-periods:
		case <-ctx.Done():
		}
		for source, left := range l.failures.endPeriod() {
			if left < 0 {
				more := []slog.Attr{slog.String("reason", source.reason), slog.Int("attempts", -left)}
				l.write(slog.LevelWarn, Actor{User: source.user, Address: source.host.String()}, Line{"login.fail", source.protocol, more})
			}
		}
	}
}
