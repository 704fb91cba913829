package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"

	"github.com/sluice/sluice/cmd/sluice/bench"
)

// report gathers the runs of each workload on each broker.
type report struct {
	workloads []string
	rows      []*row
}

type row struct {
	workload, broker string
	sluice           bool
	runs             []bench.Result
	memory           int64
}

func (r *report) find(workload, broker string) *row {
	i := slices.IndexFunc(r.rows, func(w *row) bool { return w.workload == workload && w.broker == broker })
	if i < 0 {
		return nil
	}
	return r.rows[i]
}

func (r *report) add(b *broker, result bench.Result) {
	if !slices.Contains(r.workloads, result.Workload) {
		r.workloads = append(r.workloads, result.Workload)
	}
	w := r.find(result.Workload, b.name)
	if w == nil {
		w = &row{workload: result.Workload, broker: b.name, sluice: b.sluice}
		r.rows = append(r.rows, w)
	}
	w.runs, w.memory = append(w.runs, result), max(w.memory, b.peakMemory())
}

func (w *row) median(of func(bench.Result) float64) float64 {
	var values []float64
	for _, run := range w.runs {
		values = append(values, of(run))
	}
	slices.Sort(values)
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}

func (w *row) rate() float64 { return w.median(func(r bench.Result) float64 { return r.Rate }) }

// ratios compares one of Sluice's rows with its plain workload and with each peer.
func (r *report) ratios(w *row) (ratios []string) {
	if ofPlain := w.median(func(r bench.Result) float64 { return r.OfPlain }); ofPlain > 0 {
		ratios = append(ratios, fmt.Sprintf("%.2fx plain", ofPlain))
	}
	for _, peer := range r.rows {
		if w.sluice && !peer.sluice && peer.workload == w.workload {
			ratios = append(ratios, fmt.Sprintf("%.2fx %s", w.rate()/peer.rate(), peer.broker))
		}
	}
	return ratios
}

func (r *report) print(to io.Writer) error {
	table := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "WORKLOAD\tBROKER\tPER SECOND\tP50 µs\tPEAK MEMORY\tLOST\tREPEATED\tREORDERED\tRATE AGAINST")
	slices.SortStableFunc(r.rows, func(a, b *row) int {
		return slices.Index(r.workloads, a.workload) - slices.Index(r.workloads, b.workload)
	})
	for _, w := range r.rows {
		var lost, repeated, reordered int64
		for _, run := range w.runs {
			lost, repeated, reordered = lost+run.Lost, repeated+run.Repeated, reordered+run.Reordered
		}
		p50 := w.median(func(r bench.Result) float64 { return float64(r.P50) })
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%d\t%d\t%d\t%s\n", w.workload, w.broker, humanize.Comma(int64(w.rate())),
			humanize.Comma(int64(p50)), humanize.Bytes(uint64(w.memory)), lost, repeated, reordered, strings.Join(r.ratios(w), ", "))
	}
	return table.Flush()
}
