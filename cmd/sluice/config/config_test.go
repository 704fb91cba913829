package config

import (
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/units"
)

type variables map[string]string

func load(t *testing.T, file string, env variables, args ...string) (*Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "sluice.yaml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	AddFlags(flags)
	if err := flags.Parse(append(args, "--config", path)); err != nil {
		t.Fatal(err)
	}
	return Load(flags, func(name string) (string, bool) {
		value, set := env[name]
		return value, set
	})
}

func mustLoad(t *testing.T, file string, env variables, args ...string) *Config {
	t.Helper()
	c, err := load(t, file, env, args...)
	if err != nil {
		t.Fatalf("%v, in:\n%s", err, file)
	}
	return c
}

func TestEmptyFilesGiveTheDefaults(t *testing.T) {
	want := Settings{
		MQTT: "127.0.0.1:1883", HTTP: "127.0.0.1:8080", Data: "./sluice-data", RedisPrefix: "sluice", Durability: "strict",
		MaxMessageSize: 32 << 20, SessionQuota: 100e6, NodeTimeout: units.Duration(2 * time.Second), LogLevel: slog.LevelInfo, LogFormat: "text",
		Safety: Safety{
			CertificateName: "cn", MaxConnections: 100_000, MaxInflightBytes: 512 << 20, ClientTimeout: 30 * time.Second,
			Limits: gateway.Limits{TopicBytes: 65535, TopicLevels: 256, Subscriptions: 100_000, Sessions: 1_000_000, FailedLogins: 10},
		},
	}
	for _, file := range []string{"", "\n\n", "\ufeff", "# nothing\n", "---\n", "---\n# nothing\n...\n", "{}", "users:\nqueues: []\ndata:\n", "queues:\n  -\n  - {}\n"} {
		if c := mustLoad(t, file, nil); !reflect.DeepEqual(c.Settings, want) || !reflect.DeepEqual(c.Declared, gateway.Declared{Partial: c.Declared.Partial}) {
			t.Errorf("%q gave %+v", file, c)
		}
	}
}

func TestFlagThenEnvironmentThenFile(t *testing.T) {
	c := mustLoad(t, "data: file\nredis_prefix: file\nRedis-CA: file\nmqtt: off\nmqtt-ws: 9001\nmqtt_ws_origins: [a.test, b.test]\nlog-level: WARN",
		variables{"SLUICE_DATA": "env", "SLUICE_REDIS_PREFIX": "env", "SLUICE_HTTP": "", "SLUICE_REDIS_CA": ""}, "--data", "flag")
	if c.Data != "flag" || c.RedisPrefix != "env" || c.RedisCA != "file" || c.LogLevel != slog.LevelWarn ||
		!slices.Equal(c.Listeners(), []Listener{{"mqtt-ws", "127.0.0.1:9001"}}) || !slices.Equal(c.Origins, []string{"a.test", "b.test"}) {
		t.Errorf("got %+v", c.Settings)
	}
}

func TestOnlyLoopbackIsNotExposed(t *testing.T) {
	for text, want := range map[string]bool{"off": false, "1883": false, "127.0.0.2:1": false, "[::1]:1": false, ":1": true, "0.0.0.0:1": true, "[::]:1": true, "192.0.2.1:1": true} {
		if address, err := parseAddress(text); err != nil || address.Exposed() != want {
			t.Errorf("%s gave %q, %v", text, address, err)
		}
	}
}

const sample = `# Meters and their readings.
mqtt: 127.0.0.1:1884
users:
  - {name: 17, password: 007, publish: ["meters/{user}/#"]}
  - name: ops
    password: ${SECRET}
    admin: true
queues:
  - name: 2024
    subscriptions:
      - meters/+/reading
      - "!meters/test/#"
    partitions: ${COUNT}
    key: topic[2]
    quota: 2GB
    incoming: false
    selector: >-
      region = 'é'
      AND level > 2
    alerts:
      depth: {raise: 10}
`

