package store

import "github.com/cespare/xxhash/v2"

// sieve is a Bloom filter that grows. It knows most keys that were never added,
// which spares a table the read for each new message id.
type sieve struct {
	// A key is added to the last stage, until that has no room.
	stages [][]cell
	room   int
	bytes  int
}

// cell is half a cache line, with one bit set in each word for each of its keys.
type cell [8]uint32

const (
	cellBytes = 32
	// keysPerCell gives about one false answer in 5,000 for each stage.
	keysPerCell = 10
	sieveGrowth = 4
)

// place returns a key's cell in a stage, and its bits there.
func place(stage []cell, hash uint64) (*cell, cell) {
	var bits cell
	spread := hash * 0x9e3779b97f4a7c15
	for i := range bits {
		bits[i] = 1 << (spread >> (59 - 5*i) & 31)
	}
	return &stage[hash%uint64(len(stage))], bits
}

// grow adds a stage for that many keys, and reports whether the node's limit allowed it.
func (s *sieve) grow(env *Env, keys int) bool {
	cells := min(keys/keysPerCell+1, (env.Limits.SieveBytes-env.sieveBytes)/cellBytes)
	if cells*keysPerCell < keys/sieveGrowth || cells == 0 {
		return false
	}
	s.stages, s.room = append(s.stages, make([]cell, cells)), cells*keysPerCell
	s.bytes += cells * cellBytes
	env.sieveBytes += cells * cellBytes
	return true
}

// add reports false if the sieve is full, and so of no more use.
func (s *sieve) add(env *Env, key string) bool {
	if s.room == 0 && !s.grow(env, sieveGrowth*keysPerCell*len(s.stages[len(s.stages)-1])) {
		return false
	}
	c, bits := place(s.stages[len(s.stages)-1], xxhash.Sum64String(key))
	for i, bit := range bits {
		c[i] |= bit
	}
	s.room--
	return true
}

func (s *sieve) mayHold(key string) bool {
	hash := xxhash.Sum64String(key)
	for _, stage := range s.stages {
		c, bits := place(stage, hash)
		var missing uint32
		for i, bit := range bits {
			missing |= bit &^ c[i]
		}
		if missing == 0 {
			return true
		}
	}
	return false
}
