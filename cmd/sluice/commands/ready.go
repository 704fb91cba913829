package commands

import "github.com/spf13/cobra"

func readyCommand() *cobra.Command {
	return &cobra.Command{
		Use: "ready", Short: "Exit with 0 if the server takes work, as a health check", Args: takes(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		Example: "  sluice ready --server 127.0.0.1:8080",
		RunE: run(func(s *session, _ []string) error {
			answer, err := s.api.Ready(s.ctx)
			return s.show(answer, err, func() { s.say("Ready.") })
		}),
	}
}
