package ingress

import (
	"errors"
	"net/http"
	"testing"
)

func TestOnlyNamedProxiesAreBelieved(t *testing.T) {
	proxies, err := ParseProxies([]string{"10.0.0.0/8", "::ffff:192.0.2.1"})
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		peer string
		hops []string
		want string
	}{
		{"198.51.100.1:5", []string{"203.0.113.9"}, "198.51.100.1:5"},
		{"10.0.0.1:5", nil, "10.0.0.1:5"},
		{"192.0.2.1:5", []string{"203.0.113.9:443"}, "203.0.113.9"},
		{"10.0.0.1:5", []string{"10.9.9.9, 203.0.113.9", "10.0.0.2"}, "203.0.113.9"},
		{"[::ffff:10.0.0.1]:5", []string{"2001:db8::1"}, "2001:db8::1"},
		{"10.0.0.1:5", []string{"203.0.113.9, unknown"}, "10.0.0.1:5"},
	} {
		if got := proxies.ClientOf(&http.Request{RemoteAddr: c.peer, Header: http.Header{"X-Forwarded-For": c.hops}}); got != c.want {
			t.Errorf("%s passing on %q: got %s, want %s", c.peer, c.hops, got, c.want)
		}
	}
}

func TestBudget(t *testing.T) {
	budget := &Budget{Limit: 1 << 20}
	lone, small, late := Claim{Budget: budget}, Claim{Budget: budget}, Claim{Budget: budget}
	if err := errors.Join(lone.Grow(8<<20), small.Grow(Allowance)); err != nil {
		t.Errorf("a lone holder, or a small one: %v", err)
	}
	if err := late.Grow(Allowance + 1); !errors.Is(err, ErrNoRoom) {
		t.Errorf("past the limit: %v", err)
	}
	if lone.Set(0); budget.used.Load() != 0 {
		t.Errorf("%d bytes were never given back", budget.used.Load())
	}
}
