package commands

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyLongWorkShowsProgress(t *testing.T) {
	for took, want := range map[time.Duration]string{
		progressEvery / 2:     "",
		progressEvery * 5 / 2: strings.Repeat(clearLine+`a\x1bb (1s)`, 2) + clearLine,
	} {
		synctest.Test(t, func(t *testing.T) {
			var terminal strings.Builder
			stop := rewriteLine(t.Context(), &terminal, func(context.Context) string { return "a\x1bb" })
			time.Sleep(took)
			stop()
			if terminal.String() != want {
				t.Errorf("work of %v showed %q, want %q", took, terminal.String(), want)
			}
		})
	}
}
