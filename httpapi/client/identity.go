package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/httpapi/wire"
)

// UseToken has the client log in with an API token or a JWT, unless that is
// empty. It must come before any call.
func (c *Client) UseToken(token string) { c.token = token }

func (c *Client) logIn(r *http.Request) {
	if c.token != "" {
		r.Header.Set("Authorization", "Bearer "+c.token)
	} else if c.user != "" {
		r.SetBasicAuth(c.user, c.password)
	}
}

// Tokens lists a user's API tokens.
func (c *Client) Tokens(ctx context.Context, user string) (wire.Tokens, error) {
	return call[wire.Tokens](ctx, c, http.MethodGet, userPath(user)+"/tokens", nil)
}

// IssueToken makes an API token for a user.
func (c *Client) IssueToken(ctx context.Context, user string, spec access.TokenSpec) (gateway.IssuedToken, error) {
	return call[gateway.IssuedToken](ctx, c, http.MethodPost, userPath(user)+"/tokens", spec)
}

// RevokeToken removes one of a user's API tokens.
func (c *Client) RevokeToken(ctx context.Context, user, id string) error {
	_, err := call[none](ctx, c, http.MethodDelete, userPath(user)+"/tokens/"+url.PathEscape(id), nil)
	return err
}

// ImportUsers makes many users, all or none.
func (c *Client) ImportUsers(ctx context.Context, request wire.Import) (gateway.Imported, error) {
	return call[gateway.Imported](ctx, c, http.MethodPost, "/v1/users", request)
}
