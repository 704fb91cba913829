package httpapi

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/httpapi/wire"
)

// maxJSONBody bounds every body but those that carry messages.
const maxJSONBody = 8 << 20

// call is one request. Its handler either answers or returns an error.
type call struct {
	*server
	w http.ResponseWriter
	r *http.Request
	// caller and query are nil on a public route.
	caller *gateway.Caller
	query  url.Values
}

// admit logs the caller in, and checks what all routes have in common.
func (c *call) admit(r *route) (err error) {
	if r.outward {
		return nil
	}
	if r.public {
		return guard(c.r, c.gateway.OpenMode())
	}
	if c.caller, err = c.gateway.Login(c.r.Context(), credentialsOf(c.r)); err != nil {
		return err
	}
	if err = guard(c.r, c.caller.Name() == ""); err != nil || c.r.URL.RawQuery == "" {
		return err
	}
	if err = c.readQuery(r.query); err != nil {
		return err
	}
	return c.enterTenant()
}

// readQuery refuses unknown parameters, since ignoring one would do something other than what was asked.
func (c *call) readQuery(known []parameter) (err error) {
	if c.query, err = url.ParseQuery(c.r.URL.RawQuery); err != nil {
		return message.Errorf(message.Invalid, "the query cannot be read: %v", err)
	}
	names := namesOf(known)
	for name := range c.query {
		switch {
		case slices.Contains(names, name):
		case len(names) == 0 || slices.Equal(known, []parameter{tenantParameter}):
			return message.Errorf(message.Invalid, "this call has no query parameter %.64q; a ? inside a name or topic is written %%3F", name)
		default:
			return message.UnknownField(name, names)
		}
	}
	return nil
}

// path returns a parameter of the path, decoded exactly once.
func (c call) path(name string) string {
	value := c.r.PathValue(name)
	if c.r.URL.RawPath != "" { // chi then matches on the path as it was sent
		value, _ = url.PathUnescape(value) // net/http has refused bad escapes
	}
	return value
}

// flag reads a query parameter that is true or false; its name alone is true.
func (c call) flag(name string) (bool, error) {
	text := c.query.Get(name)
	if text == "" {
		return c.query.Has(name), nil
	}
	set, err := strconv.ParseBool(text)
	if err != nil {
		return false, message.BadField(name, "%.40q is neither true nor false", text)
	}
	return set, nil
}

// createOnly is a header of every PUT. Nothing has an entity tag, so no other value matches.
var createOnly = parameter{"If-None-Match", "string", "With *, the call only creates: it answers 412 if the name is taken."}

func (c call) putMode() gateway.PutMode { return c.r.Header.Get(createOnly.name) == "*" }

func (c call) decode(target any) error {
	body, err := wire.ReadBody(c.w, c.r, maxJSONBody)
	if err != nil {
		return err
	}
	return wire.Decode(body, target)
}

// answer sends value, unless there is an error to return.
func (c call) answer(value any, err error) error { return c.answerPut(value, false, err) }

func (c call) answerPut(value any, created bool, err error) error {
	switch {
	case err != nil:
	case created:
		wire.WriteJSON(c.w, http.StatusCreated, value)
	default:
		wire.WriteJSON(c.w, http.StatusOK, value)
	}
	return err
}

func (c call) answerEmpty(err error) error {
	if err == nil {
		c.w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func (c call) fail(err error) {
	switch code := message.CodeOf(err); {
	case code == message.Internal:
		c.Log.Error("an HTTP call failed", "method", c.r.Method, "route", c.r.Pattern, "error", err)
	case code == message.Unauthenticated && c.r.Header.Get("X-Requested-With") == "":
		// A page's script asks for the password itself, and the header would open the browser's dialog over it.
		c.w.Header().Set("WWW-Authenticate", `Basic realm="Sluice", charset="UTF-8"`)
	}
	wire.WriteProblem(c.w, err)
}
