package e2e

import (
	"fmt"
	"testing"
	"time"
)

// BenchmarkBridge carries a backlog of 256-byte messages, over loopback and with 50 ms added to each round trip.
func BenchmarkBridge(b *testing.B) {
	for _, kind := range []spoolKind{embeddedSpool, redisSpool} {
		for _, way := range []string{"out-mosquitto", "out-sluice", "in-sluice", "mirror"} {
			for _, roundTrip := range []time.Duration{0, 50 * time.Millisecond} {
				b.Run(fmt.Sprintf("%s/%s/rtt=%v", kind, way, roundTrip), func(b *testing.B) { benchmarkBridge(b, kind, way, roundTrip) })
			}
		}
	}
}

func benchmarkBridge(b *testing.B, kind spoolKind, way string, roundTrip time.Duration) {
	here, _ := serveWithMQTTForBenchmark(b, kind)
	there, address := serveWithMQTTForBenchmark(b, kind)
	source, counter, settings := here, "sent", `"out": ["m/#"]`
	switch way {
	case "out-mosquitto":
		address = startMosquitto(b, "max_inflight_messages 1000")
	case "out-sluice":
		there.putQueue("all", `{"subscriptions": ["m/#"]}`)
	case "in-sluice":
		source, counter, settings = there, "received", `"in": ["$share/all/m/#"]`
		here.putQueue("all", `{"subscriptions": ["m/#"]}`)
		there.putQueue("all", `{"subscriptions": ["m/#"]}`)
	case "mirror":
		settings = `"mirror": ["all"]`
		here.putQueue("all", `{"subscriptions": ["m/#"]}`)
	}
	network := layCable(b, address, roundTrip/2)
	here.putBridge("b", network.url, settings)
	source.publishNumbers("m", 0, b.N, 256)
	url := "mqtt://" + address
	if roundTrip > 0 {
		url = network.url
		network.mend()
	}
	b.ResetTimer()
	here.putBridge("b", url, settings+`, "keepalive": "20s"`) // a change makes it connect at once
	here.awaitBridge("b", counter, fmt.Sprint(b.N))
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
}
