package redis

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/sluice/sluice/spool"
)

// keys makes every key name. Each is PREFIX:{TAG}: and then one of these, where
// the tag stands for a shard. No collection's name holds a '#'.
//
//	#fence   "TOKEN:NUMBER" of the last commit, with a '+' after it until the
//	         holder of TOKEN has committed, and then a '*' during a snapshot
//	#lease   "TOKEN:MILLISECONDS", the last holder and when its lease ends
//	#absent  is never written
//	#format  in the home shard, the format record
//	#roster  in the home shard, a hash of node id to "MILLISECONDS RECORD" of its last beat
//	NAME     a collection
//
// keep.go adds those of a snapshot.
type keys struct {
	shards [spool.Shards]string
	// slots are the shards' hash slots in a cluster.
	slots [spool.Shards]int64
}

// home is the shard that also holds what belongs to none.
const home spool.Shard = 0

var validPrefix = regexp.MustCompile(`^[\w.:-]{1,100}$`)

func newKeys(prefix string) (*keys, error) {
	prefix = cmp.Or(prefix, "sluice")
	if !validPrefix.MatchString(prefix) {
		return nil, fmt.Errorf("bad --redis-prefix %q: use up to 100 letters, digits, '_', '.', ':' and '-'", prefix)
	}
	k := &keys{}
	for i := range k.shards {
		tag := shardTag(i)
		k.shards[i], k.slots[i] = prefix+":{"+tag+"}:", slotOf(tag)
	}
	return k, nil
}

const clusterSlots = 16384

// shardTag is the first SHARD.N that hashes into the shard's own 64th of the
// slots. So a primary's share of the shards is its share of the slots.
func shardTag(shard int) string {
	for n := 0; ; n++ {
		tag := strconv.Itoa(shard) + "." + strconv.Itoa(n)
		if slotOf(tag)*spool.Shards/clusterSlots == int64(shard) {
			return tag
		}
	}
}

// slotOf is Redis Cluster's hash, CRC-16/XMODEM, which go-redis does not export.
func slotOf(tag string) int64 {
	var crc uint16
	for _, b := range []byte(tag) {
		crc ^= uint16(b) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*0x1021
		}
	}
	return int64(crc % clusterSlots)
}

func (k *keys) format() string                    { return k.shards[home] + "#format" }
func (k *keys) roster() string                    { return k.shards[home] + "#roster" }
func (k *keys) fence(shard spool.Shard) string    { return k.shards[shard] + "#fence" }
func (k *keys) lease(shard spool.Shard) string    { return k.shards[shard] + "#lease" }
func (k *keys) absent(shard spool.Shard) string   { return k.shards[shard] + "#absent" }
func (k *keys) collection(name spool.Name) string { return k.shards[name.Shard] + name.Key }

func fenceValue(token string, commit uint64) string {
	return token + ":" + strconv.FormatUint(commit, 10)
}

// blockField is the one field of a stream entry.
const blockField = "block"

// entryID is a block's id in its stream, where 0-0 is not allowed. It stays
// text in Lua, whose numbers would round it.
func entryID(block uint64) string { return strconv.FormatUint(block, 10) + "-1" }

func blockID(entry string) (uint64, error) {
	return strconv.ParseUint(strings.TrimSuffix(entry, "-1"), 10, 64)
}
