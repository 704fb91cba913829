package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/hook"
	"github.com/sluice/sluice/httpapi/wire"
)

func webhookPath(name string) string { return "/v1/webhooks/" + url.PathEscape(name) }

// Webhooks lists the webhooks.
func (c *Client) Webhooks(ctx context.Context) (wire.Webhooks, error) {
	return call[wire.Webhooks](ctx, c, http.MethodGet, "/v1/webhooks", nil)
}

// Webhook returns one webhook.
func (c *Client) Webhook(ctx context.Context, name string) (gateway.WebhookInfo, error) {
	return call[gateway.WebhookInfo](ctx, c, http.MethodGet, webhookPath(name), nil)
}

// PutWebhook creates or replaces a webhook.
func (c *Client) PutWebhook(ctx context.Context, spec hook.Spec, mode gateway.PutMode) (gateway.WebhookInfo, error) {
	return put[gateway.WebhookInfo](ctx, c, webhookPath(spec.Name), spec, mode)
}

// DeleteWebhook removes a webhook.
func (c *Client) DeleteWebhook(ctx context.Context, name string) error {
	_, err := call[none](ctx, c, http.MethodDelete, webhookPath(name), nil)
	return err
}
