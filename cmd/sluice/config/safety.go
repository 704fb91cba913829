package config

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/ingress"
	"github.com/sluice/sluice/gateway/issuer"
	"github.com/sluice/sluice/gateway/units"
)

// Safety is the settings that say who gets in, and how much each may ask for.
type Safety struct {
	OptionalClientCert bool
	CertificateName    access.CertificateName

	Proxies       ingress.Proxies
	ProxyProtocol []string

	JWTKeyFile, JWKS                       string
	JWTSecret                              issuer.Keys
	JWTIssuer, JWTAudience, JWTClaimPrefix string

	Limits           gateway.Limits
	MaxConnections   int
	MaxInflightBytes units.Size
	ClientTimeout    time.Duration
}

func (s *Safety) settings() []setting {
	return []setting{
		{"tls-client-auth", "required", "`WHETHER` a client certificate is required or optional, with --tls-client-ca", into(&s.OptionalClientCert, parseOptional), live},
		{"tls-client-name", "cn", "the `PART` of a client certificate that names its user: cn, dns, email or none", into(&s.CertificateName, access.ParseCertificateName), plain},
		{"trusted-proxies", "", "the `ADDRESSES` and ranges, joined by commas, of proxies whose X-Forwarded-For and PROXY headers count", into(&s.Proxies, parseProxies), list},
		{"proxy-protocol", "", "the `LISTENERS`, such as mqtt,mqtts, on which those proxies send a PROXY header", into(&s.ProxyProtocol, parseListenerNames), list},
		{"jwt-key", "", "accept JWTs signed by a public key in this PEM or JWK set `FILE`", into(&s.JWTKeyFile, verbatim), live},
		{"jwt-jwks", "", "accept JWTs signed by a key in the JWK set at this `URL`", into(&s.JWKS, parseJWKS), plain},
		{"jwt-secret", "", "accept JWTs signed with this HMAC `SECRET`", into(&s.JWTSecret, issuer.SecretKeys), plain},
		{"jwt-issuer", "", "the `TEXT` that a JWT's iss must be", into(&s.JWTIssuer, verbatim), plain},
		{"jwt-audience", "", "the `TEXT` that a JWT's aud must have", into(&s.JWTAudience, verbatim), plain},
		{"jwt-claim-prefix", "", "the `TEXT` before the names of the claims that give rights", into(&s.JWTClaimPrefix, verbatim), plain},
		{"max-connections", strconv.Itoa(ingress.DefaultMaxConnections), "the `NUMBER` of MQTT connections at once, and of HTTP ones", into(&s.MaxConnections, countFrom(1)), plain},
		{"max-sessions", strconv.Itoa(gateway.DefaultSessions), "the `NUMBER` of persistent MQTT sessions, connected or not", into(&s.Limits.Sessions, countFrom(1)), plain},
		{"max-publish-rate", "", "the `NUMBER` of messages a second for each user without a publish_rate (default no limit)", into(&s.Limits.PublishRate, countFrom(0)), plain},
		{"max-failed-logins", strconv.Itoa(access.DefaultMaxGuesses), "the `NUMBER` of different wrong passwords in 10s for one name from one address", into(&s.Limits.FailedLogins, countFrom(1)), plain},
		{"max-topic-length", strconv.Itoa(gateway.DefaultTopicBytes), "the `NUMBER` of bytes in a topic or filter, up to this default", into(&s.Limits.TopicBytes, countFrom(1)), plain},
		{"max-topic-levels", strconv.Itoa(gateway.DefaultTopicLevels), "the `NUMBER` of levels in a topic or filter", into(&s.Limits.TopicLevels, countFrom(1)), plain},
		{"max-subscriptions", strconv.Itoa(gateway.DefaultSubscriptions), "the `NUMBER` of subscriptions of one session or queue", into(&s.Limits.Subscriptions, countFrom(1)), plain},
		{"max-inflight-bytes", "512MiB", "the `SIZE` of all large input that was read and is not yet stored", into(&s.MaxInflightBytes, parsePositiveSize), plain},
		{"client-timeout", ingress.DefaultTimeout.String(), "the `DURATION` that a client may take for each 16KiB of a packet or body", into(&s.ClientTimeout, parseTimeout), plain},
	}
}

func countFrom(least int) func(string) (int, error) {
	const most = 1_000_000_000
	return func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("%.64q is not a whole number from %d to %d", text, least, most)
		}
		return n, nil
	}
}

func parseTimeout(text string) (time.Duration, error) {
	timeout, err := units.ParseDuration(text)
	if err == nil && (timeout.Std() < time.Second || timeout.Std() > time.Hour) {
		err = errors.New("it must be from 1s to 1h")
	}
	return timeout.Std(), err
}

func parseOptional(text string) (bool, error) {
	if choice := strings.ToLower(text); choice == "optional" || choice == "required" {
		return choice == "optional", nil
	}
	return false, fmt.Errorf("%.64q is neither required nor optional", text)
}

func parseProxies(text string) (ingress.Proxies, error) {
	texts, _ := parseList(text)
	return ingress.ParseProxies(texts)
}

func parseListenerNames(text string) ([]string, error) { return parseList(strings.ToLower(text)) }

// parseJWKS does not quote the URL, which may hold a secret.
func parseJWKS(text string) (string, error) {
	address, err := url.Parse(text)
	if err == nil && address.Host != "" {
		local := strings.EqualFold(address.Hostname(), "localhost") || !Address("["+address.Hostname()+"]:0").Exposed()
		if address.Scheme == "https" || address.Scheme == "http" && local {
			return text, nil
		}
	}
	return "", errors.New("give an https:// URL, or an http:// one on loopback; a file goes in --jwt-key")
}

// AcceptsJWTs reports whether a key for them is set.
func (s *Safety) AcceptsJWTs() bool { return s.JWTKeyFile+s.JWKS != "" || s.JWTSecret != nil }

func (s *Settings) checkSafety() error {
	for _, name := range s.ProxyProtocol {
		if name == "pprof" || !slices.ContainsFunc(s.table(), func(other setting) bool { return other.trait == listener && other.name == name }) {
			return fmt.Errorf("--proxy-protocol names listeners, as in mqtt,mqtts, and %.64q is not one", name)
		}
	}
	switch {
	case len(s.ProxyProtocol) > 0 && len(s.Proxies) == 0:
		return errors.New("--proxy-protocol needs the addresses that may use it: give --trusted-proxies")
	case s.JWTKeyFile != "" && s.JWKS != "", s.JWTSecret != nil && s.JWTKeyFile+s.JWKS != "":
		return errors.New("give only one of --jwt-key, --jwt-jwks and --jwt-secret")
	case s.AcceptsJWTs() && (s.JWTIssuer == "" || s.JWTAudience == ""):
		return errors.New("JWTs need --jwt-issuer and --jwt-audience, so that one made for another service is not let in")
	case !s.AcceptsJWTs() && s.JWTIssuer+s.JWTAudience+s.JWTClaimPrefix != "":
		return errors.New("JWTs need a key: give --jwt-key, --jwt-jwks or --jwt-secret")
	}
	return nil
}
