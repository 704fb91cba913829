package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"
)

// timeFiltering types into the overview's filter, and gives the milliseconds until the table is laid out.
const timeFiltering = `(() => {
	const filter = document.querySelector('.toolbar input'), start = performance.now();
	filter.value = 'fleet';
	filter.dispatchEvent(new Event('input'));
	document.body.offsetHeight;
	return performance.now() - start;
})()`

// timeOpening opens the overview, and gives the milliseconds until its rows are laid out.
const timeOpening = `new Promise((resolve) => {
	const start = performance.now();
	new MutationObserver(() => document.querySelector('tbody tr')?.offsetHeight && resolve(performance.now() - start))
		.observe(document.querySelector('main'), { childList: true });
	location.hash = '#/';
})`

// BenchmarkConsole times the overview of 10,000 queues that each hold a message. Run it with -benchtime 10x.
func BenchmarkConsole(b *testing.B) {
	const queues, workers = 10_000, 8
	a := serveForBenchmark(b, embeddedSpool)
	var creating sync.WaitGroup
	var batch strings.Builder
	for worker := range workers {
		creating.Go(func() {
			for i := worker; i < queues; i += workers {
				if _, err := a.try("PUT", fmt.Sprintf("/v1/queues/fleet-%d", i), fmt.Sprintf(`{"subscriptions": ["fleet/%d"]}`, i)); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	for i := range queues {
		fmt.Fprintf(&batch, `{"topic": "fleet/%d"}`, i)
	}
	creating.Wait()
	a.ok("POST", "/v1/publish", batch.String())
	page := openConsole(b, a.base)
	page.see(".toolbar", "10,001 queues")

	sums := map[string]float64{}
	inPage := func(unit, script string) {
		milliseconds, err := evaluate[float64](page, script)
		if err != nil {
			b.Fatal(err)
		}
		sums[unit] += milliseconds
	}
	for b.Loop() {
		page.visit("#/users")
		for _, list := range []string{"queues", "queue-stats"} {
			start := time.Now()
			sums[list+"-MB"] += float64(len(a.ok("GET", "/v1/"+list, "").body)) / 1e6
			sums[list+"-ms"] += time.Since(start).Seconds() * 1000
		}
		inPage("open-ms", timeOpening)
		inPage("filter-ms", timeFiltering)
	}
	for unit, sum := range sums {
		b.ReportMetric(sum/float64(b.N), unit)
	}
}
