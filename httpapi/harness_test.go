package httpapi_test

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/ingress"
	"github.com/sluice/sluice/httpapi"
	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/spool/embedded"
	"github.com/sluice/sluice/spool/redis"
	"github.com/sluice/sluice/spool/redis/redistest"
)

const maxMessage = 100_000

var quiet = slog.New(slog.DiscardHandler)

// api calls a real gateway over a real socket, as one user.
type api struct {
	t              *testing.T
	gateway        *gateway.Gateway
	server         *httptest.Server
	stop           context.CancelFunc
	user, password string
}

func serve(t *testing.T, store spool.Spool, err error) api {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	options := gateway.Options{Spool: store, Log: quiet, MaxMessageSize: maxMessage, AllowOpenMode: true}
	options.Node.Timeout = 30 * time.Second // Busy cores must not pass for a lost spool.
	gw, err := gateway.Start(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	stopping, stop := context.WithCancel(context.Background())
	server := httptest.NewUnstartedServer(nil)
	server.Config = httpapi.NewServer(stopping, httpapi.New(gw, httpapi.Options{Log: quiet, Version: "v1.2.3", Stopping: stopping}), &ingress.Door{}, quiet)
	server.Start()
	t.Cleanup(func() {
		stop()
		server.Close()
		for _, err := range []error{gw.Close(), store.Close()} {
			if err != nil {
				t.Error(err)
			}
		}
	})
	return api{t: t, gateway: gw, server: server, stop: stop}
}

// onEmbedded serves a test that does not depend on the spool.
func onEmbedded(t *testing.T) api {
	t.Parallel()
	store, err := embedded.Open(t.TempDir(), spool.Strict, quiet)
	return serve(t, store, err)
}

func onBothSpools(t *testing.T, test func(*testing.T, api)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) { test(t, onEmbedded(t)) })
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		store, err := redis.Open(t.Context(), redis.Options{URL: redistest.Start(t).URL(), Durability: spool.Strict, Log: quiet})
		test(t, serve(t, store, err))
	})
}

// as logs in with the password that [api.addUser] gives.
func (a api) as(user string) api {
	a.user, a.password = user, "secret"
	return a
}

// hashOfSecret spares the hash that an admin is given, which takes seconds under the race detector.
const hashOfSecret = "$6$c2FsdA==$E491yrR9AdCoE7rbOPYS3EZgSuZpVE65AD9xko08s6floNesY/Zpe9zMVvLix4S2FiQSJ99RIkNvhHomNO9uLw=="

func (a api) addUser(name, fields string) {
	a.t.Helper()
	a.do("PUT /v1/users/"+name, `{"password_hash": "`+hashOfSecret+`", `+fields+`}`).is(201)
}

type answer struct {
	t      *testing.T
	call   string
	status int
	header http.Header
	body   string
}

// do sends "METHOD /path", with headers written as "Name: value". Any goroutine may call it.
func (a api) do(call, body string, headers ...string) answer {
	a.t.Helper()
	r := a.send(call, body, headers...)
	if r.body != "" && !json.Valid([]byte(r.body)) {
		a.t.Errorf("%s: the answer is not JSON: %.300s", call, r.body)
	}
	return r
}

// send is do for an answer of any type.
func (a api) send(call, body string, headers ...string) answer {
	a.t.Helper()
	method, path, _ := strings.Cut(call, " ")
	result := answer{t: a.t, call: a.user + " " + call}
	request, err := http.NewRequest(method, a.server.URL+path, strings.NewReader(body))
	if err != nil {
		a.t.Error(err)
		return result
	}
	if a.user != "" {
		request.SetBasicAuth(a.user, a.password)
	}
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ": "); name == "Host" {
			request.Host = value
		} else {
			request.Header.Add(name, value)
		}
	}
	response, err := a.server.Client().Transport.RoundTrip(request)
	if err != nil {
		a.t.Error(err)
		return result
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		a.t.Errorf("%s: %v", call, err)
	}
	result.status, result.header, result.body = response.StatusCode, response.Header, string(text)
	return result
}

// await repeats a GET until the value at a path is the given JSON.
func (a api) await(path, at, want string) answer {
	a.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		if r := a.do("GET "+path, ""); r.get(at).Raw == want || time.Now().After(deadline) {
			return r.has(at, want)
		}
	}
}

func (r answer) is(status int) answer {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("%s: status %d, want %d: %.500s", r.call, r.status, status, r.body)
	}
	return r
}

func (r answer) get(path string) gjson.Result { return gjson.Get(r.body, path) }

// has takes pairs of a gjson path and the JSON that is there, or "" for nothing.
func (r answer) has(pairs ...string) answer {
	r.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		got, want := r.get(pairs[i]), gjson.Parse(pairs[i+1])
		if got.Exists() != want.Exists() || !reflect.DeepEqual(got.Value(), want.Value()) {
			r.t.Errorf("%s: %s is %.300s, want %.300s\n%.1000s", r.call, pairs[i], got.Raw, pairs[i+1], r.body)
		}
	}
	return r
}

// fails requires a problem whose detail holds some words.
func (r answer) fails(status int, code, words string) answer {
	r.t.Helper()
	if r.status != status || r.header.Get("Content-Type") != "application/problem+json" || r.get("status").Int() != int64(status) ||
		r.get("code").Str != code || !strings.Contains(r.get("detail").Str, words) {
		r.t.Errorf("%.200s: got %d %.500s\nwant the problem %d %s with %q", r.call, r.status, r.body, status, code, words)
	}
	return r
}

func (r answer) receipts() string { return r.get("messages.#.receipt").Raw }
