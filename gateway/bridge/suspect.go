package bridge

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/gateway/message"
)

// strikes is how many connections in a row one message may end before it is given up.
const strikes = 3

var errIgnored = errors.New("the other broker answers pings, and has left a message unanswered")

// refusal is a PUBACK that may not be the other broker's last word.
type refusal struct {
	message *message.Message
	code    byte
	words   string
}

func (r refusal) Error() string {
	return "the other broker takes no messages for now: " + describe(r.code, r.words)
}

// suspect tells a message that a broker will never take from a broker in
// trouble. MQTT 3.1.1 has no negative ack, so all that it can do is hang up.
type suspect struct {
	id      message.ID
	strikes int
	last    error
}

// blame takes in why a connection ended, and reports whether that is held against a message.
func (s *suspect) blame(o *outbound, cause error) bool {
	m := o.accused(cause)
	if m == nil {
		*s = suspect{}
		return false
	}
	if m.ID != s.id {
		*s = suspect{id: m.ID}
	}
	s.strikes++
	s.last = cause
	if r, refused := errors.AsType[refusal](cause); refused {
		s.last = errors.New(describe(r.code, r.words))
	}
	return true
}

// accused returns the one message that may have ended the connection, or nil.
func (o *outbound) accused(cause error) *message.Message {
	sluice := o.link.site != ""
	if r, refused := errors.AsType[refusal](cause); refused {
		// A Sluice makes a bridge wait for room, unless there can never be enough.
		if r.code == unspecified || r.code == quotaExceeded && sluice {
			return r.message
		}
		return nil
	}
	h, hungUp := errors.AsType[hangUp](cause)
	if len(o.open) == 1 && (hungUp && h.accuses(sluice) || errors.Is(cause, errIgnored)) {
		for _, f := range o.open {
			return f.message
		}
	}
	return nil
}

// verdict says why m is to be given up, or is nil.
func (s *suspect) verdict(m *message.Message) error {
	if s.strikes < strikes || m.ID != s.id {
		return nil
	}
	err := fmt.Errorf("it failed %d times in a row: %w", strikes, s.last)
	*s = suspect{}
	return err
}
