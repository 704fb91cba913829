package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
)

// held is a message as receive and browse show it.
type held struct {
	ID, Receipt, Topic, Payload, Key, State string
	Partition                               int
	DeliveryCount                           int    `json:"delivery_count"`
	ExpiresAt                               string `json:"expires_at"`
	Properties                              map[string]string
	Dead                                    struct {
		Reason, From string
		Failures     int
		LastError    string `json:"last_error"`
	}
}

// post publishes straight to a queue. The topic is the key unless a header says otherwise.
func (a api) post(queue, topic, payload string, headers ...string) response {
	a.t.Helper()
	return a.do("POST", "/v1/queues/"+queue+"/messages?topic="+topic, payload, headers...)
}

// fill posts each payload on one topic.
func (a api) fill(queue, topic string, payloads ...string) {
	a.t.Helper()
	for _, payload := range payloads {
		a.post(queue, topic, payload).expect(200)
	}
}

// postMany posts count numbered messages over that many topics. extra is more fields of each.
func (a api) postMany(queue string, count, keys int, extra string) {
	a.t.Helper()
	var batch []byte
	for i := range count {
		batch = fmt.Appendf(batch, `{"topic": "$queue/%s/k%d", "payload": "%d" %s}`+"\n", queue, i%keys, i, extra)
	}
	var answer struct{ Refused int }
	a.ok("POST", "/v1/publish", string(batch)).decode(&answer)
	if answer.Refused > 0 {
		a.t.Fatalf("%d of %d messages were refused", answer.Refused, count)
	}
}

func (a api) messagesOf(method, path, body string) []held {
	a.t.Helper()
	var answer struct{ Messages []held }
	a.ok(method, path, body).decode(&answer)
	return answer.Messages
}

// take receives what is ready now, as the named consumer.
func (a api) take(queue, consumer string) []held {
	a.t.Helper()
	return a.messagesOf("POST", "/v1/queues/"+queue+"/receive", fmt.Sprintf(`{"consumer": %q, "max": 1000}`, consumer))
}

// takeWhenReady is take, waiting for the first message.
func (a api) takeWhenReady(queue, consumer string) []held {
	a.t.Helper()
	return a.messagesOf("POST", "/v1/queues/"+queue+"/receive", fmt.Sprintf(`{"consumer": %q, "max": 1000, "wait": "50s"}`, consumer))
}

func (a api) look(queue string) []held {
	a.t.Helper()
	return a.messagesOf("GET", "/v1/queues/"+queue+"/messages", "")
}

// answer settles messages with a verdict: ack, fail or reject.
func (a api) answer(queue, verdict string, messages ...held) {
	a.t.Helper()
	var receipts []string
	for _, m := range messages {
		receipts = append(receipts, m.Receipt)
	}
	list, _ := json.Marshal(receipts)
	var answer struct{ Stale []string }
	a.ok("POST", "/v1/queues/"+queue+"/settle", fmt.Sprintf(`{%q: %s, "reason": "no good"}`, verdict, list)).decode(&answer)
	if len(answer.Stale) > 0 {
		a.t.Fatalf("%d receipts were stale", len(answer.Stale))
	}
}

// awaitDead waits until a dead message queue exists and holds depth messages, and returns them.
func (a api) awaitDead(queue string, depth int) []held {
	a.t.Helper()
	a.awaitDepth(queue, depth)
	return a.look(queue)
}

// awaitAlert waits until a queue's alert of that kind is open, or is not.
func (a api) awaitAlert(queue, kind string, open bool) {
	a.t.Helper()
	type alert struct{ Queue, Kind string }
	eventually(a.t, fmt.Sprintf("the %s alert of %s to be open: %v", kind, queue, open), func() bool {
		var answer struct{ Alerts []alert }
		a.ok("GET", "/v1/alerts", "").decode(&answer)
		return slices.Contains(answer.Alerts, alert{queue, kind}) == open
	})
}

func expectPayloads(t testing.TB, messages []held, want ...string) []held {
	t.Helper()
	var got []string
	for _, m := range messages {
		got = append(got, m.Payload)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got the payloads %q, want %q", got, want)
	}
	return messages
}

// refusedAs requires a status and a problem's code.
func (r response) refusedAs(status int, code string) {
	r.t.Helper()
	var problem struct{ Code string }
	r.expect(status).decode(&problem)
	if problem.Code != code {
		r.t.Fatalf("%s: code %q, want %q", r.call, problem.Code, code)
	}
}
