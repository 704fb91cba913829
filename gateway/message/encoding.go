package message

import (
	"bytes"
	"time"
	"unique"
	"unsafe"
)

// The flags of the stored form. The low two bits hold the QoS, and the bits
// from priorityShift up the priority and the tracing. New optional parts take higher bits.
const (
	qosMask = 3

	flagRetain = 1 << (iota + 1)
	flagText
	flagTransient
	flagEligible
	flagDetails
	flagDead

	priorityShift = 8
	priorityMask  = 15
	tracingShift  = 12
	tracingMask   = 3
)

func flagIf(set bool, flag uint64) uint64 {
	if set {
		return flag
	}
	return 0
}

// Append appends the stored form of m to b.
func (m *Message) Append(b []byte) []byte {
	detailed := m.Key != "" || m.ContentType != "" || m.ResponseTopic != "" ||
		len(m.CorrelationData) > 0 || len(m.Properties) > 0 || m.TTL > 0
	b = AppendNumbers(b, uint64(m.QoS&qosMask)|uint64(m.priority)<<priorityShift|uint64(m.Tracing)<<tracingShift|
		flagIf(m.Retain, flagRetain)|flagIf(m.Text, flagText)|flagIf(m.Transient, flagTransient)|
		flagIf(m.DMQEligible, flagEligible)|flagIf(detailed, flagDetails)|flagIf(m.Dead != nil, flagDead))
	b = AppendNumbers(m.ID.append(b), int64(m.ID.Stamp)-m.PublishedAt)
	b = AppendText(AppendText(b, m.Topic), m.Client)
	if detailed {
		b = AppendText(AppendText(b, m.Key), m.ContentType)
		b = AppendText(AppendText(b, m.ResponseTopic), m.CorrelationData)
		b = AppendNumbers(b, int64(m.TTL), int64(len(m.Properties)))
		for _, p := range m.Properties {
			b = AppendText(AppendText(b, p.Name), p.Value)
		}
	}
	if d := m.Dead; d != nil {
		b = AppendText(AppendText(b, d.Reason), d.From)
		b = AppendText(AppendNumbers(b, d.Failures), d.LastError)
	}
	return AppendText(b, m.Payload)
}

// SharedBytes is the size from which a payload that is read lies in memory once, however
// many queues and subscribers it is read for. Such a message keeps none of its input alive.
const SharedBytes = 128 << 10

// Read fills the zero message m from what [Message.Append] wrote.
func (m *Message) Read(f *Fields) {
	from := f.rest
	m.readHead(f)
	head := from[:len(from)-len(f.rest)]
	if m.Payload = f.Bytes(); len(m.Payload) < SharedBytes {
		return
	}
	m.readHead(new(ReadFields(bytes.Clone(head))))
	m.shared = unique.Make(unsafe.String(&m.Payload[0], len(m.Payload)))
	m.Payload = unsafe.Slice(unsafe.StringData(m.shared.Value()), len(m.Payload))
}

func (m *Message) readHead(f *Fields) {
	flags := f.Uint()
	m.QoS, m.priority = byte(flags&qosMask), byte(flags>>priorityShift&priorityMask)
	m.Retain, m.Text = flags&flagRetain != 0, flags&flagText != 0
	m.Transient, m.DMQEligible = flags&flagTransient != 0, flags&flagEligible != 0
	m.Tracing = Tracing(flags >> tracingShift & tracingMask)
	m.ID = idFrom(f.take(idBytes))
	m.PublishedAt = int64(m.ID.Stamp) - f.Int()
	m.Topic, m.Client = f.Text(), f.Text()
	if flags&flagDetails != 0 {
		m.Key, m.ContentType, m.ResponseTopic = f.Text(), f.Text(), f.Text()
		if data := f.Bytes(); len(data) > 0 {
			m.CorrelationData = data
		}
		m.TTL = time.Duration(f.Int())
		if n := f.Count(); n > 0 {
			m.Properties = make([]Property, n)
			for i := range m.Properties {
				m.Properties[i] = Property{f.Text(), f.Text()}
			}
		}
	}
	if flags&flagDead != 0 {
		m.Dead = &Death{Reason: DeadReason(f.Text()), From: f.Text(), Failures: int(f.Int()), LastError: f.Text()}
	}
}

// ReadCopy is Read for input that m must not keep alive.
func (m *Message) ReadCopy(f *Fields) {
	from := f.rest
	if m.Read(f); len(m.Payload) >= SharedBytes {
		return
	}
	own := ReadFields(bytes.Clone(from[:len(from)-len(f.rest)]))
	m.Read(&own)
}

// MarshalBinary returns the stored form.
func (m *Message) MarshalBinary() ([]byte, error) { return m.Append(nil), nil }

// UnmarshalBinary reads a copy of the stored form into a zero message.
func (m *Message) UnmarshalBinary(stored []byte) error {
	f := ReadFields(stored)
	m.ReadCopy(&f)
	return f.Err()
}
