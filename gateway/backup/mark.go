package backup

import (
	"context"
	"encoding/json"
	"strconv"

	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

// MarkTable holds the one [Mark] of a spool, and its [Origin].
var MarkTable = spool.Name{Key: "restore"}

const (
	markKey = "mark"
	// OriginKey is that of the [Origin] in [MarkTable].
	OriginKey = "origin"
	// framesTable holds, in each shard and by number, the frames that are not yet in place.
	framesTable = "restore-frames"
)

// Stage is how far a restore has come.
type Stage string

// The stages, in their order. A restore counts from the commit that says Received.
const (
	// Receiving: frames are being stored beside a broker that runs on, unchanged.
	Receiving Stage = "receiving"
	// Received: all are stored and checked, and the nodes must stop.
	Received Stage = "received"
	// Placing: what the spool held before is gone.
	Placing Stage = "placing"
	// Ended: the backup is in place or, if there is an obstacle, discarded.
	Ended Stage = "ended"
)

// Mark is the record of a spool's latest restore.
type Mark struct {
	// ID tells it from others, and Node is the one that received it.
	ID, Node uint64
	Stage    Stage
	// Frames counts those of each shard.
	Frames [spool.Shards]int
	// Obstacle is the data that was found in its way.
	Obstacle string
	// Hold is what the [Origin] will say.
	Hold bool
}

// Origin is the record of the restore from which a spool's contents descend. One that fails leaves it as it was.
type Origin struct {
	// ID is that of its [Mark].
	ID uint64
	// Held says that pushes and bridges wait for an operator, since the broker that was backed up may still run them.
	Held bool
}

// Record returns what stores the origin.
func (o Origin) Record() shard.Record {
	value, _ := json.Marshal(o) // A number and a flag always encode.
	return shard.Record{Table: MarkTable, Key: OriginKey, Value: value}
}

// Halts reports whether no node may run until [Place] is done.
func (m *Mark) Halts() bool { return m.Stage == Received || m.Stage == Placing }

// Record returns what stores the mark.
func (m *Mark) Record() shard.Record {
	value, _ := json.Marshal(m) // Numbers and text always encode.
	return shard.Record{Table: MarkTable, Key: markKey, Value: value}
}

// Add counts a frame, and returns the operation that stores it in its shard. That may be applied twice.
func (m *Mark) Add(f Frame) spool.Op {
	m.Frames[f.Shard]++
	return spool.Op{Verb: spool.Put, In: framesTable, Key: strconv.Itoa(m.Frames[f.Shard] - 1), Value: f.Records}
}

// DropFrames is the operation that discards a shard's frames.
var DropFrames = spool.Op{Verb: spool.Drop, In: framesTable}

// DecodeMark gives the zero Mark for no record.
func DecodeMark(stored []byte) (*Mark, error) {
	m := &Mark{}
	if stored == nil {
		return m, nil
	}
	return m, json.Unmarshal(stored, m)
}

// ReadMark gives the zero Mark for a spool that never saw a restore.
func ReadMark(ctx context.Context, from spool.Spool) (*Mark, error) {
	values, err := from.Get(ctx, []spool.Lookup{{Table: MarkTable, Keys: []string{markKey}}})
	if err != nil {
		return nil, err
	}
	return DecodeMark(values[0][0])
}
