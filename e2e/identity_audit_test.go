package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

func TestTheLogAccountsForEveryFailedLogin(t *testing.T) {
	const strangers, guesses, badTokens = 80, 200, 1100
	// Each node counts its own failed logins.
	bothSpools(t, func(t *testing.T, b *broker) {
		b.api().ok("PUT", "/v1/users/meter", `{"password": "right"}`)
		for i := range strangers {
			expectCode(t, "an unknown user", b.dial5().Try("c", mqtttest.Login(fmt.Sprint("stranger", i), "x")), 0x86)
		}
		judged := 0
		for i := range guesses {
			if b.as("meter", strconv.Itoa(i)).do("GET", "/v1/queues", "").status == 401 {
				judged++
			}
		}
		for range badTokens {
			b.api().do("GET", "/v1/queues", "", bearer("revoked")).expect(401)
		}
		b.stop()

		lines, attempts, wrong := map[string]int{}, map[string]int{}, 0
		for text := range strings.Lines(b.log()) {
			if line := gjson.Parse(text); line.Get("action").Str == "login.fail" {
				user := strings.TrimRight(line.Get("user").Str, "0123456789")
				lines[user]++
				attempts[user] += max(1, int(line.Get("attempts").Int()))
				if strings.HasPrefix(line.Get("reason").Str, "wrong") {
					wrong++
				}
			}
		}
		if attempts["stranger"] != strangers || attempts["meter"] != guesses || attempts[""] != badTokens {
			t.Errorf("the attempts in the log: %v", attempts)
		}
		if wrong != strangers+judged || lines["meter"] > guesses/2 || lines[""] < 1000 {
			t.Errorf("the lines: %v, of which %d are for the %d wrong passwords", lines, wrong, strangers+judged)
		}
	}, "--log-format", "json", "--log-level", "info", "--max-failed-logins", "3")
}
