package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

// api calls a broker's HTTP API as one user. Its methods end the test on a
// failure, so they are for the test's own goroutine, try aside.
type api struct {
	t                    testing.TB
	base, user, password string
}

// api calls without credentials, as open mode allows.
func (b *broker) api() api { return b.as("", "") }

// as calls with a user's credentials.
func (b *broker) as(user, password string) api { return api{b.t, b.url(), user, password} }

// url is the API's address, as --server takes it.
func (b *broker) url() string { return "http://" + b.http }

type response struct {
	t      testing.TB
	call   string
	status int
	header http.Header
	body   string
}

// A kept connection would outlive a broker that restarts.
var httpClient = &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}

// try makes a request. Each header is written as "Name: value".
func (a api) try(method, path, body string, headers ...string) (response, error) {
	request, err := http.NewRequest(method, a.base+path, strings.NewReader(body))
	if err != nil {
		return response{}, err
	}
	if a.user != "" {
		request.SetBasicAuth(a.user, a.password)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Add(name, value)
	}
	answer, err := httpClient.Do(request)
	if err != nil {
		return response{}, err
	}
	defer answer.Body.Close()
	text, err := io.ReadAll(answer.Body)
	return response{a.t, method + " " + path, answer.StatusCode, answer.Header, string(text)}, err
}

// do makes a request that must be answered, with any status.
func (a api) do(method, path, body string, headers ...string) response {
	a.t.Helper()
	r, err := a.try(method, path, body, headers...)
	if err != nil {
		a.t.Fatal(err)
	}
	return r
}

// ok makes a request that must succeed.
func (a api) ok(method, path, body string, headers ...string) response {
	a.t.Helper()
	r := a.do(method, path, body, headers...)
	if r.status/100 != 2 {
		a.t.Fatalf("%s: status %d: %s", r.call, r.status, r.body)
	}
	return r
}

// expect requires a status.
func (r response) expect(status int) response {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("%s: status %d, want %d: %s", r.call, r.status, status, r.body)
	}
	return r
}

// decode reads the body's JSON into target.
func (r response) decode(target any) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.body), target); err != nil {
		r.t.Fatalf("%s: %v: %s", r.call, err, r.body)
	}
}

// putQueue makes or replaces a queue, with settings in JSON.
func (a api) putQueue(name, settings string) {
	a.t.Helper()
	a.ok("PUT", "/v1/queues/"+name, settings)
}

// queueStats are a queue's totals.
type queueStats struct {
	Depth, Pending, Dispatched, Delayed, Bytes, Consumers              int
	Enqueued, Dequeued, Redelivered, Expired, Dead, Discarded, Refused int
}

func (a api) stats(queue string) queueStats {
	a.t.Helper()
	return a.ok("GET", "/v1/queues/"+queue, "").stats()
}

func (r response) stats() queueStats {
	r.t.Helper()
	var answer struct{ Stats queueStats }
	r.decode(&answer)
	return answer.Stats
}

// awaitStats waits until a queue's totals meet a condition, and returns them.
func (a api) awaitStats(queue string, done func(queueStats) bool) (last queueStats) {
	a.t.Helper()
	met := false
	defer func() {
		if !met {
			a.t.Logf("the last stats of %s: %+v", queue, last)
		}
	}()
	eventually(a.t, fmt.Sprintf("the stats of queue %s", queue), func() bool {
		r := a.do("GET", "/v1/queues/"+queue, "")
		if r.status == http.StatusNotFound { // the broker makes some on first need, and nodes learn of them in turn
			return false
		}
		last = r.expect(http.StatusOK).stats()
		met = done(last)
		return met
	})
	return last
}

// awaitDepth waits until a queue holds exactly depth messages.
func (a api) awaitDepth(queue string, depth int) {
	a.t.Helper()
	a.awaitStats(queue, func(s queueStats) bool { return s.Depth == depth })
}

func TestTheStatusHasTheRoomOnlyOfASpoolWithALimit(t *testing.T) {
	t.Parallel()
	b := startBroker(t, redisSpool)
	b.api().ok("GET", "/v1/status", "").expectJSON("spool_room", "")
	b.redis.Must("CONFIG", "SET", "maxmemory", "16mb")
	eventually(t, "the room to be told", func() bool { return b.api().ok("GET", "/v1/status", "").get("spool_room").Int() > 0 })
}
