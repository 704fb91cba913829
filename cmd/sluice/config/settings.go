package config

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway/hook"
	"github.com/sluice/sluice/gateway/units"
	"github.com/sluice/sluice/observability"
	"github.com/sluice/sluice/spool"
)

// Settings are the values of the flags of sluice serve.
type Settings struct {
	Safety

	MQTT, MQTTS, MQTTWebSocket, MQTTSecureWebSocket, HTTP, HTTPS, Hooks, Pprof Address

	Origins                      []string
	PublicURL                    string
	TLSCert, TLSKey, TLSClientCA string

	MaxKeepAlive units.Duration
	DenyFilters  []string

	Data, Redis, RedisPrefix, RedisCA        string
	Durability                               spool.Durability
	SpoolLimit, MaxMessageSize, SessionQuota units.Size

	NodeName, NodeAdvertise string
	NodeListen              Address
	NodeTimeout             units.Duration

	LogLevel  slog.Level
	LogFormat observability.LogFormat
}

// setting defines a flag, and with it an environment variable and a key of the file.
type setting struct {
	name, initial string
	// usage names the kind of value in backquotes, for the help text.
	usage string
	set   func(text string) error
	trait trait
}

type trait uint8

const (
	plain trait = iota
	// listener: an empty value turns it off. Other settings ignore one.
	listener
	// list: the file may give a list, and others join the items by commas.
	list
	// live: a new value takes effect without a restart.
	live
)

// table binds every setting to its field of s.
func (s *Settings) table() []setting {
	return append([]setting{
		{"mqtt", "127.0.0.1:1883", "serve MQTT on `ADDR`; off turns any listener off", into(&s.MQTT, parseAddress), listener},
		{"mqtts", "", "serve MQTT over TLS on `ADDR`", into(&s.MQTTS, parseAddress), listener},
		{"mqtt-ws", "", "serve MQTT over WebSocket on `ADDR`", into(&s.MQTTWebSocket, parseAddress), listener},
		{"mqtt-wss", "", "serve MQTT over WebSocket with TLS on `ADDR`", into(&s.MQTTSecureWebSocket, parseAddress), listener},
		{"mqtt-ws-origins", "", "the `ORIGINS`, joined by commas, of other sites' pages that may use MQTT over WebSocket", into(&s.Origins, parseList), list},
		{"mqtt-max-keepalive", "", "the longest keep-alive, as a `DURATION`, that MQTT 5 clients are granted (default what they ask for)", into(&s.MaxKeepAlive, units.ParseDuration), plain},
		{"mqtt-deny-filters", "", "the `FILTERS`, joined by commas, that no MQTT client may subscribe to, such as #", into(&s.DenyFilters, parseList), list},
		{"http", "127.0.0.1:8080", "serve the HTTP API on `ADDR`", into(&s.HTTP, parseAddress), listener},
		{"https", "", "serve the HTTP API over TLS on `ADDR`", into(&s.HTTPS, parseAddress), listener},
		{"hooks", "", "serve only webhooks and health checks on `ADDR`, which may be public in open mode", into(&s.Hooks, parseAddress), listener},
		{"public-url", "", "the `URL` at which senders of webhooks reach this server, as in https://hooks.example.com", into(&s.PublicURL, parsePublicURL), plain},
		{"tls-cert", "", "the PEM `FILE` with the certificate chain for the TLS listeners", into(&s.TLSCert, verbatim), live},
		{"tls-key", "", "the PEM `FILE` with that certificate's key", into(&s.TLSKey, verbatim), live},
		{"tls-client-ca", "", "require of TLS clients a certificate signed by one in this PEM `FILE`", into(&s.TLSClientCA, verbatim), live},
		{"data", "./sluice-data", "the `DIR` of the embedded spool, used without --redis", into(&s.Data, verbatim), plain},
		{"redis", "", "spool to the Redis at this `URL`: redis://, rediss://, redis+sentinel:// or redis+cluster://", into(&s.Redis, verbatim), plain},
		{"redis-prefix", "sluice", "the `TEXT` that every Redis key starts with", into(&s.RedisPrefix, verbatim), plain},
		{"redis-ca", "", "the PEM `FILE` with the authority that signed Redis's certificate", into(&s.RedisCA, verbatim), plain},
		{"node-name", "", "the `NAME` that lists of nodes show (default the host's)", into(&s.NodeName, verbatim), plain},
		{"node-listen", "", "take links from other nodes on `ADDR` (default a free port on the address that reaches Redis; on loopback if every listener is)", into(&s.NodeListen, parseAddress), plain},
		{"node-advertise", "", "the `HOST`, or HOST:PORT, at which other nodes reach that listener (default its own address)", into(&s.NodeAdvertise, verbatim), plain},
		{"node-timeout", "2s", "the `DURATION` for which a node may be silent before others take its shards", into(&s.NodeTimeout, parseNodeTimeout), plain},
		{"durability", "strict", "the `LEVEL` of safety that an acknowledgement waits for: strict, replicated or relaxed", into(&s.Durability, parseDurability), plain},
		{"spool-limit", "", "the `SIZE` that all queues may hold together (default what the disk or maxmemory allows)", into(&s.SpoolLimit, units.ParseSize), plain},
		{"max-message-size", "32MiB", "the `SIZE` of the largest payload", into(&s.MaxMessageSize, parseMessageSize), plain},
		{"session-quota", "100MB", "the `SIZE` past which an MQTT session drops its oldest messages", into(&s.SessionQuota, parsePositiveSize), plain},
		{"log-level", "info", "log from this `LEVEL` up: debug, info, warn or error", into(&s.LogLevel, observability.ParseLogLevel), live},
		{"log-format", "text", "the log's `FORMAT`: text or json", into(&s.LogFormat, observability.ParseLogFormat), plain},
		{"pprof", "", "serve Go's profiler on this loopback `ADDR`", into(&s.Pprof, parseLoopback), listener},
	}, s.settings()...)
}

