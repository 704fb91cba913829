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
	for protocol, leave := range map[string][]mqtttest.Option{
		"3.1.1": nil,                   // no session, until the bridge's search for a protocol level makes one
		"5":     {mqtttest.Persistent}, // an empty one, as after a CONNECT whose answer was lost
	} {
		address, name := startMosquitto(t), "v"+protocol
		network := layCable(t, address, 0)
		a.putQueue(name, `{"subscriptions": ["`+name+`/#"]}`)
		there := mqtttest.Dial(t, address, 5).Connect("there")
		there.Offer(name+"/a", "before", 1, mqtttest.Retain)
		network.mend()
		a.putBridge(name, network.url, fmt.Sprintf(`"protocol": %q, "client_id": "edge", "in": ["%s/#"]`, protocol, name))
		a.awaitDepth(name, 1)

		network.cut()
		a.awaitBridge(name, "problem", "at once")
		for _, options := range [][]mqtttest.Option{nil, leave} {
			mqtttest.Dial(t, address, 5).Connect("edge", options...).Disconnect()
		}
		there.Offer(name+"/a", "after", 1, mqtttest.Retain)
		network.mend()
		a.awaitDepth(name, 2)
		expectList(t, "what came in", a.browseAll(name, "payload"), []string{"before", "after"})
	}
}
