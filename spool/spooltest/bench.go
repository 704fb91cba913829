package spooltest

import (
	"strconv"
	"testing"

	"github.com/sluice/sluice/spool"
)

// MessageBytes is the size of a stored message in the benchmarks.
const MessageBytes = 300

// Bench times the commits and reads that a broker usually makes.
func Bench(b *testing.B, store Store) {
	for _, bench := range []struct {
		name string
		run  func(*testing.B, *Writer)
	}{
		{"commit 1 message", benchStream(1, 1)},
		{"commit 256 messages", benchStream(1, 256)},
		{"commit 2048 messages", benchStream(1, 2048)},
		{"commit 256 messages to 64 shards", benchStream(spool.Shards, 4)},
		{"commit 4000 keyed writes", benchKeyed},
		{"drop a tiny log", benchDrop},
		{"get 1000 missing keys", benchMisses},
		{"read 16 blocks", benchRead},
	} {
		b.Run(bench.name, func(b *testing.B) {
			s := store(b)()
			b.Cleanup(func() { Must(b, s.Close()) })
			b.ReportAllocs()
			bench.run(b, NewWriter(b, s))
		})
	}
}

// benchStream appends a block to each shard and erases the one before it.
func benchStream(shards, messages int) func(*testing.B, *Writer) {
	return func(b *testing.B, w *Writer) {
		data, batches := noise(messages*MessageBytes), make([]*spool.Batch, shards)
		for id := uint64(firstID); b.Loop(); id++ {
			for i := range batches {
				batches[i] = w.Batch(spool.Shard(i),
					spool.Op{Verb: spool.Append, In: "log", ID: id, Value: data},
					spool.Op{Verb: spool.Erase, In: "log", ID: id - 1},
					put("the state of a queue"))
			}
			Must(b, w.send(batches...))
		}
	}
}

func benchKeyed(b *testing.B, w *Writer) {
	const n = 1000
	ops, value := make([]spool.Op, 0, 4*n), noise(16)
	for id := uint64(firstID); b.Loop(); id += n {
		ops = ops[:0]
		for i := range uint64(n) {
			key, old := idKey(id+i), idKey(id+i-n)
			ops = append(ops,
				spool.Op{Verb: spool.Insert, In: "index", Key: key},
				spool.Op{Verb: spool.Remove, In: "index", Key: old},
				spool.Op{Verb: spool.Put, In: "table", Key: key, Value: value},
				spool.Op{Verb: spool.Delete, In: "table", Key: old})
		}
		w.Commit(ops...)
	}
}

func benchDrop(b *testing.B, w *Writer) {
	data := noise(MessageBytes)
	for i := 0; b.Loop(); i++ {
		w.Commit(
			spool.Op{Verb: spool.Append, In: strconv.Itoa(i + 1), ID: 1, Value: data},
			spool.Op{Verb: spool.Drop, In: strconv.Itoa(i)})
	}
}

func benchMisses(b *testing.B, w *Writer) {
	ops := make([]spool.Op, 1000)
	for range 300 {
		for i := range ops {
			ops[i] = spool.Op{Verb: spool.Put, In: "table", Key: string(noise(16)), Value: noise(16)}
		}
		w.Commit(ops...)
	}
	keys := make([]string, 1000)
	for b.Loop() {
		for i := range keys {
			keys[i] = string(noise(16))
		}
		_, err := w.Spool.Get(b.Context(), []spool.Lookup{{Table: spool.Name{Key: "table"}, Keys: keys}})
		Must(b, err)
	}
}

func benchRead(b *testing.B, w *Writer) {
	const blocks = 1024
	data := noise(256 * MessageBytes)
	for id := range uint64(blocks) {
		w.Commit(spool.Op{Verb: spool.Append, In: "log", ID: id, Value: data})
	}
	b.SetBytes(16 * int64(len(data)))
	for from := uint64(0); b.Loop(); from = (from + 16) % blocks {
		_, err := w.Spool.Read(b.Context(), []spool.Range{{Log: spool.Name{Key: "log"}, From: from, Limit: 16}})
		Must(b, err)
	}
}
