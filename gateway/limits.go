package gateway

import (
	"cmp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/gateway/message"
)

// The defaults of [Limits].
const (
	DefaultTopicBytes    = 65535
	DefaultTopicLevels   = 256
	DefaultSubscriptions = 100_000
	DefaultSessions      = 1_000_000
)

// A message may have this many properties, of this size together.
const (
	maxProperties    = 1024
	maxPropertyBytes = 256 << 10
)

// Limits bound what one user can ask for. A zero takes the default.
type Limits struct {
	// TopicBytes and TopicLevels hold for filters too.
	TopicBytes, TopicLevels int
	// Subscriptions is for each session and each queue.
	Subscriptions int
	// Sessions counts the persistent ones, over all tenants.
	Sessions int
	// PublishRate is in messages a second, for each user who has no rate of its own. By default there is none.
	PublishRate int
	// FailedLogins is [access.Verifier.MaxGuesses].
	FailedLogins int
}

func (l *Limits) checkTopic(field, text string) error {
	if most := cmp.Or(l.TopicBytes, DefaultTopicBytes); len(text) > most {
		return message.BadField(field, "%.40q... has %d bytes, and --max-topic-length is %d", text, len(text), most)
	}
	if most := cmp.Or(l.TopicLevels, DefaultTopicLevels); len(text) >= most && strings.Count(text, "/") >= most {
		return message.BadField(field, "%.40q... has %d levels, and --max-topic-levels is %d", text, strings.Count(text, "/")+1, most)
	}
	return nil
}

func (l *Limits) checkMessage(m *message.Message) error {
	if len(m.Properties) > maxProperties {
		return message.Errorf(message.TooLarge, "the message has %d properties, and the limit is %d", len(m.Properties), maxProperties)
	}
	size := 0
	for _, p := range m.Properties {
		size += len(p.Name) + len(p.Value)
	}
	if size > maxPropertyBytes {
		return message.Errorf(message.TooLarge, "the message's properties have %d bytes, and the limit is %d", size, maxPropertyBytes)
	}
	return l.checkTopic("topic", m.Topic)
}

// checkSubscription says why a session may not have one more.
func (l *Limits) checkSubscription(s *session, filter string) error {
	if most := cmp.Or(l.Subscriptions, DefaultSubscriptions); len(s.subscriptions) >= most {
		return message.Errorf(message.QuotaExceeded, "the session has %d subscriptions, and --max-subscriptions is %d; use wildcards", len(s.subscriptions), most)
	}
	return l.checkTopic("filter", filter)
}

// checkQueueFilters lets a queue keep what it had before a limit was lowered.
func (l *Limits) checkQueueFilters(before, after []string) error {
	if most := cmp.Or(l.Subscriptions, DefaultSubscriptions); len(after) > max(most, len(before)) {
		return message.BadField("subscriptions", "there are %d, and --max-subscriptions is %d; use wildcards", len(after), most)
	}
	had := make(map[string]bool, len(before))
	for _, filter := range before {
		had[filter] = true
	}
	for _, filter := range after {
		if err := l.checkTopic("subscriptions", filter); err != nil && !had[filter] {
			return err
		}
	}
	return nil
}

var errTooFast = message.Errorf(message.RateLimited, "the user is past its publish rate (publish_rate, or --max-publish-rate); slow down")

// pace is the time, in Unix nanoseconds, up to which a user's publishes have
// used up its rate. All of the user's logins share it.
type pace struct{ atomic.Int64 }

// admit allows a burst of one second's worth.
func (p *pace) admit(rate int, now int64) bool {
	const burst = int64(time.Second)
	for {
		used := p.Load()
		from := max(used, now)
		if from > now+2*burst { // the clock was set back
			from = now
		}
		next := from + burst/int64(rate)
		if next > now+burst {
			return false
		}
		if p.CompareAndSwap(used, next) {
			return true
		}
	}
}

// checkRate spares wills and what the broker itself publishes.
func (p *Publisher) checkRate(s *standing, pub *Publication) error {
	rate := cmp.Or(s.spec.PublishRate, p.caller.b.options.Limits.PublishRate)
	if rate == 0 || p.caller.account.pace == nil || pub.Unheard && p.client == nil {
		return nil
	}
	if p.throttled || !p.caller.account.pace.admit(rate, pub.Message.PublishedAt) {
		p.throttled = p.manner == Patient
		return errTooFast
	}
	return nil
}
