package bench

import (
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"

	"github.com/dustin/go-humanize"
)

// Result is one line of the report.
type Result struct {
	Workload string `json:"workload"`
	Depth    int    `json:"depth,omitempty"`
	// Rate is in messages a second, counted at the consumers.
	Rate float64 `json:"rate"`
	// OfPlain is a feature's rate over that of the plain workload.
	OfPlain float64 `json:"of_plain,omitempty"`
	// P50 and P99 are microseconds from publishing to arrival.
	P50 int64 `json:"p50_us,omitempty"`
	P99 int64 `json:"p99_us,omitempty"`
	// Slowest is the longest of those times.
	Slowest int64 `json:"slowest_us,omitempty"`
	// Copies is how many consumers get each message.
	Copies int64 `json:"copies,omitempty"`
	// Messages counts the publishes that the broker accepted.
	Messages  int64 `json:"messages"`
	Refused   int64 `json:"refused"`
	Lost      int64 `json:"lost"`
	Repeated  int64 `json:"repeated"`
	Reordered int64 `json:"reordered"`
}

func (r *Result) compareWith(plain float64) {
	r.OfPlain = math.Round(r.Rate/max(plain, 1)*100) / 100
}

// fault says which promise the broker broke, if any. Repeats break none.
func (r *Result) fault() error {
	switch {
	case r.Lost > 0 || r.Reordered > 0:
		return fmt.Errorf("%s: %d messages were lost, and %d arrived out of order", r.Workload, r.Lost, r.Reordered)
	case r.Messages == 0:
		return errors.New(r.Workload + ": the broker accepted no message")
	}
	return nil
}

// The columns have fixed widths, so that each row can be printed as its workload ends.
const rowFormat = "%-17v %11v %8v %9v %9v %11v %8v %6v %8v %9v\n"

func (r *Result) print(w io.Writer, withHeading bool) {
	if withHeading {
		fmt.Fprintf(w, rowFormat, "WORKLOAD", "PER SECOND", "OF PLAIN", "P50 µs", "P99 µs", "MESSAGES", "REFUSED", "LOST", "REPEATED", "REORDERED")
	}
	ofPlain, p50, p99 := "-", "-", "-"
	if r.OfPlain > 0 {
		ofPlain = strconv.FormatFloat(r.OfPlain, 'f', 2, 64)
	}
	if r.P99 > 0 {
		p50, p99 = humanize.Comma(r.P50), humanize.Comma(r.P99)
	}
	fmt.Fprintf(w, rowFormat, r.Workload, humanize.Commaf(r.Rate), ofPlain, p50, p99, humanize.Comma(r.Messages), r.Refused, r.Lost, r.Repeated, r.Reordered)
}
