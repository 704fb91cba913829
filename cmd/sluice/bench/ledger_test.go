package bench

import "testing"

func TestLedgerTellsLossRepeatsAndOrderApart(t *testing.T) {
	type counts struct{ lost, repeated, reordered int64 }
	for name, c := range map[string]struct {
		keys, versions   uint64
		arrived, refused []uint64
		want             counts
	}{
		"clean":                 {1, 1, []uint64{0, 1, 2, 3}, nil, counts{}},
		"gap and tail":          {1, 1, []uint64{0, 2}, nil, counts{lost: 2}},
		"refused is not lost":   {1, 1, []uint64{0, 2}, []uint64{1}, counts{lost: 1}},
		"a repeat hides no gap": {1, 1, []uint64{0, 1, 0, 3}, nil, counts{lost: 1, repeated: 1}},
		"swapped":               {1, 1, []uint64{1, 0, 2, 3}, nil, counts{reordered: 1}},
		"swapped across keys":   {2, 1, []uint64{1, 3, 0, 2}, nil, counts{}},
		"swapped within a key":  {2, 1, []uint64{2, 1, 0, 3}, nil, counts{reordered: 1}},
		"no order promised":     {0, 1, []uint64{3, 2, 1, 0}, nil, counts{}},
		"replaced":              {2, 2, []uint64{1, 3}, nil, counts{}},
		"last value missing":    {2, 2, []uint64{0, 2, 3}, nil, counts{lost: 1}},
	} {
		l := ledger{newest: make([]uint64, c.keys)}
		for _, seq := range c.arrived {
			l.record(seq)
		}
		var refused bitset
		for _, seq := range c.refused {
			refused.add(seq)
		}
		got := counts{l.lost(4, c.versions, refused), l.repeated, l.reordered}
		result := Result{Messages: 4, Lost: got.lost, Repeated: got.repeated, Reordered: got.reordered}
		if got != c.want || (result.fault() != nil) != (got.lost+got.reordered > 0) {
			t.Errorf("%s: got %+v and %v, want %+v", name, got, result.fault(), c.want)
		}
	}
}
