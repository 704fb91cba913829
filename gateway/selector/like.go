package selector

import (
	"slices"
	"unicode/utf8"
)

const noEscape rune = -1

// pattern is a LIKE pattern as a bit-parallel automaton, which reads each
// character once whatever the pattern. State i is bit i, and means that the
// first i characters of the pattern, leaving out %, have matched.
type pattern struct {
	// last is the state that accepts.
	last int
	// loops has the states that a % follows.
	loops []uint64
	// Each row has the states that one character leads on from. Row 0 serves
	// the characters that the pattern does not name, so it has only those of _.
	rows     [][]uint64
	asciiRow [utf8.RuneSelf]uint16
	otherRow map[rune]uint16
}

// compilePattern fails if an escape is followed by other than %, _ or itself.
func compilePattern(text string, escape rune) (*pattern, bool) {
	words := utf8.RuneCountInString(text)/64 + 1
	p := &pattern{loops: make([]uint64, words), rows: [][]uint64{make([]uint64, words)}, otherRow: map[rune]uint16{}}
	escaped := false
	for _, r := range text {
		word, bit := p.last/64, uint64(1)<<(p.last%64)
		switch {
		case escaped && r != '%' && r != '_' && r != escape:
			return nil, false
		case !escaped && r == escape:
			escaped = true
		case !escaped && r == '%':
			p.loops[word] |= bit
		case !escaped && r == '_':
			for _, row := range p.rows {
				row[word] |= bit
			}
			p.last++
		default:
			p.ownRow(r)[word] |= bit
			p.last++
			escaped = false
		}
	}
	return p, !escaped
}

func (p *pattern) rowOf(r rune) uint16 {
	if r < utf8.RuneSelf {
		return p.asciiRow[r]
	}
	return p.otherRow[r]
}

func (p *pattern) ownRow(r rune) []uint64 {
	if p.rowOf(r) == 0 {
		if r < utf8.RuneSelf {
			p.asciiRow[r] = uint16(len(p.rows))
		} else {
			p.otherRow[r] = uint16(len(p.rows))
		}
		p.rows = append(p.rows, slices.Clone(p.rows[0]))
	}
	return p.rows[p.rowOf(r)]
}

func (p *pattern) match(text string) bool {
	var room [maxBytes/64 + 1]uint64
	states := room[:len(p.loops)]
	states[0] = 1
	word, bit := p.last/64, uint64(1)<<(p.last%64)
	for _, r := range text {
		if states[word]&p.loops[word]&bit != 0 {
			return true
		}
		row := p.rows[p.rowOf(r)]
		var carry, alive uint64
		for i, state := range states {
			moved := state & row[i]
			states[i] = moved<<1 | carry | state&p.loops[i]
			carry = moved >> 63
			alive |= states[i]
		}
		if alive == 0 {
			return false
		}
	}
	return states[word]&bit != 0
}
