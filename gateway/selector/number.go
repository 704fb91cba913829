package selector

import (
	"cmp"
	"math"
	"math/bits"
	"strconv"
	"strings"
)

// number is a float or an exact whole number. Keeping the sign apart makes
// room for both signed and unsigned 64-bit numbers.
type number struct {
	// magnitude holds the bits of a float64 if inexact is set.
	magnitude         uint64
	negative, inexact bool
}

func whole(magnitude uint64, negative bool) number {
	return number{magnitude: magnitude, negative: negative && magnitude != 0}
}

func approximate(f float64) number {
	return number{magnitude: math.Float64bits(math.Abs(f)), negative: f < 0, inexact: true}
}

func (n number) float() float64 {
	f := float64(n.magnitude)
	if n.inexact {
		f = math.Float64frombits(n.magnitude)
	}
	if n.negative {
		return -f
	}
	return f
}

func (n number) negated() number {
	n.negative = !n.negative && n.magnitude != 0
	return n
}

func cutSign(text string) (rest string, negative bool) {
	if text != "" && (text[0] == '-' || text[0] == '+') {
		return text[1:], text[0] == '-'
	}
	return text, false
}

// cutDigits reads the leading digits. fits is false if n has overflowed.
func cutDigits(text string) (n uint64, fits bool, count int, rest string) {
	fits = true
	for ; count < len(text) && isDigit(text[count]); count++ {
		high, low := bits.Mul64(n, 10)
		var carry uint64
		n, carry = bits.Add64(low, uint64(text[count]-'0'), 0)
		fits = fits && high|carry == 0
	}
	return n, fits, count, text[count:]
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// readNumber reads a decimal number below 1e308. It checks the text itself,
// because strconv allocates its errors and takes words such as "inf".
func readNumber(text string) (number, bool) {
	const maxDigits = 308
	text = strings.TrimSpace(text)
	rest, negative := cutSign(text)
	n, fits, digits, rest := cutDigits(rest)
	if rest == "" && fits {
		return whole(n, negative), digits > 0
	}
	decimals, size := 0, digits
	if after, ok := strings.CutPrefix(rest, "."); ok {
		_, _, decimals, rest = cutDigits(after)
	}
	if rest != "" && (rest[0] == 'e' || rest[0] == 'E') {
		after, small := cutSign(rest[1:])
		exponent, fits, count, after := cutDigits(after)
		if count == 0 || !fits {
			return number{}, false
		}
		if rest = after; !small {
			size += int(min(exponent, maxDigits+1))
		}
	}
	if rest != "" || digits+decimals == 0 || size > maxDigits {
		return number{}, false
	}
	f, err := strconv.ParseFloat(text, 64)
	return approximate(f), err == nil
}

func (n number) compare(other number) int {
	switch {
	case n.negative != other.negative && n.negative:
		return -1
	case n.negative != other.negative:
		return 1
	case n.negative:
		return other.negated().compare(n.negated())
	case n.inexact == other.inexact: // The bits of positive floats sort as the floats do.
		return cmp.Compare(n.magnitude, other.magnitude)
	case n.inexact:
		return -other.compare(n)
	case other.float() >= 1<<64:
		return -1
	}
	units, fraction := math.Modf(other.float())
	return cmp.Or(cmp.Compare(n.magnitude, uint64(units)), cmp.Compare(0, fraction))
}

// calculate is exact for whole numbers while the result fits. It fails if there
// is no finite result.
func calculate(op operator, a, b number) (number, bool) {
	if op == opSubtract {
		op, b = opAdd, b.negated()
	}
	var exact, overflow uint64
	var f float64
	negative := a.negative != b.negative
	switch {
	case op == opMultiply:
		overflow, exact = bits.Mul64(a.magnitude, b.magnitude)
		f = a.float() * b.float()
	case op == opDivide && b.magnitude == 0:
		return number{}, false
	case op == opDivide:
		exact, f = a.magnitude/b.magnitude, a.float()/b.float()
	case a.negative == b.negative:
		exact, overflow = bits.Add64(a.magnitude, b.magnitude, 0)
		f, negative = a.float()+b.float(), a.negative
	default:
		exact = max(a.magnitude, b.magnitude) - min(a.magnitude, b.magnitude)
		f, negative = a.float()+b.float(), a.negative == (a.magnitude > b.magnitude)
	}
	if a.inexact || b.inexact || overflow != 0 {
		return approximate(f), !math.IsInf(f, 0)
	}
	return whole(exact, negative), true
}
