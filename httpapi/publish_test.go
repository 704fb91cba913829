package httpapi_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"
)

func TestHeadersReachTheConsumer(t *testing.T) {
	onBothSpools(t, func(t *testing.T, a api) {
		a.do("PUT /v1/queues/q", `{"subscriptions": ["a/#"], "partitions": 1}`).is(201)
		const trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
		headers := []string{
			"Content-Type: text/plain", "Sluice-Partition-Key: k", "Sluice-Priority: 0", "Sluice-TTL: 1h", "Idempotency-Key: once",
			"Sluice-Property-Region: eu", "Sluice-Property-Tag: x", "Sluice-Property-Tag: y", "Sluice-Property-Sluice-Id: forged",
			"Sluice-Response-Topic: replies/1", "Sluice-Correlation-Data: 42", "traceparent: " + trace, "tracestate: \xff",
		}
		id := a.do("POST /v1/topics/a/b", "héllo\n", headers...).is(200).has("queues", `["q"]`, "duplicate", "false").get("id").Raw
		a.do("POST /v1/topics/a/b", "again", headers...).is(200).has("id", id, "duplicate", "true")
		a.do("POST /v1/topics/a/binary", "\xff\x00").is(200)
		a.do("POST /v1/topics/a/empty", "").is(200)
		a.do("POST /v1/topics/a/later", "", "Sluice-Delay: 3600").is(200)
		a.do("POST /v1/topics/nowhere", "x").is(200).has("queues", "[]")

		got := a.do("POST /v1/queues/q/receive", `{"max": 10, "consumer": "c", "wait": 30}`).is(200).has(
			"messages.#", "3", "standby", "false", "messages.0.id", id, "messages.0.payload", `"héllo\n"`,
			"messages.0.[topic,content_type,key,partition,priority,response_topic,correlation_data,delivery_count,redelivered]",
			`["a/b","text/plain","k",0,0,"replies/1","42",1,false]`,
			"messages.0.properties", `{"region": "eu", "tag": "x, y", "traceparent": "`+trace+`"}`,
			"messages.1.payload", "", "messages.1.payload_base64", `"/wA="`, "messages.1.priority", "4", "messages.1.properties", "{}",
			"messages.2.payload", `""`, "messages.2.expires_at", "", "messages.2.correlation_data", "")
		if life := got.get("messages.0.expires_at").Time().Sub(got.get("messages.0.published_at").Time()).Minutes(); life < 59 || life > 61 {
			t.Errorf("the message lives for %v minutes, want 60", life)
		}
		a.do("GET /v1/queues/q", "").has("stats.delayed", "1")

		a.do("POST /v1/publish", got.get("messages").Raw).is(200).has("refused", "0", "results.#.duplicate", "[false,false,false]")
		a.do("GET /v1/queues/q/messages", "").has("messages.4.properties", got.get("messages.0.properties").Raw, "messages.5.payload_base64", `"/wA="`)
	})
}

func TestTopicsRoundTrip(t *testing.T) {
	a := onEmbedded(t)
	a.do("PUT /v1/queues/q", `{"subscriptions": ["#"]}`).is(201)
	var want []string
	for _, topic := range []string{"a//b", "/a", "a/", "/", "a/../b", "./.", "a%2Fb", "a b:c", "*/>", "wer?/was;", "温度/ü", "100%", `\"`} {
		levels := strings.Split(topic, "/")
		for i := range levels {
			levels[i] = url.PathEscape(levels[i])
		}
		a.do("POST /v1/topics/"+strings.Join(levels, "/"), "").is(200)
		a.do("POST /v1/topics/"+url.PathEscape(topic), "").is(200)
		a.do("POST /v1/queues/q/messages?topic="+url.QueryEscape(topic), "").is(200).has("queues", `["q"]`)
		want = append(want, topic, topic, topic)
	}
	a.do("POST /v1/queues/q/messages", "").is(200)
	text, _ := json.Marshal(append(want, "q"))
	a.do("GET /v1/queues/q/messages", "").has("messages.#.topic", string(text))
}

