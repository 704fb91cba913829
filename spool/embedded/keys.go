package embedded

import (
	"encoding/binary"

	"github.com/sluice/sluice/spool"
)

// A member of a collection is stored under the shard's byte, the collection's
// name, a zero, and then its key or big-endian id. The spool's own records
// start with a byte that no shard has.
const ownRecords = 0xff

var formatKey = []byte{ownRecords, 'f'}

func appendCommitsKey(dst []byte, shard spool.Shard) []byte {
	return append(dst, ownRecords, 'c', byte(shard))
}

// appendStart appends the prefix of all of a collection's keys.
func appendStart(dst []byte, name spool.Name) []byte {
	return append(append(append(dst, byte(name.Shard)), name.Key...), 0)
}

// appendEnd appends the first key past a collection.
func appendEnd(dst []byte, name spool.Name) []byte {
	dst = appendStart(dst, name)
	dst[len(dst)-1]++
	return dst
}

func appendBlockKey(dst []byte, log spool.Name, id uint64) []byte {
	return binary.BigEndian.AppendUint64(appendStart(dst, log), id)
}

func blockID(key []byte) uint64 {
	return binary.BigEndian.Uint64(key[len(key)-8:])
}

func appendMemberKey(dst []byte, name spool.Name, key string) []byte {
	return append(appendStart(dst, name), key...)
}
