package spooltest

import (
	"encoding/binary"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/spool"
)

const (
	modelSeeds = 400
	// firstID is past what a float64 holds exactly.
	firstID = 1_800_000_000_000_000_001
)

// The names are prefixes of one another, and the keys hold the bytes that a
// store might take for syntax.
var (
	modelShards = []spool.Shard{0, 1, spool.Shards - 1}
	logs        = []string{"q", "q:1"}
	indexes     = []string{"q-", "q:10"}
	tables      = []string{"q0", "q:"}
	anyKey      = rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]byte("\x00\xff(+a")), 1, 2), func(b []byte) string { return string(b) })
)

// model is what a spool should hold. A log's keys are its big-endian ids.
type model struct {
	w      *Writer
	data   map[spool.Name]map[string]string
	lastID map[spool.Name]uint64
}

// testModel makes the same commits and reads on a spool and on maps.
func testModel(t *testing.T, w *Writer) {
	m := &model{w: w, data: map[spool.Name]map[string]string{}, lastID: map[spool.Name]uint64{}}
	steps := rapid.Custom(drawStep)
	seed := 0
	defer func() {
		if t.Failed() {
			t.Logf("failed at seed %d", seed)
		}
	}()
	for ; seed < modelSeeds; seed++ {
		step := steps.Example(seed)
		var batches []*spool.Batch
		for i, shard := range modelShards {
			if ops := step.ops[i]; len(ops) > 0 {
				for j := range ops {
					m.apply(spool.Name{Shard: shard, Key: ops[j].In}, &ops[j])
				}
				batches = append(batches, w.Batch(shard, ops...))
			}
		}
		Must(t, w.Spool.Commit(t.Context(), batches))
		for _, shard := range modelShards {
			m.checkLogs(t, shard, step)
			m.checkIndexes(t, shard, step)
			m.checkTables(t, shard, step)
		}
	}
}

// step is a commit and the reads after it. Its ids count back from the newest.
type step struct {
	ops   [][]spool.Op
	back  uint64
	after string
	limit int
	keys  []string
}

func drawStep(t *rapid.T) step {
	return step{
		ops:   rapid.SliceOfN(rapid.SliceOfN(rapid.Custom(drawOp), 0, 40), len(modelShards), len(modelShards)).Draw(t, "ops"),
		back:  rapid.Uint64Range(0, 50).Draw(t, "back"),
		after: rapid.OneOf(rapid.Just(""), anyKey).Draw(t, "after"),
		limit: rapid.IntRange(0, 40).Draw(t, "limit"),
		keys:  rapid.SliceOfN(anyKey, 0, 8).Draw(t, "keys"),
	}
}

func drawOp(t *rapid.T) spool.Op {
	op := spool.Op{Verb: rapid.SampledFrom([]spool.Verb{
		spool.Append, spool.Insert, spool.Put, spool.Erase, spool.Remove, spool.Delete,
		spool.Append, spool.Insert, spool.Put, spool.Drop,
	}).Draw(t, "verb")}
	names := slices.Concat(logs, indexes, tables)
	switch op.Verb {
	case spool.Append, spool.Erase:
		names, op.ID = logs, rapid.Uint64Range(0, 5).Draw(t, "id")
	case spool.Insert, spool.Remove:
		names, op.Key = indexes, anyKey.Draw(t, "key")
	case spool.Put, spool.Delete:
		names, op.Key = tables, rapid.OneOf(anyKey, rapid.Just("")).Draw(t, "key")
	case spool.Drop:
	}
	op.In = rapid.SampledFrom(names).Draw(t, "in")
	if op.Verb == spool.Append || op.Verb == spool.Put {
		op.Value = rapid.SliceOfN(rapid.Byte(), 1, 8).Draw(t, "value")
	}
	return op
}

func idKey(id uint64) string { return string(binary.BigEndian.AppendUint64(nil, id)) }

// apply gives op its real id, and applies it to the model.
func (m *model) apply(name spool.Name, op *spool.Op) {
	if m.data[name] == nil {
		m.data[name] = map[string]string{}
	}
	switch op.Verb {
	case spool.Append:
		m.lastID[name] += 1 + op.ID
		op.ID = firstID + m.lastID[name]
		m.data[name][idKey(op.ID)] = string(op.Value)
	case spool.Erase:
		op.ID = firstID + m.lastID[name] + 1 - op.ID
		delete(m.data[name], idKey(op.ID))
	case spool.Insert, spool.Put:
		m.data[name][op.Key] = string(op.Value)
	case spool.Remove, spool.Delete:
		delete(m.data[name], op.Key)
	case spool.Drop:
		delete(m.data, name)
		delete(m.lastID, name)
	}
}

func (m *model) keysAbove(name spool.Name, after string, limit int) []string {
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(m.data[name])), func(key string) bool { return key <= after })
	return keys[:min(limit, len(keys))]
}

func (m *model) checkLogs(t *testing.T, shard spool.Shard, s step) {
	var ranges []spool.Range
	for _, log := range logs {
		name := spool.Name{Shard: shard, Key: log}
		from := firstID + m.lastID[name] + 1 - s.back
		ranges = append(ranges, spool.Range{Log: name, From: from, Limit: s.limit}, spool.Range{Log: name, From: from, Limit: 1})
	}
	got, err := m.w.Spool.Read(t.Context(), ranges)
	Must(t, err)
	for i, r := range ranges {
		want := m.keysAbove(r.Log, idKey(r.From-1), r.Limit)
		if !slices.EqualFunc(got[i], want, func(b spool.Block, key string) bool {
			return idKey(b.ID) == key && string(b.Data) == m.data[r.Log][key]
		}) {
			t.Fatalf("Read %+v gave %v, want ids %x", r, got[i], want)
		}
	}
}

func (m *model) checkIndexes(t *testing.T, shard spool.Shard, s step) {
	for _, index := range indexes {
		name := spool.Name{Shard: shard, Key: index}
		got, err := m.w.Spool.Scan(t.Context(), name, s.after, s.limit)
		Must(t, err)
		if want := m.keysAbove(name, s.after, s.limit); !slices.Equal(got, want) {
			t.Fatalf("Scan of %v after %q gave %q, want %q", name, s.after, got, want)
		}
	}
}

func (m *model) checkTables(t *testing.T, shard spool.Shard, s step) {
	var lookups []spool.Lookup
	for _, table := range tables {
		lookups = append(lookups, spool.Lookup{Table: spool.Name{Shard: shard, Key: table}, Keys: s.keys})
	}
	got, err := m.w.Spool.Get(t.Context(), lookups)
	Must(t, err)
	for i, lookup := range lookups {
		want := m.data[lookup.Table]
		if !slices.EqualFunc(got[i], s.keys, func(value []byte, key string) bool {
			return string(value) == want[key] && (value == nil) == (want[key] == "")
		}) {
			t.Fatalf("Get %q gave %q, from %q", s.keys, got[i], want)
		}
		all, visits := map[string]string{}, 0
		Must(t, m.w.Spool.Each(t.Context(), lookup.Table, func(key string, value []byte) error {
			all[key] = string(value)
			visits++
			return nil
		}))
		if !maps.Equal(all, want) || visits != len(want) {
			t.Fatalf("Each gave %q in %d visits, want %q", all, visits, want)
		}
	}
}
