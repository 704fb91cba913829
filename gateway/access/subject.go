package access

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sluice/sluice/gateway/message"
)

// SubjectPrefix starts the name of a JWT's subject. No stored user's name has a colon.
const SubjectPrefix = "jwt:"

// ApplyToSubject returns the user that s describes for a JWT's subject, which
// may hold characters that a name may not. It is never an admin.
func (s Spec) ApplyToSubject(subject string) (*User, error) {
	const longest = 255 // as OpenID Connect has it
	if n := utf8.RuneCountInString(subject); n == 0 || n > longest || strings.ContainsFunc(subject, unicode.IsControl) {
		return nil, message.BadField("sub", "it must have 1 to %d printable characters", longest)
	}
	s.Name, s.Admin = "subject", false
	u, err := s.Apply(nil)
	if err != nil {
		return nil, err
	}
	u.Name = SubjectPrefix + subject
	return u, nil
}
