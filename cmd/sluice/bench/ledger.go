package bench

import (
	"encoding/binary"
	"sync"
	"time"
)

// stamp starts every payload.
type stamp struct {
	publisher, seq uint64
	// sent is the time since the run began.
	sent time.Duration
}

const stampSize = 16

func (s stamp) put(payload []byte) {
	binary.LittleEndian.PutUint64(payload, s.publisher<<32|s.seq)
	binary.LittleEndian.PutUint64(payload[8:], uint64(s.sent))
}

func readStamp(payload []byte) stamp {
	id := binary.LittleEndian.Uint64(payload)
	return stamp{id >> 32, id & (1<<32 - 1), time.Duration(binary.LittleEndian.Uint64(payload[8:]))}
}

// bitset is a set of sequence numbers.
type bitset []uint64

func (s bitset) has(n uint64) bool { return n/64 < uint64(len(s)) && s[n/64]&(1<<(n%64)) != 0 }

func (s *bitset) add(n uint64) {
	if missing := int(n/64) + 1 - len(*s); missing > 0 {
		*s = append(*s, make([]uint64, missing)...)
	}
	(*s)[n/64] |= 1 << (n % 64)
}

// ledger records what came of one publisher's messages, at the consumers that share them.
type ledger struct {
	mu   sync.Mutex
	seen bitset
	// newest has the highest number seen of each key; it is empty if order is not promised.
	newest              []uint64
	repeated, reordered int64
}

// record reports whether the message is new.
func (l *ledger) record(seq uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.seen.has(seq) {
		l.repeated++
		return false
	}
	l.seen.add(seq)
	if len(l.newest) > 0 {
		newest := &l.newest[seq%uint64(len(l.newest))]
		if seq < *newest {
			l.reordered++
		}
		*newest = max(*newest, seq)
	}
	return true
}

// lost counts the messages below end that had to arrive and did not.
func (l *ledger) lost(end, versions uint64, refused bitset) (count int64) {
	for seq := versions - 1; seq < end; seq += versions {
		if !l.seen.has(seq) && !refused.has(seq) {
			count++
		}
	}
	return count
}
