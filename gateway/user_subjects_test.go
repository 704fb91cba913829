package gateway

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/issuer"
	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/spool/embedded"
)

func TestSubjectsAreForgottenOnceTheyHaveNothing(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	log, secret, now := slog.New(slog.DiscardHandler), strings.Repeat("s", 32), time.Now()
	store, err := embedded.Open(t.TempDir(), spool.Relaxed, log)
	must(err)
	defer store.Close()
	keys, err := issuer.SecretKeys(secret)
	must(err)
	g, err := Start(t.Context(), Options{
		Spool: store, Log: log, Issuer: &issuer.Issuer{Name: "i", Audience: "a", Keys: keys}, Declared: Declared{AdminPassword: "p"},
	})
	must(err)
	defer g.Close()
	login := func(subject string, lasts time.Duration) *Caller {
		claims := jwt.MapClaims{"iss": "i", "aud": "a", "sub": subject, "exp": now.Add(lasts).Unix(), "create_queues": "*"}
		token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(secret))
		must(err)
		c, err := g.Login(t.Context(), Credentials{Token: token})
		must(err)
		return c
	}
	login("expired", time.Hour)
	login("valid", 3*time.Hour)
	_, _, err = login("owner", time.Hour).PutQueue("q", nil, CreateOrReplace)
	must(err)

	b := g.current.Load()
	b.forgetSubjects(now.Add(2 * time.Hour))
	stored := ""
	must(store.Each(t.Context(), subjectsTable, func(_ string, value []byte) error {
		stored += string(value)
		return nil
	}))
	for subject, want := range map[string]bool{"expired": false, "valid": true, "owner": true} {
		name := access.SubjectPrefix + subject
		if known := b.accountByID(subjectID(&access.User{Name: name})) != nil; known != want || strings.Contains(stored, name) != want {
			t.Errorf("%s: known is %v, and the table has %s", subject, known, stored)
		}
	}
}
