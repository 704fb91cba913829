package queue

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway/message"
)

func patched(tb testing.TB, base Config, text string) (Config, error) {
	tb.Helper()
	var p Patch
	if err := json.Unmarshal([]byte(text), &p); err != nil {
		tb.Fatal(err)
	}
	return p.Apply(base)
}

func compileOn(tb testing.TB, base Config, text string) *Settings {
	tb.Helper()
	c, err := patched(tb, base, text)
	if err != nil {
		tb.Fatal(err)
	}
	s, err := Compile(c)
	if err != nil {
		tb.Fatal(err)
	}
	return s
}

func compile(tb testing.TB, text string) *Settings {
	tb.Helper()
	return compileOn(tb, Defaults(), text)
}

func TestPatchApply(t *testing.T) {
	for _, c := range []struct{ base, patch, want string }{
		{`{}`, `{"name": "x", "stats": {}}`, ``},
		{`{}`, `{"partitions": 4}`, `access="partitioned" partitions=4`},
		{`{}`, `{"Partitions": 4}`, `access="partitioned" partitions=4`},
		{`{"partitions": 4}`, `{"partitions": 0}`, ``},
		{`{"partitions": 4}`, `{"partitions": null}`, ``},
		{`{"partitions": 4}`, `{"ACCESS": "Round_Robin"}`, `access="round-robin"`},
		{`{"access": "grouped"}`, `{"partitions": 4}`, `access="grouped" partitions=4`},
		{`{}`, `{"quota": "2KiB", "Max-TTL": 90, "ack_timeout": "1.5s"}`, `quota=2048 ack_timeout="1.5s" max_ttl="90s"`},
		{`{"quota": 5, "max_unacked": 7}`, `{"quota": null}`, `max_unacked=7`},
		{`{}`, `{"max_redeliveries": 0}`, `max_redeliveries=0`},
		{`{"max_redeliveries": 3, "max_messages": 9, "max_ttl": 5}`, `{"max_redeliveries": "unlimited", "max_messages": "None", "max_ttl": "none"}`, ``},
		{`{}`, `{"alerts": {"depth": {"raise": 10}}}`, `alerts={"quota":{"raise":"80%","clear":"60%"},"depth":{"raise":10}}`},
		{`{}`, `{"alerts": {"quota": "none"}}`, `alerts={}`},
		{`{"subscriptions": ["a", "b"]}`, `{"subscriptions": ["c"]}`, `subscriptions=["c"]`},

		{`{}`, `{"qouta": 1}`, `unknown key "qouta"; the nearest valid key is "quota"`},
		{`{}`, `{"partitions": "many"}`, `partitions: expected a whole number, not "many"`},
		{`{}`, `{"incoming": 1}`, `incoming: expected true or false, not 1`},
		{`{}`, `{"subscriptions": "a"}`, `subscriptions: expected a list, not "a"`},
		{`{}`, `{"quota": "big"}`, `quota: "big" is not a size: give a number of bytes, or text such as 500MB or 1GiB`},
		{`{}`, `{"alerts": 3}`, `alerts: expected an object with keys among quota, depth, bytes, age, message_size, low_priority`},
		{`{}`, `{"alerts": {"depth": {"raise": "x"}}}`, `alerts: depth: expected a whole number for raise`},
		{`{}`, `{"alerts": {"depth": {"rise": 1}}}`, `alerts: depth: unknown field "rise"`},
	} {
		base := compile(t, c.base).Config
		before := describeConfig(base)
		result, err := patched(t, base, c.patch)
		got := strings.TrimSpace(describeConfig(result))
		if err != nil {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("%s on %s: got %s, want %s", c.patch, c.base, got, c.want)
		}
		if describeConfig(base) != before {
			t.Errorf("%s wrote through to its base", c.patch)
		}
	}
}

