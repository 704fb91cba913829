package commands

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/httpapi/wire"
)

// prompt reads a line from the terminal without showing it.
func (s *session) prompt(label string) (string, error) {
	terminal := int(os.Stdin.Fd())
	state, err := term.GetState(terminal)
	if err != nil {
		return "", err
	}
	// A signal's default would leave the terminal with its echo off.
	ctx, stop := signal.NotifyContext(s.ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	fmt.Fprint(s.errOut, escape(label), ": ")
	defer fmt.Fprintln(s.errOut)
	var line []byte
	read := make(chan error, 1)
	go func() {
		var err error
		line, err = term.ReadPassword(terminal)
		read <- err
	}()
	select {
	case err = <-read:
		return string(line), err
	case <-ctx.Done():
		return "", errors.Join(errors.New("interrupted"), term.Restore(terminal, state))
	}
}

// newPassword gets the password for a user. In open mode no login needs --password, so it may serve.
func (s *session) newPassword(name string, openMode bool) (password string, err error) {
	switch flag, input := s.command.Flag("password"), s.command.InOrStdin(); {
	case openMode && flag.Changed && setting(s.command, "user") == "":
		password = flag.Value.String()
	case isTerminal(input):
		var again string
		if password, err = s.prompt("New password for " + name); err == nil {
			again, err = s.prompt("Once more")
		}
		if err == nil && again != password {
			err = message.Errorf(message.Invalid, "the two passwords differ")
		}
	default:
		lines := bufio.NewScanner(input)
		lines.Scan()
		password, err = string(wire.TrimBOM(lines.Bytes())), lines.Err()
	}
	if err == nil && password == "" {
		err = message.Errorf(message.Invalid, "the password is empty; type it at the prompt, or give it on standard input")
	}
	return password, err
}
