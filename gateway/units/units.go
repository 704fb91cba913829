// Package units reads and writes sizes and durations as users type them.
package units

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/xhit/go-str2duration/v2"
)

// Size is a number of bytes. It reads from a number or from text such as
// "500MB" or "1GiB", and is a number in JSON.
type Size int64

// ParseSize reads a size.
func ParseSize(text string) (Size, error) {
	n, err := humanize.ParseBytes(strings.TrimSpace(text))
	// humanize drops commas, which would read the decimal "1,5GB" as 15GB.
	if err != nil || n > math.MaxInt64 || strings.Contains(text, ",") {
		return 0, fmt.Errorf("%q is not a size: give a number of bytes, or text such as 500MB or 1GiB", text)
	}
	return Size(n), nil
}

func (s Size) String() string {
	format := humanize.Bytes
	if s%1024 == 0 && s%1000 != 0 {
		format = humanize.IBytes
	}
	return format(uint64(max(s, 0)))
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Size) UnmarshalText(text []byte) (err error) {
	*s, err = ParseSize(string(text))
	return err
}

// UnmarshalJSON reads a number or text; null is zero.
func (s *Size) UnmarshalJSON(data []byte) error { return s.UnmarshalText(scalar(data)) }

// Duration is a span of time. It reads from a number of seconds or from text
// such as "30s" or "7d", and is text in JSON.
type Duration time.Duration

// maxDuration keeps a time plus a few durations inside 64 bits of nanoseconds.
const maxDuration = 50 * 365 * 24 * time.Hour

// ParseDuration reads a duration, which may not be negative.
func ParseDuration(text string) (Duration, error) {
	clean := strings.ToLower(strings.ReplaceAll(text, " ", ""))
	if seconds, err := strconv.ParseFloat(clean, 64); err == nil {
		clean = strconv.FormatFloat(seconds, 'f', -1, 64) + "s"
	}
	d, err := str2duration.ParseDuration(clean)
	if err != nil || d < 0 || d > maxDuration {
		return 0, fmt.Errorf("%q is not a duration from 0 to 50 years: give a number of seconds, or text such as 30s or 7d", text)
	}
	return Duration(d), nil
}

// Std converts to the standard type.
func (d Duration) Std() time.Duration { return time.Duration(d) }

func (d Duration) String() string {
	const day = 24 * time.Hour
	for _, unit := range []struct {
		span   time.Duration
		suffix string
	}{{day, "d"}, {time.Hour, "h"}, {time.Minute, "m"}, {time.Second, "s"}} {
		if d > 0 && d.Std()%unit.span == 0 {
			return strconv.FormatInt(int64(d.Std()/unit.span), 10) + unit.suffix
		}
	}
	return d.Std().String()
}

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDuration(string(text))
	return err
}

// UnmarshalJSON reads a number or text; null is zero.
func (d *Duration) UnmarshalJSON(data []byte) error { return d.UnmarshalText(scalar(data)) }

// scalar gives the text of a JSON string or number, and "0" for null and "none".
func scalar(data []byte) []byte {
	var text string
	if json.Unmarshal(data, &text) != nil {
		return data
	}
	if text == "" || strings.EqualFold(text, "none") {
		return []byte("0")
	}
	return []byte(text)
}
