package httpapi_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/sluice/sluice/httpapi/console"
)

func TestConsoleFilesNeedNoLoginAndCarryThePolicy(t *testing.T) {
	a := onEmbedded(t)
	a.do("GET /", "", "Host: elsewhere.example").fails(403, "forbidden", "only local requests")
	a.addUser("root", `"admin": true`)
	a.do("GET /console/", "").fails(404, "not_found", "nothing at")
	a.do("POST /", "").fails(405, "method_not_allowed", "GET, HEAD")

	fetch := func(path, tag string) (int, http.Header) {
		request, err := http.NewRequest(http.MethodGet, a.server.URL+path, nil)
		if err != nil {
			t.Fatal(err)
		}
		request.Header.Set("If-None-Match", tag)
		response, err := a.server.Client().Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		return response.StatusCode, response.Header
	}
	for path := range console.Files() {
		status, header := fetch(path, `"old"`)
		policy := header.Get("Content-Security-Policy")
		if status != http.StatusOK || header.Get("Content-Type") == "" || !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s: status %d with %v", path, status, header)
		}
		if status, _ := fetch(path, header.Get("ETag")); status != http.StatusNotModified {
			t.Errorf("%s: status %d for a file that the browser has", path, status)
		}
	}
}

func TestQueueStatsLeaveOutZerosAndOthersQueues(t *testing.T) {
	a := onEmbedded(t)
	a.do("PUT /v1/queues/hidden", "").is(201)
	a.do("PUT /v1/queues/shown", `{"permission": "read-only", "outgoing": false}`).is(201)
	a.do("PUT /v1/queues/unused", `{"permission": "read-only"}`).is(201)
	a.do("POST /v1/queues/shown/messages", "x").is(200)
	a.addUser("ann", `"publish": []`)
	a.as("ann").do("GET /v1/queue-stats", "").is(200).has("queues.#.name", `["shown", "unused"]`,
		"queues.0.stats.depth", "1", "queues.0.stats.dequeued", "", "queues.0.incoming", "true", "queues.0.outgoing", "", "queues.1.stats", "")
}

func TestOpenAPIHasTheDefaultsOfAQueue(t *testing.T) {
	const settings = "components.schemas.Config.properties."
	onEmbedded(t).do("GET /openapi.json", "").has(settings+"access.default", `"exclusive"`, settings+"dedup_window.default", `"10m"`,
		settings+"alerts.default.quota.raise", `"80%"`, settings+"max_ttl.default", `"0s"`, settings+"max_redeliveries.default", "")
}