func TestFilesAsPeopleSaveThem(t *testing.T) {
	env := variables{"SECRET": "x\"\nadmin: ${COUNT} #", "COUNT": "4"}
	wantUsers := []access.Spec{{Name: "17", Password: "007", Publish: []string{"meters/{user}/#"}}, {Name: "ops", Password: env["SECRET"], Admin: true}}
	wantQueue := queue.Defaults()
	wantQueue.Subscriptions, wantQueue.Selector = []string{"meters/+/reading", "!meters/test/#"}, "region = 'é' AND level > 2"
	wantQueue.Access, wantQueue.Partitions, wantQueue.Key, wantQueue.Quota, wantQueue.Incoming = queue.Partitioned, 4, "topic[2]", 2e9, false
	wantQueue.Alerts.Depth = &queue.Threshold[int64]{Raise: 10}
	utf16 := func(order unicode.Endianness) string {
		text, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(sample)
		return text
	}
	for name, file := range map[string]string{
		"clean": sample, "CRLF": strings.ReplaceAll(sample, "\n", "\r\n"), "BOM": "\ufeff" + sample,
		"UTF-16LE": utf16(unicode.LittleEndian), "UTF-16BE": utf16(unicode.BigEndian),
		"markers":         "%YAML 1.2\n---\n" + sample + "...\n",
		"trailing spaces": strings.NewReplacer(":\n", ": \n", "}\n", "} \t\n", "GB\n", "GB  \n", "false\n", "false\t\n").Replace(sample),
		"no last newline": strings.TrimSpace(sample),
		"letter case":     strings.NewReplacer("users:", "USERS:", "name:", "Name:", "raise:", "Raise:", "true", "Yes", "false", "OFF").Replace(sample),
		"empty items":     strings.NewReplacer("  - name: ops", "  -\n\n  - name: ops", "      - meters", "      -\n      - meters").Replace(sample) + "  -\n",
		"one for a list":  strings.ReplaceAll(sample, `["meters/{user}/#"]`, `"meters/{user}/#"`),
		"merge":           strings.ReplaceAll(sample, "    quota: 2GB", "    <<: {quota: 2GB, key: client}"),
	} {
		t.Run(name, func(t *testing.T) {
			c := mustLoad(t, file, env)
			if c.MQTT != "127.0.0.1:1884" || !reflect.DeepEqual(c.Declared.Users, wantUsers) || len(c.Declared.Queues) != 1 {
				t.Fatalf("got %+v", c)
			}
			got, err := c.Declared.Queues[0].Settings.Apply(queue.Defaults())
			if err != nil || c.Declared.Queues[0].Name != "2024" || !reflect.DeepEqual(got, wantQueue) {
				t.Errorf("got %+v, %v", got, err)
			}
		})
	}
}

func TestTextStaysAsWritten(t *testing.T) {
	for written, want := range map[string]string{
		"1e3": "1e3", "0x1F": "0x1F", "1_000": "1_000", "1.10": "1.10", "+1": "+1", "True": "True", ".inf": ".inf", "2024-01-01": "2024-01-01",
		"123456789012345678901234567890": "123456789012345678901234567890", "!!str 007": "007", "&a text": "text",
		"$pbkdf2-sha256$1$a$b": "$pbkdf2-sha256$1$a$b", "$share/$queue/$X": "$share/$queue/$X", "pa$$word": "pa$$word",
		"$${X}": "${X}", "a${X}b${X}": "a1b1", `" padded "`: " padded ", "'null'": "null",
	} {
		if got := mustLoad(t, "users:\n- name: a\n  password: "+written+"\n", variables{"X": "1"}).Declared.Users[0].Password; got != want {
			t.Errorf("%s was read as %q", written, got)
		}
	}
}

func TestAnchorsShareSettings(t *testing.T) {
	c := mustLoad(t, "queues:\n- &base {name: a, quota: 5, max_redeliveries: none}\n- <<: *base\n  name: b\n", nil)
	if got, _ := json.Marshal(c.Declared.Queues[1]); string(got) != `{"Name":"b","Settings":{"max_redeliveries":"none","name":"b","quota":5}}` {
		t.Errorf("got %s", got)
	}
}

