package webhook

import (
	"encoding/base64"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway/hook"
	"github.com/sluice/sluice/gateway/message"
)

// tolerance is how far a signed timestamp may be from the present.
const tolerance = 5 * time.Minute

// unverified refuses a request. Its text is logged, so it quotes no credential.
func unverified(format string, args ...any) error {
	return message.Errorf(message.Unauthenticated, format, args...)
}

// claim is the signatures that a request offers in one header.
type claim struct {
	header     string
	signatures [][]byte
}

type decoder func(string) ([]byte, error)

var fromHex decoder = hex.DecodeString

// fromBase64 takes either alphabet, padded or not.
func fromBase64(text string) ([]byte, error) {
	text = strings.TrimRight(text, "=")
	if strings.ContainsAny(text, "-_") {
		return base64.RawURLEncoding.DecodeString(text)
	}
	return base64.RawStdEncoding.DecodeString(text)
}

// claimed reads the signatures that follow prefix in a header, whose items any of the separators may divide.
func (r *request) claimed(header, separators, prefix string, decode decoder) (claim, error) {
	c := claim{header: header}
	values := r.Header.Values(header)
	if len(values) == 0 {
		return c, unverified("the request has no %s header; is the secret set at the sender?", header)
	}
	for _, value := range values {
		for item := range strings.FieldsFuncSeq(value, func(r rune) bool { return strings.ContainsRune(separators, r) }) {
			if text, ok := strings.CutPrefix(strings.TrimSpace(item), prefix); ok {
				if signature, err := decode(text); err == nil {
					c.signatures = append(c.signatures, signature)
				}
			}
		}
	}
	if c.signatures == nil {
		return c, unverified("the %s header holds no signature of the expected form", header)
	}
	return c, nil
}

func (r *request) signed(c claim, head, body []byte) bool {
	return slices.ContainsFunc(r.hook.Secrets, func(s *hook.Secret) bool { return s.Signed(c.signatures, head, body) })
}

// checkSigned requires a signature of head followed by the body: as it was
// sent or, since some senders sign before they compress, as it inflates.
func (r *request) checkSigned(c claim, head string) error {
	sent, err := r.body.sent()
	if err != nil || r.signed(c, []byte(head), sent) {
		return err
	}
	if r.body.gzipped() {
		plain, err := r.body.plain()
		if err == nil && r.signed(c, []byte(head), plain) {
			return nil
		}
		if err != nil && message.CodeOf(err) != message.Invalid {
			return err
		}
	}
	return unverified("the signature in %s does not match; check the secret, and that nothing on the way changes the body", c.header)
}

// checkBody requires a header with a signature of the body alone.
func (r *request) checkBody(header, prefix string, decode decoder) error {
	c, err := r.claimed(header, "", prefix, decode)
	if err != nil {
		return err
	}
	return r.checkSigned(c, "")
}

// checkTime requires a recent time, in Unix seconds.
func (r *request) checkTime(header, text string) error {
	seconds, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return unverified("the request has no timestamp in %s", header)
	}
	now, slack := r.now.Unix(), int64(tolerance/time.Second)
	if seconds < now-slack || seconds > now+slack {
		return unverified("the timestamp in %s is more than five minutes from this machine's clock", header)
	}
	return nil
}
