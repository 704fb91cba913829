package httpapi_test

import (
	"slices"
	"strings"
	"testing"
)

func TestUsers(t *testing.T) {
	onBothSpools(t, func(t *testing.T, open api) {
		open.addUser("root", `"admin": true`)
		root, meter := open.as("root"), open.as("m 1%")
		const path = "/v1/users/m%201%25"
		root.addUser("m%201%25", `"publish": ["meters/{user}/#"], "create_queues": ["m.*"]`)
		if r := root.do("GET /v1/users", "").is(200).has("users.#.name", `["m 1%", "root"]`); strings.Contains(r.body, "password") {
			t.Errorf("the list shows a secret: %s", r.body)
		}
		meter.do("GET "+path, "").is(200).has("create_queues", `["m.*"]`)
		meter.do("POST /v1/topics/meters/m%201%25/x", "").is(200)
		meter.do("POST /v1/publish", `{"topic": "meters/m 1%"} {"topic": "meters/m2"}`).has("refused", "1", "results.1.error.status", "403")
		meter.do("PUT /v1/queues/m.1", "").is(201).has("owner", `"m 1%"`)
		for _, call := range []string{
			"POST /v1/topics/meters/m2", "PUT /v1/queues/q", "GET /v1/users", "GET /v1/users/root", "PUT " + path, "PATCH " + path, "DELETE " + path, "GET /v1/status",
		} {
			meter.do(call, "").fails(403, "forbidden", "")
		}
		meter.do("PATCH /v1/queues/m.1", `{"subscriptions": ["#"]}`).fails(403, "forbidden", "subscribe")

		root.do("PATCH "+path, `{"admn": true}`).fails(400, "invalid", `"admin"`)
		root.do("PATCH "+path, `{"publish": []}`).is(200).has("publish", "", "create_queues", `["m.*"]`)
		meter.do("POST /v1/topics/meters/m%201%25/x", "").fails(403, "forbidden", "")

		waiting := make(chan answer)
		go func() { waiting <- meter.do("POST /v1/queues/m.1/receive", `{"wait": "5m"}`) }()
		root.await("/v1/queues/m.1", "stats.consumers", "1")
		root.do("DELETE "+path, "").is(204)
		if r := <-waiting; r.status != 401 && r.status != 403 {
			t.Errorf("a removed user's receive ended with %d %s", r.status, r.body)
		}
		root.do("GET "+path, "").fails(404, "not_found", "")

		if r := meter.do("GET /v1/queues", "").fails(401, "unauthenticated", "wrong"); !strings.HasPrefix(r.header.Get("WWW-Authenticate"), "Basic") {
			t.Error("a 401 has no challenge")
		}
		if r := open.do("GET /v1/queues", "", "X-Requested-With: fetch").is(401); r.header.Get("WWW-Authenticate") != "" {
			t.Error("a script's request would open the browser's login dialog")
		}
		for _, public := range []string{"/healthz", "/readyz", "/openapi.json"} {
			open.do("GET "+public, "").is(200)
		}
	})
}

func TestOpenModeIsLocalOnly(t *testing.T) {
	a := onEmbedded(t)
	for _, header := range []string{"Host: localhost:8080", "Host: LOCALHOST", "Host: [::1]:80", "Host: 127.0.0.2", "Origin: " + a.server.URL} {
		a.do("POST /v1/topics/a", "", header).is(200)
	}
	remote := []string{"Host: sluice.example", "Host: localhost.example", "Host: 192.0.2.1", "X-Forwarded-For: 192.0.2.1", "Forwarded: for=192.0.2.1", "Via: 1.1 proxy"}
	origins := []string{"Origin: https://site.example", "Origin: null", "Origin: http://127.0.0.1:1"}
	for _, header := range slices.Concat(remote, origins) {
		for _, call := range []string{"POST /v1/topics/a", "GET /v1/queues", "GET /openapi.json"} {
			a.do(call, "", header).fails(403, "forbidden", "SLUICE_ADMIN_PASSWORD")
		}
	}

	a.addUser("root", `"admin": true`)
	for _, header := range remote {
		a.as("root").do("POST /v1/topics/a", "", header).is(200)
	}
	for _, header := range append(origins, "Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-site") {
		a.as("root").do("POST /v1/topics/a", "", header).fails(403, "forbidden", "another origin")
	}
	a.as("root").do("POST /v1/topics/a", "", "Origin: https://sluice.example", "Sec-Fetch-Site: same-origin").is(200)
}
