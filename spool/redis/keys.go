package redis

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/sluice/sluice/spool"
)

// keys makes every key name. No collection's name holds a '#'.
//
//	PREFIX:#format         the format record
//	PREFIX:#roster         a hash of node id to "MILLISECONDS RECORD" of its last beat
//	PREFIX:{SHARD}:#fence  "TOKEN:NUMBER" of the last commit, with a '+' after
//	                       it until the holder of TOKEN has committed
//	PREFIX:{SHARD}:#lease  the holder's token, which expires
//	PREFIX:{SHARD}:NAME    a collection
type keys struct {
	prefix string
	shards [spool.Shards]string
}

var validPrefix = regexp.MustCompile(`^[\w.:-]{1,100}$`)

func newKeys(prefix string) (keys, error) {
	k := keys{prefix: cmp.Or(prefix, "sluice")}
	if !validPrefix.MatchString(k.prefix) {
		return keys{}, fmt.Errorf("bad --redis-prefix %q: use up to 100 letters, digits, '_', '.', ':' and '-'", prefix)
	}
	for i := range k.shards {
		k.shards[i] = fmt.Sprintf("%s:{%d}:", k.prefix, i)
	}
	return k, nil
}

func (k *keys) format() string                    { return k.prefix + ":#format" }
func (k *keys) roster() string                    { return k.prefix + ":#roster" }
func (k *keys) fence(shard spool.Shard) string    { return k.shards[shard] + "#fence" }
func (k *keys) lease(shard spool.Shard) string    { return k.shards[shard] + "#lease" }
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
