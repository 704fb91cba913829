package access

import (
	"cmp"
	"context"
	"encoding/binary"
	"hash/maphash"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/gateway/message"
)

const (
	// DefaultMaxGuesses is the default of [Verifier.MaxGuesses].
	DefaultMaxGuesses = 10
	guessPeriod       = 10 * time.Second
	// hashPatience is how long a login waits for its turn to hash.
	hashPatience = 30 * time.Second
)

var (
	// ErrWrongPassword is the verdict of a hash. A repeat of that guess reads the same, and costs none.
	ErrWrongPassword = message.Errorf(message.Unauthenticated, "wrong user name or password")
	errWrongAgain    = message.Errorf(message.Unauthenticated, "%v", ErrWrongPassword)
	errGuessing      = message.Errorf(message.RateLimited, "too many wrong passwords for this user name from this address; try again in %v", guessPeriod)
	errHashingBusy   = message.Errorf(message.Unavailable, "too many logins at once; try again shortly")
)

// Attempt is a login by password.
type Attempt struct {
	Name, Password string
	// Address is the client's, with or without a port.
	Address string
}

// Login is [Verifier.Verify] with a limit on guessing, and says why it refuses.
//
// Only one name at one address is ever barred, and only by different wrong
// passwords. So neither a stranger elsewhere nor a device with an old password
// keeps anyone out. An address or a name that fails a lot otherwise only yields
// its turn to hash.
func (v *Verifier) Login(ctx context.Context, u *User, a Attempt) error {
	// A barred guesser must not learn of a right guess, even one that is remembered.
	if p := v.guesses.Load(); p != nil && p.bars(a) {
		return errGuessing
	}
	id, stored := storedHash(u)
	claim := prove(stored, a.Password)
	if v.remembers(id, claim) {
		return nil
	}
	p, g := v.period(), guessOf(a, claim)
	suspect, err := p.begin(g)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, hashPatience)
	defer cancel()
	if suspect {
		v.once.Do(func() { v.suspects = make(chan struct{}, 1) })
		select {
		case v.suspects <- struct{}{}:
			defer func() { <-v.suspects }()
		case <-ctx.Done():
		}
	}
	right := v.Verify(ctx, u, a.Password)
	if !right && ctx.Err() != nil {
		return errHashingBusy
	}
	if p.settle(g, right); !right {
		return ErrWrongPassword
	}
	return nil
}

// guess is an attempt in short: hashes of its address, its name, both, and all of it.
type guess struct{ address, name, source, whole uint64 }

var guessSeed = maphash.MakeSeed()

// HostOf returns the machine at an address, which may have a port. For IPv6
// that is its /64, since one machine commonly has all of it.
func HostOf(address string) netip.Addr {
	host, _ := netip.ParseAddr(address)
	if withPort, err := netip.ParseAddrPort(address); err == nil {
		host = withPort.Addr()
	}
	if host = host.Unmap(); host.Is6() {
		return netip.PrefixFrom(host, 64).Masked().Addr()
	}
	return host
}

func guessOf(a Attempt, claim proof) guess {
	g := guess{address: maphash.Comparable(guessSeed, HostOf(a.Address)), name: maphash.String(guessSeed, a.Name)}
	g.source = g.address ^ g.name
	g.whole = g.source ^ binary.BigEndian.Uint64(claim[:])
	return g
}

// period holds the guesses of a few seconds, and is then dropped whole.
type period struct {
	ends  time.Time
	limit int
	// barred holds the sources at the limit, and barring says that it has had one.
	barred  sync.Map
	barring atomic.Bool

	mu sync.Mutex
	// wrong has each guess that is not known to be right: false until it is checked.
	wrong map[uint64]bool
	// counts has such guesses by source, and failures by address and by name.
	counts map[uint64]int
}

func (v *Verifier) period() *period {
	for {
		p, now := v.guesses.Load(), time.Now()
		if p != nil && now.Before(p.ends) {
			return p
		}
		v.guesses.CompareAndSwap(p, &period{
			ends: now.Add(guessPeriod), limit: cmp.Or(v.MaxGuesses, DefaultMaxGuesses), wrong: map[uint64]bool{}, counts: map[uint64]int{},
		})
	}
}

func (p *period) bars(a Attempt) bool {
	if !p.barring.Load() || time.Now().After(p.ends) {
		return false
	}
	_, barred := p.barred.Load(guessOf(a, proof{}).source)
	return barred
}

// begin counts a guess before it is checked, so that one who does not wait for the answer gains nothing.
func (p *period) begin(g guess) (suspect bool, _ error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch wrong, repeated := p.wrong[g.whole]; {
	case wrong:
		return false, errWrongAgain
	case repeated:
	case p.counts[g.source] >= p.limit:
		return false, errGuessing
	default:
		p.wrong[g.whole] = false
		if p.counts[g.source]++; p.counts[g.source] == p.limit {
			p.barred.Store(g.source, nil)
			p.barring.Store(true)
		}
	}
	return p.counts[g.address] >= p.limit || p.counts[g.name] >= p.limit, nil
}

func (p *period) settle(g guess, right bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch settled, counted := p.wrong[g.whole]; {
	case settled || !counted:
	case right:
		delete(p.wrong, g.whole)
		p.counts[g.source]--
		p.barred.Delete(g.source)
	default:
		p.wrong[g.whole] = true
		p.counts[g.address]++
		p.counts[g.name]++
	}
}
