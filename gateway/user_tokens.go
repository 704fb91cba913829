package gateway

import (
	"slices"
	"time"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
)

// maxTokens is how many API tokens one user may have.
const maxTokens = 1000

var errTokenRevoked = message.Errorf(message.Unauthenticated, "the token was revoked; log in with another")

// IssuedToken is a new API token.
type IssuedToken struct {
	access.TokenInfo
	Token string `json:"token" doc:"The secret. It is shown only now."`
}

// installTokens gives each of a user's tokens an account of its own, so that
// it can end alone. before is nil for a new user, and after for a removed one.
func (b *broker) installTokens(before *userSpec, after *account) {
	kept := map[string]bool{}
	if after != nil {
		s := after.standing.Load()
		for _, token := range s.spec.Tokens {
			a := b.tokens[token.Digest]
			if a == nil {
				a = b.newAccount(s.spec)
				a.token, a.expires, a.pace = token.ID, token.ExpiresAt, after.pace
				b.tokens[token.Digest] = a
			} else if after.pace != a.pace { // the password has changed, and nobody has the new account yet
				after.pace = a.pace
			}
			a.standing.Store(s)
			kept[token.Digest] = true
		}
	}
	if before == nil {
		return
	}
	for _, token := range before.Tokens {
		if a := b.tokens[token.Digest]; !kept[token.Digest] {
			a.revokeFor(errTokenRevoked)
			delete(b.tokens, token.Digest)
		}
	}
}

func (b *broker) findToken(secret string) *account {
	digest := access.DigestOf(secret)
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.tokens[string(digest[:])]
}

// tokenHolder returns a user whose tokens the caller may manage: those who may see a user may.
func (c *Caller) tokenHolder(name string) (*userSpec, error) {
	if _, err := c.User(name); err != nil {
		return nil, err
	}
	user := c.findUser(name)
	if user == nil {
		return nil, noSuchUser(name)
	}
	return user, nil
}

// Tokens lists a user's API tokens, oldest first, for an admin or that user.
func (c *Caller) Tokens(name string) ([]access.TokenInfo, error) {
	user, err := c.tokenHolder(name)
	if err != nil {
		return nil, err
	}
	infos := make([]access.TokenInfo, len(user.Tokens))
	for i, token := range user.Tokens {
		infos[i] = token.TokenInfo
	}
	return infos, nil
}

// IssueToken makes an API token that has the user's rights, whatever they become.
func (c *Caller) IssueToken(name string, spec access.TokenSpec) (issued IssuedToken, err error) {
	err = c.editTokens(name, func(tokens []access.Token) ([]access.Token, error) {
		// A token's own copy would outlast its revocation and its expiry.
		if s := c.standing().spec; c.account.token != "" && !s.Admin {
			return nil, message.Errorf(message.Forbidden, "a token cannot make another; log in with a password or certificate, or ask an admin")
		}
		now := time.Now()
		tokens = slices.DeleteFunc(tokens, func(t access.Token) bool { return t.Expired(now) })
		if len(tokens) >= maxTokens {
			return nil, message.Errorf(message.Conflict, "a user may have %d tokens; revoke one first", maxTokens)
		}
		token, secret, err := spec.Issue(now)
		issued = IssuedToken{token.TokenInfo, secret}
		return append(tokens, token), err
	})
	return issued, err
}

// RevokeToken removes an API token, and ends the connections that logged in with it.
func (c *Caller) RevokeToken(name, id string) error {
	return c.editTokens(name, func(tokens []access.Token) ([]access.Token, error) {
		i := slices.IndexFunc(tokens, func(t access.Token) bool { return t.ID == id })
		if i < 0 {
			return nil, message.Errorf(message.NotFound, "user %q has no token with that id; the list of its tokens shows the ids", name)
		}
		return slices.Delete(tokens, i, i+1), nil
	})
}

func (c *Caller) editTokens(name string, edit func([]access.Token) ([]access.Token, error)) error {
	return c.manage(func(ch *change) error {
		user, err := c.tokenHolder(name)
		if err != nil {
			return err
		}
		next := *user
		next.Tokens, err = edit(slices.Clone(user.Tokens))
		ch.users[next.Name] = &next
		return err
	})
}
