package commands

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/httpapi/client"
)

func userCommand() *cobra.Command {
	return group(&cobra.Command{Use: "user", Aliases: []string{"users"}, Short: "Manage users and their tokens"}, addUser(), listUsers(), moveUser(), removeUser(), userToken(), importUsers())
}

func addUser() *cobra.Command {
	var user access.Spec
	command := &cobra.Command{
		Use: "add NAME", Aliases: []string{"create"}, Short: "Add a user", Args: takes(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
		Long: `Add a user, who has no rights but those given here. The password is asked for, or is the first line of standard input.
--password is your own; only when there is no --user, as in open mode, is it the new user's.
The first user ends open mode, so make that one an admin.`,
		Example: `  sluice user add ops --admin
  echo "$SECRET" | sluice user add meter-17 --publish 'meters/{user}/#' --subscribe 'cmd/{user}/#'`,
	}
	flags := command.Flags()
	flags.BoolVar(&user.Admin, "admin", false, "may manage its tenant or, if it has none, everything")
	flags.BoolVar(&user.Metrics, "metrics", false, "may read all of /metrics, as a scraper must")
	flags.StringArrayVar(&user.Publish, "publish", nil, "may publish on the topics of this `filter`; repeat the flag for more")
	flags.StringArrayVar(&user.Subscribe, "subscribe", nil, "may receive the topics of this `filter`; repeat the flag for more")
	flags.StringSliceVar(&user.CreateQueues, "create-queues", nil, "may create queues of these `names`, with * for any text")
	flags.StringVar(&user.PasswordHash, "password-hash", "", "a `hash` in place of the password")
	flags.BoolVar(&user.NoPassword, "no-password", false, "logs in only by token or client certificate")
	flags.IntVar(&user.PublishRate, "publish-rate", 0, "may publish this `number` of messages a second")
	replace := flags.Bool("replace", false, "replace the password and rights of a user who exists")
	command.RunE = run(func(s *session, args []string) error {
		user.Name = args[0]
		before, err := s.api.In("").Users(s.ctx) // names are one for all tenants
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(before.Users, func(u access.Spec) bool { return u.Name == user.Name }); i >= 0 && *replace {
			user.Tenant = before.Users[i].Tenant
		} else if i >= 0 {
			return message.Errorf(message.Conflict, "user %s exists already; --replace gives it a new password and rights", user.Name)
		}
		first := len(before.Users) == 0
		if first && (!user.Admin || s.api.Within() != "") {
			s.remark("Warning: the first user ends open mode, and %s is not an admin without a tenant, so nobody will be able to manage Sluice.", user.Name)
			s.remark("To get an admin afterwards, restart the server with SLUICE_ADMIN_PASSWORD set.")
		}
		if user.PasswordHash == "" && !user.NoPassword {
			if user.Password, err = s.newPassword(user.Name, first); err != nil {
				return err
			}
		}
		stored, err := s.api.PutUser(s.ctx, user, gateway.PutMode(!*replace))
		return s.show(stored, err, func() {
			if s.say("Saved user %s.", stored.Name); first {
				s.say("Open mode has ended: log in with --user and --password, or SLUICE_USER and SLUICE_PASSWORD.")
			}
		})
	})
	return command
}

func listUsers() *cobra.Command {
	return &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List users and their rights", Args: takes(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		Example: "  sluice user list --user ops",
		RunE: run(func(s *session, _ []string) error {
			answer, err := s.api.Users(s.ctx)
			return s.show(answer, err, func() { s.printUsers(answer.Users) })
		}),
	}
}

func (s *session) printUsers(users []access.Spec) {
	list(s.output, users, "No users, so anyone local is an admin. Add one with: sluice user add NAME --admin",
		"NAME,TENANT,ADMIN,PUBLISH,SUBSCRIBE,CREATE QUEUES", func(u access.Spec) []any {
			return []any{u.Name, u.Tenant, u.Admin, u.Publish, u.Subscribe, u.CreateQueues}
		})
}

func moveUser() *cobra.Command {
	return &cobra.Command{
		Use: "move NAME TENANT", Short: "Move a user to another tenant, or with '' out of the tenants", Args: takes(2, 2), ValidArgsFunction: cobra.NoFileCompletions,
		Long:    "Move a user, with its password and rights. Its connections end, and it loses its sessions, tokens and queues.",
		Example: "  sluice user move meter-17 acme",
		RunE: run(func(s *session, args []string) error {
			moved, err := s.api.MoveUser(s.ctx, args[0], args[1])
			return s.show(moved, err, func() { s.say("Moved user %s.", moved.Name) })
		}),
	}
}

func removeUser() *cobra.Command {
	return &cobra.Command{
		Use: "remove NAME", Aliases: []string{"delete", "rm"}, Short: "Remove a user, and end its connections", Args: takes(1, 1),
		Example: "  sluice user remove meter-17",
		ValidArgsFunction: completing(func(ctx context.Context, api *client.Client, _ []string) (names []string) {
			answer, _ := api.Users(ctx)
			for _, u := range answer.Users {
				names = append(names, u.Name)
			}
			return names
		}),
		RunE: run(func(s *session, args []string) error {
			err := s.api.DeleteUser(s.ctx, args[0])
			return s.show(deleted{args[0]}, err, func() { s.say("Removed user %s.", args[0]) })
		}),
	}
}
