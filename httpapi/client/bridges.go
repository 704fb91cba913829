package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/remote"
	"github.com/sluice/sluice/httpapi/wire"
)

func bridgePath(name string) string { return "/v1/bridges/" + url.PathEscape(name) }

// Bridges lists the bridges.
func (c *Client) Bridges(ctx context.Context) (wire.Bridges, error) {
	return call[wire.Bridges](ctx, c, http.MethodGet, "/v1/bridges", nil)
}

// Bridge returns one bridge.
func (c *Client) Bridge(ctx context.Context, name string) (gateway.BridgeInfo, error) {
	return call[gateway.BridgeInfo](ctx, c, http.MethodGet, bridgePath(name), nil)
}

// PutBridge creates or replaces a bridge.
func (c *Client) PutBridge(ctx context.Context, spec remote.Spec, mode gateway.PutMode) (gateway.BridgeInfo, error) {
	return put[gateway.BridgeInfo](ctx, c, bridgePath(spec.Name), spec, mode)
}

// DeleteBridge removes a bridge.
func (c *Client) DeleteBridge(ctx context.Context, name string) error {
	_, err := call[none](ctx, c, http.MethodDelete, bridgePath(name), nil)
	return err
}

// Promote makes a standby queue active.
func (c *Client) Promote(ctx context.Context, queue string) (gateway.Promotion, error) {
	return call[gateway.Promotion](ctx, c, http.MethodPost, queuePath(queue)+"/promote", nil)
}
