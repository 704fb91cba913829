// Package client calls Sluice's HTTP API. A refusal is a [*message.Error] with
// the server's code, and a server that cannot be reached is an [*Unreachable].
package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/httpapi/wire"
)

const (
	connectTimeout = 5 * time.Second
	maxProblem     = 1 << 20
)

// Client may be used concurrently.
type Client struct {
	server, tenant string
	user, password string
	token          string
	http           *http.Client
}

// New returns a client of the server at a URL or host:port. With an empty user it does not log in.
func New(server, user, password string) (*Client, error) {
	if !strings.Contains(server, "://") {
		server = "http://" + server
	}
	address, err := url.Parse(server)
	if err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Host == "" || address.RawQuery != "" {
		return nil, message.BadField("server", "give the address of Sluice's HTTP listener, as in http://127.0.0.1:8080")
	}
	if address.User != nil && user == "" {
		user = address.User.Username()
		password, _ = address.User.Password()
	}
	address.User, address.Fragment = nil, ""
	return &Client{server: strings.TrimRight(address.String(), "/"), user: user, password: password, http: &http.Client{
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: 64, IdleConnTimeout: 30 * time.Second,
			DialContext: (&net.Dialer{Timeout: connectTimeout}).DialContext, TLSHandshakeTimeout: connectTimeout,
			ExpectContinueTimeout: 2 * connectTimeout,
		},
		// Sluice never redirects, and following one would turn a POST into a GET.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// Server is the server's URL, without credentials.
func (c *Client) Server() string { return c.server }

// Close closes the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Unreachable means that no answer came from a Sluice. The call may still have taken effect.
type Unreachable struct {
	Server string
	Cause  error
}

func (e *Unreachable) Error() string {
	return fmt.Sprintf("no Sluice answers at %s: %v", e.Server, e.Cause)
}

func (e *Unreachable) Unwrap() error { return e.Cause }

// none is the answer of a call that has none.
type none struct{}

// call sends request as JSON, unless it is nil.
func call[Answer any](ctx context.Context, c *Client, method, path string, request any) (Answer, error) {
	return callWith[Answer](ctx, c, method, path, http.Header{}, request)
}

func put[Answer any](ctx context.Context, c *Client, path string, request any, mode gateway.PutMode) (Answer, error) {
	header := http.Header{}
	if mode == gateway.CreateOnly {
		header.Set("If-None-Match", "*")
	}
	return callWith[Answer](ctx, c, http.MethodPut, path, header, request)
}

func callWith[Answer any](ctx context.Context, c *Client, method, path string, header http.Header, request any) (answer Answer, err error) {
	var body []byte
	if request != nil {
		if body, err = json.Marshal(request, jsontext.AllowDuplicateNames(true)); err != nil {
			return answer, message.Errorf(message.Invalid, "the request cannot be written as JSON: %v", err)
		}
	}
	header.Set("Content-Type", "application/json")
	return exchange[Answer](ctx, c, method, path, header, bytes.NewReader(body))
}

func exchange[Answer any](ctx context.Context, c *Client, method, path string, header http.Header, body io.Reader) (answer Answer, err error) {
	response, err := c.send(ctx, method, path, header, body)
	if err == nil {
		defer response.Body.Close()
		err = read(response, &answer)
	}
	return answer, c.sort(ctx, err)
}

func (c *Client) send(ctx context.Context, method, path string, header http.Header, body io.Reader) (*http.Response, error) {
	r, err := http.NewRequestWithContext(ctx, method, c.address(path), body)
	if err != nil {
		return nil, err
	}
	r.Header = header
	c.logIn(r)
	return c.http.Do(r)
}

// sort makes an [Unreachable] of any error but a refusal and the end of ctx.
func (c *Client) sort(ctx context.Context, err error) error {
	if _, refused := errors.AsType[*message.Error](err); err == nil || refused {
		return err
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	return &Unreachable{c.server, err}
}

func read(response *http.Response, answer any) error {
	switch contentType := response.Header.Get("Content-Type"); {
	case response.StatusCode == http.StatusNoContent:
		return nil
	case response.StatusCode/100 == 2 && contentType == "application/json":
		return json.UnmarshalRead(response.Body, answer, jsontext.AllowDuplicateNames(true))
	case contentType == wire.ProblemType:
		var problem wire.Problem
		if json.UnmarshalRead(io.LimitReader(response.Body, maxProblem), &problem) == nil && problem.Code != "" {
			return problem.Err()
		}
	}
	return fmt.Errorf("something else answered %q", response.Status)
}
