package gateway

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/issuer"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

// subjectsTable holds, by id, the rights in each subject's latest JWT. They
// serve what it leaves behind: sessions, wills and queues.
var subjectsTable = spool.Name{Key: "subjects"}

// subjectBit is in the id of every subject, and of no stored user.
const subjectBit = 1 << 63

// subjects are the users that JWTs name. They have accounts by id, and none by name.
type subjects struct {
	// mu keeps the writes to the table in order. The engine's loop never takes it.
	mu sync.Mutex
	// until is when the last token that each has shown to this broker expires.
	until map[uint64]time.Time
	// verified spares HTTP a signature check on every request.
	verified atomic.Pointer[verifiedJWTs]
}

// verifiedJWTs maps tokens to accounts for a few seconds, so that a withdrawn key soon counts.
type verifiedJWTs struct {
	ends time.Time
	sync.Map
}

// subjectID depends on nothing but the claims, so a subject keeps its sessions and dedup ids.
func subjectID(u *access.User) uint64 {
	sum := sha256.Sum256(message.AppendText(message.AppendText(nil, u.Tenant), u.Name))
	return min(binary.BigEndian.Uint64(sum[:])|subjectBit, outletUser-1)
}

func isSubject(id uint64) bool { return id&subjectBit != 0 }

func (b *broker) loadSubjects(ctx context.Context) error {
	b.subjects.until = map[uint64]time.Time{}
	return b.options.Spool.Each(ctx, subjectsTable, func(id string, stored []byte) error {
		spec := &userSpec{}
		if err := json.Unmarshal(stored, spec); err != nil {
			return fmt.Errorf("the stored subject %s: %w", id, err)
		}
		b.usersByID[spec.ID], b.subjects.until[spec.ID] = b.newAccount(spec), time.Time{}
		return nil
	})
}

// identifyJWT returns an account with the rights and the expiry of this token alone.
func (b *broker) identifyJWT(c *Credentials) (*account, error) {
	const trustedFor = 10 * time.Second
	verified, now := b.subjects.verified.Load(), time.Now()
	if verified == nil || now.After(verified.ends) {
		verified = &verifiedJWTs{ends: now.Add(trustedFor)}
		b.subjects.verified.Store(verified)
	}
	if known, ok := verified.Load(c.Token); ok {
		a := known.(*account)
		s := a.standing.Load()
		// If another token has spoken for the subject since, this one's rights must be recorded again.
		if subject := b.accountByID(s.spec.ID); subject != nil && subject.standing.Load() == s && now.Before(a.expires) && a.tenant.admits() {
			return a, nil
		}
	}
	grant, subject, err := b.options.Issuer.Check(c.Token)
	if subject != "" {
		c.User = access.SubjectPrefix + subject
	}
	if err != nil {
		return nil, err
	}
	if !b.tenants.find(grant.User.Tenant).admits() {
		return nil, message.Errorf(message.Unauthenticated, "the JWT is refused: its tenant %q does not exist; an admin must add it first", grant.User.Tenant)
	}
	a, err := b.admitSubject(grant)
	if err == nil && c.Client == "" {
		verified.Store(c.Token, a)
	}
	return a, err
}

// admits keeps a claim from bringing back a deleted tenant, or one with no limits into being.
func (t *tenant) admits() bool { return t != nil && (t.name == "" || t.stored.Load() != nil) }

func (b *broker) admitSubject(grant issuer.Grant) (*account, error) {
	spec := &userSpec{User: *grant.User}
	spec.ID = subjectID(grant.User)
	b.subjects.mu.Lock()
	defer b.subjects.mu.Unlock()
	if t := b.tenants.find(spec.Tenant); spec.Tenant != "" && (t == nil || t.stored.Load() == nil) {
		return nil, message.Errorf(message.Unauthenticated, "the token names the tenant %s, which does not exist; an admin must create it", spec.Tenant)
	}
	subject := b.accountByID(spec.ID)
	if subject == nil || !reflect.DeepEqual(subject.standing.Load().spec, spec) {
		stored, err := json.Marshal(spec)
		if err != nil {
			return nil, err
		}
		if subject != nil {
			err = subject.tenant.manage(func(c *change) error { return c.withdraw(map[uint64]*standing{spec.ID: newStanding(spec, "")}) })
		}
		if err != nil {
			return nil, err
		}
		// Whatever the subject goes on to store is committed after this, so nobody waits.
		b.engine.Change(shard.Change{Records: []shard.Record{subjectRecord(spec.ID, stored)}})
		if subject == nil {
			subject = b.newAccount(spec)
			b.mu.Lock()
			b.usersByID[spec.ID] = subject
			b.mu.Unlock()
		} else {
			subject.standing.Store(newStanding(spec, ""))
		}
	}
	if grant.Expires.After(b.subjects.until[spec.ID]) {
		b.subjects.until[spec.ID] = grant.Expires
	}
	a := &account{tenant: subject.tenant, ctx: subject.ctx, pace: subject.pace, expires: grant.Expires}
	a.standing.Store(subject.standing.Load())
	return a, nil
}

func subjectRecord(id uint64, value []byte) shard.Record {
	return shard.Record{Table: subjectsTable, Key: strconv.FormatUint(id, 10), Value: value}
}

func (b *broker) keepSubjects() {
	ticker := time.NewTicker(10 * time.Minute)
	defer ticker.Stop()
	for {
		select {
		case <-b.engine.Context().Done():
			return
		case now := <-ticker.C:
			b.forgetSubjects(now.Add(-time.Minute)) // by then their last calls are over
		}
	}
}

// forgetSubjects drops those whose tokens expired before a time, and who left nothing behind.
func (b *broker) forgetSubjects(before time.Time) {
	b.subjects.mu.Lock()
	defer b.subjects.mu.Unlock()
	needed := map[uint64]bool{}
	for _, t := range b.tenants.list() {
		for _, s := range t.listSessions() {
			needed[s.user] = true
		}
	}
	b.mu.RLock()
	for _, r := range b.queuesByID {
		spec := r.load()
		needed[spec.OwnerID], needed[spec.DeadAuthor] = true, true
		for _, g := range spec.Grants {
			needed[g.User] = true
		}
	}
	b.mu.RUnlock()
	// It fails only as the broker ends, and the next one tries again.
	_ = b.dropSubjects(func(id uint64) bool { return !needed[id] && b.subjects.until[id].Before(before) })
}

// dropSubjects is for one who holds the subjects' lock. picks runs under the catalogue's.
func (b *broker) dropSubjects(picks func(id uint64) bool) error {
	var gone []shard.Record
	b.mu.Lock()
	for id := range b.subjects.until {
		if picks(id) {
			b.usersByID[id].revoke()
			delete(b.usersByID, id)
			delete(b.subjects.until, id)
			gone = append(gone, subjectRecord(id, nil))
		}
	}
	b.mu.Unlock()
	return b.store(gone)
}
