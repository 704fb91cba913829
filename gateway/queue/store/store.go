package store

import (
	"encoding/binary"
	"slices"
	"strconv"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/spool"
)

// headsTable holds, in each shard, a record for each store and each log. They
// commit with the data, so a start reads these and no message.
const headsTable = "heads"

// Store is one queue's collections in the spool.
type Store struct {
	env   *Env
	shard spool.Shard
	id    uint64
	// NextTimer is no later than the first [Timer], and 0 if there is none.
	// The owner keeps it in its head, and raises it as timers fire.
	NextTimer int64
	// timerIndex has a key for each block that holds a message with a time to it.
	timerIndex *Index
	changed    []*Log
	logs       int
}

// Saved is what the spool holds about one store.
type Saved struct {
	// Head is what was last given to [Store.Flush].
	Head []byte
	logs map[uint32][]byte
}

// Load reads the heads of a shard's stores, by id.
func (e *Env) Load(shard spool.Shard) map[uint64]*Saved {
	all := map[uint64]*Saved{}
	check(e.reader.Each(spool.Name{Shard: shard, Key: headsTable}, func(key string, value []byte) error {
		if len(key) != 8 && len(key) != 12 {
			return message.ErrDamaged
		}
		id := binary.BigEndian.Uint64([]byte(key))
		if all[id] == nil {
			all[id] = &Saved{logs: map[uint32][]byte{}}
		}
		if len(key) == 8 {
			all[id].Head = value
		} else {
			all[id].logs[binary.BigEndian.Uint32([]byte(key[8:]))] = value
		}
		return nil
	}))
	return all
}

// New makes a store with nothing in it.
func (e *Env) New(shard spool.Shard, id uint64) *Store { return &Store{env: e, shard: shard, id: id} }

// Restore returns the logs that a new store had when it was saved, oldest first.
func (s *Store) Restore(saved *Saved) (logs []*Log) {
	for id, head := range saved.logs {
		l := s.NewLog(id, nil)
		l.readHead(head)
		logs = append(logs, l)
	}
	slices.SortFunc(logs, func(a, b *Log) int { return int(a.ID) - int(b.ID) })
	return logs
}

func (s *Store) name(suffix string) spool.Name {
	return spool.Name{Shard: s.shard, Key: "q:" + strconv.FormatUint(s.id, 36) + ":" + suffix}
}

func (s *Store) write(op spool.Op) { s.env.Write(s.shard, op) }

func (s *Store) headKey(log ...uint32) string {
	key := binary.BigEndian.AppendUint64(make([]byte, 0, 12), s.id)
	for _, id := range log {
		key = binary.BigEndian.AppendUint32(key, id)
	}
	return string(key)
}

// Flush writes what changed in the logs, and the owner's head.
func (s *Store) Flush(head func([]byte) []byte) {
	for _, l := range s.changed {
		l.flush()
	}
	clear(s.changed)
	s.changed = s.changed[:0]
	s.write(spool.Op{Verb: spool.Put, In: headsTable, Key: s.headKey(), Value: s.env.encode(head)})
}

// Drop removes what is left once the owner has dropped its logs, indexes and tables.
func (s *Store) Drop() {
	s.ClearTimers()
	s.write(spool.Op{Verb: spool.Delete, In: headsTable, Key: s.headKey()})
}

// Release gives back the memory that is left once the owner has released its logs, indexes and tables.
func (s *Store) Release() { s.timers().Release() }

// Timer says that a block holds a message that expires or is due At.
type Timer struct {
	At    int64
	Log   uint32
	Block uint64
}

func (t Timer) key() string {
	key := binary.BigEndian.AppendUint64(make([]byte, 0, 20), uint64(t.At))
	return string(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(key, t.Log), t.Block))
}

// TimerAfter returns the timer that follows t; the zero Timer precedes all.
// Messages appended since the last flush may have none yet.
func (s *Store) TimerAfter(t Timer) (next Timer, ok bool) {
	key, ok := s.timers().After(t.key())
	if !ok {
		return next, false
	}
	raw := []byte(key)
	return Timer{int64(binary.BigEndian.Uint64(raw)), binary.BigEndian.Uint32(raw[8:]), binary.BigEndian.Uint64(raw[12:])}, true
}

// CancelTimer removes a timer whose log was dropped.
func (s *Store) CancelTimer(t Timer) { s.timers().Remove(t.key()) }

// ClearTimers removes every timer, after every log was dropped.
func (s *Store) ClearTimers() {
	s.timers().Drop()
	s.NextTimer = 0
}

func (s *Store) setTimer(t Timer) {
	s.timers().Insert(t.key())
	s.NextTimer = Sooner(s.NextTimer, t.At)
}

func (s *Store) timers() *Index {
	if s.timerIndex == nil {
		s.timerIndex = s.Index("timers", s.NextTimer == 0)
	}
	return s.timerIndex
}

// Decode reads a stored record, and gives up the Env if it is damaged.
func Decode(data []byte, read func(*message.Fields)) {
	f := message.ReadFields(data)
	read(&f)
	check(f.Err())
}
