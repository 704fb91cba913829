package push

import (
	"net/http"
	"net/url"
	"strings"
)

// AsPublish turns the headers of another Sluice's push into those of a publish
// of the same message. It returns any other request's headers as they are.
func AsPublish(pushed http.Header) http.Header {
	if pushed["Sluice-Delivery-Count"] == nil || pushed["Sluice-Id"] == nil {
		return pushed
	}
	// The key outranks a message-id property, which is unique only for its first user and topic.
	publish := http.Header{"Idempotency-Key": {pushed.Get("Sluice-Queue") + " " + pushed.Get("Sluice-Id")}}
	for name, values := range pushed {
		switch name {
		case "Content-Type", "Traceparent", "Tracestate":
			publish[name] = values
		case "Sluice-Property-Delay": // It has been waited out.
		case "Sluice-Partition-Key", "Sluice-Priority", "Sluice-Response-Topic", "Sluice-Correlation-Data":
			publish[name] = []string{unescape(values[0])}
		default:
			if property, ok := strings.CutPrefix(name, propertyHeader); ok && property != "" {
				name = propertyHeader + unescape(property)
				for _, value := range values {
					publish[name] = append(publish[name], unescape(value))
				}
			}
		}
	}
	return publish
}

// unescape undoes escape, and leaves other text as it is.
func unescape(text string) string {
	plain, err := url.PathUnescape(text)
	if err != nil {
		return text
	}
	return plain
}
