package e2e

import (
	"fmt"
	"os/exec"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/spool/spooltest"
)

// A limit on the size of a file makes writes fail as a full disk does, and needs no rights.
// Only the embedded spool writes files.
func TestAFullDiskLosesNothingThatWasAcknowledged(t *testing.T) {
	t.Parallel()
	for _, durability := range []string{"strict", "relaxed"} {
		t.Run(durability, func(t *testing.T) {
			t.Parallel()
			// The limit is within the first log, and ends in the middle of a message.
			const limit, size = 110_000, 20_000
			b := startBroker(t, embeddedSpool, "--durability", durability)
			a := b.api()
			a.putQueue("q", "")
			a.fill("q", "t", fmt.Sprintf("%-*d", size, 0))
			spooltest.Must(t, unix.Prlimit(b.cmd.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: limit, Max: limit}, nil))
			acked := 1
			for ; acked <= 2*limit/size; acked++ {
				if r, err := a.try("POST", "/v1/queues/q/messages", fmt.Sprintf("%-*d", size, acked)); err != nil || r.status != 200 {
					break
				}
			}
			if acked > limit/size {
				t.Fatalf("%d messages were acknowledged", acked)
			}
			if code := b.wait(); code != 1 {
				t.Errorf("sluice exited with code %d", code)
			}
			expectPhrases(t, b.log(), "free space", "file too large")

			// A start must write what the last run logged to other files.
			start, said := sluice(t, "serve", "--data", b.data, "--mqtt", b.mqtt, "--http", b.http), &output{}
			limited := exec.CommandContext(t.Context(), spooltest.Need(t, "prlimit"), append([]string{"--fsize=" + strconv.Itoa(limit/10)}, start.Args...)...)
			limited.Env, limited.Stderr = start.Env, said
			spooltest.Must(t, limited.Start())
			ended := make(chan error, 1)
			go func() { ended <- limited.Wait() }()
			if err := await(t, "a start on a full disk to fail", ended); limited.ProcessState.ExitCode() != 1 {
				t.Errorf("a start on a full disk ended with %v", err)
			}
			expectPhrases(t, said.String(), "free space", "file too large")

			b.start()
			held := a.browseAll("q", "payload")
			expectList(t, "the messages", held[:min(acked, len(held))], counting(0, acked))
			a.fill("q", "t", "new")
		})
	}
}
