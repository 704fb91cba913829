package httpapi_test

import (
	"net/url"
	"strings"
	"testing"
)

func TestQueueSettings(t *testing.T) {
	onBothSpools(t, func(t *testing.T, a api) {
		a.do("GET /v1/queues", "").is(200).has("queues", "[]")
		a.do("PUT /v1/queues/q", "").is(201).has("[name,access,quota,subscriptions,max_redeliveries,stats.depth]", `["q","exclusive",1000000000,[],null,0]`)
		a.do("PUT /v1/queues/q", "\ufeff{\"partitions\": 4, \"quota\": \"1MiB\", \"max_ttl\": 90}\r\n", "Content-Type: application/x-www-form-urlencoded").
			is(200).has("[access,quota,max_ttl,alerts]", `["partitioned",1048576,"90s",{"quota":{"raise":"80%","clear":"60%"}}]`)
		read := a.do("PATCH /v1/queues/q", `{"max_redeliveries": 3, "quota": null}`).is(200).has("[partitions,quota,max_redeliveries]", "[4,1000000000,3]")
		a.do("PUT /v1/queues/q", read.body).is(200).has("@this", read.body)
		a.do("PUT /v1/queues/q", "{}").is(200).has("partitions", "0")

		a.do("PATCH /v1/queues/q", `{"qouta": 1}`).fails(400, "invalid", `"quota"`).has("field", `"qouta"`)
		a.do("PATCH /v1/queues/q", `{"partitions": 1001}`).fails(400, "invalid", "partitions")
		a.do("PATCH /v1/queues/q", `[]`).fails(400, "invalid", "an object")
		a.do("PATCH /v1/queues/q", `quota=1`).fails(400, "invalid", "not valid JSON")
		a.do("PATCH /v1/queues/other", `{}`).fails(404, "not_found", "other")
		a.do("PUT /v1/queues/a%20b", `{}`).fails(400, "invalid", `"a b"`)

		a.do("POST /v1/queues/q/subscriptions", `{"subscriptions": ["a/#", "b", "!a/x"]}`).is(200)
		a.do("DELETE /v1/queues/q/subscriptions", `{"subscriptions": ["b"]}`).is(200).has("subscriptions", `["a/#", "!a/x"]`)
		a.do("POST /v1/queues/q/subscriptions", `{"subscriptions": "c"}`).fails(400, "invalid", "subscriptions: expected a list")
		a.do("POST /v1/queues/q/subscriptions", "").fails(400, "invalid", "subscriptions")
		a.do("GET /v1/route?topic=a/y", "").is(200).has("queues", `["q"]`)
		a.do("GET /v1/route?topic=a/x", "").is(200).has("queues", `[]`)

		a.do("POST /v1/topics/a/y", "").is(200)
		a.do("POST /v1/queues/q/reset-stats", "").is(200).has("stats.[depth,enqueued]", "[1,0]")
		a.do("DELETE /v1/queues/q", "").fails(409, "queue_not_empty", "force")
		a.do("DELETE /v1/queues/q?forse=true", "").fails(400, "invalid", `"force"`)
		a.do("DELETE /v1/queues/q?force=true", "").is(204)
		a.do("GET /v1/queues/q", "").fails(404, "not_found", "q")
	})
}

const threeMessages = `{"topic": "t/1", "payload": "1", "properties": {"n": 1}}
{"topic": "t/2", "payload": "2", "properties": {"n": 2}}
{"topic": "t/3", "payload": "3", "properties": {"n": 3}}`

func TestBrowseAndRemove(t *testing.T) {
	onBothSpools(t, func(t *testing.T, a api) {
		a.do("PUT /v1/queues/q", `{"subscriptions": ["t/+"]}`).is(201)
		first := a.do("POST /v1/publish", threeMessages).is(200).get("results.0.id").Str
		const browse = "GET /v1/queues/q/messages?"
		next := a.do(browse+"limit=2", "").is(200).has("messages.#.payload", `["1","2"]`, "messages.0.receipt", "", "messages.0.partition", "").get("next").Str
		a.do(browse+"after="+next, "").has("messages.#.payload", `["3"]`, "next", "")
		a.do(browse+"after="+first+"&selector="+url.QueryEscape("n < 3"), "").has("messages.#.payload", `["2"]`)
		a.do(browse+"limit=many", "").fails(400, "invalid", "limit")
		a.do(browse+"selector=n+%3C", "").fails(400, "invalid", "selector")

		a.do("DELETE /v1/queues/q/messages/"+first, "").is(204)
		a.do("DELETE /v1/queues/q/messages/"+first, "").fails(404, "not_found", first)
		a.do("POST /v1/queues/q/purge", `{"selector": "n = 2"}`).fails(400, "invalid", "no keys")
		a.do("POST /v1/queues/q/purge", "").is(200).has("purged", "2")
		a.do(browse, "").has("messages", "[]")
	})
}

