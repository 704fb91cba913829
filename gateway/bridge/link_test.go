package bridge

import (
	"bytes"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
)

// tape is a connection that plays what a broker says, and records what it is told.
type tape struct {
	net.Conn
	says io.Reader
	told bytes.Buffer
}

func (c *tape) Read(p []byte) (int, error) { return c.says.Read(p) }

func (c *tape) Write(p []byte) (int, error) { return c.told.Write(p) }

func (c *tape) Close() error { return nil }

// accepted returns a link whose CONNACK had these properties.
func accepted(t *testing.T, terms packets.Properties) (*link, *tape) {
	t.Helper()
	connack := &packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Connack}, ProtocolVersion: level5, Properties: terms}
	conn := &tape{says: bytes.NewReader(encoded(connack, (*packets.Packet).ConnackEncode))}
	l := newLink(conn, level5, time.Minute, 0)
	if err := l.awaitConnack(); err != nil {
		t.Fatal(err)
	}
	return l, conn
}

func TestFiltersKeepToTheOtherBrokersTerms(t *testing.T) {
	long := strings.Repeat("x", 100)
	for name, test := range map[string]struct {
		terms    packets.Properties
		send     func(*link, []string) error
		fit, bad string
	}{
		"[MQTT-3.2.2-15] SUBSCRIBE":   {packets.Properties{MaximumPacketSize: 100}, (*link).subscribe, "$share/g/#", long},
		"[MQTT-3.2.2-15] UNSUBSCRIBE": {packets.Properties{MaximumPacketSize: 100}, (*link).unsubscribe, "a", long},
		"no wildcards":                {packets.Properties{WildcardSubAvailableFlag: true}, (*link).subscribe, "$share/g/a", "a/+"},
		"no shared subscriptions":     {packets.Properties{SharedSubAvailableFlag: true}, (*link).subscribe, "a/+", "$share/g/a"},
	} {
		l, conn := accepted(t, test.terms)
		if err := test.send(l, []string{test.fit, test.bad}); err == nil || conn.told.Len() > 0 {
			t.Errorf("%s: the error is %v, and %q was sent", name, err, conn.told.String())
		}
		if err := test.send(l, []string{test.fit}); err != nil || !strings.Contains(conn.told.String(), test.fit) {
			t.Errorf("%s: for %s the error is %v, and %q was sent", name, test.fit, err, conn.told.String())
		}
	}
}

// [MQTT-3.14.4-1]
func TestNothingFollowsDisconnect(t *testing.T) {
	l, conn := accepted(t, packets.Properties{})
	l.close(false)
	l.write([]byte{packets.Pingreq << 4, 0})
	if got := conn.told.String(); got != "\xE0\x02\x00\x00" {
		t.Errorf("the other broker was sent %x", got)
	}
}
