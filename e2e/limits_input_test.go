package e2e

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

func postHead(path string, headers ...string) string {
	return "POST " + path + " HTTP/1.1\r\nHost: localhost\r\n" + strings.Join(headers, "\r\n") + "\r\n\r\n"
}

// pour repeats some bytes until the connection ends, and reports whether the broker ended it.
func pour(conn net.Conn, head string, repeated []byte, pause time.Duration) bool {
	_, err := io.WriteString(conn, head)
	for err == nil {
		time.Sleep(pause)
		_, err = conn.Write(repeated)
	}
	return !errors.Is(err, os.ErrDeadlineExceeded)
}

func TestSlowClientsTimeOut(t *testing.T) {
	// A balancer would read what these clients leave unread.
	bothSpools(t, func(t *testing.T, b *broker) {
		b.api().putQueue("empty", "")
		b.api().putQueue("big", "")
		b.api().ok("POST", "/v1/queues/big/messages", strings.Repeat("x", 12<<20))
		idle, halfway := b.dial5().Connect("idle"), b.dial5().Connect("halfway")
		halfway.SendBytes([]byte{0x30, 100, 0})
		waiting, steady, stopped := dialTCP(t, b.http), dialTCP(t, b.http), dialTCP(t, b.http)
		fmt.Fprint(waiting, postHead("/v1/queues/empty/receive", "Content-Length: 20000"), fmt.Sprintf("%-20000s", `{"wait": 50}`))
		fmt.Fprint(stopped, postHead("/v1/topics/t", "Content-Length: 5"), "x")

		var clients sync.WaitGroup
		trickle := func(what string, conn net.Conn, head, repeated string) {
			clients.Go(func() {
				if !pour(conn, head, []byte(repeated), 100*time.Millisecond) {
					t.Errorf("%s never timed out", what)
				}
			})
		}
		trickle("a header", dialTCP(t, b.http), "GET /healthz HTTP/1.1\r\nX: ", "x")
		trickle("a body", dialTCP(t, b.http), postHead("/v1/topics/t", "Content-Length: 1000000"), "x")
		trickle("a body in chunks", dialTCP(t, b.http), postHead("/v1/topics/t", "Transfer-Encoding: chunked"), "1\r\nx\r\n")
		trickle("a body that nobody reads", dialTCP(t, b.http), postHead("/nowhere", "Content-Length: 10000"), "x")
		trickle("a packet", b.dial5().Connect("trickle").Conn, "\x30\xff\xff\x03", "x")
		if runtime.GOOS == "linux" {
			trickle("a stalled reader", dialTCP(t, b.http), "GET /v1/queues/big/messages HTTP/1.1\r\nHost: localhost\r\n\r\n", "\n")
		}
		fmt.Fprint(steady, postHead("/v1/topics/t", "Content-Length: 400000"))
		for range 20 {
			time.Sleep(240 * time.Millisecond) // longer than the timeout in all
			fmt.Fprint(steady, strings.Repeat("x", 20_000))
		}
		clients.Wait()

		b.api().ok("POST", "/v1/queues/empty/messages", "late")
		if got := fmt.Sprint(statusOn(steady), statusOn(waiting), statusOn(stopped)); got != "200 200 408" {
			t.Errorf("a steady body, a long wait and a body that stopped got %s", got)
		}
		b.api().awaitStats("empty", func(s queueStats) bool { return s.Dispatched == 1 })
		cli{b: b}.expect(halfway.ExpectEnd(0x8D), "--client-timeout")
		idle.Ping()
	}, "--client-timeout", "4s")
}

