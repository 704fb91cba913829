package message

import (
	"slices"
	"strings"
)

// The properties that carry W3C trace context.
const (
	PropertyTraceparent = "traceparent"
	PropertyTracestate  = "tracestate"
)

// Tracing says whether a message's steps are traced. The values are stored.
type Tracing uint8

// The ways.
const (
	Untraced Tracing = iota
	// TraceStarted: Sluice wrote the traceparent, which names the span of the publish.
	TraceStarted
	// TraceJoined: the publisher wrote it, and it names that span's parent.
	TraceJoined
)

// TraceContext returns the first traceparent and tracestate, in any letter case.
func (m *Message) TraceContext() (parent, state string) {
	for _, p := range slices.Backward(m.Properties) {
		if p.is(PropertyTraceparent) {
			parent = p.Value
		} else if p.is(PropertyTracestate) {
			state = p.Value
		}
	}
	return parent, state
}

// SetTraceContext replaces the trace context. It leaves alone the properties
// of any message that m is a copy of.
func (m *Message) SetTraceContext(parent, state string) {
	others := append(make([]Property, 0, len(m.Properties)+1), m.Properties...)
	others = slices.DeleteFunc(others, func(p Property) bool { return p.is(PropertyTraceparent) || p.is(PropertyTracestate) })
	others = append(others, Property{PropertyTraceparent, parent})
	if state != "" {
		others = append(others, Property{PropertyTracestate, state})
	}
	m.Properties = others
}

func (p Property) is(name string) bool {
	return len(p.Name) == len(name) && strings.EqualFold(p.Name, name)
}
