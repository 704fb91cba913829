package queue

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway/endpoint"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/selector"
	"github.com/sluice/sluice/partitions"
	"github.com/sluice/sluice/topics"
)

// maxWindow is what MQTT's packet ids can keep apart.
const maxWindow = 65535

// Settings is a [Config] that is known to work, with its texts parsed. It
// never changes, and many queues may share one.
type Settings struct {
	Config
	// Filters is Subscriptions, parsed.
	Filters topics.Set
	// Endpoint is Push, parsed, or nil. Its timeout is at most AckTimeout.
	Endpoint *endpoint.Endpoint

	selector                   *selector.Selector
	key, sortKey, lastValueKey keyRule
	sealed                     bool
}

// Sealed returns the settings for a queue that must stay as it is: it delivers and replays nothing.
func (s *Settings) Sealed() *Settings {
	sealed := *s
	sealed.sealed, sealed.Outgoing = true, false
	return &sealed
}

// Compile checks a config. An error names the field and the reason.
func Compile(c Config) (*Settings, error) {
	if err := cmp.Or(checkChoices(c), checkValues(c)); err != nil {
		return nil, err
	}
	s := &Settings{Config: c}
	s.Subscriptions = make([]string, 0, len(c.Subscriptions))
	seen := make(map[string]bool, len(c.Subscriptions))
	for _, text := range c.Subscriptions {
		if !seen[text] {
			seen[text], s.Subscriptions = true, append(s.Subscriptions, text)
		}
	}
	var err error
	if s.Filters, err = topics.ParseSet(s.Subscriptions); err != nil {
		return nil, message.BadField("subscriptions", "%v", err)
	}
	if s.selector, err = selector.Parse(c.Selector); err != nil {
		return nil, message.BadField("selector", "%s", strings.TrimPrefix(err.Error(), "selector: "))
	}
	if err = s.parseKeys(); err != nil {
		return nil, err
	}
	if c.Push != nil {
		if s.Endpoint, err = endpoint.Compile(*c.Push); err != nil {
			return nil, message.BadField("push", "%v", err)
		}
		s.Push = new(s.Endpoint.Config)
		if c.AckTimeout > 0 {
			s.Endpoint.Timeout = min(s.Endpoint.Timeout, c.AckTimeout)
		}
	}
	return s, nil
}

func (s *Settings) parseKeys() (err error) {
	if s.key, err = parseKeyRule("key", s.Key); err != nil {
		return err
	}
	if s.sortKey, err = parseKeyRule("sort_key", s.SortKey); err != nil {
		return err
	}
	s.lastValueKey, err = parseKeyRule("last_value_key", cmp.Or(s.LastValueKey, s.Key))
	return err
}

// Selects reports whether the queue's selector lets m in.
func (s *Settings) Selects(m *message.Message) bool { return s.selector.Match(m) }

// keyed reports whether the queue keeps order per key.
func (s *Settings) keyed() bool { return s.Access != RoundRobin }

// shared reports whether any consumer may get any message.
func (s *Settings) shared() bool { return s.Access == RoundRobin || s.Access == Grouped }

// reorders reports whether the queue delivers in another order than by arrival.
func (s *Settings) reorders() bool { return s.Type == Sorted || s.Type == Priority }

// atMostOnce reports whether no message may be delivered twice.
func (s *Settings) atMostOnce() bool { return s.MaxRedeliveries != nil && *s.MaxRedeliveries == 0 }

func checkChoices(c Config) error {
	for field, value := range reflect.ValueOf(c).Fields() {
		if enum := field.Tag.Get("enum"); enum != "" {
			if choices := strings.Split(enum, ","); !slices.Contains(choices, value.String()) {
				return message.BadField(field.Tag.Get("json"), "%.64q is not one of %s", value.String(), strings.Join(choices, ", "))
			}
		}
	}
	return nil
}

func checkValues(c Config) error {
	alerts := c.Alerts
	for _, rule := range []struct {
		broken        bool
		field, reason string
	}{
		{c.Partitions < 0 || c.Partitions > partitions.Max, "partitions", "must be from 0 to 1,000"},
		{c.Access == Partitioned && c.Partitions == 0, "partitions", "access partitioned needs 1 or more"},
		{c.Access != Partitioned && c.Partitions > 0, "partitions", "only access partitioned has partitions, and this queue is " + string(c.Access)},
		{c.HandoffTimeout == 0, "handoff_timeout", "must be above 0"},
		{c.Type == Sorted && c.SortKey == "", "sort_key", "type sorted needs one"},
		{c.Type != Sorted && c.SortKey != "", "sort_key", "only type sorted has one"},
		{c.Type != LastValue && c.LastValueKey != "", "last_value_key", "only type last-value has one"},
		{c.Quota <= 0, "quota", "must be above 0"},
		{c.MaxMessages < 0, "max_messages", "must not be negative"},
		{c.Overflow == OverflowBlock && c.RejectOnDiscard == RejectNever, "overflow", "block holds publishers, which reject_on_discard never forbids"},
		{c.LowPriorityLimit != nil && *c.LowPriorityLimit < 0, "low_priority_limit", "must not be negative"},
		{c.LowPriorityBelow < 1 || c.LowPriorityBelow > 9, "low_priority_below", "must be from 1 to 9"},
		{c.MaxConsumers < 1, "max_consumers", "must be 1 or more"},
		{c.MaxUnacked < 1 || c.MaxUnacked > maxWindow, "max_unacked", "must be from 1 to 65,535"},
		{c.MaxTTL > 0 && c.MinTTL > c.MaxTTL, "min_ttl", "is above max_ttl"},
		{c.MaxTTL > 0 && c.DeliveryDelay >= c.MaxTTL, "delivery_delay", "is not below max_ttl, so every message would expire unsent"},
		{c.MaxRedeliveries != nil && *c.MaxRedeliveries < 0, "max_redeliveries", "must not be negative; null is without limit"},
		{c.RedeliveryMultiplier < 1 || c.RedeliveryMultiplier > 5, "redelivery_multiplier", "must be from 1 to 5"},
		{c.RedeliveryMaxDelay < c.RedeliveryDelay, "redelivery_max_delay", "is below redelivery_delay; raise it too"},
		{!c.Durable && c.Persistence == PersistAlways, "persistence", "cannot be always on a queue that is not durable"},
		{!alerts.Quota.valid() || !alerts.Depth.valid() || !alerts.Bytes.valid() || !alerts.Age.valid() ||
			!alerts.MessageSize.valid() || !alerts.LowPriority.valid(), "alerts", "raise must be above 0 and above clear"},
		{alerts.LowPriority != nil && c.LowPriorityLimit == nil, "alerts", "low_priority needs a low_priority_limit"},
	} {
		if rule.broken {
			return message.BadField(rule.field, "%s", rule.reason)
		}
	}
	return nil
}
