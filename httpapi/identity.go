package httpapi

import (
	"net/http"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/httpapi/wire"
)

func credentialsOf(r *http.Request) gateway.Credentials {
	const bearer = "Bearer "
	c := gateway.Credentials{TLS: r.TLS, Address: r.RemoteAddr}
	if header := r.Header["Authorization"]; len(header) > 0 && len(header[0]) > len(bearer) && strings.EqualFold(header[0][:len(bearer)], bearer) {
		c.Token = strings.TrimSpace(header[0][len(bearer):])
	} else {
		c.User, c.Password, _ = r.BasicAuth()
	}
	return c
}

func (c call) listTokens() error {
	tokens, err := c.caller.Tokens(c.path("name"))
	return c.answer(wire.Tokens{Tokens: tokens}, err)
}

func (c call) issueToken() error {
	var spec access.TokenSpec
	if err := c.decode(&spec); err != nil {
		return err
	}
	c.w.Header().Set("Cache-Control", "no-store")
	return c.answer(c.caller.IssueToken(c.path("name"), spec))
}

func (c call) revokeToken() error {
	return c.answerEmpty(c.caller.RevokeToken(c.path("name"), c.path("id")))
}

func (c call) importUsers() error {
	body, err := wire.ReadBody(c.w, c.r, batchBody)
	if err != nil {
		return err
	}
	request, err := wire.DecodeImport(body)
	if err != nil {
		return err
	}
	ctx := c.r.Context()
	return c.answer(c.caller.ImportUsers(ctx, request.Users, request.Replace))
}