func TestBadPublishesStoreNothing(t *testing.T) {
	a := onEmbedded(t)
	a.do("PUT /v1/queues/q", `{"subscriptions": ["#"]}`).is(201)
	for header, words := range map[string]string{
		"Sluice-Priority: 10": "0 to 9", "Sluice-TTL: soon": "Sluice-TTL", "Sluice-Delay: -1": "Sluice-Delay", "Sluice-Retain: maybe": "true nor false",
		"Sluice-Partiton-Key: k": "Sluice-Partition-Key", "Sluice-Partition-Key: \xff": "UTF-8", "Content-Type: \xff": "UTF-8",
		"Sluice-Property-A: " + strings.Repeat("x", 65536): "65535", "Sluice-Property-Priority: high": "0 to 9",
		"Sluice-Response-Topic: a/#": "response_topic", "Content-Encoding: br": "gzip", "Content-Encoding: gzip": "cannot be read",
	} {
		a.do("POST /v1/topics/a", "x", header).fails(400, "invalid", words)
	}
	for topic, words := range map[string]string{"": "empty", "a/+": "filter", "a/%23": "filter", "a%00": "NUL", "%ff": "UTF-8", "a?b": "%3F"} {
		a.do("POST /v1/topics/"+topic, "x").fails(400, "invalid", words)
	}
	a.do("POST /v1/topics/$SYS/x", "").fails(403, "forbidden", "$SYS")
	a.do("POST /v1/queues/none/messages", "").fails(404, "not_found", "none")
	a.do("POST /v1/queues/q%2Fx/messages", "").fails(404, "not_found", "")
	a.do("GET /v1/queues/q", "").has("stats.enqueued", "0")
}

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	fmt.Fprint(w, text)
	w.Close()
	return packed.String()
}

func TestSizeLimitHoldsAfterInflating(t *testing.T) {
	a := onEmbedded(t)
	a.do("PUT /v1/queues/q", gzipped(`{"subscriptions": ["#"]}`), "Content-Encoding: gzip").is(201)
	most := strings.Repeat("x", maxMessage)
	a.do("POST /v1/topics/a", most).is(200)
	a.do("POST /v1/topics/a", gzipped(most), "Content-Encoding: GZIP").is(200)
	a.do("POST /v1/topics/a", most+"x").fails(413, "too_large", "100000")
	a.do("POST /v1/topics/a", gzipped(most+"x"), "Content-Encoding: gzip").fails(413, "too_large", "100000")
	a.do("POST /v1/topics/a", gzipped(most)[:50], "Content-Encoding: gzip").fails(400, "invalid", "cannot be read")
	a.do("GET /v1/queues/q/messages", "").has("messages.#.payload", `["`+most+`","`+most+`"]`)
}

func TestRefusalsSayWhenToRetry(t *testing.T) {
	onBothSpools(t, func(t *testing.T, a api) {
		a.do("PUT /v1/queues/small", `{"subscriptions": ["a"], "max_messages": 1}`).is(201)
		a.do("PUT /v1/queues/large", `{"subscriptions": ["a"]}`).is(201)
		a.do("POST /v1/topics/a", "1").is(200).has("queues", `["large", "small"]`)
		if r := a.do("POST /v1/topics/a", "2").fails(429, "quota_exceeded", "small"); r.header.Get("Retry-After") == "" {
			t.Error("a 429 has no Retry-After")
		}
		a.await("/v1/alerts", "alerts.#.[queue,kind]", `[["small","quota"]]`)
		a.do("PATCH /v1/queues/large", `{"incoming": false}`).is(200).has("stats.depth", "1")
		a.do("POST /v1/queues/large/messages", "3").fails(503, "incoming_off", "large")
		// The second publish is the alert's, which comes in its own time.
		a.await("/v1/status", "published", "2").has("[version,open_mode,refused]", `["v1.2.3",true,2]`)
	})
}

