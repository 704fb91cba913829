package commands

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/sluice/sluice/httpapi/wire"
)

const (
	linesPerBatch = 2000
	// linesBuffer is how much input is read at a time, and so about the most in a batch.
	linesBuffer = 1 << 20
)

// linePublisher publishes each line of its input, in batches.
type linePublisher struct {
	*session
	template wire.Message
	input    io.Reader

	batch []wire.Message
	// numbers holds the line number of each message in batch.
	numbers []int
	totals  struct {
		Published  int `json:"published"`
		Duplicates int `json:"duplicates"`
		Unrouted   int `json:"unrouted"`
	}
	err error
}

func (p *linePublisher) run() error {
	lines := bufio.NewScanner(p)
	lines.Buffer(make([]byte, linesBuffer), maxPayload)
	for number := 1; lines.Scan() && lines.Err() == nil && p.err == nil; number++ {
		p.add(number, lines.Bytes())
	}
	p.send()
	p.progress("")
	err := cmp.Or(p.err, lines.Err())
	if errors.Is(err, bufio.ErrTooLong) {
		err = errHugePayload
	}
	if err != nil && p.totals.Published > 0 {
		return fmt.Errorf("stopped after publishing %s: %w", count(p.totals.Published, "message"), err)
	}
	return p.show(p.totals, err, func() {
		p.say("Published %s.", count(p.totals.Published, "message"))
		if p.totals.Duplicates > 0 {
			p.say("%d of them had been stored before.", p.totals.Duplicates)
		}
		if p.totals.Unrouted > 0 {
			p.say("No queue took %d of them.", p.totals.Unrouted)
		}
	})
}

// Read sends what has gathered before it waits for more, so that a slow source's lines leave at once.
func (p *linePublisher) Read(buffer []byte) (int, error) {
	if p.send(); p.err != nil {
		return 0, p.err
	}
	return p.input.Read(buffer)
}

func (p *linePublisher) add(number int, line []byte) {
	if number == 1 {
		line = wire.TrimBOM(line)
	}
	if len(bytes.TrimSpace(line)) == 0 {
		return
	}
	m := p.template
	if m.PayloadBase64 = bytes.Clone(line); m.IdempotencyKey != "" {
		m.IdempotencyKey += ":" + strconv.Itoa(number)
	}
	if p.batch, p.numbers = append(p.batch, m), append(p.numbers, number); len(p.batch) == linesPerBatch {
		p.send()
	}
}

func (p *linePublisher) send() {
	if len(p.batch) == 0 || p.err != nil {
		return
	}
	var answer wire.BatchResults
	answer, p.err = p.api.Publish(p.ctx, p.batch)
	for i, result := range answer.Results {
		switch {
		case result.Error != nil:
			if p.err == nil {
				p.err = fmt.Errorf("line %d was refused (%d in all, up to line %d): %w",
					p.numbers[i], answer.Refused, p.numbers[len(p.numbers)-1], result.Error.Err())
			}
			continue
		case result.Duplicate:
			p.totals.Duplicates++
		case len(result.Queues) == 0:
			p.totals.Unrouted++
		}
		p.totals.Published++
	}
	p.batch, p.numbers = p.batch[:0], p.numbers[:0]
	p.progress(count(p.totals.Published, "message") + " so far")
}

// progress rewrites one line of a terminal that nobody is typing in.
func (p *linePublisher) progress(text string) {
	if isTerminal(p.errOut) && !isTerminal(p.input) {
		fmt.Fprint(p.errOut, clearLine, text)
	}
}
