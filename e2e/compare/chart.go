package main

import (
	"bytes"
	"fmt"
	"html"
	"strings"
)

// The chart has a background of its own, so it reads on a page whose theme is not the system's.
const chartStyle = `<style>
svg { --paper: #fff; --ink: #1f2328; --ours: #0969da; --theirs: #6e7781; font: 13px system-ui, sans-serif }
@media (prefers-color-scheme: dark) { svg { --paper: #0d1117; --ink: #e6edf3; --ours: #4493f8; --theirs: #9198a1 } }
text { fill: var(--ink) } .name { text-anchor: end } .title { font-weight: 600 }
.paper { fill: var(--paper) } .ours { color: var(--ours) } .theirs { color: var(--theirs) }
.synced { fill: currentColor; stroke: currentColor } .unsynced { fill: none; stroke: currentColor }
</style>`

const (
	panelWidth, nameWidth, longestBar = 430, 135, 210
	lineHeight, margin                = 20, 16
)

// chart draws the core table: a panel of bars for each workload, in two columns, and then the key.
func (s *sheet) chart() []byte {
	var svg bytes.Buffer
	panelHeight := (max(len(s.contenders), 4) + 2) * lineHeight
	width, height := 2*panelWidth+margin, (len(s.trials)/2+1)*panelHeight+margin
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img">`+"\n", width, height)
	fmt.Fprintf(&svg, "<title>Sluice beside other brokers</title>\n%s\n"+`<rect class="paper" width="100%%" height="100%%" rx="8"/>`+"\n", chartStyle)
	for panel := range len(s.trials) + 1 {
		fmt.Fprintf(&svg, `<g transform="translate(%d %d)">`+"\n", margin+panel%2*panelWidth, margin+lineHeight/2+panel/2*panelHeight)
		if panel < len(s.trials) {
			s.drawPanel(&svg, panel)
		} else {
			drawKey(&svg)
		}
		svg.WriteString("</g>\n")
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}

func (s *sheet) drawPanel(svg *bytes.Buffer, row int) {
	unit := "messages a second"
	if s.timesLatency(row) {
		unit = "median, shorter is better"
	}
	fmt.Fprintf(svg, `<text><tspan class="title">%s</tspan>: %s</text>`+"\n", strings.Trim(s.trials[row].label, "`"), unit)
	longest := 1.0
	for _, c := range s.contenders {
		value, _, _ := s.score(row, c)
		longest = max(longest, value)
	}
	for i, c := range s.contenders {
		value, _, text := s.score(row, c)
		fmt.Fprintf(svg, `<text class="name" x="%d" y="%d">%s</text>`, nameWidth-8, (i+1)*lineHeight, html.EscapeString(c.title))
		drawBar(svg, i+1, value/longest*longestBar, c, text)
	}
}

func drawKey(svg *bytes.Buffer) {
	drawBar(svg, 2, 24, contender{sluice: true, syncs: true}, "Sluice: on disk before the ack")
	drawBar(svg, 3, 24, contender{syncs: true}, "another broker: on disk before the ack")
	drawBar(svg, 4, 24, contender{}, "another broker: acks without a sync")
}

func drawBar(svg *bytes.Buffer, line int, length float64, c contender, text string) {
	whose, how := "theirs", "unsynced"
	if c.sluice {
		whose = "ours"
	}
	if c.syncs {
		how = "synced"
	}
	y := line * lineHeight
	fmt.Fprintf(svg, `<rect class="%s %s" x="%d" y="%d" width="%.1f" height="12"/><text x="%.1f" y="%d">%s</text>`+"\n",
		whose, how, nameWidth, y-11, length, nameWidth+length+6, y, text)
}