func into[T any](field *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*field, err = parse(text)
		return err
	}
}

func verbatim(text string) (string, error) { return text, nil }

func parsePublicURL(text string) (string, error) { return text, hook.CheckPublicURL(text) }

func parseList(text string) ([]string, error) {
	return strings.Fields(strings.ReplaceAll(text, ",", " ")), nil
}

func parseDurability(text string) (spool.Durability, error) {
	switch level := spool.Durability(strings.ToLower(text)); level {
	case spool.Strict, spool.Replicated, spool.Relaxed:
		return level, nil
	}
	return "", fmt.Errorf("%.64q is not a durability: use strict, replicated or relaxed", text)
}

func parsePositiveSize(text string) (units.Size, error) {
	size, err := units.ParseSize(text)
	if err == nil && size == 0 {
		err = errors.New("it must be at least one byte")
	}
	return size, err
}

func parseNodeTimeout(text string) (units.Duration, error) {
	timeout, err := units.ParseDuration(text)
	if err == nil && (timeout.Std() < 500*time.Millisecond || timeout.Std() > time.Minute) {
		err = fmt.Errorf("%s will not do: give from 500ms to 1m", text)
	}
	return timeout, err
}

func parseMessageSize(text string) (units.Size, error) {
	const largestPacket = 256 << 20
	size, err := parsePositiveSize(text)
	if err == nil && size > largestPacket {
		err = fmt.Errorf("%s is more than the 256MiB that MQTT can carry", text)
	}
	return size, err
}

// Address is an IP address and port to listen on, or empty for a listener that is off.
type Address string

// parseAddress resolves a host name, so that what is judged to be loopback is what is bound.
func parseAddress(text string) (Address, error) {
	if text == "" || strings.EqualFold(text, "off") {
		return "", nil
	}
	if _, err := strconv.ParseUint(text, 10, 16); err == nil {
		text = "127.0.0.1:" + text
	}
	_, port, _ := net.SplitHostPort(text)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", fmt.Errorf("%.100q is not an address: give HOST:PORT, :PORT for every interface, or off", text)
	}
	resolved, err := net.ResolveTCPAddr("tcp", text)
	if err != nil {
		return "", fmt.Errorf("the host of %.100q is unknown: give an IP address of this machine (%w)", text, err)
	}
	return Address(resolved.String()), nil
}

func parseLoopback(text string) (Address, error) {
	address, err := parseAddress(text)
	if err == nil && address.Exposed() {
		err = fmt.Errorf("the profiler has no login, so %s will not do: give a loopback address such as 127.0.0.1:6060", text)
	}
	return address, err
}

// Exposed reports whether other machines could reach a listener on a.
func (a Address) Exposed() bool {
	host, _, _ := net.SplitHostPort(string(a))
	return a != "" && !net.ParseIP(host).IsLoopback()
}

// Listener is an address that clients connect to, with the name of its setting.
type Listener struct {
	Name    string
	Address Address
}

// Listeners returns those that are on, of the ones that users log in to.
func (s *Settings) Listeners() (on []Listener) {
	for _, l := range []Listener{{"mqtt", s.MQTT}, {"mqtts", s.MQTTS}, {"mqtt-ws", s.MQTTWebSocket}, {"mqtt-wss", s.MQTTSecureWebSocket}, {"http", s.HTTP}, {"https", s.HTTPS}} {
		if l.Address != "" {
			on = append(on, l)
		}
	}
	return on
}

// check refuses settings that cannot work together.
func (s *Settings) check() error {
	secure := s.MQTTS != "" || s.MQTTSecureWebSocket != "" || s.HTTPS != ""
	switch {
	case len(s.Listeners()) == 0 && s.Hooks == "":
		return errors.New("every listener is off: give --mqtt or --http an address")
	case secure && (s.TLSCert == "" || s.TLSKey == ""):
		return errors.New("--mqtts, --mqtt-wss and --https need a certificate: give --tls-cert and --tls-key")
	case !secure && s.TLSCert+s.TLSKey+s.TLSClientCA != "":
		return errors.New("--tls-cert, --tls-key and --tls-client-ca apply to --mqtts, --mqtt-wss and --https, which are all off: give one of them an address")
	}
	return s.checkSafety()
}
