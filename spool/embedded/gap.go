package embedded

import (
	"errors"
	"os"

	"github.com/cockroachdb/pebble/v2/record"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"
)

// A loss of power can keep a later page of a relaxed log and lose an earlier
// one. Each record says how much of the log had been synced before it, and
// [walFile] lets Pebble believe that all was, so it takes such a gap for damage.

func isGap(err error) bool {
	return errors.Is(err, record.ErrZeroedChunk) || errors.Is(err, record.ErrInvalidChunk)
}

// cutAtGap ends the newest log after the last commit that precedes its first gap, if it has one.
func (s *Spool) cutAtGap() error {
	logs, err := wal.Scan(wal.Dir{FS: vfs.Default, Dirname: s.dir})
	if err != nil {
		return err
	}
	reader := logs[len(logs)-1].OpenForRead()
	var at wal.Offset
	for err == nil {
		_, at, err = reader.NextRecord()
	}
	if closing := reader.Close(); closing != nil || !isGap(err) {
		return closing
	}
	s.log.Warn("the last commits did not all reach the disk, as relaxed durability allows, and are given up", "file", at.PhysicalFile, "offset", at.Physical)
	return os.Truncate(at.PhysicalFile, at.Physical)
}
