package commands

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/backup"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/units"
	"github.com/sluice/sluice/httpapi/client"
)

func backupCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "backup FILE", Short: "Copy the whole of a running broker to a file", Args: takes(1, 1),
		Long: `Copy all that a running broker has stored, as it is at this moment; - is standard output.
The file appears only once it is whole. It holds password hashes and secrets, so only you may read it.`,
		Example: `  sluice backup monday.sluice
  sluice backup - | gzip > monday.sluice.gz`,
	}
	force := command.Flags().Bool("force", false, "replace the file if it exists")
	command.RunE = run(func(s *session, args []string) error {
		if err := s.needWholeBroker(); err != nil {
			return err
		}
		if args[0] != "-" {
			summary, err := s.backUpToFile(args[0], *force)
			return s.show(summary, err, func() { s.say("Wrote %s: %s.", args[0], describeBackup(summary)) })
		}
		if isTerminal(command.OutOrStdout()) {
			return misuse(command, "a backup is not text: name a file, or redirect the output")
		}
		_, err := s.backUp(s.ctx, command.OutOrStdout())
		return err
	})
	return command
}

func (s *session) needWholeBroker() error {
	if s.api.Within() != "" {
		return misuse(s.command, "this command is for the whole broker: leave out --tenant and SLUICE_TENANT")
	}
	return nil
}

func describeBackup(summary backup.Summary) string {
	return fmt.Sprintf("%v, the broker as of %s", units.Size(summary.Bytes), summary.TakenAt.Format(time.RFC3339))
}

// backUpToFile gives the file its name only once it is whole and on disk.
func (s *session) backUpToFile(path string, force bool) (summary backup.Summary, err error) {
	switch info, err := os.Stat(path); {
	case err != nil:
	case !info.Mode().IsRegular():
		return summary, message.Errorf(message.Invalid, "%s is not a plain file: name one, or - for standard output", path)
	case !force:
		return summary, message.Errorf(message.Exists, "%s exists already: name another file, or replace it with --force", path)
	}
	ctx, stop := signal.NotifyContext(s.ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	partial, err := os.CreateTemp(filepath.Dir(path), ".sluice-*.partial")
	if err != nil {
		return summary, message.Errorf(message.Invalid, "cannot write %s: %v", path, errors.Unwrap(err))
	}
	defer os.Remove(partial.Name())
	defer partial.Close()
	if summary, err = s.backUp(ctx, partial); err != nil {
		return summary, err
	}
	if err := errors.Join(partial.Sync(), partial.Close()); err != nil {
		return summary, err
	}
	if err := os.Rename(partial.Name(), path); err != nil {
		return summary, err
	}
	if folder, err := os.Open(filepath.Dir(path)); err == nil {
		_ = errors.Join(folder.Sync(), folder.Close()) // Not every system can sync a folder.
	}
	return summary, nil
}

// backUp checks the backup as it passes.
func (s *session) backUp(ctx context.Context, to io.Writer) (backup.Summary, error) {
	status, _ := s.api.Status(ctx) // It is only for the progress, and the backup will meet the same fault.
	body, err := s.api.Backup(ctx)
	if err != nil {
		return backup.Summary{}, err
	}
	defer body.Close()
	from := &counter{Reader: body}
	defer s.showProgress(func(context.Context) string {
		return fmt.Sprintf("Backing up: %v of about %v", from.size(), max(from.size(), units.Size(status.SpoolHeld)))
	})()
	summary, err := backup.Check(io.TeeReader(from, to))
	if _, cannotWrite := errors.AsType[*os.PathError](err); err == nil || cannotWrite {
		return summary, err
	}
	if ctx.Err() != nil {
		return summary, errors.New("the backup was interrupted")
	}
	return summary, message.Errorf(message.Unavailable, "no whole backup came from %s: %v", s.api.Server(), err)
}

// counter is a reader whose progress any goroutine may see.
type counter struct {
	io.Reader
	bytes atomic.Int64
	ended atomic.Bool
}

func (c *counter) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.bytes.Add(int64(n))
	c.ended.Store(errors.Is(err, io.EOF))
	return n, err
}

func (c *counter) size() units.Size { return units.Size(c.bytes.Load()) }

func restoreCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "restore FILE", Short: "Make an empty broker the one in a backup", Args: takes(1, 1),
		Long: `Make a running broker that has no data the one in a backup, wholly or not at all; - is standard input.
It may be on either spool. Its clients are disconnected, and the backup's users log in afterwards.
Its pushes and bridges are held until sluice resume, so a rehearsal reaches nothing outside.`,
		Example: `  sluice restore monday.sluice
  sluice restore --check monday.sluice
  sluice backup - --server old:8080 | sluice restore - --server new:8080`,
	}
	check := command.Flags().Bool("check", false, "only check that the backup is whole, without a server")
	resume := command.Flags().Bool("resume", false, "start its pushes and bridges at once, if the broker that was backed up is gone")
	command.RunE = run(func(s *session, args []string) error {
		file, size, err := s.openBackup(args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		from := &counter{Reader: file}
		if *check {
			stop := s.showProgress(func(context.Context) string { return fmt.Sprintf("Checking: %v%s", from.size(), size) })
			summary, err := backup.Check(from)
			stop()
			return s.show(summary, err, func() { s.say("The backup is whole: %s.", describeBackup(summary)) })
		}
		return s.restore(from, size, *resume)
	})
	return command
}

// openBackup also gives the size as it follows a progress, if that is known.
func (s *session) openBackup(path string) (_ io.ReadCloser, size string, _ error) {
	if path == "-" {
		if isTerminal(s.command.InOrStdin()) {
			return nil, "", misuse(s.command, "name a file, or pipe a backup in")
		}
		return io.NopCloser(s.command.InOrStdin()), "", nil
	}
	switch info, err := os.Stat(path); {
	case err != nil:
	case info.IsDir():
		return nil, "", message.Errorf(message.Invalid, "%s is a folder: name a file that sluice backup wrote", path)
	case info.Mode().IsRegular():
		size = fmt.Sprintf(" of %v", units.Size(info.Size()))
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, "", message.Errorf(message.Invalid, "%v", err)
	}
	return file, size, nil
}

func (s *session) restore(from *counter, size string, resume bool) error {
	if err := s.needWholeBroker(); err != nil {
		return err
	}
	stop := s.showProgress(func(context.Context) string {
		if from.ended.Load() {
			return fmt.Sprintf("Restoring: putting %v in place", from.size())
		}
		return fmt.Sprintf("Restoring: sent %v%s", from.size(), size)
	})
	result, err := s.api.Restore(s.ctx, from, resume)
	stop()
	if lost, is := errors.AsType[*client.Unreachable](err); is && from.size() > 0 {
		return message.Errorf(message.Unavailable, "the restore got no answer from %s: %v\n"+
			"Once it is ready, the broker has all of the backup or none of it. Run this again: if it has all, it will refuse.", lost.Server, lost.Cause)
	}
	if result.Warning != "" {
		s.remark("Warning: %s.", result.Warning)
	}
	return s.show(result, err, func() {
		s.say("Restored %s: %s, and %s in %s.", describeBackup(result.Summary),
			count(result.Users, "user"), count(result.Messages, "message"), count(result.Queues, "queue"))
		if result.Held != (gateway.Outreach{}) {
			s.say("Holding %s, so that a rehearsal reaches nothing outside.", describeOutreach(result.Held))
			s.say("To take over, stop the broker that was backed up, and run here: sluice resume")
		}
	})
}

func describeOutreach(o gateway.Outreach) string {
	return count(o.Pushes, "push target") + " and " + count(o.Bridges, "bridge")
}

func resumeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "resume", Short: "Start the pushes and bridges that a restore has held", Args: takes(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		Long: `Start the pushes, bridges and mirrors that a restore has held, on every node and for good.
They have the identities of those at the broker that was backed up, so stop that one first.`,
		Example: "  sluice resume --server new:8080",
		RunE: run(func(s *session, _ []string) error {
			if err := s.needWholeBroker(); err != nil {
				return err
			}
			resumed, err := s.api.Resume(s.ctx)
			return s.show(resumed, err, func() {
				if resumed == (gateway.Outreach{}) {
					s.say("Nothing was held.")
				} else {
					s.say("Resumed %s.", describeOutreach(resumed))
				}
			})
		}),
	}
}
