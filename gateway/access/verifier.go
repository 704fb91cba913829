package access

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"hash"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/singleflight"
)

// hashing has a place for each hash being computed, and leaves half of the
// process's cores to traffic.
var hashing = make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2))

// Verifier checks passwords, and remembers each user's last right one so that
// only the first login pays for the hash. The zero Verifier is ready, and safe
// for concurrent use.
type Verifier struct {
	// MaxGuesses, unless 0, is how many wrong passwords [Verifier.Login] takes in
	// a period for one name from one address. It must be set before the first use.
	MaxGuesses int

	flights singleflight.Group
	guesses atomic.Pointer[period]
	// suspects lets those who fail a lot have one place in the line to hash.
	suspects chan struct{}
	once     sync.Once

	mu     sync.RWMutex
	proven map[uint64]proof
}

// NewVerifier returns a Verifier that remembers nothing yet.
func NewVerifier() *Verifier { return new(Verifier) }

// Verify reports whether password is that of u. A nil u, for an unknown name,
// fails at the cost of a wrong password. It is false too if ctx ends first; a
// hash that has begun still finishes, and serves the client's next try.
func (v *Verifier) Verify(ctx context.Context, u *User, password string) bool {
	id, stored := storedHash(u)
	claim := prove(stored, password)
	return v.remembers(id, claim) || v.await(ctx, id, stored, password, claim)
}

func storedHash(u *User) (id uint64, hash string) {
	if u == nil {
		return 0, decoyHash
	}
	return u.ID, u.PasswordHash
}

// Forget frees what is remembered of a removed user.
func (v *Verifier) Forget(id uint64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.proven, id)
}

func (v *Verifier) remembers(id uint64, claim proof) bool {
	v.mu.RLock()
	known, ok := v.proven[id]
	v.mu.RUnlock()
	return hmac.Equal(known[:], claim[:]) && ok
}

func (v *Verifier) remember(id uint64, claim proof) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.proven == nil {
		v.proven = map[uint64]proof{}
	}
	v.proven[id] = claim
}

// await shares one hash among the callers who make the same claim.
func (v *Verifier) await(ctx context.Context, id uint64, stored, password string, claim proof) bool {
	for ctx.Err() == nil {
		flight := v.flights.DoChan(string(claim[:]), func() (any, error) {
			select {
			case hashing <- struct{}{}:
				defer func() { <-hashing }()
			case <-ctx.Done():
				return false, ctx.Err()
			}
			right := v.remembers(id, claim) || checkEvenly(stored, password)
			if right {
				v.remember(id, claim)
			}
			return right, nil
		})
		select {
		case result := <-flight:
			// An error means that the caller who led the flight gave up.
			if result.Err == nil {
				return result.Val == true
			}
		case <-ctx.Done():
		}
	}
	return false
}

// checkEvenly never fails faster than it does for an unknown user, as a cheap
// imported hash would.
func checkEvenly(stored, password string) bool {
	right := hashMatches(stored, password)
	if !right && !strings.HasPrefix(stored, "$"+ownScheme+"$") {
		hashMatches(decoyHash, password)
	}
	return right
}

// proof is an HMAC of a stored hash and a password, under a key that lives only
// in this process. It stops matching when either changes.
type proof [sha256.Size]byte

type prover struct {
	mac    hash.Hash
	buffer []byte
}

var (
	proofKey = []byte(rand.Text())
	provers  = sync.Pool{New: func() any { return &prover{mac: hmac.New(sha256.New, proofKey)} }}
)

func prove(stored, password string) proof {
	p := provers.Get().(*prover)
	defer provers.Put(p)
	p.buffer = append(append(append(p.buffer[:0], stored...), 0), password...)
	p.mac.Reset()
	p.mac.Write(p.buffer)
	clear(p.buffer)
	p.buffer = p.mac.Sum(p.buffer[:0])
	return proof(p.buffer)
}
