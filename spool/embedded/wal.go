package embedded

import (
	"errors"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// walFS is a file system that opens Pebble's write-ahead logs as [walFile].
type walFS struct {
	vfs.FS
	relaxed bool
}

func (w walFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := w.FS.Create(name, category)
	if err != nil {
		return nil, err
	}
	return w.wrap(name, file)
}

func (w walFS) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := w.FS.ReuseForWrite(old, name, category)
	if err != nil {
		return nil, err
	}
	return w.wrap(name, file)
}

func (w walFS) Unwrap() vfs.FS { return w.FS }

func (w walFS) wrap(name string, file vfs.File) (vfs.File, error) {
	if !strings.HasSuffix(name, ".log") {
		return file, nil
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &walFile{File: file, relaxed: w.relaxed, size: info.Size()}, nil
}

// walFile is a write-ahead log that grows in steps of zeros. A sync that
// overwrites bytes skips the file system's journal, so a new log is as quick
// as a recycled one.
//
// When relaxed, it syncs only as it closes. Pebble's "synced" then means handed
// to the kernel, which is enough to outlive the process.
type walFile struct {
	vfs.File
	relaxed      bool
	offset, size int64
}

var zeros [1 << 20]byte

func (f *walFile) Write(p []byte) (int, error) {
	if end := f.offset + int64(len(p)); end > f.size && !f.relaxed {
		if _, err := f.WriteAt(zeros[:], end); err != nil {
			return 0, err
		}
		f.size = end + int64(len(zeros))
	}
	n, err := f.File.Write(p)
	f.offset += int64(n)
	return n, err
}

// Preallocate does nothing, which keeps a quiet spool's folder small.
func (*walFile) Preallocate(_, _ int64) error { return nil }

func (f *walFile) SyncData() error {
	if f.relaxed {
		return nil
	}
	return f.File.SyncData()
}

// Close syncs a relaxed log, because Pebble accepts a torn end only in the
// newest one.
func (f *walFile) Close() error {
	var err error
	if f.relaxed {
		err = f.File.SyncData()
	}
	return errors.Join(err, f.File.Close())
}
