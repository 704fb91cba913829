package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

// TestLoginStorm has a fleet with passwords log in at once after a restart,
// beside a publisher. With SLUICE_STORM=10000 and -v it is a measurement.
func TestLoginStorm(t *testing.T) {
	t.Parallel()
	devices, err := strconv.Atoi(os.Getenv("SLUICE_STORM"))
	if err != nil {
		devices = 50
	}
	b, admin := startClosed(t, embeddedSpool)
	admin.putQueue("traffic", `{"subscriptions": ["t"], "max_messages": 1000, "overflow": "ring"}`)
	rows, hellos := []string{"name,password"}, make([][]byte, devices)
	for i := range hellos {
		name := "device-" + strconv.Itoa(i)
		rows, hellos[i] = append(rows, fmt.Sprintf("%s,secret-%d", name, i)), mqtttest.Encode(t, 4, mqtttest.Hello(4, name, mqtttest.Login(name, "secret-"+strconv.Itoa(i))))
	}
	start := time.Now()
	b.adminCLI().fed(strings.Join(rows, "\n")).ok("user", "import", "-")
	t.Logf("imported %d passwords in %v", devices, time.Since(start))
	b.restart()

	publisher := b.dial5().Connect("publisher", mqtttest.Login("admin", adminSecret))
	publishUntil := func(when string, done func(sent int) bool) {
		var trips []time.Duration
		for len(trips) == 0 || !done(len(trips)) {
			sent := time.Now()
			publisher.Publish("t", "x", 1)
			trips = append(trips, time.Since(sent))
			time.Sleep(time.Millisecond) // the pace of the traffic
		}
		slices.Sort(trips)
		t.Logf("%s: %d publishes, p50 %v, p99 %v, most %v", when, len(trips), trips[len(trips)/2], trips[len(trips)*99/100], trips[len(trips)-1])
	}
	publishUntil("before", func(sent int) bool { return sent > devices/20 })

	var fleet errgroup.Group
	start = time.Now()
	for _, hello := range hellos {
		fleet.Go(func() error {
			conn, err := net.DialTimeout("tcp", b.mqtt, patience)
			if err != nil {
				return err
			}
			t.Cleanup(func() { conn.Close() })
			var connack [4]byte
			if _, err = conn.Write(hello); err == nil {
				_, err = io.ReadFull(conn, connack[:])
			}
			if err == nil && connack[3] != 0 {
				err = fmt.Errorf("CONNACK %d", connack[3])
			}
			return err
		})
	}
	outcome := make(chan error, 1)
	go func() { outcome <- fleet.Wait() }()
	publishUntil("during", func(int) bool { return len(outcome) > 0 })
	if err := <-outcome; err != nil {
		t.Fatal(err)
	}
	t.Logf("%d devices were in after %v", devices, time.Since(start))
}
