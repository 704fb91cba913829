package commands

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway/access"
)

// tokenOf returns the token to log in with. A user named by a flag wins over a token in the environment.
func tokenOf(command *cobra.Command) string {
	if command.Flag("user").Changed && !command.Flag("token").Changed {
		return ""
	}
	return strings.TrimSpace(setting(command, "token"))
}

func userToken() *cobra.Command {
	command := &cobra.Command{
		Use: "token NAME", Aliases: []string{"tokens"}, Short: "Make, list or revoke a user's API tokens", Args: takes(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		Long: `Make an API token that has the user's rights, and print it. It cannot be shown again.
It serves as --token, as an HTTP Bearer token, and as an MQTT password.`,
		Example: `  export SLUICE_TOKEN=$(sluice user token billing --label deploy --expires-in 90d)
  sluice user token billing --list
  sluice user token billing --revoke k3vq7d2mxw4a`,
	}
	flags := command.Flags()
	label := flags.String("label", "", "`text` that says what the token is for")
	lifetime := flags.String("expires-in", "", "the `duration` that it lasts, such as 90d (default for ever)")
	listing := flags.Bool("list", false, "list the user's tokens")
	revoked := flags.String("revoke", "", "revoke the token with this `id`, and end its connections")
	command.RunE = run(func(s *session, args []string) error {
		revoking := flags.Changed("revoke")
		switch {
		case *listing && revoking, (*listing || revoking) && *label+*lifetime != "":
			return misuse(command, "--list and --revoke each stand alone")
		case *listing:
			answer, err := s.api.Tokens(s.ctx, args[0])
			return s.show(answer, err, func() {
				list(s.output, answer.Tokens, "No tokens.", "ID,LABEL,CREATED,EXPIRES", func(t access.TokenInfo) []any {
					return []any{t.ID, t.Label, t.CreatedAt, t.ExpiresAt}
				})
			})
		case revoking:
			err := s.api.RevokeToken(s.ctx, args[0], *revoked)
			return s.show(deleted{*revoked}, err, func() { s.say("Revoked token %s.", *revoked) })
		}
		spec := access.TokenSpec{Label: *label}
		if flags.Changed("expires-in") {
			if err := spec.ExpiresIn.UnmarshalText([]byte(*lifetime)); err != nil {
				return misuse(command, "--expires-in: %v", err)
			}
		}
		issued, err := s.api.IssueToken(s.ctx, args[0], spec)
		return s.show(issued, err, func() {
			s.say("%s", issued.Token)
			s.remark("This token's id is %s. Keep the token now: it cannot be shown again.", issued.ID)
		})
	})
	return command
}
