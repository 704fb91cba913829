package access

import (
	"context"
	"testing"
	"testing/synctest"
)

// foreignHashes are of "pässword 1", from mosquitto_passwd, libcrypt and Python's hashlib.
var foreignHashes = map[string]string{
	"mosquitto 1": "$6$3EVmLgxPvRC8iTV7$GAiVChGPROwRYRwLB1U87Yhvgqsp8IDjYYaVh+xybF176BBWl92xoibEJtbX5cfRP/6kuqROBjYjXiQOgAnwEg==",
	"mosquitto 2": "$7$101$tbfm3oCYvBScLOLo$8YGs2fG2bOBXBWg/oyhGAlNhxC2P8HoLtSUBxLsTsiqAQchRIZodIQOpNGSGK3k1w5xh249nWY7Io7sKeg2wLw==",
	"bcrypt":      "$2b$04$abcdefghijklmnopqrstuu6M4AonsBSlaSmLjwpr7Te.9CyLp4qpK",
	"pbkdf2":      "$pbkdf2-sha256$29000$8PHy8/T19vf4.fr7/P3./w$9QP0PLOmE8Mmyh6HJR7jlgWO84/MKTGG1RdsxikMjHw",
}

func TestForeignHashes(t *testing.T) {
	for name, hash := range foreignHashes {
		v, u := NewVerifier(), mustApply(t, Spec{Name: "a", PasswordHash: hash}, nil)
		if !v.Verify(t.Context(), u, "pässword 1") || v.Verify(t.Context(), u, "pässword 2") {
			t.Errorf("%s tells right from wrong badly", name)
		}
	}
}

func TestWhatIsRememberedEndsWithTheHash(t *testing.T) {
	var v Verifier
	old := mustApply(t, Spec{Name: "a", Password: "one"}, nil)
	changed := mustApply(t, Spec{Name: "a", Password: "two"}, old)
	for i, step := range []struct {
		user     *User
		password string
		want     bool
	}{
		{old, "one", true}, {old, "", false}, {nil, "one", false}, {nil, "", false}, {&User{}, "", false},
		{changed, "one", false}, {changed, "two", true},
	} {
		if v.Verify(t.Context(), step.user, step.password) != step.want {
			t.Errorf("step %d: want %v", i, step.want)
		}
	}
	if v.Forget(changed.ID); len(v.proven) != 0 {
		t.Errorf("%d proofs are left", len(v.proven))
	}
}

func TestWhileHashingIsFull(t *testing.T) {
	known := mustApply(t, Spec{Name: "a", Password: "one"}, &User{ID: 1})
	fresh := mustApply(t, Spec{Name: "b", Password: "two"}, &User{ID: 2})
	defer func(real chan struct{}) { hashing = real }(hashing)
	synctest.Test(t, func(t *testing.T) {
		hashing = make(chan struct{}, 1)
		var v Verifier
		v.Verify(t.Context(), known, "one")
		hashing <- struct{}{}
		if !v.Verify(t.Context(), known, "one") {
			t.Error("a remembered password is refused")
		}

		leading, giveUp := context.WithCancel(t.Context())
		results := make(chan bool, 3)
		go func() { results <- v.Verify(leading, fresh, "two") }()
		synctest.Wait()
		go func() { results <- v.Verify(t.Context(), fresh, "two") }()
		go func() { results <- !v.Verify(t.Context(), nil, "two") }()
		synctest.Wait()
		if len(results) != 0 {
			t.Error("a check did not wait for its turn to hash")
		}
		if giveUp(); <-results {
			t.Error("a caller who gave up is let in")
		}
		<-hashing
		if first, second := <-results, <-results; !first || !second {
			t.Error("one caller's giving up decides for another")
		}
	})
}

func BenchmarkVerify(b *testing.B) {
	v, u := NewVerifier(), mustApply(b, Spec{Name: "a", Password: "right"}, nil)
	for name, try := range map[string]func(context.Context) bool{
		"remembered": func(ctx context.Context) bool { return v.Verify(ctx, u, "right") },
		"wrong":      func(ctx context.Context) bool { return v.Verify(ctx, u, "wrong") },
		"unknown":    func(ctx context.Context) bool { return v.Verify(ctx, nil, "wrong") },
	} {
		b.Run(name, func(b *testing.B) {
			try(b.Context())
			for b.Loop() {
				try(b.Context())
			}
		})
	}
}
