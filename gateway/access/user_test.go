package access

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway/message"
)

func mustApply(tb testing.TB, s Spec, old *User) *User {
	tb.Helper()
	u, err := s.Apply(old)
	if err != nil {
		tb.Fatal(err)
	}
	return u
}

func TestBadSpecsNameTheField(t *testing.T) {
	cases := map[string][]Spec{
		"password": {{Name: "a"}, {Name: "a", Password: "hunter2", PasswordHash: decoyHash}, {Name: "a", Password: strings.Repeat("hunter2", 600)}},
		"publish":  {{Name: "a", Publish: []string{"a/#/b"}}, {Name: "a", Publish: []string{"dev-{user}/#"}}},
		"subscribe": {
			{Name: "a", Subscribe: []string{""}}, {Name: "a", Subscribe: []string{"!a/{Client}"}},
		},
		"create_queues": {{Name: "a", CreateQueues: []string{""}}, {Name: "a", CreateQueues: []string{"q[1]"}}},
	}
	for _, name := range []string{"", "a/b", "a+", "#", "a:b", "a\n", "\xff", strings.Repeat("a", 201)} {
		cases["name"] = append(cases["name"], Spec{Name: name, Password: "hunter2"})
	}
	for _, hash := range []string{
		"hunter2", "$1$hunter2", "$7$101$$", "$2b$04$short", decoyHash[:len(decoyHash)-4],
		strings.Replace(decoyHash, "4096", "0", 1), strings.Replace(decoyHash, "4096", "2000001", 1),
		strings.Replace(foreignHashes["bcrypt"], "$04$", "$31$", 1),
		"$6$saltsalt$8RWsOfwR6M6PpnoeQiEiWzNTPo1f0HjVYjDnLZhGx16aBFRkeqiHAzfXP/LgrOWMBMXqiU2pLrXsSOHNUyUm91", // crypt(3)
	} {
		cases["password_hash"] = append(cases["password_hash"], Spec{Name: "a", PasswordHash: hash})
	}
	for field, specs := range cases {
		for i, s := range specs {
			_, err := s.Apply(nil)
			if message.CodeOf(err) != message.Invalid || !strings.HasPrefix(err.Error(), field+": ") || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s %d: got %v", field, i, err)
			}
		}
	}
}

func TestApplyKeepsTheHashUntilThePasswordChanges(t *testing.T) {
	old := mustApply(t, Spec{Name: strings.Repeat("é", 200), Password: "one"}, nil)
	old.ID = 7
	for password, keeps := range map[string]bool{"": true, "one": true, "two": false} {
		u := mustApply(t, Spec{Name: old.Name, Password: password}, old)
		if u.ID != 7 || (u.PasswordHash == old.PasswordHash) != keeps || !keeps && !hashMatches(u.PasswordHash, password) {
			t.Errorf("password %q gave %+v", password, u)
		}
	}
	if mustApply(t, Spec{Name: "b", Password: "one"}, nil).PasswordHash == old.PasswordHash {
		t.Error("hashes are not salted")
	}
}

func TestAnAdminsPasswordGetsTheStrongHash(t *testing.T) {
	device := mustApply(t, Spec{Name: "a", Password: "one"}, nil)
	var v Verifier
	v.Verify(t.Context(), device, "one")
	promotion := Spec{Name: "a", Password: "one", Admin: true}
	hashed := v.HashAll(t.Context(), []Spec{promotion}, func(Spec) *User { return device })
	admin := mustApply(t, hashed[0], device)
	if !strings.Contains(admin.PasswordHash, "$600000$") {
		t.Errorf("the admin has %s", admin.PasswordHash)
	}
	if mustApply(t, promotion, admin).PasswordHash != admin.PasswordHash {
		t.Error("the same password got a new hash, which would end its connections")
	}
}

func TestAStoredUserShowsAllButItsSecret(t *testing.T) {
	s := Spec{Name: "a", Password: "hunter2", Admin: true, Publish: []string{"p"}, Subscribe: []string{"s"}, CreateQueues: []string{"q*"}}
	stored, err := json.Marshal(mustApply(t, s, nil))
	if err != nil || strings.Contains(string(stored), "hunter2") {
		t.Fatalf("stored %s, %v", stored, err)
	}
	var u User
	if err := json.Unmarshal(stored, &u); err != nil || !hashMatches(u.PasswordHash, "hunter2") {
		t.Fatalf("read %+v, %v", u, err)
	}
	if s.Password = ""; !reflect.DeepEqual(u.Spec(), s) {
		t.Errorf("got %+v, want %+v", u.Spec(), s)
	}
}
