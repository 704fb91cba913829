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
	for p, s := range table.seats {
		owner, _ := table.Owner(p)
		if table.Moving(p) {
			owner += ">" + s.next.id
		}
		words = append(words, cmp.Or(owner, "-"))
	}
	if !table.Balanced() {
		words = append(words, "(unbalanced)")
	}
	return strings.Join(words, " ")
}

// Each line of a scenario is "command => owners", where a>b is a handoff.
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
				"complete":  func() { table.Complete(n) },
				"rebalance": func() { table.Rebalance() },
			}[verb]()
			if got := draw(table); got != strings.TrimSpace(want) {
				t.Errorf("%s:%d: %s: got %s", file, i+1, line, got)
			}
		}
	}
}

// fewestMoves is the model: it tries every choice of members for the larger share.
func fewestMoves(table *Table[int]) int {
	count, members := len(table.seats), len(table.members)
	best := count
	for larger := range 1 << members {
		total, moves := 0, 0
		for i, m := range table.members {
			share := count/members + larger>>i&1
			total, moves = total+share, moves+max(0, len(table.Owned(m.id))-share)
		}
		if total == count {
			best = min(best, moves)
		}
	}
	return best
}

func checkRebalance(t *testing.T, table *Table[int]) {
	t.Helper()
	before, wasBalanced, want := slices.Clone(table.seats), table.Balanced(), fewestMoves(table)
	moving := table.Rebalance()
	planned := map[int]int{}
	for p, s := range table.seats {
		planned[cmp.Or(s.next, s.owner).id]++
		if s.owner != before[p].owner || s.next == s.owner || table.Moving(p) != slices.Contains(moving, p) {
			t.Fatalf("partition %d is wrong after a rebalance", p)
		}
		if wasBalanced && s.next != nil && before[p].next == nil {
			t.Fatalf("a balanced table starts to move partition %d", p)
		}
	}
	for _, m := range table.members {
		if extra := planned[m.id] - len(before)/len(table.members); extra < 0 || extra > 1 || !table.Balanced() {
			t.Fatalf("not balanced: %v", planned)
		}
	}
	if len(moving) != want {
		t.Fatalf("%d moves, where %d would do", len(moving), want)
	}
	plan := slices.Clone(table.seats)
	if table.Rebalance(); !slices.Equal(plan, table.seats) {
		t.Fatal("a second rebalance changes the plan")
	}
}

// checkOwners holds after anything but Complete: no live member loses a
// partition, and one that gains an unowned partition was the least loaded.
func checkOwners(t *testing.T, table *Table[int], before []seat[int]) {
	t.Helper()
	table.recount()
	live := func(m *member[int]) bool { return slices.Contains(table.members, m) }
	for p, s := range table.seats {
		switch {
		case s.owner == nil && len(table.members) == 0:
		case !live(s.owner) || s.next != nil && !live(s.next):
			t.Fatalf("partition %d is not with a member", p)
		case p < len(before) && live(before[p].owner):
			if s.owner != before[p].owner {
				t.Fatalf("partition %d moved without a handoff", p)
			}
		case p < len(before) && live(before[p].next):
			if s.owner != before[p].next {
				t.Fatalf("partition %d missed its next owner", p)
			}
		case slices.ContainsFunc(table.members, func(m *member[int]) bool { return m.planned < s.owner.planned-1 }):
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
				before := slices.Clone(table.seats)
				switch roll := r.IntN(20); {
				case roll < 5:
					table.Join(r.IntN(7))
				case roll < 8:
					table.Leave(r.IntN(7))
				case roll < 9:
					table.Resize(1 + r.IntN(24))
				case roll < 12 && len(table.members) > 0:
					checkRebalance(t, table)
				default:
					table.Complete(r.IntN(len(before)))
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
		for _, p := range table.Rebalance() {
			table.Complete(p)
		}
	}
}
