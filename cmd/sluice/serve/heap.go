package serve

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// leastHeadroom is how much garbage may gather between two collections. A
// broker that keeps up holds almost nothing, and Go's default, which waits
// only until the heap has doubled, would collect dozens of times a second.
const leastHeadroom = 48 << 20

// paceCollector keeps that headroom from now on, unless the operator has set GOGC.
func paceCollector() {
	if os.Getenv("GOGC") == "" {
		afterCollection(struct{}{})
	}
}

func afterCollection(struct{}) {
	// Go's least heap is 4 MB at 100%, and grows with the percentage.
	const leastHeap = 4 << 20
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/heap:bytes"}}
	metrics.Read(samples)
	live := max(samples[0].Value.Uint64()+samples[1].Value.Uint64(), leastHeap)
	// A collection costs by the pointers it follows, so many sessions or queues earn more room.
	pointers := max(min(samples[2].Value.Uint64(), live), leastHeadroom)
	headroom := max(leastHeadroom, live+2*(pointers-leastHeadroom))
	debug.SetGCPercent(int(100 * headroom / live))
	runtime.AddCleanup(new(*byte), afterCollection, struct{}{})
}
