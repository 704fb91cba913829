package store

import (
	"strconv"
	"testing"
)

func TestSieveKnowsItsKeysAndStaysInItsLimit(t *testing.T) {
	env, s := NewEnv(nil, Limits{SieveBytes: 256 << 10}, 0), &sieve{}
	s.grow(env, 100)
	added := 0
	for s.add(env, "id-"+strconv.Itoa(added)) {
		added++
	}
	if added < 70_000 || env.sieveBytes > env.Limits.SieveBytes {
		t.Fatalf("%d keys took %d bytes", added, env.sieveBytes)
	}
	mistaken := 0
	for i := range added {
		if !s.mayHold("id-" + strconv.Itoa(i)) {
			t.Fatalf("key %d was forgotten", i)
		}
		if s.mayHold("other-" + strconv.Itoa(i)) {
			mistaken++
		}
	}
	if mistaken > added/300 {
		t.Errorf("%d of %d strangers were taken for members", mistaken, added)
	}
}
