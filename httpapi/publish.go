package httpapi

import (
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/httpapi/push"
	"github.com/sluice/sluice/httpapi/wire"
)

const (
	topicsPath     = "/v1/topics/"
	propertyHeader = "Sluice-Property-"
	// batchBody is the limit of a batch, unless one message in base64 needs more.
	batchBody = 64 << 20
)

var publishHeaders = []parameter{
	{"Sluice-Partition-Key", "string", "The partition key."},
	{"Sluice-Priority", "integer", "From 0 to 9; 4 unless set."},
	{"Sluice-TTL", "string", "The time to live, in seconds or as text such as 30s."},
	{"Sluice-Delay", "string", "The wait before the first delivery."},
	{"Sluice-Retain", "boolean", "Keep the message as its topic's retained message."},
	{"Sluice-Response-Topic", "string", "Where a reply should go."},
	{"Sluice-Correlation-Data", "string", "What a reply should carry."},
	{propertyHeader + "Name", "string", "A user property, for any name. The name is put in lower case."},
	{"Idempotency-Key", "string", "A repeat within the queue's dedup_window is not stored again."},
	{"traceparent", "string", "W3C trace context, kept as a property."},
	{"tracestate", "string", "W3C trace context, kept as a property."},
}

func (c call) publishOnTopic() error { return c.publishOne(c.r.URL.Path[len(topicsPath):]) }

func (c call) publishToQueue() error {
	name := c.path("name")
	if strings.Contains(name, "/") { // the gateway would take the rest for a topic
		return c.notFound()
	}
	if topic := c.query.Get("topic"); topic != "" {
		name += "/" + topic
	}
	return c.publishOne(gateway.QueuePrefix + name)
}

func (c call) publishOne(topic string) (err error) {
	m := wire.Message{Topic: topic}
	if err = c.readHeaders(&m); err != nil {
		return err
	}
	if m.Payload, err = wire.ReadBody(c.w, c.r, c.gateway.MaxMessageSize()); err != nil {
		return err
	}
	publication := m.Publication()
	if err = c.publish(publication); err != nil {
		return err
	}
	if publication.Err == nil {
		wire.WritePublished(c.w, c.resultOf(publication))
	}
	return publication.Err
}

func (c call) readHeaders(m *wire.Message) error {
	for name, values := range push.AsPublish(c.r.Header) {
		var err error
		switch value := values[0]; name {
		case "Content-Type":
			m.ContentType = value
		case "Idempotency-Key":
			m.IdempotencyKey = value
		case "Traceparent", "Tracestate":
			// A broken trace context must not cost the message.
			if value = strings.Join(values, ","); wire.CheckText(name, value) == nil {
				m.Properties = append(m.Properties, message.Property{Name: strings.ToLower(name), Value: value})
			}
		default:
			if strings.HasPrefix(name, "Sluice-") {
				err = readOwnHeader(m, name, values)
			}
		}
		if err != nil {
			return err
		}
	}
	// A map has lost the headers' order, so give them one that is the same every time.
	slices.SortStableFunc(m.Properties, func(a, b message.Property) int { return strings.Compare(a.Name, b.Name) })
	return nil
}

func readOwnHeader(m *wire.Message, name string, values []string) (err error) {
	if property, ok := strings.CutPrefix(name, propertyHeader); ok && property != "" {
		for _, value := range values {
			m.Properties = append(m.Properties, message.Property{Name: strings.ToLower(property), Value: value})
		}
		return nil
	}
	switch value := values[0]; name {
	case "Sluice-Partition-Key":
		m.Key = value
	case "Sluice-Response-Topic":
		m.ResponseTopic = value
	case "Sluice-Correlation-Data":
		m.CorrelationData = wire.Text(value)
	case "Sluice-Ttl":
		name, err = "Sluice-TTL", m.TTL.UnmarshalText([]byte(value))
	case "Sluice-Delay":
		err = m.Delay.UnmarshalText([]byte(value))
	case "Sluice-Priority":
		var scratch message.Message
		if err := scratch.SetPriority(value); err != nil {
			return err
		}
		m.Priority = new(scratch.Priority())
	case "Sluice-Retain":
		if m.Retain, err = strconv.ParseBool(value); err != nil {
			return message.BadField(name, "%.40q is neither true nor false", value)
		}
	default:
		return message.UnknownField(name, namesOf(publishHeaders))
	}
	if err != nil {
		return message.BadField(name, "%v", err)
	}
	return nil
}

func (c call) publishBatch() error {
	body, err := wire.ReadBody(c.w, c.r, max(batchBody, 2*c.gateway.MaxMessageSize()))
	if err != nil {
		return err
	}
	batch, err := wire.DecodeBatch(body)
	if err == nil {
		err = c.publish(batch...)
	}
	if err != nil {
		return err
	}
	answer := wire.BatchResults{Results: make([]wire.Published, len(batch))}
	for i, publication := range batch {
		if answer.Results[i] = c.resultOf(publication); publication.Err != nil {
			answer.Refused++
		}
	}
	return c.answer(&answer, nil)
}

func (c call) publish(publications ...*gateway.Publication) error {
	return c.caller.Publish(c.r.Context(), publications...)
}

func (c call) resultOf(p *gateway.Publication) wire.Published {
	if p.Err != nil {
		return wire.Published{Error: wire.ProblemOf(p.Err)}
	}
	return wire.Published{ID: p.ID().String(), Queues: c.caller.QueuesOf(p), Duplicate: p.Duplicate()}
}
