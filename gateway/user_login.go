package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"time"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/shard"
)

var (
	errNoCredentials = message.Errorf(message.Unauthenticated, "give a user name and password, or a token")
	errBadToken      = message.Errorf(message.Unauthenticated, "the token is unknown or was revoked")
	errTokenExpired  = message.Errorf(message.Unauthenticated, "the token has expired; log in with a new one")
)

// Credentials are what a client logs in with.
type Credentials struct {
	// Password may be a token instead, and User then counts for nothing.
	User, Password string
	// Token is an API token or a JWT.
	Token string
	// TLS is nil on a plain connection. Its certificate names the user if no secret is given.
	TLS *tls.ConnectionState
	// Client is the MQTT client id, which fills {client} in the user's rights.
	Client string
	// Address is the client's, if it is known.
	Address string
}

// Login checks credentials, and audits a failure. In open mode any will do.
func (g *Gateway) Login(ctx context.Context, credentials Credentials) (*Caller, error) {
	b := g.current.Load()
	if b.engine.Context().Err() != nil {
		return nil, shard.ErrUnavailable
	}
	a := b.accountByID(0)
	if a == nil {
		var err error
		if a, err = b.identify(ctx, &credentials); err != nil {
			b.auditLogin(credentials, err)
			return nil, err
		}
	}
	return &Caller{b: b, account: a, client: credentials.Client, address: credentials.Address}, nil
}

func (b *broker) auditLogin(c Credentials, err error) {
	// A browser's first request has no credentials, and a busy broker has judged none.
	if errors.Is(err, errNoCredentials) && c.Client+c.Password == "" || message.CodeOf(err) == message.Unavailable {
		return
	}
	b.audit.LoginFailed(c.User, c.Client, c.Address, err)
}

// identify leaves in c.User the name that was claimed, if it can tell.
func (b *broker) identify(ctx context.Context, c *Credentials) (*account, error) {
	if c.Token == "" && (access.IsToken(c.Password) || b.options.Issuer != nil && access.IsJWT(c.Password)) {
		c.Token = c.Password
	}
	switch {
	case b.options.Issuer != nil && access.IsJWT(c.Token):
		return b.identifyJWT(c)
	case c.Token != "":
		return b.identifyToken(c)
	case c.Password == "" && c.TLS != nil && len(c.TLS.VerifiedChains) > 0:
		if name := b.options.CertificateName.Of(c.TLS.VerifiedChains[0][0]); name != "" {
			if a := b.findUser(name); a != nil {
				return a, nil
			}
			c.User = name
			return nil, message.Errorf(message.Unauthenticated, "the certificate names %.200q, and there is no such user", name)
		}
	}
	if c.User == "" {
		return nil, errNoCredentials
	}
	var user *access.User
	a := b.findUser(c.User)
	if a != nil {
		user = &a.standing.Load().spec.User
	}
	return a, b.verifier.Login(ctx, user, access.Attempt{Name: c.User, Password: c.Password, Address: c.Address})
}

func (b *broker) identifyToken(c *Credentials) (*account, error) {
	a := b.findToken(c.Token)
	if a == nil {
		return nil, errBadToken
	}
	if c.User = a.standing.Load().spec.Name; a.expired() {
		return nil, errTokenExpired
	}
	return a, nil
}

func (a *account) expired() bool { return !a.expires.IsZero() && !time.Now().Before(a.expires) }

// Watch calls end, perhaps more than once, when the caller must log in again:
// its user or token is gone, the token has expired, or the spool failed.
func (c *Caller) Watch(end func(reason error)) (stop func()) {
	ctx := c.account.ctx
	unwatch := context.AfterFunc(ctx, func() { end(context.Cause(ctx)) })
	if c.account.expires.IsZero() {
		return func() { unwatch() }
	}
	timer := time.AfterFunc(time.Until(c.account.expires), func() { end(errTokenExpired) })
	return func() { unwatch(); timer.Stop() }
}
