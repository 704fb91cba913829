package gateway

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"maps"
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
	// mu is held to admit or drop one. Neither the engine's loop nor the mirror takes it.
	mu sync.Mutex
	// until is when the last token that each has shown to this node expires.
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
	return min(binary.BigEndian.Uint64(sum[:])|subjectBit, brokerUser-1)
}

func isSubject(id uint64) bool { return id&subjectBit != 0 }

func (b *broker) readSubject(key string, stored []byte) error {
	id, err := strconv.ParseUint(key, 10, 64)
	var spec *userSpec
	if err == nil && stored != nil {
		err = json.Unmarshal(stored, &spec)
	}
	if err == nil {
		b.installSubject(id, spec)
	}
	return err
}

// installSubject returns the subject's account; a nil spec removes it.
func (b *broker) installSubject(id uint64, spec *userSpec) *account {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch a := b.usersByID[id]; {
	case a == nil && spec != nil:
		b.usersByID[id] = b.newAccount(spec)
	case spec != nil:
		a.standing.Store(newStanding(spec, ""))
	case a != nil:
		a.revoke()
		delete(b.usersByID, id)
	}
	return b.usersByID[id]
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
	a, records, err := b.admitSubject(grant)
	if err == nil {
		err = b.node.Store(records) // outside the lock, so that many logins share a commit
	}
	if err == nil && c.Client == "" {
		verified.Store(c.Token, a)
	}
	return a, err
}

// admits keeps a claim from bringing back a deleted tenant, or one with no limits into being.
func (t *tenant) admits() bool { return t != nil && (t.name == "" || t.stored.Load() != nil) }

// admitSubject also returns the records that the caller must store.
func (b *broker) admitSubject(grant issuer.Grant) (_ *account, records []shard.Record, err error) {
	spec := &userSpec{User: *grant.User}
	spec.ID = subjectID(grant.User)
	b.subjects.mu.Lock()
	defer b.subjects.mu.Unlock()
	if t := b.tenants.find(spec.Tenant); spec.Tenant != "" && (t == nil || t.stored.Load() == nil) {
		return nil, nil, message.Errorf(message.Unauthenticated, "the token names the tenant %s, which does not exist; an admin must create it", spec.Tenant)
	}
	subject := b.accountByID(spec.ID)
	if subject == nil || !sameJSON(subject.standing.Load().spec, spec) {
		records = appendRecord(nil, &err, subjectsTable, subjectKey(spec.ID), spec)
		if subject != nil && err == nil {
			err = subject.tenant.manage(func(c *change) error { return c.withdraw(map[uint64]*standing{spec.ID: newStanding(spec, "")}) })
		}
		if err != nil {
			return nil, nil, err
		}
		subject = b.installSubject(spec.ID, spec)
	}
	if grant.Expires.After(b.subjects.until[spec.ID]) {
		b.subjects.until[spec.ID] = grant.Expires
	}
	a := &account{tenant: subject.tenant, ctx: subject.ctx, pace: subject.pace, expires: grant.Expires}
	a.standing.Store(subject.standing.Load())
	return a, records, nil
}

func subjectKey(id uint64) string { return strconv.FormatUint(id, 10) }

// sameJSON takes no notice of what storing loses, such as whether an empty list was nil.
func sameJSON(a, b *userSpec) bool {
	first, err := json.Marshal(a)
	second, _ := json.Marshal(b)
	return err == nil && bytes.Equal(first, second)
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
// It is one node's job, and fails only as the broker ends.
func (b *broker) forgetSubjects(before time.Time) {
	if !b.node.Owns(subjectsTable.Shard) {
		return
	}
	byNode, err := b.calls.subjects.AtPeers(before)
	if err != nil {
		return
	}
	b.subjects.mu.Lock()
	defer b.subjects.mu.Unlock()
	needed := b.neededSubjects(before)
	for _, there := range byNode {
		maps.Copy(needed, there)
	}
	_ = b.dropSubjects(func(id uint64, _ *account) bool { return !needed[id] })
}

// neededSubjects is for one who holds the subjects' lock.
func (b *broker) neededSubjects(after time.Time) map[uint64]bool {
	needed := map[uint64]bool{}
	maps.DeleteFunc(b.subjects.until, func(_ uint64, until time.Time) bool { return until.Before(after) })
	for id := range b.subjects.until {
		needed[id] = true
	}
	for _, t := range b.tenants.list() {
		for _, s := range t.listSessions() {
			needed[s.user] = true
		}
	}
	for _, spec := range b.queueSpecs() {
		needed[spec.OwnerID], needed[spec.DeadAuthor] = true, true
		for _, g := range spec.Grants {
			needed[g.User] = true
		}
	}
	return needed
}

// dropSubjects is for one who holds the subjects' lock.
func (b *broker) dropSubjects(picks func(id uint64, a *account) bool) error {
	b.mu.RLock()
	accounts := maps.Clone(b.usersByID)
	b.mu.RUnlock()
	var gone []shard.Record
	for id, a := range accounts {
		if isSubject(id) && picks(id, a) {
			b.installSubject(id, nil)
			gone = append(gone, shard.Record{Table: subjectsTable, Key: subjectKey(id)})
		}
	}
	return b.node.Store(gone)
}