func TestFaultsNameFileLineAndCause(t *testing.T) {
	const q, u = "queues:\n- name: a\n  ", "users:\n- name: a\n  "
	for file, want := range map[string]string{
		"\nmqqt: off":                          `2: unknown key "mqqt"; the nearest valid key is "mqtt"`,
		"queue: []":                            `1: unknown key "queue"; the nearest valid key is "queues"`,
		q + "partitons: 4":                     `3: unknown key "partitons"; the nearest valid key is "partitions"`,
		q + "alerts:\n    depth: {rise: 1}":    `4: unknown key "rise"; the nearest valid key is "raise"`,
		u + "pasword: x":                       `3: unknown key "pasword"; the nearest valid key is "password"`,
		"data: a\n\ndata: b":                   `3: the key "data" is set already, on line 1`,
		q + "max-ttl: 1\n  Max_TTL: 2":         `4: the key "Max_TTL" is set already, on line 3`,
		u + "password: ${UNSET}":               "3: the environment variable UNSET is not set",
		u + "password: ${UNSET:-x}":            "3: ${ must be followed",
		u + "password: #secret":                "3: password: it is empty",
		u + "password: {a}":                    "3: password: expected a single value",
		u + "admin: maybe":                     "3: admin: expected true or false",
		u + "password: caf\xe9":                "3: this is not UTF-8",
		"users:\n- {name: a, password: ${X}}":  "2: this is not valid YAML",
		q + "subscriptions:\n  - a\n  - !b":    "5: ! starts a YAML tag",
		q + "subscriptions:\n  - !b/#\n  - a":  "4: ",
		q + "subscriptions: [a/#, !a/b, c]":    "3: ",
		q + "subscriptions:\n  - */a":          "4: * starts a YAML alias",
		"queues:\n\t- name: a":                 "2: this is not valid YAML",
		"queues:\n  a: {quota: 1}":             "2: queues: expected a list",
		"queues:\n- quota: 1":                  "2: this queue has no name",
		"mqtt: localhost":                      `1: mqtt: "localhost" is not an address`,
		"mqtt: [1, 2]":                         "1: mqtt: expected a single value",
		"pprof: :6060":                         "1: pprof: the profiler has no login",
		"max-message-size: 1GB":                "1: max-message-size: 1GB is more than",
		"spool_limit: 1,5GB":                   `1: spool_limit: "1,5GB" is not a size`,
		"mqtt=off":                             "1: expected keys with values",
		"data: a\n---\ndata: b":                "3: a second YAML document",
		"data: a\n\n# comment\n\nlog-level: x": `5: log-level: "x" is not a log level`,
	} {
		for _, file := range []string{file, strings.ReplaceAll(file, "\n", "\r\n") + "\r\n"} {
			if _, err := load(t, file, nil); err == nil || !strings.Contains(err.Error(), "sluice.yaml:"+want) {
				t.Errorf("%q gave %v, want %s", file, err, want)
			}
		}
	}
}

func TestABlankFileRemovesNothing(t *testing.T) {
	for file, keeps := range map[string]bool{"": true, "\ufeff\r\n": true, "{}": false, "users: []": false} {
		c, err := load(t, file, nil)
		if err != nil || c.Declared.Partial != keeps {
			t.Errorf("%q gave %+v, %v; want Partial to be %v", file, c, err, keeps)
		}
	}
}

func TestAFaultInTheFileIsBadInput(t *testing.T) {
	for _, file := range []string{"data: ${UNSET}", "mqtt: localhost", "\t- a: ["} {
		if _, err := load(t, file, nil); message.CodeOf(err) != message.Invalid {
			t.Errorf("%q gave %v, with the code %s", file, err, message.CodeOf(err))
		}
	}
}

func TestFaultsOutsideTheFileNameTheirSource(t *testing.T) {
	for want, env := range map[string]variables{
		"SLUICE_SESSION_QUOTA: ": {"SLUICE_SESSION_QUOTA": "0"},
		"every listener is off":  {"SLUICE_MQTT": "OFF", "SLUICE_HTTP": "off"},
		"give --tls-cert":        {"SLUICE_MQTTS": "8883"},
		"which are all off":      {"SLUICE_TLS_CLIENT_CA": "ca.pem"},
	} {
		if _, err := load(t, "", env); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v gave %v, want %s", env, err, want)
		}
	}
}

func TestRefusalsAreLocated(t *testing.T) {
	c := mustLoad(t, "users:\n-\n- name: a\n  password: b\n  publish: [a/#/b]\nqueues:\n- name: a\n- name: b\n  Max-Unacked: many\n", nil)
	_, userErr := c.Declared.Users[0].Apply(nil)
	_, queueErr := c.Declared.Queues[1].Settings.Apply(queue.Defaults())
	for want, refusal := range map[string]*gateway.DeclarationError{
		"sluice.yaml:5: users: a: publish: ":      {Section: "users", Name: "a", Err: userErr},
		"sluice.yaml:9: queues: b: max_unacked: ": {Section: "queues", Index: 1, Name: "b", Err: queueErr},
	} {
		if err := c.Locate(refusal); !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestNeedRestartIgnoresLiveSettings(t *testing.T) {
	got := mustLoad(t, "data: a\nhttp: 1", nil).NeedRestart(mustLoad(t, "data: a\nlog-level: debug\nsession-quota: 1", nil))
	if !slices.Equal(got, []string{"http", "session-quota"}) {
		t.Errorf("got %v", got)
	}
}

func TestManualNamesEverySetting(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range new(Settings).table() {
		if !strings.Contains(string(manual), "`--"+s.name+"`") {
			t.Errorf("docs/configuration.md lacks --%s", s.name)
		}
	}
}
