package bridge

import (
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice/sluice/gateway/message"
)

// trailProperty lists the sites that a message has left, as "<seal>:<site>,<site>".
// No bridge carries a message to or from a site in its trail, so none goes round.
//
// The seal is a hash of the topic. It voids a trail that a program has copied,
// with the other properties, into a new message such as a reply.
const trailProperty = "sluice-via"

// crossing is one direction of a bridge.
type crossing struct {
	from, to string
	// topic and trail are those of the last message to leave its first site, which the next is likely to share.
	topic, trail string
}

// foreignSite stands for a broker that is not a Sluice. It is the same for all of a site's bridges to one address.
func foreignSite(own, address string) string { return seal(own + " " + address) }

func seal(text string) string { return strconv.FormatUint(xxhash.Sum64String(text)>>16, 36) }

// cross returns the trail for a message that goes on under another topic, or false if it must not cross.
func (c *crossing) cross(m *message.Message, topic string) (trail string, ok bool) {
	old, _ := m.Property(trailProperty)
	sealed, sites, found := strings.Cut(old, ":")
	if !found || sealed != seal(m.Topic) {
		if topic != c.topic {
			c.topic, c.trail = strings.Clone(topic), seal(topic)+":"+c.from
		}
		return c.trail, true
	}
	for site := range strings.SplitSeq(sites, ",") {
		if site == c.from || site == c.to {
			return "", false
		}
	}
	return seal(topic) + ":" + sites + "," + c.from, true
}

// crossings returns the two directions of a link.
func (b *bridge) crossings(l *link) (out, in crossing) {
	there := l.site
	if there == "" {
		there = foreignSite(b.Site, b.Plan.Address)
	}
	return crossing{from: b.Site, to: there}, crossing{from: there, to: b.Site}
}
