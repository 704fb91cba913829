package bridge

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/mqtt/props"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/remote"
)

var errLooped = errors.New("the message has been at the other broker")

// encoder turns deliveries into packets, and writes many at a time.
type encoder struct {
	plan *remote.Plan
	link *link
	way  crossing

	encoded, properties []byte
	users               []message.Property
}

// begin encodes all of a delivery but its payload, or says why it cannot be sent. It never waits.
func (e *encoder) begin(d *queue.Delivery, id uint16, now time.Time) error {
	m := d.Message
	topic, err := e.plan.RemoteTopic(m.Topic)
	if err != nil {
		return err
	}
	trail, fresh := e.way.cross(m, topic)
	if !fresh {
		return errLooped
	}
	if e.link.version == level5 && !e.encodeProperties(d, trail, now) {
		return errors.New("one of its properties is too long for MQTT")
	}
	var fits bool
	if e.encoded, fits = e.link.appendPublish(e.encoded, topic, id, m.Retain, e.properties, len(m.Payload)); !fits {
		return fmt.Errorf("its payload has %d bytes, and the other broker takes packets of %d", len(m.Payload), e.link.maxPacket)
	}
	return nil
}

// end follows a begin that succeeded, and may wait for the link.
func (e *encoder) end(payload []byte) {
	if len(payload) >= stride {
		e.link.write(e.encoded, payload)
		e.encoded = e.encoded[:0]
	} else if e.encoded = append(e.encoded, payload...); len(e.encoded) >= stride {
		e.flush()
	}
}

func (e *encoder) flush() {
	if len(e.encoded) > 0 {
		e.link.write(e.encoded)
		e.encoded = e.encoded[:0]
	}
}

func (e *encoder) encodeProperties(d *queue.Delivery, trail string, now time.Time) bool {
	var secondsLeft uint32
	if d.ExpiresAt != 0 {
		secondsLeft = props.SecondsLeft(now.UnixNano(), d.ExpiresAt)
	}
	var fit, usersFit bool
	e.properties, fit = props.Append(e.properties[:0], d.Message, secondsLeft)
	e.properties, usersFit = props.AppendUsers(e.properties, e.userProperties(d.Message, trail))
	if e.link.site != "" {
		// A Sluice stores once what comes twice with this. It is not the message's id, since a redrive is no repeat.
		var scratch [32]byte
		token := strconv.AppendUint(append(strconv.AppendUint(scratch[:0], uint64(d.Receipt.Queue), 32), '-'), d.Receipt.Seq, 32)
		e.properties = props.AppendUser(e.properties, message.PropertyID, token)
	}
	return fit && usersFit
}

// userProperties adds what came over HTTP in headers, and leaves out a delay, which has been served.
func (e *encoder) userProperties(m *message.Message, trail string) []message.Property {
	users, keyed, ranked := e.users[:0], m.Key == "", m.Priority() == message.DefaultPriority
	for _, p := range m.Properties {
		if p.Name == trailProperty || strings.EqualFold(p.Name, "delay") {
			continue
		}
		keyed = keyed || p.Value == m.Key && (strings.EqualFold(p.Name, "partition-key") || strings.EqualFold(p.Name, "JMSXGroupID"))
		ranked = ranked || strings.EqualFold(p.Name, "priority")
		users = append(users, p)
	}
	if !keyed {
		users = append(users, message.Property{Name: "partition-key", Value: m.Key})
	}
	if !ranked {
		users = append(users, message.Property{Name: "priority", Value: strconv.Itoa(m.Priority())})
	}
	users = append(users, message.Property{Name: trailProperty, Value: trail})
	e.users = users
	return users
}
