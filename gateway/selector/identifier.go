package selector

import (
	"encoding/binary"
	"encoding/hex"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/sluice/sluice/gateway/message"
)

// header is a part of a message other than its properties.
type header uint8

const (
	noHeader header = iota
	headerID
	headerTopic
	headerKey
	headerPriority
	headerContentType
	headerClient
	headerCorrelation
	headerTimestamp
	headerDeliveryMode
	headerDeadReason
	headerDeadFrom
)

// headers has the names in lower case.
var headers = map[string]header{
	"jmspriority":              headerPriority,
	"jmsmessageid":             headerID,
	"jmscorrelationid":         headerCorrelation,
	"jmstimestamp":             headerTimestamp,
	"jmsdeliverymode":          headerDeliveryMode,
	"jmsxgroupid":              headerKey,
	"topic":                    headerTopic,
	"key":                      headerKey,
	"priority":                 headerPriority,
	"content_type":             headerContentType,
	"client":                   headerClient,
	message.PropertyID:         headerID,
	message.PropertyDeadReason: headerDeadReason,
	message.PropertyDeadFrom:   headerDeadFrom,
}

type identifier struct {
	name   string
	header header
	// headerFirst is set for the JMS names, which no property hides.
	headerFirst bool
}

func newIdentifier(name string) identifier {
	lower := strings.ToLower(name)
	return identifier{name, headers[lower], strings.HasPrefix(lower, "jms")}
}

// subject is the message under test.
type subject struct {
	message *message.Message
	// id is the text of the message's id, if the selector names it.
	id string
}

// idText is room for what [message.ID.String] would allocate.
type idText [24]byte

var idTexts = sync.Pool{New: func() any { return new(idText) }}

func (t *idText) format(id message.ID) string {
	var raw [len(t) / 2]byte
	binary.BigEndian.PutUint64(raw[:], id.Stamp)
	binary.BigEndian.PutUint32(raw[8:], id.Node)
	return unsafe.String(&t[0], hex.Encode(t[:], raw[:]))
}

func (in *subject) lookUp(id identifier) value {
	if id.headerFirst {
		if v := in.header(id.header); v.kind != null {
			return v
		}
	}
	if text, ok := in.message.Property(id.name); ok {
		return textValue(text)
	}
	for _, p := range in.message.Properties {
		if strings.EqualFold(p.Name, id.name) {
			return textValue(p.Value)
		}
	}
	return in.header(id.header)
}

// header is NULL where the message has none.
func (in *subject) header(h header) value {
	m, text := in.message, ""
	switch h {
	case noHeader:
	case headerPriority:
		return intValue(int64(m.Priority()))
	case headerTimestamp:
		return intValue(m.PublishedAt / int64(time.Millisecond))
	case headerID:
		text = in.id
	case headerTopic:
		text = m.Topic
	case headerKey:
		text = m.Key
	case headerContentType:
		text = m.ContentType
	case headerClient:
		text = m.Client
	case headerCorrelation:
		text = unsafe.String(unsafe.SliceData(m.CorrelationData), len(m.CorrelationData))
	case headerDeliveryMode:
		text = "PERSISTENT"
		if m.Transient {
			text = "NON_PERSISTENT"
		}
	case headerDeadReason:
		if m.Dead != nil {
			text = string(m.Dead.Reason)
		}
	case headerDeadFrom:
		if m.Dead != nil {
			text = m.Dead.From
		}
	}
	if text == "" {
		return value{}
	}
	return textValue(text)
}
