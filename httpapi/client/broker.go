package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/httpapi/wire"
)

func userPath(name string) string { return "/v1/users/" + url.PathEscape(name) }

// Users lists the users.
func (c *Client) Users(ctx context.Context) (wire.Users, error) {
	return call[wire.Users](ctx, c, http.MethodGet, "/v1/users", nil)
}

// PutUser creates or replaces a user.
func (c *Client) PutUser(ctx context.Context, user access.Spec, mode gateway.PutMode) (access.Spec, error) {
	return put[access.Spec](ctx, c, userPath(user.Name), user, mode)
}

// DeleteUser removes a user.
func (c *Client) DeleteUser(ctx context.Context, name string) error {
	_, err := call[none](ctx, c, http.MethodDelete, userPath(name), nil)
	return err
}

// Route names the queues that subscribe to a topic.
func (c *Client) Route(ctx context.Context, topic string) (wire.Route, error) {
	return call[wire.Route](ctx, c, http.MethodGet, "/v1/route?topic="+url.QueryEscape(topic), nil)
}

// Alerts lists the open alerts.
func (c *Client) Alerts(ctx context.Context) (wire.Alerts, error) {
	return call[wire.Alerts](ctx, c, http.MethodGet, "/v1/alerts", nil)
}

// Ready fails while the server's spool is away or it is stopping.
func (c *Client) Ready(ctx context.Context) (wire.Health, error) {
	return call[wire.Health](ctx, c, http.MethodGet, "/readyz", nil)
}

// Nodes lists the nodes of the cluster.
func (c *Client) Nodes(ctx context.Context) (wire.Nodes, error) {
	return call[wire.Nodes](ctx, c, http.MethodGet, "/v1/nodes", nil)
}

// Clients lists MQTT clients and stored sessions.
func (c *Client) Clients(ctx context.Context) (wire.Clients, error) {
	return call[wire.Clients](ctx, c, http.MethodGet, "/v1/clients", nil)
}

// DisconnectClient ends an MQTT client's connection and, with session, deletes its session too.
func (c *Client) DisconnectClient(ctx context.Context, id string, session bool) error {
	_, err := call[none](ctx, c, http.MethodDelete, "/v1/clients/"+url.PathEscape(id)+"?session="+strconv.FormatBool(session), nil)
	return err
}