func TestBatchHasAResultForEachMessage(t *testing.T) {
	onBothSpools(t, func(t *testing.T, a api) {
		messages := []struct{ json, refusal string }{
			{`{"topic": "a", "payload": "one\u00e9", "ttl": 60, "priority": 9, "properties": {"n": 1.50, "b": true, "none": null}}`, ""},
			{`{"topic": "a", "paylod": {"deep": [1]}, "key": "k"}`, `"payload"`},
			{`{"topic": "a", "payload": {"x": [1]}, "idempotency_key": "i"}`, ""},
			{`{"topic": "a", "payload_base64": "!"}`, "payload_base64"},
			{`{"topic": "a", "payload": "", "payload_base64": "AA=="}`, "not both"},
			{`{"topic": "a", "priority": "high"}`, "priority: expected a whole number"},
			{`{"topic": "a", "ttl": "soon"}`, `ttl: "soon" is not a duration`},
			{`{"topic": "a", "properties": {"p": {"q": 1}, "r": 2}}`, "properties"},
			{`{"topic": "a", "properties": {"p\u0000": ""}}`, "NUL"},
			{`{"topic": "a", "payload": "` + strings.Repeat("x", maxMessage+1) + `"}`, "max-message-size"},
			{`7`, "expected an object"},
			{`null`, "topic"},
			{`{"Topic": "a", "payload_base64": "/w==", "delay": "1h"}`, ""},
		}
		var texts []string
		for _, m := range messages {
			texts = append(texts, m.json)
		}
		for _, body := range []string{"[" + strings.Join(texts, ",") + "]\n", "\ufeff" + strings.Join(texts, "\r\n\r\n")} {
			a.do("PUT /v1/queues/q", `{"subscriptions": ["a"]}`).is(201)
			r := a.do("POST /v1/publish", body).is(200).has("refused", "10", "results.#", "13")
			for i, m := range messages {
				result := r.get(fmt.Sprint("results.", i))
				if detail := result.Get("error.detail").Str; !strings.Contains(detail, m.refusal) || result.Get("id").Exists() != (m.refusal == "") {
					t.Errorf("%.100s gave %s, want the refusal %q", m.json, result.Raw, m.refusal)
				}
			}
			a.do("GET /v1/queues/q/messages", "").has("messages.#.id", r.get("results.#.id").Raw,
				"messages.#.payload", `["oneé", "{\"x\": [1]}"]`, "messages.0.properties", `{"n": "1.50", "b": "true"}`,
				"messages.#.state", `["pending", "pending", "delayed"]`, "messages.#.priority", "[9, 4, 4]")
			a.do("DELETE /v1/queues/q?force", "").is(204)
		}
	})
}

func TestBrokenBatchPublishesNothing(t *testing.T) {
	a := onEmbedded(t)
	a.do("PUT /v1/queues/q", `{"subscriptions": ["a"]}`).is(201)
	const good = `{"topic": "a"}`
	for _, body := range []string{
		"[" + good, "[" + good + ",]", "[" + good + "] []", good + "]", good + "\n{", good + "," + good, good + "\nhello",
		good + `{"topic": "a", "payload": "` + "\xff" + `"}`, good + `{"topic": "a", "payload": "\ud800"}`, good + `{"x": [`, good + `{"ttl": tru}`,
	} {
		a.do("POST /v1/publish", body).fails(400, "invalid", "message 2")
	}
	a.do("POST /v1/publish", strings.Repeat(good, 10_001)).fails(413, "too_large", "10000")
	for _, empty := range []string{"", "[]", "\n"} {
		a.do("POST /v1/publish", empty).is(200).has("results", "[]")
	}
	a.do("GET /v1/queues/q", "").has("stats.enqueued", "0")
}
