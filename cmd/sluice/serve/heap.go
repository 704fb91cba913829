package serve

import (
	"runtime"
	"runtime/metrics"
)

// ballastBytes counts as heap and is never written. Go collects when the heap
// has doubled, and a broker that keeps up holds almost nothing, so without it
// there would be dozens of collections a second. Raising GOGC would do the
// same, but would also multiply a heap that has just grown large.
const ballastBytes = 32 << 20

// keepBallast holds the ballast while the heap is small, and looks again after every collection.
func keepBallast(ballast []byte) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	metrics.Read(samples)
	switch live := int(samples[0].Value.Uint64()+samples[1].Value.Uint64()) - len(ballast); {
	case live > ballastBytes*3/4:
		ballast = nil
	case live < ballastBytes/2 && ballast == nil:
		ballast = make([]byte, ballastBytes)
	}
	runtime.AddCleanup(new(*byte), keepBallast, ballast)
}
