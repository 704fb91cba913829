package webhook

import (
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/sluice/sluice/gateway/hook"
	"github.com/sluice/sluice/gateway/message"
)

// maxText is the longest text that MQTT can carry.
const maxText = 65535

// properties returns the headers that describe the event, in the order of their names.
func (r *request) properties() []message.Property {
	properties := make([]message.Property, 0, len(r.Header))
	connection := r.Header["Connection"]
	for header, values := range r.Header {
		name, kept := propertyName(header)
		if !kept || r.hook.Spec.IsCredential(strings.TrimPrefix(name, renamed)) || httpguts.HeaderValuesContainsToken(connection, header) {
			continue
		}
		for _, value := range values {
			if !r.hook.HoldsToken(value) {
				properties = append(properties, message.Property{Name: name, Value: asProperty(value)})
			}
		}
	}
	slices.SortStableFunc(properties, func(a, b message.Property) int { return strings.Compare(a.Name, b.Name) })
	return properties
}

// renamed starts the property of a header whose own name would be an order to Sluice.
const renamed = "http-"

func propertyName(header string) (name string, kept bool) {
	switch header {
	case "Connection", "Keep-Alive", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade", "Http2-Settings",
		"Expect", "Content-Length", "Content-Encoding", "Content-Type":
		return "", false
	case "Priority", "Delay", "Persistent", "Message-Id", "Partition-Key", "Jmsxgroupid", "Dmq-Eligible":
		return renamed + strings.ToLower(header), true
	}
	if strings.HasPrefix(header, "Sluice-") {
		header = renamed + header
	}
	return strings.ToLower(header), len(header) <= maxText
}

// asProperty makes any text one that MQTT can carry.
func asProperty(text string) string {
	if text = hook.AsText(text); len(text) > maxText {
		return strings.ToValidUTF8(text[:maxText], "")
	}
	return text
}
