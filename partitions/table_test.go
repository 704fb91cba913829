package partitions

import (
	"cmp"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestOfIsXXHash(t *testing.T) {
	for key, sum := range map[string]uint64{"": 0xef46db3751d8e999, "a": 0xd24ec4f1a98c6e5b} {
		if got, want := Of(key, Max), int(sum%Max); got != want {
			t.Errorf("%q: got %d, want %d", key, got, want)
		}
	}
}

func draw(table *Table[string]) string {
	var words []string
	for p := range table.owners {
		owner, _ := table.Owner(p)
		words = append(words, cmp.Or(owner, "-"))
	}
	if !table.Balanced() {
		words = append(words, "(unbalanced)")
	}
	return strings.Join(words, " ")
}

// Each line of a scenario is "command => owners".
func TestScenarios(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.txt")
	if len(files) == 0 {
		t.Fatal("no scenarios")
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		table := New[string](0)
		for i, line := range strings.Split(string(text), "\n") {
			if strings.TrimSpace(line) == "" || line[0] == '#' {
				continue
			}
			command, want, _ := strings.Cut(line, "=>")
			verb, argument, _ := strings.Cut(strings.TrimSpace(command), " ")
			n, _ := strconv.Atoi(argument)
			map[string]func(){
				"join":      func() { table.Join(argument) },
				"leave":     func() { table.Leave(argument) },
				"resize":    func() { table.Resize(n) },
				"rebalance": table.Rebalance,
			}[verb]()
			if got := draw(table); got != strings.TrimSpace(want) {
				t.Errorf("%s:%d: %s: got %s", file, i+1, line, got)
			}
		}
	}
}

func counts(owners []*member[int]) map[*member[int]]int {
	owned := map[*member[int]]int{}
	for _, m := range owners {
		owned[m]++
	}
	return owned
}

// fewestMoves is the model: it tries every choice of members for the larger share.
func fewestMoves(table *Table[int]) int {
	count, members, owned := len(table.owners), len(table.members), counts(table.owners)
	best := count
	for larger := range 1 << members {
		total, moves := 0, 0
		for i, m := range table.members {
			share := count/members + larger>>i&1
			total, moves = total+share, moves+max(0, owned[m]-share)
		}
		if total == count {
			best = min(best, moves)
		}
	}
	return best
}

func checkRebalance(t *testing.T, table *Table[int]) {
	t.Helper()
	before, want, moves := slices.Clone(table.owners), fewestMoves(table), 0
	if table.Balanced() != (want == 0) {
		t.Fatalf("Balanced is %v with %d moves to make", table.Balanced(), want)
	}
	table.Rebalance()
	for p, owner := range table.owners {
		if owner != before[p] {
			moves++
		}
	}
	if moves != want || fewestMoves(table) != 0 {
		t.Fatalf("%d moves where %d would do, and %d left to make", moves, want, fewestMoves(table))
	}
}

// checkOwners holds after anything but Rebalance: no live member loses a
// partition, and one that gains an unowned partition was the least loaded.
func checkOwners(t *testing.T, table *Table[int], before []*member[int]) {
	t.Helper()
	owned := counts(table.owners)
	live := func(m *member[int]) bool { return slices.Contains(table.members, m) }
	for p, owner := range table.owners {
		switch {
		case owner == nil && len(table.members) == 0:
		case !live(owner):
			t.Fatalf("partition %d is not with a member", p)
		case p < len(before) && live(before[p]):
			if owner != before[p] {
				t.Fatalf("partition %d moved without a rebalance", p)
			}
		case slices.ContainsFunc(table.members, func(m *member[int]) bool { return owned[m] < owned[owner]-1 }):
			t.Fatalf("partition %d passed over a less loaded member", p)
		}
	}
}

func TestBalanceAndMinimalMovementUnderChurn(t *testing.T) {
	for seed := range uint64(100) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 3))
			table := New[int](1 + r.IntN(24))
			for range 200 {
				before := slices.Clone(table.owners)
				switch roll := r.IntN(12); {
				case roll < 5:
					table.Join(r.IntN(7))
				case roll < 8:
					table.Leave(r.IntN(7))
				case roll < 9:
					table.Resize(1 + r.IntN(24))
				case len(table.members) > 0:
					checkRebalance(t, table)
					continue
				}
				checkOwners(t, table, before)
			}
		})
	}
}

func BenchmarkChurn(b *testing.B) {
	table := New[int](Max)
	for c := range Max {
		table.Join(c)
	}
	for c := 0; b.Loop(); c++ {
		table.Leave(c)
		table.Join(c + Max)
		table.Rebalance()
	}
}
