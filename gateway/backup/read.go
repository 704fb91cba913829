package backup

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/spool"
)

var (
	firstLine = regexp.MustCompile(`^` + signature + `(\d{1,9})\n`)
	validName = regexp.MustCompile(`^[a-z0-9:-]+$`)
)

// Read checks a backup to its last byte, and gives visit each frame of records
// to keep. Until Read has succeeded, those may be part of a backup that is not
// whole. A fault in the backup is a [message.Invalid] error.
func Read(from io.Reader, visit func(Frame) error) (Summary, error) {
	r := &reader{from: bufio.NewReader(from), sum: xxhash.New()}
	header, err := r.begin()
	for err == nil {
		var body []byte
		switch body, err = r.frame(); {
		case err != nil:
		case body[0] == endFrame:
			return Summary{header, r.bytes}, r.end()
		case body[0] == failureFrame:
			err = message.Errorf(message.Invalid, "the backup was given up before its end: %.1000s", body[1:])
		case body[0] != recordsFrame || len(body) < 2 || !r.follows(spool.Shard(body[1]), body[2:]):
			err = r.damaged()
		default:
			err = visit(Frame{spool.Shard(body[1]), body[2:], r.ops})
		}
	}
	return Summary{}, err
}

// Check is [Read] for its verdict alone.
func Check(from io.Reader) (Summary, error) { return Read(from, func(Frame) error { return nil }) }

type reader struct {
	from *bufio.Reader
	sum  *xxhash.Digest
	// bytes were read, and the present frame started at frameAt.
	bytes, frameAt int64
	ops            []spool.Op
	// last is the last record, and shard its shard.
	last  spool.Op
	shard spool.Shard
}

func (r *reader) begin() (header Header, err error) {
	start, err := r.from.Peek(len(signature) + 10)
	line := firstLine.FindSubmatch(start)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return header, err
	case len(start) == 0:
		return header, message.Errorf(message.Invalid, "the backup is empty")
	case line == nil && strings.HasPrefix(string(start), signature):
		return header, r.damaged()
	case line == nil:
		return header, message.Errorf(message.Invalid, "this is not a Sluice backup; if it is a compressed or encrypted one, undo that first")
	case string(line[1]) != strconv.Itoa(spool.FormatVersion):
		return header, message.Errorf(message.Invalid,
			"the backup has format version %s, and this Sluice reads version %d: restore it with the release that wrote it", line[1], spool.FormatVersion)
	}
	if _, err := r.read(len(line[0])); err != nil {
		return header, err
	}
	body, err := r.frame()
	if err == nil && (body[0] != headerFrame || json.Unmarshal(body[1:], &header) != nil) {
		err = r.damaged()
	}
	return header, err
}

// frame returns a body that is not empty.
func (r *reader) frame() ([]byte, error) {
	r.frameAt = r.bytes
	head, err := r.read(headBytes)
	if err != nil {
		return nil, err
	}
	length := byteOrder.Uint32(head)
	if length != ^byteOrder.Uint32(head[headBytes/2:]) || length == 0 || length > maxFrameBytes {
		return nil, r.damaged()
	}
	body, err := r.read(int(length))
	if err != nil {
		return nil, err
	}
	want := r.sum.Sum64()
	sum, err := r.read(sumBytes)
	if err == nil && byteOrder.Uint64(sum) != want {
		err = r.damaged()
	}
	return body, err
}

// read takes room beyond that of a usual frame only as the bytes arrive.
func (r *reader) read(length int) (b []byte, _ error) {
	for len(b) < length {
		step := min(length-len(b), max(len(b), 2*frameBytes))
		b = slices.Grow(b, step)
		n, err := io.ReadFull(r.from, b[len(b):len(b)+step])
		b, r.bytes = b[:len(b)+n], r.bytes+int64(n)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, message.Errorf(message.Invalid, "the backup is cut short: it stops after %d bytes, before its end", r.bytes)
		} else if err != nil {
			return nil, err
		}
	}
	_, _ = r.sum.Write(b) // It never fails.
	return b, nil
}

func (r *reader) end() error {
	r.frameAt = r.bytes
	switch _, err := r.from.ReadByte(); {
	case err == nil:
		return message.Errorf(message.Invalid, "the backup is damaged: something follows its end, at byte %d", r.bytes)
	case !errors.Is(err, io.EOF):
		return err
	}
	return nil
}

func (r *reader) damaged() error {
	return message.Errorf(message.Invalid, "the backup is damaged in the part that starts at byte %d: copy it again, or use another", r.frameAt)
}

// follows reports whether a spool would take the records after those before.
// A restore cannot turn back once it writes them.
func (r *reader) follows(shard spool.Shard, records []byte) bool {
	var err error
	if r.ops, err = decodeRecords(r.ops[:0], records); err != nil || shard < r.shard || shard >= spool.Shards {
		return false
	}
	if shard != r.shard {
		r.shard, r.last = shard, spool.Op{}
	}
	for _, op := range r.ops {
		fits := op.Verb == r.last.Verb && (op.Verb != spool.Append || op.ID > r.last.ID)
		if op.In != r.last.In {
			fits = op.In > r.last.In && validName.MatchString(op.In) && copied(spool.Name{Shard: shard, Key: op.In})
		}
		adds := op.Verb == spool.Append || op.Verb == spool.Insert && op.Key != "" || op.Verb == spool.Put && op.Value != nil
		if r.last = op; !fits || !adds {
			return false
		}
	}
	return true
}
