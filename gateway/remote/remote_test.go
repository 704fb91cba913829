package remote

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

func compile(t *testing.T, settings string, old *Plan) (*Plan, error) {
	t.Helper()
	spec := Spec{Name: "b", URL: "mqtt://example.com"}
	if err := json.Unmarshal([]byte("{"+settings+"}"), &spec); err != nil {
		t.Fatal(err)
	}
	return Compile(spec, old)
}

func mustCompile(t *testing.T, settings string, old *Plan) *Plan {
	t.Helper()
	p, err := compile(t, settings, old)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestBadSettingsNameTheirField(t *testing.T) {
	for settings, want := range map[string]string{
		``:                                "out: the bridge would carry nothing",
		`"name": "a/b"`:                   "name:",
		`"url": "example.com:1883"`:       "url: give the other broker as",
		`"url": "mqtt://u:hunter2@h"`:     "url: give the user and password as",
		`"url": "mqtt://u:hunter2%@h"`:    "url: give the other broker as",
		`"url": "mqtt://h/prefix"`:        "url: nothing may follow",
		`"url": "mqtt://h:65536"`:         "url: the port",
		`"protocol": 4`:                   "protocol:",
		`"username": "a\u0000"`:           "username:",
		`"client_id": "a\u0000"`:          "client_id:",
		`"password": "hunter2"`:           "username:",
		`"tls_ca": "ca.pem"`:              "need mqtts://",
		`"keepalive": "10ms"`:             "keepalive:",
		`"out": ["a/#/b"]`:                "out: the filter",
		`"out": ["!a"]`:                   "out: there are only exclusions",
		`"out": ["$queue/q"]`:             "out: filters name topics",
		`"in": ["a+"]`:                    "in: the filter",
		`"in": ["$share/q"]`:              "in: \"$share/q\" is not",
		`"in": ["$queue/q"]`:              "write $share/",
		`"in": ["$SYS/#"]`:                "set a local_prefix",
		`"in": ["a"], "mirror": ["q"]`:    "mirror:",
		`"in": ["a"], "local_prefix":"+"`: "local_prefix:",

		`"in": ["a"], "ack_propagation": false`:                     "ack_propagation:",
		`"url": "mqtts://h", "tls_cert": "-----BEGIN hunter2"`:      "name a file",
		`"url": "mqtts://h", "tls_key": "key.pem", "mirror": ["q"]`: "tls_cert:",
	} {
		_, err := compile(t, settings, nil)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}

func TestAPasswordStaysWithItsAddress(t *testing.T) {
	old := mustCompile(t, `"in": ["a"], "username": "u", "password": "secret\r\n"`, nil)
	if p := mustCompile(t, `"in": ["b"], "username": "u", "url": "MQTT://Example.com:1883/"`, old); p.Password != "secret" || p.Shown().Password != "" {
		t.Errorf("the password is %q, and %q is shown", p.Password, p.Shown().Password)
	}
	if p := mustCompile(t, `"in": ["a"]`, old); p.Password != "" {
		t.Error("the password outlived its user")
	}
	if _, err := compile(t, `"in": ["a"], "username": "u", "url": "mqtt://elsewhere"`, old); err == nil {
		t.Error("the password went to another address")
	}
}

func TestPrefixesApplyBothWays(t *testing.T) {
	p := mustCompile(t, `"protocol": 5, "local_prefix": "here", "remote_prefix": "site/7/",
		"out": ["m/#", "!m/test/*"], "in": ["#", "$share/q/cmd/+", "!noise/#"]`, nil)
	if want := []string{"here/m/#", "!here/m/test/*"}; !slices.Equal(p.Subscriptions, want) || !p.Echoes {
		t.Errorf("the subscriptions are %q, and echoes is %v", p.Subscriptions, p.Echoes)
	}
	if want := []string{"site/7/#", "$share/q/site/7/cmd/+"}; !slices.Equal(p.Asks, want) {
		t.Errorf("it asks for %q", p.Asks)
	}
	if topic, err := p.RemoteTopic("here/m/1"); topic != "site/7/m/1" || err != nil {
		t.Errorf("got %q, %v", topic, err)
	}
	for remote, want := range map[string]string{"site/7/a": "here/a", "site/7/$state": "here/$state", "site/7/noise/1": "", "site/8/a": ""} {
		if topic, wanted := p.LocalTopic(remote); topic != want || wanted != (want != "") {
			t.Errorf("%s: got %q, %v", remote, topic, wanted)
		}
	}
}

func TestRemovingAPrefixNeverUncoversAReservedTopic(t *testing.T) {
	if topic, wanted := mustCompile(t, `"in": ["#"], "remote_prefix": "p"`, nil).LocalTopic("p/$queue/q"); wanted {
		t.Errorf("it came in as %q", topic)
	}
	if topic, err := mustCompile(t, `"out": ["#"], "local_prefix": "p"`, nil).RemoteTopic("p/$queue/q"); err == nil {
		t.Errorf("it went out as %q", topic)
	}
}
