package e2e

import (
	"bufio"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"syscall"
)

// mosquittoLink runs mosquitto_pub for each send, and mosquitto_sub from subscribe on.
type mosquittoLink struct {
	b      *broker
	who    party
	into   *journal
	sub    *exec.Cmd
	exited chan struct{}
}

func connectMosquitto(b *broker, who party, into *journal) (link, error) {
	return &mosquittoLink{b: b, who: who, into: into}, nil
}

// command keeps the client's output line by line, which it is not in a pipe.
func (l *mosquittoLink) command(program string, args ...string) *exec.Cmd {
	host, port, _ := net.SplitHostPort(l.b.mqtt)
	args = append([]string{"-oL", program, "-h", host, "-p", port, "-V", "5", "-q", "1", "-i", l.who.id}, args...)
	if l.who.user != "" {
		args = append(args, "-u", l.who.user, "-P", l.who.password)
	}
	return exec.CommandContext(l.b.t.Context(), "stdbuf", args...)
}

func (l *mosquittoLink) send(topic string, payloads ...string) error {
	args := []string{"-t", topic, "-l"}
	if len(payloads) == 1 {
		args = []string{"-t", topic, "-m", payloads[0]}
	}
	if name, value, ok := strings.Cut(l.who.property, "="); ok {
		args = append(args, "-D", "publish", "user-property", name, value)
	}
	cmd := l.command("mosquitto_pub", args...)
	cmd.Stdin = strings.NewReader(strings.Join(payloads, "\n") + "\n")
	said, err := cmd.CombinedOutput()
	switch text := string(said); {
	case strings.Contains(text, "failed: Quota exceeded"):
		return refusedForQuota
	case strings.Contains(text, "failed: Not authorized"):
		return refusedForRights
	case err != nil || text != "":
		return fmt.Errorf("mosquitto_pub: %w: %s", err, text)
	}
	return nil
}

func (l *mosquittoLink) subscribe(filter string) error {
	l.sub, l.exited = l.command("mosquitto_sub", "-d", "-t", filter, "-F", "message %t %p"), make(chan struct{})
	printed, err := l.sub.StdoutPipe()
	if err != nil {
		return err
	}
	if err := l.sub.Start(); err != nil {
		return err
	}
	granted := make(chan string, 1)
	go func() {
		defer close(l.exited)
		var redelivered, answered bool
		for lines := bufio.NewScanner(printed); lines.Scan(); {
			switch line := lines.Text(); {
			case strings.HasPrefix(line, "message "):
				parts := strings.SplitN(line, " ", 3)
				l.into.add(arrival{l.who.id, parts[1], parts[2], redelivered})
			case strings.Contains(line, "received PUBLISH"):
				redelivered = strings.Contains(line, "(d1,")
			case strings.HasPrefix(line, "Subscribed") && !answered:
				answered = true
				granted <- line
			}
		}
		close(granted)
		_ = l.sub.Wait() // It ends by a signal or a refusal.
	}()
	switch line, answered := <-granted; {
	case !answered:
		return fmt.Errorf("mosquitto_sub ended before it subscribed to %s", filter)
	case !strings.HasSuffix(line, ": 1"):
		return errSubscriptionRefused
	}
	return nil
}

func (l *mosquittoLink) signal(signal syscall.Signal) {
	if l.sub != nil {
		_ = l.sub.Process.Signal(signal) // It may have exited already.
	}
}

func (l *mosquittoLink) freeze() { l.signal(syscall.SIGSTOP) }

func (l *mosquittoLink) thaw() { l.signal(syscall.SIGCONT) }

func (l *mosquittoLink) cut() { l.endBy(syscall.SIGKILL) }

func (l *mosquittoLink) leave() { l.endBy(syscall.SIGTERM) }

func (l *mosquittoLink) endBy(signal syscall.Signal) {
	if l.signal(signal); l.sub != nil {
		<-l.exited
	}
}
