package commands

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"
)

const (
	progressEvery = 500 * time.Millisecond
	clearLine     = "\r\x1b[K"
)

// showProgress has a terminal show what describe says, and the time taken, until stop is called.
func (s *session) showProgress(describe func(context.Context) string) (stop func()) {
	if !isTerminal(s.errOut) {
		return func() {}
	}
	return rewriteLine(s.ctx, s.errOut, describe)
}

// rewriteLine writes nothing for quick work, and leaves the line empty.
func rewriteLine(ctx context.Context, terminal io.Writer, describe func(context.Context) string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	began := time.Now()
	var writing sync.WaitGroup
	writing.Go(func() {
		for shown := false; ; shown = true {
			select {
			case <-time.After(progressEvery):
				fmt.Fprintf(terminal, "%s%s (%v)", clearLine, escape(describe(ctx)), time.Since(began).Round(time.Second))
			case <-ctx.Done():
				if shown {
					fmt.Fprint(terminal, clearLine)
				}
				return
			}
		}
	})
	return func() {
		cancel()
		writing.Wait()
	}
}

// showEmptying is the progress of work that takes messages out of a queue.
func (s *session) showEmptying(work, queue string) (stop func()) {
	return s.showProgress(func(ctx context.Context) string {
		ctx, cancel := context.WithTimeout(ctx, progressEvery)
		defer cancel()
		info, err := s.api.Queue(ctx, queue)
		if err != nil {
			return work
		}
		return fmt.Sprintf("%s: %s left", work, count(info.Stats.Depth, "message"))
	})
}
