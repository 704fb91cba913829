package webhook

import (
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

func verifyTwilio(r *request) error {
	c, err := r.claimed("X-Twilio-Signature", "", "", fromBase64)
	if err != nil {
		return err
	}
	body, err := r.body.plain()
	if err != nil {
		return err
	}
	// A form is signed field by field, and any other body by its digest in the URL.
	var fields []byte
	if digest := r.query("bodySHA256"); digest == "" {
		form, err := url.ParseQuery(string(body))
		if err != nil {
			return unverified("the body is not a form, and the URL has no bodySHA256")
		}
		fields = sortedFields(form)
	} else if !strings.EqualFold(digest, digestOf(body)) {
		return unverified("the body does not match the URL's bodySHA256")
	}
	addresses := r.twilioURLs()
	for _, address := range addresses {
		if r.URL.RawQuery != "" {
			address += "?" + r.URL.RawQuery
		}
		if r.signed(c, []byte(address), fields) {
			return nil
		}
	}
	return unverified("the signature in %s does not match for %.300q; check the auth token, and set public_url if Twilio was given another URL", c.header, addresses[0])
}

func sortedFields(form url.Values) (text []byte) {
	for _, name := range slices.Sorted(maps.Keys(form)) {
		slices.Sort(form[name])
		for _, value := range slices.Compact(form[name]) {
			text = append(append(text, name...), value...)
		}
	}
	return text
}

// twilioURLs returns, without their query, the URLs that Twilio may have
// signed: it includes the port for some products and not for others.
func (r *request) twilioURLs() (addresses []string) {
	given := []string{r.publicURL}
	if r.publicURL == "" {
		rest := r.Host + r.URL.EscapedPath()
		given = []string{"https://" + rest, "http://" + rest}
	}
	for _, address := range given {
		addresses = append(addresses, address)
		u, err := url.Parse(address)
		switch {
		case err != nil:
			continue
		case u.Port() != "":
			u.Host = strings.TrimSuffix(u.Host, ":"+u.Port())
		case u.Scheme == "https":
			u.Host += ":443"
		default:
			u.Host += ":80"
		}
		addresses = append(addresses, u.String())
	}
	return addresses
}

// answerTwilio sends TwiML that asks for nothing.
func answerTwilio(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "text/xml; charset=utf-8")
	_, _ = io.WriteString(w, `<?xml version="1.0" encoding="UTF-8"?><Response></Response>`) // Nobody is left to tell of a failure.
}
