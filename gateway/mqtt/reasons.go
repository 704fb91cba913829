package mqtt

import (
	"errors"
	"fmt"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/ingress"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/mqtt/props"
)

// A [packets.Code] is an error that carries its own reason code.
func because(code packets.Code, format string, args ...any) error {
	return packets.Code{Code: code.Code, Reason: fmt.Sprintf(format, args...)}
}

func violation(format string, args ...any) error {
	return because(packets.ErrProtocolViolation, format, args...)
}

func malformed(format string, args ...any) error {
	return because(packets.ErrMalformedPacket, format, args...)
}

var (
	errShuttingDown = because(packets.ErrServerShuttingDown, "Sluice is stopping")
	errSilent       = because(packets.ErrKeepAliveTimeout, "the client was silent for longer than its keep-alive allows")
	// errLeft and errLost end a connection whose client is not there to be told.
	errLeft = errors.New("the client disconnected")
	errLost = errors.New("the connection was lost")
)

// codes holds a refusal's reason code for each packet that can carry one.
type codes struct{ connack, puback, suback, disconnect byte }

// catalogue maps the gateway's errors. Each packet allows only some reason codes.
var catalogue = map[message.Code]codes{
	message.Invalid:          {0x83, 0x83, 0x83, 0x83},
	message.Unauthenticated:  {0x86, 0x87, 0x87, 0x87},
	message.Forbidden:        {0x87, 0x87, 0x87, 0x87},
	message.NotFound:         {0x90, 0x90, 0x8F, 0x98},
	message.TooManyConsumers: {0x97, 0x97, 0x97, 0x97},
	message.TooLarge:         {0x95, 0x83, 0x83, 0x95},
	message.QuotaExceeded:    {0x97, 0x97, 0x97, 0x97},
	message.SpoolFull:        {0x97, 0x97, 0x97, 0x97},
	message.RateLimited:      {0x9F, 0x97, 0x97, 0x96},
	message.IncomingOff:      {0x97, 0x97, 0x97, 0x97},
	message.AckTimeout:       {0x83, 0x83, 0x83, 0x83},
	message.Unavailable:      {0x88, 0x80, 0x80, 0x89},
}

func codesOf(err error) codes {
	if own, ok := errors.AsType[packets.Code](err); ok {
		return codes{own.Code, own.Code, own.Code, own.Code}
	}
	found := codes{0x80, 0x80, 0x80, 0x80}
	known, ok := errors.AsType[*message.Error](err)
	switch {
	case errors.Is(err, gateway.ErrTakenOver):
		found.disconnect = packets.ErrSessionTakenOver.Code
	case errors.Is(err, gateway.ErrDismissed):
		found.disconnect = packets.ErrAdministrativeAction.Code
	case errors.Is(err, ingress.ErrNoRoom):
		found.connack, found.disconnect = packets.ErrServerBusy.Code, packets.ErrServerBusy.Code
	case ok && catalogue[known.Code] != codes{}:
		if found = catalogue[known.Code]; known.Field == "filter" {
			found.suback = packets.ErrTopicFilterInvalid.Code
		} else if known.Field == "topic" {
			found.connack, found.puback = packets.ErrTopicNameInvalid.Code, packets.ErrTopicNameInvalid.Code
		}
	}
	return found
}

// oldConnackCodes gives MQTT 3's return codes. For other reasons it only closes the connection.
var oldConnackCodes = map[byte]byte{0x84: 1, 0x85: 2, 0x88: 3, 0x8B: 3, 0x86: 4, 0x87: 5, 0x90: 5, 0x97: 3, 0x9F: 3}

func reasonString(err error) string {
	const longest = 1024
	text := err.Error()
	return props.WellFormed(text[:min(len(text), longest)])
}
