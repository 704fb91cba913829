package embedded

import (
	"encoding/binary"
	"slices"

	"github.com/sluice/sluice/spool"
)

// A member of a collection is stored under the shard's byte, the collection's
// name, and then beforeID and its big-endian id, or beforeKey and its key. The
// spool's own records start with a byte that no shard has.
const (
	beforeID, beforeKey = 0, 1
	ownRecords          = 0xff
)

var formatKey = []byte{ownRecords, 'f'}

func appendCommitsKey(dst []byte, shard spool.Shard) []byte {
	return append(dst, ownRecords, 'c', byte(shard))
}

func appendName(dst []byte, name spool.Name, then byte) []byte {
	return append(append(append(dst, byte(name.Shard)), name.Key...), then)
}

func collectionOf(key []byte) spool.Name {
	length := slices.IndexFunc(key[1:], func(b byte) bool { return b <= beforeKey })
	return spool.Name{Shard: spool.Shard(key[0]), Key: string(key[1 : 1+length])}
}

// appendStart appends a key that is below all of a collection's.
func appendStart(dst []byte, name spool.Name) []byte { return appendName(dst, name, beforeID) }

// appendEnd appends the first key past a collection.
func appendEnd(dst []byte, name spool.Name) []byte { return appendName(dst, name, beforeKey+1) }

func appendBlockKey(dst []byte, log spool.Name, id uint64) []byte {
	return binary.BigEndian.AppendUint64(appendName(dst, log, beforeID), id)
}

func blockID(key []byte) uint64 {
	return binary.BigEndian.Uint64(key[len(key)-8:])
}

func appendMemberKey(dst []byte, name spool.Name, key string) []byte {
	return append(appendName(dst, name, beforeKey), key...)
}
