package units

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Share is a part of a whole, in hundredths of a percent. It reads from "80%" or 80.
type Share int64

// Percent makes a share.
func Percent(percent int64) Share { return Share(percent * 100) }

// ShareOf returns part's share of whole, rounded down.
func ShareOf(part, whole int64) Share {
	return Share(float64(part) * float64(Percent(100)) / float64(max(whole, 1)))
}

func (s Share) String() string { return strconv.FormatFloat(float64(s)/100, 'f', -1, 64) + "%" }

// MarshalText implements [encoding.TextMarshaler].
func (s Share) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Share) UnmarshalText(text []byte) error {
	number, marked := strings.CutSuffix(strings.TrimSpace(string(text)), "%")
	percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	// A bare 0.8 could mean 80% or 0.8%.
	if ambiguous := !marked && percent > 0 && percent < 1; err != nil || ambiguous || math.IsNaN(percent) || percent < 0 || percent > 100 {
		return fmt.Errorf("%q is not a percentage such as 80%%", text)
	}
	*s = Share(math.Round(percent * 100))
	return nil
}

// UnmarshalJSON reads a number or text.
func (s *Share) UnmarshalJSON(data []byte) error { return s.UnmarshalText(scalar(data)) }
