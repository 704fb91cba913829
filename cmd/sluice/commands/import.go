package commands

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/cmd/sluice/userfile"
	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/httpapi/wire"
)

func importUsers() *cobra.Command {
	var options userfile.Options
	var all access.Spec
	command := &cobra.Command{
		Use: "import FILE", Short: "Add the users of a CSV or Mosquitto password file", Args: takes(1, 1),
		Long: `Add the users of a file, all or none; - is standard input. Hashes are kept, so nobody needs a new password.
A CSV file's header names its columns: name, password or password_hash, and any of a user's other fields.`,
		Example: `  sluice user import /etc/mosquitto/passwd --publish 'meters/{user}/#' --subscribe 'cmd/{user}/#'
  sluice user import devices.csv --dry-run`,
	}
	flags := command.Flags()
	flags.StringArrayVar(&all.Publish, "publish", nil, "every user may also publish on this `filter`; repeat the flag for more")
	flags.StringArrayVar(&all.Subscribe, "subscribe", nil, "every user may also receive this `filter`; repeat the flag for more")
	flags.StringSliceVar(&all.CreateQueues, "create-queues", nil, "every user may also create queues of these `names`")
	flags.StringSliceVar(&options.Columns, "columns", nil, "the `names` of the columns of a CSV file that has no header")
	flags.BoolVar(&options.Mosquitto, "mosquitto", false, "read lines of name:password, also where the password is not hashed")
	flags.BoolVar(&options.NoPassword, "no-password", false, "admit users without a password, who log in by token or certificate")
	replace := flags.Bool("replace", false, "replace the password and rights of users who exist")
	dryRun := flags.Bool("dry-run", false, "only show what the file holds")
	command.RunE = run(func(s *session, args []string) error {
		all.Name = "all"
		if err := all.Check(); err != nil {
			return misuse(command, "%v", err)
		}
		file, err := s.readUsers(args[0], options)
		if err != nil {
			return err
		}
		for i := range file.Users {
			u := &file.Users[i]
			u.Publish, u.Subscribe, u.CreateQueues = append(u.Publish, all.Publish...), append(u.Subscribe, all.Subscribe...), append(u.CreateQueues, all.CreateQueues...)
		}
		if *dryRun {
			for i := range file.Users {
				file.Users[i].Password, file.Users[i].PasswordHash = "", ""
			}
			return s.show(wire.Users{Users: file.Users}, nil, func() { s.printUsers(file.Users) })
		}
		return s.sendUsers(file, *replace)
	})
	return command
}

func (s *session) readUsers(path string, options userfile.Options) (*userfile.File, error) {
	input := s.command.InOrStdin()
	if path != "-" {
		opened, err := os.Open(path)
		if err != nil {
			return nil, message.Errorf(message.Invalid, "%v", err)
		}
		defer opened.Close()
		input = opened
	}
	file, err := userfile.Read(input, options)
	if err != nil {
		return nil, message.Errorf(message.Invalid, "nothing was imported from %s:\n%v", path, err)
	}
	if len(file.Ignored) > 0 {
		s.remark("Ignoring these columns: %s.", strings.Join(file.Ignored, ", "))
	}
	return file, nil
}

func (s *session) sendUsers(file *userfile.File, replace bool) error {
	before, err := s.api.In("").Users(s.ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(slices.Concat(before.Users, file.Users), func(u access.Spec) bool { return u.Admin }) {
		s.remark("Warning: the first user ends open mode, and none of these is an admin, so nobody will be able to manage users.")
		s.remark("To get an admin afterwards, restart the server with SLUICE_ADMIN_PASSWORD set.")
	}
	stop := s.showProgress(func(context.Context) string { return "Importing " + count(len(file.Users), "user") })
	result, err := s.api.ImportUsers(s.ctx, wire.Import{Users: file.Users, Replace: replace})
	stop()
	if refusal, ok := errors.AsType[*message.Error](err); ok {
		var i uint
		if _, other := fmt.Sscanf(refusal.Field, "users[%d]", &i); other == nil && i < uint(len(file.Lines)) {
			return fmt.Errorf("line %d: %w", file.Lines[i], err)
		}
	}
	return s.show(result, err, func() {
		s.say("Imported %s: %d new, %d replaced.", count(len(file.Users), "user"), result.Created, result.Replaced)
	})
}
