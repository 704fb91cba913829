// Package userfile reads users from CSV and from Mosquitto's password files.
// Its errors name lines, and never quote what may be a password.
package userfile

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sluice/sluice/gateway/access"
)

const (
	maxBytes = 32 << 20
	// maxFaults is how many bad lines are told of.
	maxFaults = 10
)

// Options say what a file itself may not.
type Options struct {
	// Mosquitto says that lines are name:password even where the password is not hashed.
	Mosquitto bool
	// Columns stand for a CSV header that the file lacks.
	Columns []string
	// NoPassword admits users who have none.
	NoPassword bool
}

// File is what was read.
type File struct {
	Users []access.Spec
	// Lines has the line of each user.
	Lines []int
	// Ignored names the columns that mean nothing to Sluice.
	Ignored []string

	options Options
	faults  []error
	// seen has the line of each name.
	seen map[string]int
}

var (
	// hashForm also has the hashes that Sluice cannot check, which must not pass for plain passwords.
	hashForm     = `(\$([1567y]|2[abxy]?|apr1|sha1|scrypt|pbkdf2[-\w]*|argon2\w*)\$|\{(S?SHA\d*|S?MD5|CRYPT)\}|pbkdf2_sha\d+\$)`
	looksHashed  = regexp.MustCompile(`^` + hashForm)
	hasMosquitto = regexp.MustCompile(`(?m)^[ \t]*[^#:,;|\s][^:,;|\t\n]*:[ \t]*` + hashForm)
	// tidy also drops the marks that joining files leaves between them.
	tidy = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "", "\x1a", "")
)

// Read returns every user of a file, or the first few faults.
func Read(from io.Reader, options Options) (*File, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(from, unicode.BOMOverride(transform.Nop)), maxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxBytes {
		return nil, errors.New("the file is larger than 32MiB; split it")
	}
	text := tidy.Replace(string(data))
	if at := strings.IndexFunc(text, func(r rune) bool { return r == utf8.RuneError || r == 0 }); at >= 0 {
		return nil, fmt.Errorf("line %d: this is not UTF-8 text; save the file as UTF-8, or in a spreadsheet as CSV UTF-8", 1+strings.Count(text[:at], "\n"))
	}
	f := &File{options: options, seen: map[string]int{}}
	if options.Mosquitto || len(options.Columns) == 0 && hasMosquitto.MatchString(text) {
		f.readMosquitto(text)
	} else if err := f.readCSV(text); err != nil {
		return nil, err
	}
	if more := len(f.faults) - maxFaults; more > 0 {
		f.faults = append(f.faults[:maxFaults], fmt.Errorf("and %d more lines", more))
	}
	if len(f.faults)+len(f.Users) == 0 {
		return nil, errors.New("the file has no users")
	}
	return f, errors.Join(f.faults...)
}

func (f *File) readMosquitto(text string) {
	for i, line := range strings.Split(text, "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		name, secret, found := strings.Cut(line, ":")
		secret = strings.TrimSpace(secret)
		switch {
		case !found:
			f.fault(i+1, errors.New("expected name:password"))
		case !f.options.Mosquitto && !looksHashed.MatchString(secret):
			f.fault(i+1, errors.New("no hash follows the name; if it is a plain password, give --mosquitto"))
		default:
			f.add(i+1, access.Spec{Name: strings.TrimSpace(name), Password: secret})
		}
	}
}

func (f *File) fault(line int, err error) {
	f.faults = append(f.faults, fmt.Errorf("line %d: %w", line, err))
}

func (f *File) add(line int, user access.Spec) {
	if user.PasswordHash == "" && looksHashed.MatchString(user.Password) {
		user.Password, user.PasswordHash = "", user.Password
	}
	user.NoPassword = user.NoPassword || f.options.NoPassword
	err := user.Check()
	switch first := f.seen[user.Name]; {
	case access.Spec{Name: user.Name}.Check() != nil: // with a wrong separator, the name runs on into the password
		err = errors.New("name: use 1 to 200 printable characters other than / + # and the colon")
	case err != nil:
	case user.Password+user.PasswordHash == "" && !user.NoPassword:
		err = errors.New("there is no password; for users of tokens or certificates, give --no-password")
	case first != 0:
		err = fmt.Errorf("user %q is on line %d too", user.Name, first)
	}
	if err != nil {
		f.fault(line, err)
		return
	}
	f.Users, f.Lines, f.seen[user.Name] = append(f.Users, user), append(f.Lines, line), line
}
