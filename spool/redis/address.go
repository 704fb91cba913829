package redis

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strings"

	"github.com/redis/go-redis/v9"
)

// errBadURL quotes nothing, since any part of a bad URL may be the password.
var errBadURL = errors.New("bad --redis URL: write redis://[USER:PASSWORD@]HOST[:PORT][/DB], the same with rediss:// for TLS, " +
	"redis+sentinel://[USER:PASSWORD@]HOST[:PORT],.../MASTER[/DB] or redis+cluster://[USER:PASSWORD@]HOST[:PORT],..., " +
	"and percent-encode any of / ? # % @ in the password")

// The schemes of a URL, other than rediss.
const (
	plainScheme    = "redis"
	sentinelScheme = "redis+sentinel"
	clusterScheme  = "redis+cluster"
)

// address is a parsed URL.
type address struct {
	scheme string
	// hosts are the server, the Sentinels, or some nodes of the cluster.
	hosts []string
	// options are for any server that holds data, whatever their Addr.
	options *redis.Options

	master, sentinelUser, sentinelPassword string
}

func parseAddress(text string) (*address, error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(text), "://")
	authority, tail := rest, ""
	if i := strings.IndexAny(rest, "/?#"); i >= 0 {
		authority, tail = rest[:i], rest[i:]
	}
	if authority == "" || strings.ContainsAny(tail, "@#") {
		return nil, errBadURL // Part of a password would be taken for the host.
	}
	a := &address{scheme: strings.ToLower(scheme)}
	var err error
	switch a.scheme {
	case plainScheme, "rediss":
		err = a.parseStandalone(rest)
	case sentinelScheme:
		err = a.parseSentinel(authority, tail)
	case clusterScheme:
		err = a.parseCluster(authority, tail)
	default:
		err = errBadURL
	}
	if err != nil {
		return nil, errBadURL
	}
	return a, nil
}

func (a *address) parseStandalone(rest string) (err error) {
	a.options, err = redis.ParseURL(a.scheme + "://" + rest)
	if err != nil {
		return err
	}
	a.hosts = []string{a.options.Addr}
	if strings.Contains(a.options.Addr, ",") {
		return errBadURL
	}
	return nil
}

// parseHosts notes a list of hosts, and returns the rest as a plain URL.
func (a *address) parseHosts(authority, tail, defaultPort string) (*url.URL, error) {
	at := strings.LastIndex(authority, "@") + 1
	for host := range strings.SplitSeq(authority[at:], ",") {
		u, err := url.Parse("//" + strings.TrimSpace(host))
		if err != nil || u.Hostname() == "" {
			return nil, errBadURL
		}
		a.hosts = append(a.hosts, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPort)))
	}
	return url.Parse("redis://" + authority[:at] + "primary" + tail)
}

func (a *address) parseSentinel(authority, tail string) error {
	u, err := a.parseHosts(authority, tail, "26379")
	if err != nil {
		return err
	}
	master, db, _ := strings.Cut(strings.TrimPrefix(u.Path, "/"), "/")
	if master == "" {
		return errBadURL
	}
	query := u.Query()
	a.master, a.sentinelUser, a.sentinelPassword = master, query.Get("sentinel_username"), query.Get("sentinel_password")
	query.Del("sentinel_username")
	query.Del("sentinel_password")
	u.Path, u.RawQuery = "/"+db, query.Encode()
	a.options, err = redis.ParseURL(u.String())
	return err
}

func (a *address) parseCluster(authority, tail string) error {
	u, err := a.parseHosts(authority, tail, "6379")
	if err != nil {
		return err
	}
	a.options, err = redis.ParseURL(u.String())
	if err == nil && a.options.DB != 0 {
		return errBadURL
	}
	return err
}

func (a *address) String() string {
	return strings.TrimSuffix(strings.Join(a.hosts, ",")+"/"+a.master, "/")
}
