package client

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/httpapi/wire"
)

// Status shows the broker's counts and room.
func (c *Client) Status(ctx context.Context) (wire.Status, error) {
	return call[wire.Status](ctx, c, http.MethodGet, "/v1/status", nil)
}

// Backup starts a backup. Only its contents tell whether it is whole.
func (c *Client) Backup(ctx context.Context) (io.ReadCloser, error) {
	response, err := c.send(ctx, http.MethodGet, "/v1/backup", http.Header{}, nil)
	if err != nil {
		return nil, c.sort(ctx, err)
	}
	if response.StatusCode == http.StatusOK && response.Header.Get("Content-Type") == wire.BackupType {
		return response.Body, nil
	}
	defer response.Body.Close()
	if err = read(response, &none{}); err == nil {
		err = errors.New("something else answered")
	}
	return nil, c.sort(ctx, err)
}

// Restore sends a backup, of which a server that refuses at once gets nothing.
func (c *Client) Restore(ctx context.Context, from io.Reader, resume bool) (gateway.Restored, error) {
	path := "/v1/restore?resume=" + strconv.FormatBool(resume)
	return exchange[gateway.Restored](ctx, c, http.MethodPost, path, http.Header{"Content-Type": {wire.BackupType}, "Expect": {"100-continue"}}, from)
}

// Resume starts the pushes and bridges that a restore has held.
func (c *Client) Resume(ctx context.Context) (gateway.Outreach, error) {
	return call[gateway.Outreach](ctx, c, http.MethodPost, "/v1/resume", nil)
}
