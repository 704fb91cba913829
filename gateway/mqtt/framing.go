package mqtt

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/ingress"
)

const readBytes = 64 << 10

var readBuffers = sync.Pool{New: func() any { return new([readBytes]byte) }}

// frame is one packet, not yet decoded.
type frame struct {
	first byte
	// body lasts only until the next fill, unless it is owned.
	body  []byte
	owned bool
}

// keep returns a body that what is decoded from it may go on pointing to.
func (f frame) keep() []byte {
	if f.owned {
		return f.body
	}
	return bytes.Clone(f.body)
}

// framer cuts a stream into packets. It waits on a small buffer of its own, and
// borrows a large one only while a packet is incomplete.
type framer struct {
	from io.Reader
	// limit is the size of the largest packet, header included.
	limit int
	// data was read and is not yet framed.
	data     []byte
	borrowed *[readBytes]byte
	// big gathers a packet of bigSize bytes, which no buffer can hold.
	big     []byte
	bigSize int
	// claim pays for big.
	claim ingress.Claim
	// busy says that the last burst did not fit the small buffer.
	busy  bool
	small [384]byte
}

// fill waits for more bytes. It may be called once next has no more packets.
func (f *framer) fill() error {
	if f.big != nil {
		return f.fillBig()
	}
	var buffer []byte
	if len(f.data) > 0 {
		if f.borrowed == nil {
			f.borrowed = readBuffers.Get().(*[readBytes]byte)
		}
		buffer = f.borrowed[:]
	} else if f.release(); f.busy {
		// No packet is one byte long, so the next read will bring the whole burst.
		buffer = f.small[:1]
	} else {
		buffer = f.small[:]
	}
	held := copy(buffer, f.data)
	n, err := io.ReadAtLeast(f.from, buffer[held:], 1)
	f.data = buffer[:held+n]
	f.busy = len(f.data) >= len(f.small)
	return err
}

// fillBig grows the packet only as its bytes arrive.
func (f *framer) fillBig() error {
	if held := len(f.big); held == cap(f.big) {
		size := min(f.bigSize, 4*held+readBytes)
		if err := f.claim.Grow(size); err != nil {
			f.drop()
			return err
		}
		f.big = append(make([]byte, 0, size), f.big...)
	}
	n, err := io.ReadAtLeast(f.from, f.big[len(f.big):cap(f.big)], 1)
	f.big = f.big[:len(f.big)+n]
	return err
}

// release gives the large buffer back, with whatever it holds.
func (f *framer) release() {
	if f.data = nil; f.borrowed != nil {
		readBuffers.Put(f.borrowed)
		f.borrowed = nil
	}
}

// drop gives up all input.
func (f *framer) drop() {
	f.release()
	f.big = nil
	f.claim.Set(0)
}

// next returns a packet if a whole one has arrived.
func (f *framer) next() (_ frame, ok bool, _ error) {
	data := f.data
	if f.big != nil {
		data = f.big
	}
	if len(data) < 2 {
		return frame{}, false, nil
	}
	length, width, err := readVarint(data[1:])
	size := 1 + width + length
	switch {
	case errors.Is(err, errTruncated):
		return frame{}, false, nil
	case err != nil:
		return frame{}, false, err
	case size > f.limit:
		return frame{}, false, because(packets.ErrPacketTooLarge, "a packet has %d bytes, and the limit is %d", size, f.limit)
	case size <= len(data):
		whole := frame{data[0], data[1+width : size : size], f.big != nil}
		if f.big = nil; !whole.owned {
			f.data = data[size:]
		} else {
			f.claim.Set(0)
		}
		return whole, true, nil
	case size > readBytes && f.big == nil:
		room := min(size, 4*len(data))
		if err := f.claim.Grow(room); err != nil {
			return frame{}, false, err
		}
		f.big, f.bigSize = append(make([]byte, 0, room), data...), size
		f.release()
	}
	return frame{}, false, nil
}

var errTruncated = malformed("a packet ends too early")

// readVarint takes only the shortest form of a number [MQTT-1.5.5-1].
func readVarint(b []byte) (value, width int, err error) {
	for i, digit := range b {
		if value |= int(digit&0x7F) << (7 * i); digit < 0x80 && (digit > 0 || i == 0) {
			return value, i + 1, nil
		}
		if digit == 0 || i == 3 {
			return 0, 0, malformed("a variable byte integer is overlong")
		}
	}
	return 0, 0, errTruncated
}
