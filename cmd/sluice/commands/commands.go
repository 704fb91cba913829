// Package commands holds the commands that call a running Sluice over its HTTP API.
package commands

import (
	"cmp"
	"context"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/httpapi/client"
)

const defaultServer = "http://127.0.0.1:8080"

// Add gives root the client commands, after all its others. [ExitCode] sorts their errors.
func Add(root *cobra.Command) {
	for _, command := range []*cobra.Command{
		withQualifiedNames(queueCommand()), publishCommand(), withQualifiedNames(consumeCommand()), userCommand(), tenantCommand(),
		withQualifiedNames(webhookCommand()), withQualifiedNames(bridgeCommand()), promoteCommand(),
		routeCommand(), clientsCommand(), nodesCommand(), alertsCommand(), backupCommand(), restoreCommand(), resumeCommand(), readyCommand(),
	} {
		flags := command.PersistentFlags()
		flags.String("server", "", "the `URL` of Sluice's HTTP listener (SLUICE_SERVER, else "+defaultServer+")")
		flags.String("user", "", "the `name` to log in with (SLUICE_USER)")
		flags.String("password", "", "that user's `password` (SLUICE_PASSWORD, else a prompt)")
		flags.String("token", "", "an API `token` or JWT, in place of user and password (SLUICE_TOKEN)")
		flags.String("tenant", "", "for an admin without a tenant, the `name` of one to act in (SLUICE_TENANT)")
		completeFlag(command, "tenant", tenantNames)
		flags.Bool("json", false, "print JSON")
		root.AddCommand(command)
	}
	root.SetFlagErrorFunc(func(c *cobra.Command, err error) error { return misuse(c, "%v", err) })
	root.InitDefaultCompletionCmd()
	sortMisuse(root)
}

// sortMisuse has every command answer wrong arguments alike.
func sortMisuse(command *cobra.Command) {
	for _, member := range command.Commands() {
		sortMisuse(member)
	}
	if !command.Runnable() {
		command.Args = cobra.ArbitraryArgs
		group(command).FParseErrWhitelist.UnknownFlags = command.HasParent()
	} else if check := command.Args; check != nil {
		command.Args = func(c *cobra.Command, args []string) error {
			err := check(c, args)
			if err != nil && ExitCode(err) != exitInvalid {
				return misuse(c, "%v", err)
			}
			return err
		}
	}
}

// session is one run of a command.
type session struct {
	*output
	ctx     context.Context
	api     *client.Client
	command *cobra.Command
}

// setting reads a flag, else its environment variable.
func setting(command *cobra.Command, name string) string {
	return cmp.Or(command.Flag(name).Value.String(), os.Getenv("SLUICE_"+strings.ToUpper(name)))
}

func connect(command *cobra.Command, password string) (*client.Client, error) {
	api, err := client.New(cmp.Or(setting(command, "server"), defaultServer), setting(command, "user"), password)
	if err != nil {
		return nil, err
	}
	api.UseToken(tokenOf(command))
	return api.In(setting(command, "tenant")), nil
}

// run adapts a command's work to cobra.
func run(work func(s *session, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) (err error) {
		s := &session{output: newOutput(command), ctx: command.Context(), command: command}
		user, password := setting(command, "user"), setting(command, "password")
		if user != "" && password == "" && tokenOf(command) == "" && isTerminal(command.InOrStdin()) {
			if password, err = s.prompt("Password for " + user); err != nil {
				return err
			}
		}
		if s.api, err = connect(command, password); err != nil {
			return err
		}
		defer s.api.Close()
		if err = s.enterByArgument(args); err == nil {
			err = work(s, args)
		}
		return advise(cmp.Or(err, s.flush()))
	}
}

// group makes a command that only holds others.
func group(command *cobra.Command, members ...*cobra.Command) *cobra.Command {
	command.AddCommand(members...)
	command.SuggestionsMinimumDistance = 2
	// Left to itself, cobra answers a mistyped member with the help and success.
	command.FParseErrWhitelist.UnknownFlags = true
	command.RunE = func(c *cobra.Command, args []string) error {
		if len(args) == 0 {
			return c.Help()
		}
		if near := c.SuggestionsFor(args[0]); len(near) > 0 {
			return misuse(c, "unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
		}
		return misuse(c, "unknown command %q", args[0])
	}
	return command
}

const many = 1 << 30

// takes checks the number of arguments.
func takes(least, most int) cobra.PositionalArgs {
	return func(c *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return misuse(c, "an argument is missing")
		case len(args) > most && (args[most] == "true" || args[most] == "false"):
			return misuse(c, "unexpected argument %q; a switch takes its value as --name=%[1]s", args[most])
		case len(args) > most:
			return misuse(c, "unexpected argument %q", args[most])
		}
		return nil
	}
}

// completing makes a completion from what the server knows. Any failure is just no suggestion.
func completing(list func(ctx context.Context, api *client.Client, args []string) []string) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		api, err := connect(command, setting(command, "password"))
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer api.Close()
		ctx, cancel := context.WithTimeout(command.Context(), 2*time.Second)
		defer cancel()
		names := list(ctx, api, args)
		for i := range names {
			names[i] = escape(names[i])
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// completeFlag registers a completion, which fails only for a flag that does not exist.
func completeFlag(command *cobra.Command, name string, complete cobra.CompletionFunc) {
	cobra.CheckErr(command.RegisterFlagCompletionFunc(name, complete))
}

func oneOf(choices ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)
}
