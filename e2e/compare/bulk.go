package main

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/dustin/go-humanize"
)

// bulk is the calls on a whole backlog.
func (o *options) bulk(depth int) []trial {
	const first, second = "/v1/queues/bench-bulk", "/v1/queues/bench-bulk-2"
	call := func(method, path, body string) runner {
		return o.besideTraffic(func(ctx context.Context, b *broker) error {
			return b.call(ctx, adminName, method, path, []byte(body), nil)
		})
	}
	fill := func(ctx context.Context, b *broker) error {
		for _, path := range []string{first, second} {
			if err := b.call(ctx, adminName, http.MethodPut, path, []byte(`{"quota": "1TB"}`), nil); err != nil {
				return err
			}
		}
		lines := batchOf(slices.Repeat([]string{"$queue/bench-bulk/t"}, batchSize))
		for range depth / batchSize {
			if err := b.publishBatch(ctx, adminName, lines); err != nil {
				return err
			}
		}
		return nil
	}
	return []trial{
		{label: fmt.Sprintf("publish %s over HTTP, %d at a time", humanize.Comma(int64(depth)), batchSize), run: o.besideTraffic(fill)},
		{label: "browse 1,000", run: call(http.MethodGet, first+"/messages?limit=1000", "")},
		{label: "browse with a selector that matches nothing", run: call(http.MethodGet, first+"/messages?selector="+url.QueryEscape("absent = 1"), "")},
		{label: "back up", run: call(http.MethodGet, "/v1/backup", "")},
		{label: "redrive all to another queue", run: call(http.MethodPost, first+"/redrive", `{"to": "bench-bulk-2"}`)},
		{label: "purge them", run: call(http.MethodPost, second+"/purge", "")},
		{label: "publish them again", run: o.besideTraffic(fill)},
		{label: "delete their queue", run: call(http.MethodDelete, first+"?force=true", "")},
	}
}
