package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// sheet is a table with its samples.
type sheet struct {
	table
	contenders []contender
	samples    map[cell][]sample
}

type cell struct {
	row       int
	contender string
}

// median is 0 if every run failed.
func (s *sheet) median(at cell, of func(sample) float64) float64 {
	var values []float64
	for _, run := range s.samples[at] {
		values = append(values, of(run))
	}
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}

// report prints Markdown.
func (o *options) report(s *sheet) error {
	if len(s.samples) == 0 {
		return nil
	}
	fmt.Printf("\n### %s: %s\n", s.name, s.about)
	defer s.printFaults()
	if s.figures != nil {
		printRows(s.rows())
		return nil
	}
	printRows(s.contest())
	printRows(s.ratios())
	if o.chart == "" {
		return nil
	}
	return os.WriteFile(o.chart, s.chart(), 0o644)
}

// printRows takes the first as the heading, and prints nothing if they have only labels.
func printRows(rows [][]string) {
	if len(rows[0]) == 1 {
		return
	}
	fmt.Println()
	for i, row := range rows {
		fmt.Println("| " + strings.Join(row, " | ") + " |")
		if i == 0 {
			fmt.Println("|" + strings.Repeat("---|", len(row)))
		}
	}
}

// labels starts the rows.
func (s *sheet) labels(heading string) [][]string {
	rows := [][]string{{heading}}
	for _, t := range s.trials {
		rows = append(rows, []string{t.label})
	}
	return rows
}

func (s *sheet) rows() [][]string {
	rows := s.labels("")
	for _, c := range s.contenders {
		for i, f := range s.figures {
			heading := f.heading
			if i == 0 {
				heading = c.title + ": " + heading
			}
			rows[0] = append(rows[0], heading)
			base := 0
			for row, t := range s.trials {
				if t.rebase {
					base = row
				}
				value, text := s.median(cell{row, c.name}, f.of), ""
				if f.relative {
					value /= s.median(cell{base, c.name}, f.of)
				}
				if value > 0 {
					text = f.format(value)
				}
				rows[row+1] = append(rows[row+1], text)
			}
		}
	}
	return rows
}

// score is a core workload's figure on a contender. Its speed is higher for the better one.
func (s *sheet) score(row int, c contender) (value, speed float64, text string) {
	f := perSecond
	if s.timesLatency(row) {
		f = median
	}
	value = s.median(cell{row, c.name}, f.of)
	switch {
	case value == 0:
		return 0, 0, "failed"
	case s.timesLatency(row):
		return value, 1 / value, f.format(value)
	}
	return value, value, f.format(value)
}

func (s *sheet) timesLatency(row int) bool { return s.trials[row].label == "`latency`" }

// contest has the best of each row in bold.
func (s *sheet) contest() [][]string {
	rows, syncs := s.labels("workload"), []string{"on disk before the ack"}
	for _, c := range s.contenders {
		rows[0], syncs = append(rows[0], c.title), append(syncs, map[bool]string{true: "yes", false: "no"}[c.syncs])
	}
	for row := range s.trials {
		best, fastest := 0, 0.0
		for i, c := range s.contenders {
			_, speed, text := s.score(row, c)
			if speed > fastest {
				best, fastest = i, speed
			}
			rows[row+1] = append(rows[row+1], text)
		}
		rows[row+1][best+1] = "**" + rows[row+1][best+1] + "**"
	}
	return slices.Insert(rows, 1, syncs)
}

// ratios says how many times as fast as each peer Sluice is.
func (s *sheet) ratios() [][]string {
	ours := table{entrants: spools}.admit(s.contenders)
	var names []string
	for _, c := range ours {
		names = append(names, c.name)
	}
	rows := s.labels("times as fast, " + strings.Join(names, " / "))
	for _, peer := range s.contenders[len(ours):] {
		rows[0] = append(rows[0], peer.title)
		for row := range s.trials {
			var ratios []string
			_, theirs, _ := s.score(row, peer)
			for _, c := range ours {
				_, speed, _ := s.score(row, c)
				ratios = append(ratios, fmt.Sprintf("%.2f", speed/theirs))
			}
			rows[row+1] = append(rows[row+1], strings.Join(ratios, " / "))
		}
	}
	return rows
}

func (s *sheet) printFaults() {
	for row, t := range s.trials {
		for _, c := range s.contenders {
			for _, r := range s.samples[cell{row, c.name}] {
				if r.Refused+r.Lost+r.Repeated+r.Reordered > 0 {
					fmt.Printf("\nIn a run of %s, %s refused %d, lost %d, repeated %d and reordered %d.\n", t.label, c.title, r.Refused, r.Lost, r.Repeated, r.Reordered)
				}
			}
		}
	}
}