func TestSettleAndRedrive(t *testing.T) {
	onBothSpools(t, func(t *testing.T, a api) {
		const receive, settle, redrive = "POST /v1/queues/q/receive", "POST /v1/queues/q/settle", "POST /v1/queues/q_dmq/redrive"
		a.do("PUT /v1/queues/q", `{"subscriptions": ["t/+"], "access": "round-robin"}`).is(201)
		a.do(receive, "").is(200).has("messages", "[]")
		a.do("POST /v1/publish", threeMessages).is(200)

		one := a.do(receive, "").is(200).has("messages.#.payload", `["1"]`)
		a.do(settle, `{"ack": [`+one.get("messages.0.id").Raw+`]}`).fails(400, "invalid", "receipt")
		a.do(settle, `{"acks": []}`).fails(400, "invalid", `"ack"`)
		a.do(settle, `{"extend": `+one.receipts()+`}`).is(200).has("stale", "[]")
		a.do(settle, `{"fail": `+one.receipts()+`, "reason": "busy"}`).is(200).has("stale", "[]")
		a.do(settle, `{"ack": `+one.receipts()+`}`).is(200).has("stale", one.receipts())
		a.do("GET /v1/queues/q/messages", "").has("messages.0.[failures,last_error,delivery_count]", `[1,"busy",1]`)

		others := a.do(receive, `{"max": 2, "selector": "n > 1"}`).is(200).has("messages.#", "2")
		one = a.do(receive, `{"wait": "1m", "selector": "n = 1"}`).has("messages.0.[delivery_count,redelivered]", "[2,true]")
		a.do(settle, `{"reject": `+one.receipts()+`, "reason": "bad"}`).is(200)
		a.do(settle, `{"reject": `+others.receipts()+`}`).is(200)
		a.await("/v1/queues/q", "stats.dead", "3")
		dead := a.do("GET /v1/queues/q_dmq/messages?selector=n%3D1", "").has(
			"messages.0.dead", `{"reason": "rejected", "from": "q", "failures": 2, "last_error": "bad"}`,
			"messages.0.properties", `{"n": "1", "sluice-dead-reason": "rejected", "sluice-dead-from": "q"}`)

		a.do("PUT /v1/queues/other", "").is(201)
		a.do(redrive, `{"ids": []}`).fails(400, "invalid", "ids")
		a.do(redrive, `{"ids": `+dead.get("messages.#.id").Raw+`}`).is(200).has("redriven", "1")
		a.do(redrive, `{"selector": "n = 2", "to": "other"}`).is(200).has("redriven", "1")
		a.do(redrive, "").is(200).has("redriven", "1")
		back := a.do(receive, `{"max": 5}`).has("messages.#.[payload,delivery_count,dead]", `[["1",1],["3",1]]`)
		a.do(settle, `{"ack": `+back.receipts()+`}`).is(200).has("stale", "[]")
		a.do("GET /v1/queues", "").has("queues.#.[name,stats.depth]", `[["other",1],["q",0],["q_dmq",0]]`)

		for body, words := range map[string]string{`{"max": 0}`: "max", `{"max": 1.5}`: "whole number", `{"wait": "1h"}`: "wait", `{"consumer": 1}`: "text"} {
			a.do(receive, body).fails(400, "invalid", words)
		}
	})
}

func TestWaitingCallsReturn(t *testing.T) {
	onBothSpools(t, func(t *testing.T, a api) {
		later := func(call, body string) <-chan answer {
			result := make(chan answer, 1)
			go func() { result <- a.do(call, body) }()
			return result
		}
		a.do("PUT /v1/queues/q", "").is(201)
		first := later("POST /v1/queues/q/receive", `{"consumer": "first", "wait": "5m"}`)
		a.await("/v1/queues/q", "stats.consumers", "1")
		second := later("POST /v1/queues/q/receive", `{"consumer": "second", "wait": "5m"}`)
		a.await("/v1/queues/q", "stats.consumers", "2")
		a.do("POST /v1/queues/q/receive", `{"consumer": "third"}`).is(200).has("standby", "true")
		a.do("POST /v1/queues/q/messages", "hello").is(200)
		(<-first).is(200).has("messages.#.payload", `["hello"]`)

		a.do("PUT /v1/queues/full", `{"max_messages": 1, "overflow": "block"}`).is(201)
		a.do("POST /v1/queues/full/messages", "").is(200)
		held := later("POST /v1/queues/full/messages", "")

		a.do("GET /readyz", "").is(200)
		a.stop()
		(<-second).is(200).has("messages", "[]")
		(<-held).fails(429, "quota_exceeded", "full")
		a.do("GET /readyz", "").fails(503, "unavailable", "stopping")
		a.do("GET /healthz", "").is(200)
	})
}

func TestUnknownCallsAreProblems(t *testing.T) {
	a := onEmbedded(t)
	a.do("GET /v2/queues", "").fails(404, "not_found", "/openapi.json")
	a.do("GET //v1/queues", "").fails(404, "not_found", "")
	a.do("BREW /nothing", "").fails(404, "not_found", "")
	for call, allowed := range map[string]string{"POST /v1/queues/q": "GET, PUT, PATCH, DELETE", "GET /v1/topics/a/b": "POST", "BREW /healthz": "GET"} {
		if r := a.do(call, "").fails(405, "method_not_allowed", allowed); !strings.HasPrefix(r.header.Get("Allow"), allowed) {
			t.Errorf("%s: Allow is %q, want %q", call, r.header.Get("Allow"), allowed)
		}
	}
}

func TestOnlyOneOfManyCreatesWins(t *testing.T) {
	a := onEmbedded(t)
	a.addUser("ops", `"admin": true`)
	a = a.as("ops")
	for path, body := range map[string]string{
		"queues": `{}`, "tenants": `{}`, "users": `{"no_password": true}`, "webhooks": `{"verify": "token", "secret": "s"}`,
	} {
		answers := make(chan answer)
		const callers = 8
		for range callers {
			go func() { answers <- a.do("PUT /v1/"+path+"/one", body, "If-None-Match: *") }()
		}
		created := 0
		for range callers {
			if r := <-answers; r.status == 201 {
				created++
			} else {
				r.fails(412, "already_exists", "one exists already")
			}
		}
		if created != 1 {
			t.Errorf("%d calls created one of the %s", created, path)
		}
		a.do("PUT /v1/"+path+"/one", body).is(200)
	}
}
