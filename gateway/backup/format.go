// Package backup is the file that holds a copy of a spool, and the steps that
// put one in place. It copies collections as they are stored and knows nothing
// of what they mean, so a restore ends in the load that follows any start.
//
// A file is the line "sluice backup VERSION", where VERSION is
// [spool.FormatVersion], and then frames: a header, any number with records,
// and an end. docs/architecture.md has the layout.
package backup

import (
	"encoding/binary"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/spool"
)

const (
	signature = "sluice backup "
	// A frame starts with the length of its body and that length's complement,
	// so that damage there is seen before anything is allocated. It ends with
	// the XXH64 of all of the file before that.
	headBytes, sumBytes = 8, 8
	// frameBytes is the size past which a frame takes no further record.
	frameBytes = 1 << 20
	// maxFrameBytes is above the largest message that MQTT can carry, and any value that Redis holds.
	maxFrameBytes = 1 << 30
)

// A frame's body starts with one of these.
const (
	headerFrame  = 'H'
	recordsFrame = 'R'
	endFrame     = 'E'
	// failureFrame stands in place of the end, and says why the writer gave up.
	failureFrame = 'F'
)

var byteOrder = binary.BigEndian

// Header says where a backup came from.
type Header struct {
	TakenAt time.Time `json:"taken_at" doc:"The moment that the backup shows."`
	Release string    `json:"release" doc:"The version of the Sluice that wrote it."`
}

// Summary describes a backup that is whole.
type Summary struct {
	Header
	Bytes int64 `json:"bytes" doc:"The size of the backup."`
}

// Frame is some records of one shard.
type Frame struct {
	Shard spool.Shard
	// Records is their encoding, and Ops the same decoded, which holds only until the next frame is read.
	Records []byte
	Ops     []spool.Op
}

// appendRecord leaves out the collection's name if it is that of the record before.
func appendRecord(b []byte, op *spool.Op, before string) []byte {
	name := op.In
	if name == before {
		name = ""
	}
	b = message.AppendText(append(b, byte(op.Verb)), name)
	return message.AppendText(message.AppendText(message.AppendNumbers(b, op.ID), op.Key), op.Value)
}

// decodeRecords appends operations that share memory with records.
func decodeRecords(ops []spool.Op, records []byte) ([]spool.Op, error) {
	f := message.ReadFields(records)
	for name := ""; f.More(); {
		op := spool.Op{Verb: spool.Verb(f.Uint()), In: f.Text(), ID: f.Uint(), Key: f.Text(), Value: f.Optional()}
		if op.In == "" {
			op.In = name
		}
		ops, name = append(ops, op), op.In
	}
	return ops, f.Err()
}
