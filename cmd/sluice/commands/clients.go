package commands

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/httpapi/client"
)

func clientsCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "clients", Short: "List MQTT clients and stored sessions", Args: takes(0, 0),
		Example: "  sluice clients\n  sluice clients disconnect meter-17",
		RunE: run(func(s *session, _ []string) error {
			answer, err := s.api.Clients(s.ctx)
			return s.show(answer, err, func() {
				list(s.output, answer.Clients, "No clients.", "ID,USER,STATE,SINCE,PERSISTENT,MQTT,ADDRESS,NODE,WAITING,SUBSCRIPTIONS", clientRow)
			})
		}),
	}
	command.AddCommand(disconnectClient())
	return command
}

func clientRow(c gateway.ClientInfo) []any {
	state, since := "offline", c.DisconnectedAt
	if c.Connected {
		state, since = "online", c.ConnectedAt
	}
	return []any{shorten(c.ID, 100), c.User, state, since, c.Persistent, c.Protocol, c.Address, c.Node, c.Stats.Depth, shorten(cell(c.Subscriptions), 60)}
}

func disconnectClient() *cobra.Command {
	command := &cobra.Command{
		Use: "disconnect ID", Short: "End a client's connection", Args: takes(1, 1),
		Example: "  sluice clients disconnect meter-17 --delete-session",
		ValidArgsFunction: completing(func(ctx context.Context, api *client.Client, _ []string) (ids []string) {
			answer, _ := api.Clients(ctx)
			for _, c := range answer.Clients {
				ids = append(ids, c.ID)
			}
			return ids
		}),
	}
	forget := command.Flags().Bool("delete-session", false, "discard its subscriptions and waiting messages too")
	command.RunE = run(func(s *session, args []string) error {
		err := s.api.DisconnectClient(s.ctx, args[0], *forget)
		if *forget {
			return s.show(deleted{args[0]}, err, func() { s.say("Deleted the session of %s.", args[0]) })
		}
		return s.show(map[string]string{"disconnected": args[0]}, err, func() { s.say("Disconnected %s.", args[0]) })
	})
	return command
}
