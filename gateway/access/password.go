package access

import (
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"strconv"
	"strings"

	"golang.org/x/crypto/bcrypt"
)

const (
	ownScheme = "pbkdf2-sha256"
	// fleetRounds is the figure of SCRAM-SHA-256 (RFC 7677). It costs under a
	// millisecond, so that a whole fleet can log in after a restart.
	fleetRounds = 4096
	// adminRounds is OWASP's figure. Admins are few, and often people.
	adminRounds = 600_000
	saltBytes   = 16

	// These keep one login from holding a core for more than a second or so.
	maxRounds     = 2_000_000
	maxBcryptCost = 14
	bcryptLength  = 60
)

// ownEncoding is the base64 of Passlib, whose format our hashes have.
var ownEncoding = base64.NewEncoding("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789./").WithPadding(base64.NoPadding)

// decoyHash costs as much to check as a device's, and has no known password.
var decoyHash = formatHash(fleetRounds, make([]byte, saltBytes), make([]byte, sha256.Size))

// Errors never quote a hash: it may be a password in the wrong field.
var errHashFormat = errors.New("it is not a whole $pbkdf2-sha256$, bcrypt, or Mosquitto $6$ or $7$ hash; a plain password goes in password")

func hashPrefix(rounds int) string { return "$" + ownScheme + "$" + strconv.Itoa(rounds) + "$" }

func formatHash(rounds int, salt, sum []byte) string {
	return hashPrefix(rounds) + ownEncoding.EncodeToString(salt) + "$" + ownEncoding.EncodeToString(sum)
}

func hashPassword(password string, rounds int) (string, error) {
	salt := make([]byte, saltBytes)
	rand.Read(salt)
	sum, err := pbkdf2.Key(sha256.New, password, salt, rounds, sha256.Size)
	if err != nil {
		return "", fmt.Errorf("hashing the password: %w", err)
	}
	return formatHash(rounds, salt, sum), nil
}

// passwordCheck reports, in constant time, whether a password gives some hash.
type passwordCheck func(password string) bool

func hashMatches(text, password string) bool {
	check, err := parseHash(text)
	return err == nil && check(password)
}

func parseHash(text string) (passwordCheck, error) {
	rest, marked := strings.CutPrefix(text, "$")
	if !marked {
		return nil, errHashFormat
	}
	scheme, rest, _ := strings.Cut(rest, "$")
	switch scheme {
	case ownScheme:
		return parsePBKDF2(rest, ownEncoding, sha256.New)
	case "7":
		return parsePBKDF2(rest, base64.StdEncoding, sha512.New)
	case "6":
		return parseSaltedSHA512(rest)
	case "2a", "2b", "2y":
		return parseBcrypt(text)
	}
	return nil, errHashFormat
}

// parseSaltAndSum reads salt$sum.
func parseSaltAndSum(text string, encoding *base64.Encoding, size int) (salt, sum []byte, err error) {
	saltText, sumText, _ := strings.Cut(text, "$")
	salt, saltErr := encoding.DecodeString(saltText)
	sum, sumErr := encoding.DecodeString(sumText)
	if saltErr != nil || sumErr != nil || len(salt) == 0 || len(sum) != size {
		return nil, nil, errHashFormat
	}
	return salt, sum, nil
}

// parsePBKDF2 reads rounds$salt$sum.
func parsePBKDF2(text string, encoding *base64.Encoding, digest func() hash.Hash) (passwordCheck, error) {
	roundsText, rest, _ := strings.Cut(text, "$")
	salt, sum, err := parseSaltAndSum(rest, encoding, digest().Size())
	if err != nil {
		return nil, err
	}
	rounds, err := strconv.Atoi(roundsText)
	if err != nil || rounds < 1 || rounds > maxRounds {
		return nil, fmt.Errorf("its rounds must be from 1 to %d", maxRounds)
	}
	return func(password string) bool {
		got, err := pbkdf2.Key(digest, password, salt, rounds, len(sum))
		return err == nil && subtle.ConstantTimeCompare(got, sum) == 1
	}, nil
}

// parseSaltedSHA512 reads the hash of Mosquitto 1, which is not crypt(3)'s $6$.
func parseSaltedSHA512(text string) (passwordCheck, error) {
	salt, sum, err := parseSaltAndSum(text, base64.StdEncoding, sha512.Size)
	if err != nil {
		return nil, err
	}
	return func(password string) bool {
		got := sha512.Sum512(append([]byte(password), salt...))
		return subtle.ConstantTimeCompare(got[:], sum) == 1
	}, nil
}

func parseBcrypt(text string) (passwordCheck, error) {
	cost, err := bcrypt.Cost([]byte(text))
	if err != nil || len(text) != bcryptLength {
		return nil, errHashFormat
	}
	if cost > maxBcryptCost {
		return nil, fmt.Errorf("its bcrypt cost is %d, and the limit is %d", cost, maxBcryptCost)
	}
	return func(password string) bool {
		return bcrypt.CompareHashAndPassword([]byte(text), []byte(password)) == nil
	}, nil
}
