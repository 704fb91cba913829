package backup

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

// copied reports whether a collection belongs in a backup. The others serve only the nodes that run now.
func copied(name spool.Name) bool {
	return !shard.Passing(name.Key) && name.Key != MarkTable.Key && name.Key != framesTable
}

// Writer writes one backup.
type Writer struct {
	to     io.Writer
	header Header
	sum    *xxhash.Digest
	bytes  int64
	// frame is the records frame being built, and last the collection of its last record.
	frame []byte
	shard spool.Shard
	last  string
}

// NewWriter writes nothing before it has a frame of records, so a copy that cannot start leaves to untouched.
func NewWriter(to io.Writer, header Header) *Writer {
	return &Writer{to: to, header: header, sum: xxhash.New()}
}

// Copy writes a snapshot of a spool, and the end that makes the backup whole.
func (w *Writer) Copy(ctx context.Context, from spool.Spool) (Summary, error) {
	if err := from.Snapshot(ctx, copied, w.add); err != nil {
		return Summary{}, err
	}
	if err := w.flush(); err != nil {
		return Summary{}, err
	}
	err := w.send(newFrame(nil, endFrame))
	return Summary{w.header, w.bytes}, err
}

// Abandon tells the reader why a backup that has begun will not be whole.
func (w *Writer) Abandon(reason string) {
	if w.bytes > 0 {
		_ = w.send(append(newFrame(nil, failureFrame), reason...)) // Without it, the reader still misses the end.
	}
}

func newFrame(buffer []byte, kind byte) []byte {
	return append(append(buffer[:0], make([]byte, headBytes)...), kind)
}

func (w *Writer) add(shard spool.Shard, op *spool.Op) error {
	if shard != w.shard || len(w.frame) >= frameBytes {
		if err := w.flush(); err != nil {
			return err
		}
	}
	if len(w.frame) == 0 {
		w.frame, w.shard, w.last = append(newFrame(w.frame, recordsFrame), byte(shard)), shard, ""
	}
	w.frame, w.last = appendRecord(w.frame, op, w.last), op.In
	return nil
}

func (w *Writer) flush() error {
	if w.bytes == 0 {
		if err := w.begin(); err != nil {
			return err
		}
	}
	frame := w.frame
	if w.frame = frame[:0]; len(frame) == 0 {
		return nil
	}
	return w.send(frame)
}

func (w *Writer) begin() error {
	header, err := json.Marshal(w.header)
	if err != nil {
		return err
	}
	if err := w.write(fmt.Appendf(nil, "%s%d\n", signature, spool.FormatVersion)); err != nil {
		return err
	}
	return w.send(append(newFrame(nil, headerFrame), header...))
}

// send completes a frame that [newFrame] started.
func (w *Writer) send(frame []byte) error {
	length := uint32(len(frame) - headBytes)
	byteOrder.PutUint32(frame, length)
	byteOrder.PutUint32(frame[headBytes/2:], ^length)
	if err := w.write(frame); err != nil {
		return err
	}
	return w.write(byteOrder.AppendUint64(nil, w.sum.Sum64()))
}

func (w *Writer) write(b []byte) error {
	_, _ = w.sum.Write(b) // It never fails.
	w.bytes += int64(len(b))
	_, err := w.to.Write(b)
	return err
}
