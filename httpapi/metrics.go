package httpapi

import (
	"compress/gzip"
	"strings"

	"github.com/sluice/sluice/observability"
)

func (c call) metrics() error {
	scrape, err := c.caller.Metrics()
	if err != nil {
		return err
	}
	header := c.w.Header()
	header.Set("Content-Type", observability.PrometheusType)
	header.Set("Vary", "Accept-Encoding")
	// Writing fails only if the client has gone, and then nobody is left to tell.
	if !strings.Contains(c.r.Header.Get("Accept-Encoding"), "gzip") {
		_ = scrape.Write(c.w)
		return nil
	}
	header.Set("Content-Encoding", "gzip")
	packed, _ := gzip.NewWriterLevel(c.w, gzip.BestSpeed) // Only a bad level fails.
	defer packed.Close()
	_ = scrape.Write(packed)
	return nil
}
