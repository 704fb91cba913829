package gateway

import (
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

// auditLogin gives a failed login a line, or a place in its source's count.
func (b *broker) auditLogin(c Credentials, err error) {
	// A browser's first request has no credentials, and a busy broker has judged none.
	if errors.Is(err, errNoCredentials) && c.Client+c.Password == "" || message.CodeOf(err) == message.Unavailable {
		return
	}
	user, line := access.Loggable(c.User), auditLine{"login.fail", "http", []slog.Attr{slog.Any("reason", err)}}
	if c.Client != "" {
		line.target, line.more = "mqtt", append(line.more, slog.String("client", access.Loggable(c.Client)))
	}
	host, ownLine := access.HostOf(c.Address), true
	switch {
	case errors.Is(err, access.ErrWrongPassword): // the pace of hashing bounds these
	case message.CodeOf(err) == message.RateLimited:
		ownLine = b.failures.spend(failureSource{host, user, line.target, err.Error()}, 1)
	default:
		ownLine = b.failures.spend(failureSource{host, "", line.target, "a flood of bad tokens or of repeated wrong passwords"}, cheapFailures)
	}
	if ownLine {
		b.audit(slog.LevelWarn, actor{user: user, address: c.Address}, line)
	}
}

// auditFailureCounts accounts, after each period and at the end, for the failed logins that got no line.
func (b *broker) auditFailureCounts() {
	periods, ctx := time.Tick(failurePeriod), b.engine.Context()
	for ctx.Err() == nil {
		select {
		case <-periods:
		case <-ctx.Done():
		}
		for source, left := range b.failures.endPeriod() {
			if left < 0 {
				more := []slog.Attr{slog.String("reason", source.reason), slog.Int("attempts", -left)}
				b.audit(slog.LevelWarn, actor{user: source.user, address: source.host.String()}, auditLine{"login.fail", source.protocol, more})
			}
		}
	}
}
