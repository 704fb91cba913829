package message

import (
	"encoding/binary"
	"errors"
	"unsafe"
)

// ErrDamaged means that stored bytes do not decode.
var ErrDamaged = errors.New("a stored record is damaged")

// AppendNumbers appends each number as a varint.
func AppendNumbers[N ~int | ~int64 | ~uint32 | ~uint64](b []byte, numbers ...N) []byte {
	for _, n := range numbers {
		b = binary.AppendUvarint(b, uint64(n))
	}
	return b
}

// AppendText appends text after its length.
func AppendText[T ~string | ~[]byte](b []byte, text T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

// Fields reads what the Append functions wrote. What it returns shares memory
// with its input, which must never change. After an error it returns zeros.
type Fields struct {
	rest    []byte
	damaged bool
}

// ReadFields starts reading data.
func ReadFields(data []byte) Fields { return Fields{rest: data} }

// Uint reads a number.
func (f *Fields) Uint() uint64 {
	n, width := binary.Uvarint(f.rest)
	if width <= 0 {
		f.rest, f.damaged = nil, true
		return 0
	}
	f.rest = f.rest[width:]
	return n
}

// Int reads a number.
func (f *Fields) Int() int64 { return int64(f.Uint()) }

// Count reads the length of a list whose items take a byte or more each.
func (f *Fields) Count() int {
	n := f.Uint()
	if n > uint64(len(f.rest)) {
		f.rest, f.damaged = nil, true
		return 0
	}
	return int(n)
}

// Bytes reads what [AppendText] wrote.
func (f *Fields) Bytes() []byte { return f.take(f.Count()) }

// Optional is Bytes, with nil for none.
func (f *Fields) Optional() []byte {
	if b := f.Bytes(); len(b) > 0 {
		return b
	}
	return nil
}

// More reports whether anything is left to read.
func (f *Fields) More() bool { return len(f.rest) > 0 }

// Text reads what [AppendText] wrote.
func (f *Fields) Text() string {
	b := f.Bytes()
	return unsafe.String(unsafe.SliceData(b), len(b))
}

func (f *Fields) take(n int) []byte {
	if n > len(f.rest) {
		f.rest, f.damaged = nil, true
		return make([]byte, n)
	}
	b := f.rest[:n:n]
	f.rest = f.rest[n:]
	return b
}

// Err reports whether any read ran past the input.
func (f *Fields) Err() error {
	if f.damaged {
		return ErrDamaged
	}
	return nil
}
