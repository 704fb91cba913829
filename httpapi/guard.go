package httpapi

import (
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/sluice/sluice/gateway/message"
)

// proxyHeaders show that a request was passed on, and so may come from anywhere. They are in canonical form.
var proxyHeaders = []string{"Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-Ip"}

var crossOrigin = http.NewCrossOriginProtection()

// guard keeps other sites' pages from writing with a browser's stored login
// and, in open mode, keeps out everyone who is not on this machine.
func guard(r *http.Request, openMode bool) error {
	if openMode {
		if cause := foreignness(r); cause != "" {
			return message.Errorf(message.Forbidden,
				"no user exists, so only local requests are served, and %s; set SLUICE_ADMIN_PASSWORD or run: sluice user add NAME --admin", cause)
		}
	}
	if crossOrigin.Check(r) != nil {
		return message.Errorf(message.Forbidden, "a page of another origin may not change anything")
	}
	return nil
}

// foreignness says what marks a request as not local, or nothing.
func foreignness(r *http.Request) string {
	if !isLoopback(r.Host) {
		return "this one's Host is not localhost or a loopback address"
	}
	for _, origin := range r.Header["Origin"] {
		if _, host, _ := strings.Cut(origin, "://"); !strings.EqualFold(host, r.Host) {
			return "this one has another Origin"
		}
	}
	for _, name := range proxyHeaders {
		if r.Header[name] != nil {
			return "this one came through a proxy (" + name + ")"
		}
	}
	return ""
}

func isLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	if strings.EqualFold(host, "localhost") {
		return true
	}
	address, err := netip.ParseAddr(host)
	return err == nil && address.IsLoopback()
}