func TestEndlessInputStaysUnderAMemoryCap(t *testing.T) {
	const senders, capKB = 12, 200 << 10
	var bomb bytes.Buffer
	zipper := gzip.NewWriter(&bomb)
	if _, err := zipper.Write(make([]byte, 4<<20)); errors.Join(err, zipper.Close()) != nil {
		t.Fatal(err)
	}
	filler := strings.Repeat("x", 1<<16)
	// The cap is one process's.
	bothSpools(t, func(t *testing.T, b *broker) {
		// This one keeps the budget taken, so that no other is a lone holder. Only its whole
		// packet leaves no room for a probe, and it starts again if a probe took the room first.
		var holder *mqtttest.Client
		holders, large := 0, strings.Repeat("x", 200<<10)
		eventually(t, "a 429", func() bool {
			if strings.Count(b.log(), "client=holder") == holders {
				holder, holders = b.dial5().Connect("holder"), holders+1
				held := mqtttest.Encode(t, 5, holder.Message("t", strings.Repeat("x", 4<<20), 0))
				_, _ = holder.Write(held[:len(held)-1]) // One that is refused may be cut off.
			}
			answer, err := b.api().try("POST", "/v1/topics/t", large, "Expect: 100-continue")
			return err == nil && answer.status == 429 && strings.Contains(answer.body, "--max-inflight-bytes")
		})
		refused, small := b.dial5().Connect("refused"), b.dial5().Connect("small")
		refused.Send(refused.Message("t", large, 1))
		refused.ExpectEnd(0x89)

		var clients sync.WaitGroup
		endless := func(conn net.Conn, head, repeated string) {
			clients.Go(func() {
				if !pour(conn, head, []byte(repeated), 0) {
					t.Errorf("%.60q was never refused", head)
				}
			})
		}
		for i := range senders {
			endless(dialTCP(t, b.http), "GET /", filler)
			endless(dialTCP(t, b.http), postHead("/v1/topics/t", "Content-Length: 99999999999"), filler)
			endless(dialTCP(t, b.http), postHead("/v1/publish", "Transfer-Encoding: chunked"), "10000\r\n"+filler+"\r\n")
			endless(dialTCP(t, b.http), postHead("/v1/publish", "Content-Length: 60000000", "Content-Encoding: gzip"), bomb.String())
			for j, head := range []string{"\x30\xff\xff\xff\x7f", "\x30\xff\xff\xff\x0e"} { // 256 MB, and 30 MB
				c := b.dial5().Connect(fmt.Sprint(i, "-", j))
				clients.Go(func() {
					fmt.Fprint(c, head, strings.Repeat(filler, 4))
					if answer, _ := io.ReadAll(c); len(answer) < 3 || answer[0] != 0xE0 {
						t.Errorf("a packet that starts %q got %q", head, answer)
					}
				})
			}
		}
		endless(dialTCP(t, b.mqtt), "\x10\xff\xff\xff\x7f", filler)
		small.Publish("t", "small messages still flow", 1)
		b.api().ok("POST", "/v1/topics/t", filler[1:])
		clients.Wait()

		holder.Close()
		eventually(t, "the budget to be free", func() bool {
			answer, err := b.api().try("POST", "/v1/topics/t", strings.Repeat("x", 5<<20))
			return err == nil && answer.status == 200
		})
		small.Publish("t", strings.Repeat("x", 5<<20), 1)
		info, _ := debug.ReadBuildInfo()
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", b.cmd.Process.Pid))
		if err != nil || slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
			return // the peak is unknown, or mostly the race detector's
		}
		var peakKB int
		_, after, _ := strings.Cut(string(status), "VmHWM:")
		if _, err := fmt.Sscan(after, &peakKB); err != nil || peakKB > capKB {
			t.Errorf("the broker took %d kB: %v", peakKB, err)
		}
		t.Logf("peak memory: %d kB", peakKB)
	}, "--max-inflight-bytes", "4MiB")
}

func TestAnMQTTClientThatReadsNothingIsClosed(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux can tell")
	}
	// A balancer would read what this client leaves unread.
	bothSpools(t, func(t *testing.T, b *broker) {
		b.api().putQueue("q", "")
		b.api().ok("POST", "/v1/queues/q/messages", strings.Repeat("x", 12<<20))
		// Only now, since a busy machine could not keep the upload within it.
		b.stop()
		b.args = append(b.args, "--client-timeout", "1s")
		b.start()
		watcher := b.dial5().Connect("watcher").Subscribe("gone", 1)
		// It has no keep-alive and the queue no ack_timeout, so nothing else would end it.
		b.dial5().Connect("stalled", mqtttest.Will("gone", "stalled", 0)).Subscribe("$queue/q", 1)
		watcher.Consume("stalled")
		b.api().awaitStats("q", func(s queueStats) bool { return s.Consumers == 0 && s.Depth == 1 && s.Dispatched == 0 })
		watcher.Ping()
	})
}
