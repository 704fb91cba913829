package selector

import (
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind uint8

const (
	tokenEnd tokenKind = iota
	// tokenSymbol is punctuation or a keyword, in upper case.
	tokenSymbol
	tokenName
	tokenString
	tokenNumber
)

type token struct {
	kind tokenKind
	// text is without its quotes.
	text    string
	at, end int
}

var keywords = []string{"AND", "OR", "NOT", "BETWEEN", "IN", "LIKE", "ESCAPE", "IS", "NULL", "TRUE", "FALSE"}

// scan splits the text into tokens, and refuses deep nesting before the parser meets it.
func (p *parser) scan() {
	depth := 0
	for at := 0; p.err == nil; {
		at = len(p.text) - len(strings.TrimLeftFunc(p.text[at:], unicode.IsSpace))
		if at == len(p.text) {
			break
		}
		t := p.scanToken(at)
		if t.is("(") {
			depth++
		} else if t.is(")") {
			depth--
		}
		if depth > maxNesting {
			p.fail(at, "parentheses may nest only %d deep", maxNesting)
		}
		p.tokens, at = append(p.tokens, t), t.end
	}
}

func (t token) is(symbol string) bool { return t.kind == tokenSymbol && t.text == symbol }

func inName(r rune) bool {
	return unicode.In(r, unicode.Letter, unicode.Digit, unicode.Mark) || r == '_' || r == '$' || r == '.'
}

// nameEnd returns where the run of a name's characters from at ends.
func (p *parser) nameEnd(at int) int {
	return len(p.text) - len(strings.TrimLeftFunc(p.text[at:], inName))
}

func (p *parser) scanToken(at int) token {
	rest := p.text[at:]
	first, width := utf8.DecodeRuneInString(rest)
	switch {
	case first == '\'':
		return p.scanQuoted(at, tokenString)
	case first == '"':
		return p.scanQuoted(at, tokenName)
	case isDigit(rest[0]) || first == '.':
		end := p.nameEnd(at)
		exponent := strings.ContainsAny(p.text[end-1:end], "eE") && !strings.ContainsAny(p.text[at:end], "xX")
		if exponent && end < len(p.text) && (p.text[end] == '-' || p.text[end] == '+') {
			end = p.nameEnd(end + 1)
		}
		return token{tokenNumber, p.text[at:end], at, end}
	case inName(first):
		end := p.nameEnd(at)
		if word := strings.ToUpper(p.text[at:end]); len(word) == end-at && slices.Contains(keywords, word) {
			return token{tokenSymbol, word, at, end}
		}
		return token{tokenName, p.text[at:end], at, end}
	case len(rest) > 1 && relations[rest[:2]] != 0:
		width = 2
	}
	return token{tokenSymbol, rest[:width], at, at + width}
}

// scanQuoted reads up to the closing quote. A doubled quote stands for itself.
func (p *parser) scanQuoted(at int, kind tokenKind) token {
	quote := p.text[at : at+1]
	for end := at + 1; ; end++ {
		i := strings.Index(p.text[end:], quote)
		if i < 0 {
			p.fail(at, "expected a closing %s for this one", quote)
			return token{}
		}
		if end += i + 1; !strings.HasPrefix(p.text[end:], quote) {
			return token{kind, strings.ReplaceAll(p.text[at+1:end-1], quote+quote, quote), at, end}
		}
	}
}

// readLiteral reads a number as Java writes it: also 0x1F, 57L and 1.5f.
func readLiteral(text string) (number, bool) {
	text = strings.ToLower(text)
	if digits, ok := strings.CutPrefix(text, "0x"); ok {
		n, err := strconv.ParseUint(strings.TrimSuffix(digits, "l"), 16, 64)
		return whole(n, false), err == nil
	}
	switch last := len(text) - 1; text[last] {
	case 'l':
		n, ok := readNumber(text[:last])
		return n, ok && !n.inexact
	case 'f', 'd':
		n, ok := readNumber(text[:last])
		return approximate(n.float()), ok
	}
	return readNumber(text)
}