func TestWhatIsReadCanBeWrittenBack(t *testing.T) {
	c := compile(t, `{"partitions": 3, "max_redeliveries": 2, "permission": "consume", "min_ttl": "1500ms", "alerts": {"age": {"raise": "7d"}}}`).Config
	text, err := json.Marshal(c)
	if err != nil {
		t.Fatal(err)
	}
	if got, want := describeConfig(compile(t, string(text)).Config), describeConfig(c); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestCompileRefuses(t *testing.T) {
	for patch, want := range map[string]string{
		`{"access": "shared"}`:                  `access: "shared" is not one of exclusive, round-robin, partitioned, grouped`,
		`{"partitions": 1001}`:                  `partitions: must be from 0 to 1,000`,
		`{"access": "partitioned"}`:             `partitions: access partitioned needs 1 or more`,
		`{"access": "grouped", "partitions":2}`: `partitions: only access partitioned has partitions, and this queue is grouped`,
		`{"handoff_timeout": 0}`:                `handoff_timeout: must be above 0`,
		`{"type": "sorted"}`:                    `sort_key: type sorted needs one`,
		`{"sort_key": "topic"}`:                 `sort_key: only type sorted has one`,
		`{"last_value_key": "topic"}`:           `last_value_key: only type last-value has one`,
		`{"quota": 0}`:                          `quota: must be above 0`,
		`{"max_messages": -1}`:                  `max_messages: must not be negative`,
		`{"low_priority_limit": -1}`:            `low_priority_limit: must not be negative`,
		`{"low_priority_below": 10}`:            `low_priority_below: must be from 1 to 9`,
		`{"max_consumers": 0}`:                  `max_consumers: must be 1 or more`,
		`{"max_unacked": 65536}`:                `max_unacked: must be from 1 to 65,535`,
		`{"min_ttl": 9, "max_ttl": 5}`:          `min_ttl: is above max_ttl`,
		`{"delivery_delay": 5, "max_ttl": 5}`:   `delivery_delay: is not below max_ttl, so every message would expire unsent`,
		`{"max_redeliveries": -1}`:              `max_redeliveries: must not be negative; null is without limit`,
		`{"redelivery_multiplier": 5.5}`:        `redelivery_multiplier: must be from 1 to 5`,
		`{"redelivery_delay": 65}`:              `redelivery_max_delay: is below redelivery_delay; raise it too`,
		`{"key": "topic[0]"}`:                   `key: "0" is not a topic level; levels count from 1`,
		`{"key": "header:x"}`:                   `key: "header:x" is not one of topic, topic[2], topic[2,4], client, property:NAME, json:PATH`,
		`{"key": "json:a.#"}`:                   `key: "json:a.#" is not a path of names and list positions joined by dots, such as json:items.0.id`,

		`{"overflow": "block", "reject_on_discard": "never"}`: `overflow: block holds publishers, which reject_on_discard never forbids`,
		`{"durable": false, "persistence": "always"}`:         `persistence: cannot be always on a queue that is not durable`,
		`{"alerts": {"depth": {"raise": 5, "clear": 5}}}`:     `alerts: raise must be above 0 and above clear`,
		`{"alerts": {"low_priority": {"raise": "50%"}}}`:      `alerts: low_priority needs a low_priority_limit`,

		// These reasons are other packages'.
		`{"subscriptions": ["a/#/b"]}`: `subscriptions: `,
		`{"selector": "a >"}`:          `selector: `,
	} {
		c, err := patched(t, Defaults(), patch)
		if err != nil {
			t.Fatal(err)
		}
		_, err = Compile(c)
		field, reason, _ := strings.Cut(want, ": ")
		refusal, ok := errors.AsType[*message.Error](err)
		if !ok || refusal.Code != message.Invalid || refusal.Field != field || reason != "" && refusal.Detail != want {
			t.Errorf("%s: got %v, want %s", patch, err, want)
		}
	}
}

func TestWhoWaitsForTheDisk(t *testing.T) {
	for settings, want := range map[string][2]bool{
		`{}`: {true, false}, `{"persistence": "always"}`: {true, true}, `{"persistence": "never"}`: {}, `{"durable": false}`: {},
	} {
		q := Queue{Definition: Definition{Settings: compile(t, settings)}}
		if got := [2]bool{q.Waits(&message.Message{}), q.Waits(&message.Message{Transient: true})}; got != want {
			t.Errorf("%s: a persistent and a transient message wait %v", settings, got)
		}
	}
}
