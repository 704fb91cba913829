package message

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Code is the stable name of a kind of error. Each protocol maps the codes to
// its own statuses, once.
type Code string

// The catalogue.
const (
	// Invalid: the input is malformed, or a value or combination cannot work.
	Invalid Code = "invalid"
	// Unauthenticated: the credentials are missing or wrong.
	Unauthenticated Code = "unauthenticated"
	// Forbidden: the user's rights do not cover the call.
	Forbidden Code = "forbidden"
	// NotFound: the queue, user or message does not exist.
	NotFound Code = "not_found"
	// Conflict: the call does not fit the present state.
	Conflict Code = "conflict"
	// Exists: the call was to create something, and the name is taken.
	Exists Code = "already_exists"
	// NotEmpty: the queue holds messages, and the call needs it empty or forced.
	NotEmpty Code = "queue_not_empty"
	// TooManyConsumers: the queue has max_consumers already.
	TooManyConsumers Code = "too_many_consumers"
	// TooLarge: the message or request is past a size limit.
	TooLarge Code = "too_large"
	// QuotaExceeded: a queue has no room. The message went nowhere.
	QuotaExceeded Code = "quota_exceeded"
	// SpoolFull: the spool is near its limit. The message went nowhere.
	SpoolFull Code = "spool_full"
	// RateLimited: the caller should slow down.
	RateLimited Code = "rate_limited"
	// IncomingOff: a queue's incoming is off. The message went nowhere.
	IncomingOff Code = "incoming_off"
	// AckTimeout: a consumer held a message for too long, and was unbound.
	AckTimeout Code = "ack_timeout"
	// Unavailable: the spool is away or the broker is stopping. The call may
	// or may not have taken effect.
	Unavailable Code = "unavailable"
	// Internal: a fault in Sluice.
	Internal Code = "internal"
)

// Error is an error that is safe to show to the caller.
type Error struct {
	Code Code
	// Detail names the cause and, where there is one, the way out.
	Detail string
	// Field names the setting at fault, if one is.
	Field string
}

func (e *Error) Error() string { return e.Detail }

// Errorf makes an [Error].
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Detail: fmt.Sprintf(format, args...)}
}

// BadField makes an Invalid [Error] that blames one setting.
func BadField(field, format string, args ...any) error {
	return &Error{Code: Invalid, Field: field, Detail: field + ": " + fmt.Sprintf(format, args...)}
}

// UnknownField makes an Invalid [Error] that suggests the nearest of the valid names.
func UnknownField(field string, valid []string) error {
	typed := strings.ToLower(field[:min(len(field), 64)])
	nearest := slices.MinFunc(valid, func(a, b string) int {
		return levenshtein.ComputeDistance(typed, a) - levenshtein.ComputeDistance(typed, b)
	})
	return &Error{Code: Invalid, Field: field, Detail: fmt.Sprintf("unknown key %.64q; the nearest valid key is %q", field, nearest)}
}

// CodeOf returns err's code: "" for nil, Internal for one outside the catalogue.
func CodeOf(err error) Code {
	if err == nil {
		return ""
	}
	if known, ok := errors.AsType[*Error](err); ok {
		return known.Code
	}
	return Internal
}
