package e2e

import (
	"fmt"
	"testing"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

// Session Present does not show that a session has the bridge's filters.
func TestABridgeSubscribesAgainInAnEmptySession(t *testing.T) {
	t.Parallel()
	a := startBroker(t, embeddedSpool).api()
	for name, c := range map[string]struct {
		protocol string
		leave    []mqtttest.Option
	}{
		"none":   {"3.1.1", nil},                                    // no session, until the bridge's search for a protocol level makes one
		"empty3": {"3.1.1", []mqtttest.Option{mqtttest.Persistent}}, // an empty one, as after a CONNECT whose answer was lost
		"empty5": {"5", []mqtttest.Option{mqtttest.Persistent}},
	} {
		address := startMosquitto(t)
		network := layCable(t, address, 0)
		a.putQueue(name, `{"subscriptions": ["`+name+`/#"]}`)
		there := mqtttest.Dial(t, address, 5).Connect("there")
		there.Offer(name+"/a", "before", 1, mqtttest.Retain)
		network.mend()
		a.putBridge(name, network.url, fmt.Sprintf(`"protocol": %q, "client_id": "edge", "in": ["%s/#"]`, c.protocol, name))
		a.awaitDepth(name, 1)

		network.cut()
		a.awaitBridge(name, "problem", "at once")
		for _, options := range [][]mqtttest.Option{nil, c.leave} {
			mqtttest.Dial(t, address, 5).Connect("edge", options...).Disconnect()
		}
		there.Offer(name+"/a", "after", 1, mqtttest.Retain)
		network.mend()
		a.awaitDepth(name, 2)
		expectList(t, "what came in", a.browseAll(name, "payload"), []string{"before", "after"})
	}
}
