package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/httpapi/wire"
)

func queuePath(name string) string { return "/v1/queues/" + url.PathEscape(name) }

// Queues lists the queues that the user may see.
func (c *Client) Queues(ctx context.Context) (wire.Queues, error) {
	return call[wire.Queues](ctx, c, http.MethodGet, "/v1/queues", nil)
}

// Queue returns a queue's settings and stats.
func (c *Client) Queue(ctx context.Context, name string) (gateway.QueueInfo, error) {
	return call[gateway.QueueInfo](ctx, c, http.MethodGet, queuePath(name), nil)
}

// PutQueue creates a queue or replaces its settings.
func (c *Client) PutQueue(ctx context.Context, name string, settings queue.Patch, mode gateway.PutMode) (gateway.QueueInfo, error) {
	return put[gateway.QueueInfo](ctx, c, queuePath(name), settings, mode)
}

// PatchQueue changes some of a queue's settings.
func (c *Client) PatchQueue(ctx context.Context, name string, settings queue.Patch) (gateway.QueueInfo, error) {
	return call[gateway.QueueInfo](ctx, c, http.MethodPatch, queuePath(name), settings)
}

// DeleteQueue deletes a queue; one that holds messages, only with force.
func (c *Client) DeleteQueue(ctx context.Context, name string, force bool) error {
	_, err := call[none](ctx, c, http.MethodDelete, queuePath(name)+"?force="+strconv.FormatBool(force), nil)
	return err
}

// Subscribe adds subscriptions to a queue.
func (c *Client) Subscribe(ctx context.Context, name string, filters []string) (gateway.QueueInfo, error) {
	return call[gateway.QueueInfo](ctx, c, http.MethodPost, queuePath(name)+"/subscriptions", wire.Subscriptions{Subscriptions: filters})
}

// Unsubscribe removes subscriptions from a queue.
func (c *Client) Unsubscribe(ctx context.Context, name string, filters []string) (gateway.QueueInfo, error) {
	return call[gateway.QueueInfo](ctx, c, http.MethodDelete, queuePath(name)+"/subscriptions", wire.Subscriptions{Subscriptions: filters})
}

// Browse returns a page of a queue's messages, and consumes none.
func (c *Client) Browse(ctx context.Context, name, after, selector string, limit int) (wire.Browsed, error) {
	query := url.Values{"after": {after}, "selector": {selector}, "limit": {strconv.Itoa(limit)}}
	return call[wire.Browsed](ctx, c, http.MethodGet, queuePath(name)+"/messages?"+query.Encode(), nil)
}

// Purge removes all of a queue's messages.
func (c *Client) Purge(ctx context.Context, name string) (wire.Purged, error) {
	return call[wire.Purged](ctx, c, http.MethodPost, queuePath(name)+"/purge", nil)
}

// Redrive sends messages from a dead message queue back to their origins.
func (c *Client) Redrive(ctx context.Context, name string, r wire.Redrive) (gateway.Redriven, error) {
	return call[gateway.Redriven](ctx, c, http.MethodPost, queuePath(name)+"/redrive", r)
}

// Replay has a queue deliver its acked messages again, from [gateway.FromStart], an RFC 3339 time or a message's id.
func (c *Client) Replay(ctx context.Context, name, from string) (queue.ReplayStats, error) {
	return call[queue.ReplayStats](ctx, c, http.MethodPost, queuePath(name)+"/replay", wire.Replay{From: from})
}

// ResetStats sets a queue's totals to zero.
func (c *Client) ResetStats(ctx context.Context, name string) (gateway.QueueInfo, error) {
	return call[gateway.QueueInfo](ctx, c, http.MethodPost, queuePath(name)+"/reset-stats", nil)
}

// Publish publishes messages in order. Each may be refused on its own.
func (c *Client) Publish(ctx context.Context, messages []wire.Message) (wire.BatchResults, error) {
	return call[wire.BatchResults](ctx, c, http.MethodPost, "/v1/publish", messages)
}

// Receive takes messages from a queue.
func (c *Client) Receive(ctx context.Context, name string, r wire.Receive) (wire.Received, error) {
	return call[wire.Received](ctx, c, http.MethodPost, queuePath(name)+"/receive", r)
}

// Settle answers received messages.
func (c *Client) Settle(ctx context.Context, name string, s wire.Settle) (wire.Settled, error) {
	return call[wire.Settled](ctx, c, http.MethodPost, queuePath(name)+"/settle", s)
}
