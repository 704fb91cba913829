package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/sluice/sluice/cmd/sluice/bench"
)

func TestBenchRunsEveryWorkloadAndLeavesNothing(t *testing.T) {
	t.Parallel()
	b := startBroker(t, embeddedSpool)
	for args, rows := range map[string]int{
		"stream group large latency features": 14,
		"features backlog --depth 200":        12,
		"shapes sessions --consumers 1":       10,
		"queues sessions --consumers 5":       2,
		"fleet --publishers 20":               1,
		"fanout idle --consumers 5":           5,
		"group backlog --generic --depth 200": 3,
	} {
		cmd := sluice(t, append(strings.Fields("bench --json --duration 50ms --window 8 --lost-after 1m "+args), "--mqtt", b.mqtt, "--server", b.url())...)
		var complaints strings.Builder
		cmd.Stderr = &complaints
		printed, err := cmd.Output()
		var results []bench.Result
		if err != nil || json.Unmarshal(printed, &results) != nil || len(results) != rows {
			t.Fatalf("%s: %v: %s%s", args, err, &complaints, printed)
		}
		for _, r := range results {
			if r.Messages == 0 || r.Lost+r.Reordered+r.Refused+r.Repeated > 0 {
				t.Errorf("%s: %+v", args, r)
			}
		}
	}
	for _, path := range []string{"/v1/queues", "/v1/clients"} {
		eventually(t, path+" to be empty", func() bool { return !strings.Contains(b.api().ok("GET", path, "").body, "bench-") })
	}
}

func TestBenchTakesAToken(t *testing.T) {
	t.Parallel()
	b := startBroker(t, embeddedSpool)
	b.api().ok("PUT", "/v1/users/app", `{"password": "pw", "publish": ["bench/#"], "subscribe": ["bench/#"], "create_queues": ["bench-*"]}`)
	token := b.as("app", "pw").ok("POST", "/v1/users/app/tokens", "").get("token").Str
	run := []string{"bench", "stream", "--duration", "50ms", "--window", "8", "--lost-after", "1m", "--mqtt", b.mqtt}
	cli{b: b}.ok(append(run, "--token", token)...)
	cli{b: b, env: []string{"SLUICE_TOKEN=" + token}}.ok(run...)
	cli{b: b, env: []string{"SLUICE_TOKEN=" + token}}.fails(4, "wrong user name or password", append(run, "--user", "app", "--password", "old")...)
}

func TestBenchFailsOnLoss(t *testing.T) {
	t.Parallel()
	// A session this small drops most of a backlog.
	b := startBroker(t, embeddedSpool, "--session-quota", "10kB")
	said, err := sluice(t, "bench", "backlog", "--generic", "--depth", "200", "--lost-after", "1s", "--mqtt", b.mqtt).CombinedOutput()
	if err == nil || !strings.Contains(string(said), "messages were lost") {
		t.Errorf("%v: %s", err, said)
	}
}
