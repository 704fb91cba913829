package access

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

func TestGuessingBarsOneNameAtOneAddress(t *testing.T) {
	a := mustApply(t, Spec{Name: "a", Password: "right"}, &User{ID: 1})
	b := mustApply(t, Spec{Name: "b", Password: "right"}, &User{ID: 2})
	defer func(real chan struct{}) { hashing = real }(hashing)
	synctest.Test(t, func(t *testing.T) {
		hashing = make(chan struct{}, 1)
		v := Verifier{MaxGuesses: 3}
		expect := func(what string, u *User, password, address string, want error) {
			t.Helper()
			if err := v.Login(t.Context(), u, Attempt{u.Name, password, address}); !errors.Is(err, want) {
				t.Errorf("%s: %v, want %v", what, err, want)
			}
		}
		expect("a device with an old password", a, "old", "[2001:db8::1]:1", ErrWrongPassword)
		for range 10 {
			expect("its next try", a, "old", "[2001:db8::1]:1", errWrongAgain)
		}
		expect("its neighbour", a, "right", "[2001:db8::1]:2", nil)

		gone, cancel := context.WithCancel(t.Context())
		cancel()
		for i := range 2 {
			if err := v.Login(gone, a, Attempt{"a", strconv.Itoa(i), "2001:db8::2"}); err == nil {
				t.Error("a guess was let in")
			}
		}
		expect("after guesses that nobody waited for", a, "right", "[2001:db8::3]:3", errGuessing)
		expect("the user elsewhere", a, "right", "192.0.2.1:1", nil)
		expect("another user there", b, "right", "[2001:db8::1]:4", nil)
		time.Sleep(guessPeriod + time.Millisecond)
		expect("after the period", a, "right", "[2001:db8::1]:5", nil)
	})
}
