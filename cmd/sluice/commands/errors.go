package commands

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/httpapi/client"
)

const (
	exitFailure = iota + 1
	exitInvalid
	exitUnavailable
	exitDenied
	exitNotFound
	exitConflict
	exitRefused
)

// ExitCode is the process's status after a command's error.
func ExitCode(err error) int {
	if _, ok := errors.AsType[*client.Unreachable](err); ok {
		return exitUnavailable
	}
	switch message.CodeOf(err) {
	case "":
		return 0
	case message.Invalid:
		return exitInvalid
	case message.Unavailable:
		return exitUnavailable
	case message.Unauthenticated, message.Forbidden:
		return exitDenied
	case message.NotFound:
		return exitNotFound
	case message.Conflict, message.Exists, message.NotEmpty, message.TooManyConsumers:
		return exitConflict
	case message.TooLarge, message.QuotaExceeded, message.SpoolFull, message.RateLimited, message.IncomingOff:
		return exitRefused
	}
	return exitFailure
}

func misuse(command *cobra.Command, format string, args ...any) error {
	return message.Errorf(message.Invalid, "%s\nUsage: %s\nSee: %s --help", fmt.Sprintf(format, args...), command.UseLine(), command.CommandPath())
}

// advised is an error with the way out in the command line's terms. It is safe to print.
type advised struct {
	error
	advice string
}

func (e advised) Error() string { return escapeLines(e.error.Error()) + e.advice }

func (e advised) Unwrap() error { return e.error }

func advise(err error) error {
	_, unreachable := errors.AsType[*client.Unreachable](err)
	switch code := message.CodeOf(err); {
	case err == nil:
		return nil
	case unreachable:
		return advised{err, "\nStart one with `sluice serve`, or give its HTTP address with --server or SLUICE_SERVER."}
	case code == message.Unauthenticated:
		return advised{err, "\nLog in with --user and --password, or SLUICE_USER and SLUICE_PASSWORD, or with --token or SLUICE_TOKEN."}
	}
	return advised{error: err}
}
