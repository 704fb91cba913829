package main

import (
	"fmt"
	"math"
	"time"

	"github.com/dustin/go-humanize"
)

// figure is a column. A value of 0 leaves its cell empty.
type figure struct {
	heading string
	of      func(sample) float64
	format  func(float64) string
	// relative divides it by that of the table's base row.
	relative bool
}

var (
	perSecond = figure{heading: "a second", of: func(s sample) float64 { return s.Rate }, format: rounded}
	publishes = figure{heading: "publishes a second", of: func(s sample) float64 { return s.Rate / float64(s.Copies) }, format: rounded}
	filling   = figure{heading: "filling", of: func(s sample) float64 { return s.fillRate }, format: rounded}
	share     = perSecond.asShare()

	median     = figure{heading: "median", of: func(s sample) float64 { return float64(s.P50) }, format: microseconds}
	restarting = figure{heading: "ready after a start", of: func(s sample) float64 { return float64(s.took.Microseconds()) }, format: microseconds}
	stalls     = []figure{
		{heading: "takes", of: restarting.of, format: microseconds},
		{heading: "traffic's p99", of: func(s sample) float64 { return float64(s.P99) }, format: microseconds},
		{heading: "slowest", of: func(s sample) float64 { return float64(s.Slowest) }, format: microseconds},
	}

	resident = figure{heading: "resident", of: func(s sample) float64 { return float64(s.resident) }, format: megabytes}
	peak     = figure{heading: "peak memory", of: func(s sample) float64 { return float64(s.peak) }, format: megabytes}

	// processorTime is Sluice's and Redis's, for each delivery.
	processorTime = figure{heading: "CPU each", of: func(s sample) float64 { return each(s.spent.total(), s.Messages*s.Copies) }, format: microseconds}
	timeOfRedis   = figure{heading: "Redis", of: func(s sample) float64 { return each(s.spent.redis, s.Messages) }, format: microseconds}
)

func (f figure) asShare() figure {
	return figure{heading: "share", of: f.of, format: func(v float64) string { return fmt.Sprintf("%.2f", v) }, relative: true}
}

// timeOfNode is a node's processor time for each publish.
func timeOfNode(index int) figure {
	return figure{heading: fmt.Sprintf("CPU each: node %d", index+1), format: microseconds, of: func(s sample) float64 { return each(s.spent.nodes[index], s.Messages) }}
}

func each(spent time.Duration, count int64) float64 {
	return float64(spent.Microseconds()) / float64(count)
}

// rounded keeps three digits.
func rounded(v float64) string {
	if v < 100 {
		return fmt.Sprintf("%.*f", max(1-int(math.Floor(math.Log10(v))), 0), v)
	}
	unit := math.Pow(10, math.Floor(math.Log10(v))-2)
	return humanize.Comma(int64(math.Round(v/unit) * unit))
}

func microseconds(v float64) string {
	switch {
	case v >= 1e6:
		return rounded(v/1e6) + " s"
	case v >= 1e3:
		return rounded(v/1e3) + " ms"
	}
	return rounded(v) + " µs"
}

func megabytes(v float64) string { return rounded(v/1e6) + " MB" }
