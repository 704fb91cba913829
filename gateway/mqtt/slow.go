package mqtt

import (
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/ingress"
)

// greetingBytes bounds the large CONNECTs under way, apart from what users have in flight.
const greetingBytes = 16 << 20

var errSlow = because(packets.ErrKeepAliveTimeout, "a packet stopped halfway, or came slower than --client-timeout allows")

// awaitRest sets the time by which more of an unfinished packet must be there.
// A keep-alive would not do: it may be off, and any byte renews it.
func (c *conn) awaitRest() {
	switch held := len(c.framer.data) + len(c.framer.big); {
	case held == 0:
		c.arrived()
	case c.due.Load() == 0 || held >= c.stride:
		c.stride = held + ingress.Stride
		c.due.Store(c.server.clock.Load() + int64(c.server.options.Door.Patience()))
	}
}

// arrived says that no packet is awaited.
func (c *conn) arrived() {
	if c.due.Load() != 0 {
		c.due.Store(0)
	}
}
