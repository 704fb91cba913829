package gateway

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"time"

	"github.com/sluice/sluice/gateway/backup"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/spool"
)

// Backup writes all that the broker has stored at one moment, while it goes on serving.
// A failure before the first frame writes nothing, and any other leaves a backup that no restore accepts.
func (c *Caller) Backup(ctx context.Context, to io.Writer) error {
	if err := c.standing().needOperator("take a backup"); err != nil {
		return err
	}
	ctx, release := c.whileLoggedIn(ctx)
	defer release()
	// Acks, and messages that are not persistent, may not have been stored yet.
	if err := c.b.node.Sync(true); err != nil {
		return err
	}
	w := backup.NewWriter(to, backup.Header{TakenAt: time.Now().UTC().Truncate(time.Millisecond), Release: c.b.options.Node.Version})
	summary, err := w.Copy(ctx, c.b.options.Spool)
	if err != nil {
		err = c.b.explainCopy(ctx, "backup", err)
		w.Abandon(err.Error())
	}
	// Even a part holds secrets, so a failure is audited too.
	_ = c.audited(nil, "broker.backup", "", slog.Bool("whole", err == nil), slog.Int64("bytes", summary.Bytes))
	return err
}

// whileLoggedIn also ends ctx with the caller's context.
func (c *Caller) whileLoggedIn(ctx context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := c.Watch(cancel)
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// explainCopy makes the failure of a backup or a restore fit to show, and logs its cause.
func (b *broker) explainCopy(ctx context.Context, work string, err error) error {
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	b.log.Warn("a "+work+" was not completed", "error", err)
	switch {
	case errors.Is(err, spool.ErrBusy):
		return message.Errorf(message.Conflict, "a backup of this broker is being taken, and Redis serves one at a time; wait for it to end")
	case message.CodeOf(err) == message.Internal:
		return message.Errorf(message.Unavailable, "the %s was interrupted, and Sluice's log has the cause; run it again", work)
	}
	return err
}
