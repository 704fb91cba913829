package observability

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func TestAnAuditLinePassesAnyLevelWhileLogsAreExported(t *testing.T) {
	batches := make(chan string, 2)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		batch, _ := io.ReadAll(r.Body)
		batches <- string(batch)
	}))
	defer collector.Close()
	t.Setenv("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", collector.URL)
	var local strings.Builder
	telemetry, err := Start(t.Context(), Options{Log: NewLogHandler(&local, LogText, slog.LevelError)})
	if err != nil {
		t.Fatal(err)
	}
	defer telemetry.Close()
	telemetry.Log.Info("unwanted")
	if err := telemetry.Log.Handler().Handle(t.Context(), slog.NewRecord(time.Now(), slog.LevelInfo, "audit", 0)); err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(local.String(), "audit") || strings.Contains(local.String(), "unwanted") {
		t.Fatalf("the log has %q", local.String())
	}
	if batch := <-batches; !strings.Contains(batch, "audit") || strings.Contains(batch, "unwanted") {
		t.Errorf("the collector got %q", batch)
	}
}
