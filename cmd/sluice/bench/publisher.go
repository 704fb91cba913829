package bench

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"time"
)

// ackBuffer is enough for a connection that gets no messages.
const ackBuffer = 1024

// publisher sends numbered messages on one connection.
type publisher struct {
	run   *run
	conn  *connection
	index uint64
	// topics are taken in turn.
	topics []string

	payload, properties []byte
	// next is the number of the next message, and open counts those that await a PUBACK or PUBCOMP.
	next    uint64
	open    int
	refused bitset
}

func (r *run) newPublisher(index int) (*publisher, error) {
	conn, err := r.dial(fmt.Sprintf("pub-%d", index), false, ackBuffer)
	p := &publisher{run: r, conn: conn, index: uint64(index), topics: r.topicsOf(index), payload: make([]byte, r.size)}
	rand.Read(p.payload) // so that compression flatters no broker
	return p, err
}

// publish sends until the message numbered end, or until the run says to stop,
// and returns once all are answered.
func (p *publisher) publish(end uint64) error {
	r := p.run
	window := min(r.window, p.conn.window)
	for {
		if p.open == 0 {
			r.awaitRoom()
		}
		// A run that was over before its publishers had a core would measure nothing.
		stopping, now, first := r.stopping.Load() && r.sent.Load() > 0, r.clock(), p.next
		for room := r.hasRoom(); p.open < window && p.next < end && (room && !stopping || p.next%r.versions != 0); {
			p.add(now)
		}
		r.sent.Add(int64(p.next - first))
		if p.open == 0 && (stopping || p.next == end) {
			return nil
		}
		if err := p.exchange(); err != nil {
			return fmt.Errorf("publisher %d: %w", p.index, err)
		}
		time.Sleep(r.pause)
	}
}

func (p *publisher) add(now time.Duration) {
	r := p.run
	stamp{p.index, p.next, now}.put(p.payload)
	if r.properties != nil {
		p.properties = r.properties(p.properties[:0], p.index, p.next)
	}
	p.conn.publish(p.topics[p.next%uint64(len(p.topics))], r.qos, r.retained > 0, uint16(p.next%maxPacketID+1), p.properties, p.payload)
	p.next++
	p.open++
}

// exchange sends what was added, and takes the answers that have come: at least one.
func (p *publisher) exchange() error {
	const firstFailureCode = 0x80
	if err := p.conn.flush(); err != nil {
		return err
	}
	var accepted int64
	if p.run.qos == 0 {
		accepted, p.open = int64(p.open), 0
	}
	for waiting := p.open > 0; waiting; waiting = p.conn.ready() {
		header, body, err := p.conn.read()
		if err != nil {
			return err
		}
		if header != puback && header != pubrec && header != pubcomp || len(body) < 2 || p.open == 0 {
			return errMalformed
		}
		taken := len(body) == 2 || body[2] < firstFailureCode
		if taken && header == pubrec {
			p.conn.answer(pubrel, body)
			continue
		}
		if p.open--; taken {
			accepted++
			continue
		}
		last, id := p.next-1, uint64(binary.BigEndian.Uint16(body))
		p.refused.add(last - min(last, (last+maxPacketID-(id-1))%maxPacketID))
		p.run.refused.Add(1)
	}
	p.run.accepted.add(accepted)
	return nil
}
