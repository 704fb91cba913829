package access

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// Check is [Spec.Apply] without the cost of a hash, for a user who may have no password.
func (s Spec) Check() error {
	if s.PasswordHash == "" && len(s.Password) <= maxPasswordBytes {
		s.Password, s.NoPassword = "", true
	}
	_, err := s.Apply(nil)
	return err
}

// HashAll returns specs with a hash in place of each password, until ctx ends.
// A user that old finds keeps its hash if the password is the same, and its
// next login needs none. A faulty spec stays as it is, for [Spec.Apply] to refuse.
func (v *Verifier) HashAll(ctx context.Context, specs []Spec, old func(Spec) *User) []Spec {
	specs = slices.Clone(specs)
	var next atomic.Int64
	var workers sync.WaitGroup
	for range cap(hashing) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(specs)) && ctx.Err() == nil; i = next.Add(1) - 1 {
				if s := &specs[i]; s.Password != "" {
					v.hashOne(s, old(*s))
				}
			}
		})
	}
	workers.Wait()
	return specs
}

func (v *Verifier) hashOne(s *Spec, old *User) {
	if old != nil && s.PasswordHash == "" && s.mayKeep(old.PasswordHash) && v.remembers(old.ID, prove(old.PasswordHash, s.Password)) {
		s.Password, s.PasswordHash = "", old.PasswordHash
		return
	}
	hashing <- struct{}{}
	u, err := s.Apply(old)
	<-hashing
	if err != nil {
		return
	}
	if old != nil && u.PasswordHash == old.PasswordHash {
		v.remember(u.ID, prove(u.PasswordHash, s.Password))
	}
	s.Password, s.PasswordHash = "", u.PasswordHash
}
