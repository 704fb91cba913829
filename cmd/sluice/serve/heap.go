package serve

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// Go collects when the heap has doubled. That is too often for a busy broker, which holds
// almost nothing or else a large catalogue that is slow to mark. So the heap may grow by what
// is allocated in restTime, within a room that rises with what a collection must scan beyond usualScan.
const (
	restTime            = 3 * time.Second
	leastRoom, mostRoom = 32 << 20, 256 << 20
	// usualScan is about that of a full cache of messages.
	usualScan      = 32 << 20
	roomPerScanned = 8
)

// pace is the time and the bytes allocated at one collection.
type pace struct {
	at        time.Time
	allocated float64
}

// paceCollections sets the heap's room, and does so again after every collection.
func paceCollections(last pace) {
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/total:bytes"}}
	metrics.Read(samples)
	bytes := func(i int) float64 { return float64(samples[i].Value.Uint64()) }
	now, live, scanned := pace{time.Now(), bytes(0)}, bytes(1)+bytes(2), bytes(3)
	wanted := (now.allocated - last.allocated) * float64(restTime) / float64(now.at.Sub(last.at)+1)
	room := min(wanted, max(leastRoom, roomPerScanned*(scanned-usualScan)), mostRoom)
	const leastHeap = 4 << 20 // which the runtime multiplies too
	debug.SetGCPercent(int(100 * max(room/max(live, leastHeap), 1)))
	runtime.AddCleanup(new(*byte), paceCollections, now)
}
