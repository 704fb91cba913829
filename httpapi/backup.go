package httpapi

import (
	"context"
	"io"
	"net/http"
	"reflect"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/httpapi/wire"
)

func backupRoutes() []route {
	return []route{
		{method: http.MethodGet, path: "/v1/backup", handle: call.backup, response: rawBody,
			id: "backup", summary: "Stream a copy of the whole broker as it is at this moment, secrets included"},
		{method: http.MethodPost, path: "/v1/restore", handle: call.restore, request: rawBody, response: reflect.TypeFor[gateway.Restored](),
			id: "restore", summary: "Make a broker that has no data the one in a backup, wholly or not at all",
			query: []parameter{{"resume", "boolean", "Start its pushes and bridges at once. Otherwise they are held."}}},
		{method: http.MethodPost, path: "/v1/resume", handle: call.resume, response: reflect.TypeFor[gateway.Outreach](),
			id: "resume", summary: "Start the pushes and bridges that a restore has held, and count them"},
	}
}

// download is an answer that becomes a success with its first byte.
type download struct {
	w     http.ResponseWriter
	begun bool
}

func (d *download) Write(b []byte) (int, error) {
	if !d.begun {
		d.begun = true
		d.w.Header().Set("Content-Type", wire.BackupType)
		d.w.Header().Set("Cache-Control", "no-store")
	}
	return d.w.Write(b)
}

func (c call) backup() error {
	control := http.NewResponseController(c.w)
	ctx, release := c.untilStopCuts(control.SetWriteDeadline)
	defer release()
	to := &download{w: c.w}
	err := c.caller.Backup(ctx, to)
	if err != nil && to.begun {
		_ = control.Flush() // The connection may be what failed.
		// Only a broken connection tells every client that an answer is not whole.
		panic(http.ErrAbortHandler)
	}
	return err
}

func (c call) resume() error {
	if err := c.decode(&nothing{}); err != nil {
		return err
	}
	return c.answer(c.caller.Resume())
}

func (c call) restore() error {
	resume, err := c.flag("resume")
	if err != nil {
		return err
	}
	ctx, release := c.untilStopCuts(http.NewResponseController(c.w).SetReadDeadline)
	defer release()
	restored, err := c.gateway.Restore(ctx, c.caller, wire.StreamBody(c.r), resume)
	if err != nil && ctx.Err() == nil {
		// Closing on an upload resets it, and the client would lose the reason.
		_ = http.NewResponseController(c.w).SetReadDeadline(time.Now().Add(3 * time.Second))
		_, _ = io.Copy(io.Discard, c.r.Body)
	}
	return c.answer(restored, err)
}

// untilStopCuts returns the context for a call that may be waiting for its client, and must not outlast the spool.
func (c call) untilStopCuts(setDeadline func(time.Time) error) (_ context.Context, release func()) {
	const grace = time.Second
	ctx, cancel := context.WithCancelCause(c.r.Context())
	stop := context.AfterFunc(c.Stopping, func() {
		cancel(errStopping)
		_ = setDeadline(time.Now().Add(grace)) // It fails only if the connection has ended.
	})
	return ctx, func() {
		stop()
		cancel(nil)
	}
}
