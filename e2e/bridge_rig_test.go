package e2e

import (
	"fmt"
	"io"
	"math"
	"net"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/spool/spooltest"
)

// startMosquitto runs Debian's broker on loopback, with more lines for its listener, and returns its address.
func startMosquitto(t testing.TB, lines ...string) string {
	t.Helper()
	address := freeAddress(t)
	// "user" keeps it from giving up root, if it has that, and so the test's files.
	config := "user root\nlistener " + strings.TrimPrefix(address, "127.0.0.1:") + " 127.0.0.1\nallow_anonymous true\n" +
		"max_queued_messages 0\nset_tcp_nodelay true\n" + strings.Join(lines, "\n") + "\n"
	cmd, log := exec.Command(spooltest.Need(t, "mosquitto"), "-c", writeFile(t, "mosquitto.conf", config)), &output{}
	cmd.Stderr = log
	spooltest.Must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // it was killed
		if t.Failed() {
			t.Logf("mosquitto's log:\n%.3000s", log)
		}
	})
	eventually(t, "mosquitto to start", func() bool { return strings.Contains(log.String(), " running") })
	return address
}

// cable is the network between two sites. It starts out down.
type cable struct {
	url, to string
	// delay is added to each way.
	delay time.Duration

	mu      sync.Mutex
	changed sync.Cond
	up      bool
	// budget is how many more bytes pass, both ways together, before all stands still.
	budget int
	conns  []net.Conn
}

func layCable(t testing.TB, to string, delay time.Duration) *cable {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	spooltest.Must(t, err)
	c := &cable{url: "mqtt://" + listener.Addr().String(), to: to, delay: delay}
	c.changed.L = &c.mu
	t.Cleanup(func() {
		listener.Close()
		c.cut()
	})
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			c.join(near)
		}
	}()
	return c
}

func (c *cable) join(near net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.up {
		near.Close()
		return
	}
	far, err := net.Dial("tcp", c.to)
	if err != nil {
		near.Close()
		return
	}
	c.conns = append(c.conns, near, far)
	go c.carry(far, near)
	go c.carry(near, far)
}

func (c *cable) carry(to, from net.Conn) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	chunks := make(chan chunk, 1024)
	go func() {
		defer close(chunks)
		for buffer := make([]byte, 64<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			chunks <- chunk{slices.Clone(buffer[:n]), time.Now().Add(c.delay)}
		}
	}()
	defer to.Close()
	for chunk := range chunks {
		time.Sleep(time.Until(chunk.due))
		c.pass(to, chunk.data)
	}
}

func (c *cable) pass(to io.Writer, data []byte) {
	for len(data) > 0 {
		c.mu.Lock()
		for c.up && c.budget == 0 {
			c.changed.Wait()
		}
		n := len(data)
		if c.up {
			n = min(n, c.budget)
			c.budget -= n
		}
		c.mu.Unlock()
		_, _ = to.Write(data[:n]) // the other way notices a connection that has ended
		data = data[n:]
	}
}

func (c *cable) set(up bool, budget int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.up, c.budget = up, budget; !up {
		for _, conn := range c.conns {
			conn.Close()
		}
		c.conns = nil
	}
	c.changed.Broadcast()
}

func (c *cable) cut() { c.set(false, 0) }

func (c *cable) mend() { c.set(true, math.MaxInt) }

// crashAfter kills a broker once so many more bytes have crossed, and starts it again. It leaves the cable cut.
func (c *cable) crashAfter(bytes int, victim *broker) {
	victim.t.Helper()
	c.set(true, bytes)
	eventually(victim.t, "the cable to carry its bytes", func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.budget == 0
	})
	victim.kill()
	c.cut()
	victim.start()
}

func (a api) putBridge(name, url, settings string) {
	a.t.Helper()
	a.ok("PUT", "/v1/bridges/"+name, fmt.Sprintf(`{"url": %q, %s}`, url, settings))
}

// awaitBridge waits until a path of a bridge's stats holds some text, and returns them.
func (a api) awaitBridge(name, path, text string) (stats gjson.Result) {
	a.t.Helper()
	met := false
	defer func() {
		if !met {
			a.t.Logf("the last stats of bridge %s: %s", name, stats.Raw)
		}
	}()
	eventually(a.t, fmt.Sprintf("%q in the %s of bridge %s", text, path, name), func() bool {
		stats = a.ok("GET", "/v1/bridges/"+name, "").get("stats")
		value := stats.Get(path)
		met = value.String() == text || text != "" && value.Type == gjson.String && strings.Contains(value.Str, text)
		return met
	})
	return stats
}

// awaitAlerts waits until the open alerts, each as "queue kind", are these.
func (a api) awaitAlerts(want ...string) {
	a.t.Helper()
	eventually(a.t, fmt.Sprintf("the alerts to be %q", want), func() bool {
		var open []string
		for _, alert := range a.ok("GET", "/v1/alerts", "").get("alerts").Array() {
			open = append(open, alert.Get("queue").Str+" "+alert.Get("kind").Str)
		}
		slices.Sort(open)
		return slices.Equal(open, want)
	})
}

// publishNumbers publishes each number from first up to end, padded, on one of seven topics under a level.
func (a api) publishNumbers(level string, first, end, size int) {
	a.t.Helper()
	var batch strings.Builder
	for n := first; n < end; n++ {
		fmt.Fprintf(&batch, `{"topic": "%s/%d", "payload": "%-*d"}`+"\n", level, n%7, size, n)
		if (n+1)%1000 == 0 || n+1 == end {
			if r := a.ok("POST", "/v1/publish", batch.String()); strings.Contains(r.body, `"error"`) {
				a.t.Fatalf("a publish was refused: %.300s", r.body)
			}
			batch.Reset()
		}
	}
}

// browseAll returns one field of each of a queue's messages.
func (a api) browseAll(queue, field string) (values []string) {
	a.t.Helper()
	for after := ""; ; {
		page := a.ok("GET", "/v1/queues/"+queue+"/messages?limit=1000"+after, "")
		for _, value := range page.get("messages.#." + field).Array() {
			values = append(values, strings.TrimSpace(value.String()))
		}
		if page.get("next").Str == "" {
			return values
		}
		after = "&after=" + page.get("next").Str
	}
}

// expectNoGap checks that the numbers up to end came in order. One may come again, but none early.
func expectNoGap(t testing.TB, payloads []string, end int) {
	t.Helper()
	next := 0
	for _, payload := range payloads {
		n, err := strconv.Atoi(strings.TrimSpace(payload))
		if err != nil || n > next {
			t.Fatalf("got %q while %d was missing", payload, next)
		}
		next = max(next, n+1)
	}
	if next != end {
		t.Fatalf("the messages end before %d, want %d", next, end)
	}
}

func expectList(t testing.TB, what string, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %d, %.400s, want %d, %.400s", what, len(got), fmt.Sprint(got), len(want), fmt.Sprint(want))
	}
}
