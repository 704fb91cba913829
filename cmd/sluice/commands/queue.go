package commands

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/httpapi/client"
)

func queueCommand() *cobra.Command {
	return group(&cobra.Command{Use: "queue", Aliases: []string{"queues"}, Short: "Create, inspect and change queues"},
		createQueue(), listQueues(), showQueue(), updateQueue(), deleteQueue(), subscribe(), unsubscribe(),
		browse(), purge(), redrive(), replay(), resetStats())
}

func queueNames(ctx context.Context, api *client.Client, _ []string) (names []string) {
	answer, _ := api.Queues(ctx)
	for _, q := range answer.Queues {
		names = append(names, q.Name)
	}
	return names
}

// completeQueue completes a first argument that names a queue.
var completeQueue = completing(func(ctx context.Context, api *client.Client, args []string) []string {
	if len(args) > 0 {
		return nil
	}
	return queueNames(ctx, api, args)
})

func createQueue() *cobra.Command {
	command := &cobra.Command{
		Use: "create NAME", Short: "Create a queue", Args: takes(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
		Example: `  sluice queue create orders --subscriptions 'orders/#'
  sluice queue create readings -s 'meters/+/reading' -s '!meters/test/#' --partitions 16 --key 'topic[2]'
  sluice queue create jobs --access round-robin --max-redeliveries 5 --alerts-depth 1000,500`,
	}
	settings := addSettingFlags(command)
	command.RunE = run(func(s *session, args []string) error {
		name := args[0]
		patch, err := settings.patch()
		if err != nil {
			return err
		}
		info, err := s.api.PutQueue(s.ctx, name, patch, gateway.CreateOnly)
		if message.CodeOf(err) == message.Exists {
			return advised{err, "; change it with: sluice queue update " + name}
		}
		return s.show(info, err, func() {
			s.say("Created queue %s.", name)
			s.saySubscriptions(info)
			if info.Push != nil {
				s.say("It pushes its messages to %s.", info.Push.URL)
			}
			s.say("Consume from it with:")
			s.say("  %s", s.consumeLine(name))
		})
	})
	return command
}

// consumeLine repeats the flags that led to the server, but never the password.
func (s *session) consumeLine(name string) string {
	words := []string{"sluice", "consume"}
	if s.command.Flag("server").Changed {
		words = append(words, "--server", shellQuote(s.api.Server()))
	}
	if user := s.command.Flag("user"); user.Changed {
		words = append(words, "--user", shellQuote(user.Value.String()))
	}
	name = access.Qualify(s.api.Within(), name)
	if strings.HasPrefix(name, "-") {
		words = append(words, "--")
	}
	return strings.Join(append(words, name), " ")
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func shellQuote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

func (s *session) saySubscriptions(info gateway.QueueInfo) {
	if len(info.Subscriptions) == 0 {
		s.say("Queue %s has no subscriptions, so it gets only what is published straight to it.", info.Name)
		return
	}
	s.say("Queue %s subscribes to: %s", info.Name, cell(info.Subscriptions))
}

func updateQueue() *cobra.Command {
	command := &cobra.Command{
		Use: "update NAME", Short: "Change some of a queue's settings", Args: takes(1, 1), ValidArgsFunction: completeQueue,
		Example: `  sluice queue update orders --quota 5GB --max-redeliveries none
  sluice queue update orders --outgoing=false
  sluice queue update orders --reset quota`,
	}
	settings := addSettingFlags(command)
	resets := command.Flags().StringSlice("reset", nil, "Put back the defaults of these `settings`.")
	completeFlag(command, "reset", cobra.NoFileCompletions)
	command.RunE = run(func(s *session, args []string) error {
		patch, err := settings.patch()
		if err != nil {
			return err
		}
		for _, name := range *resets {
			if name = strings.ReplaceAll(name, "-", "_"); patch[name] != nil {
				return misuse(command, "%s is both set and reset", name)
			}
			patch[name] = []byte("null")
		}
		if len(patch) == 0 {
			return misuse(command, "give a setting to change")
		}
		info, err := s.api.PatchQueue(s.ctx, args[0], patch)
		return s.show(info, err, func() { s.say("Updated queue %s.", info.Name) })
	})
	return command
}

// deleted is what --json prints for a call without an answer.
type deleted struct {
	Deleted string `json:"deleted"`
}

func deleteQueue() *cobra.Command {
	command := &cobra.Command{
		Use: "delete NAME", Aliases: []string{"remove", "rm"}, Short: "Delete a queue", Args: takes(1, 1), ValidArgsFunction: completeQueue,
		Example: "  sluice queue delete orders --force",
	}
	force := command.Flags().Bool("force", false, "delete it even if it holds messages, or keeps some for replay")
	command.RunE = run(func(s *session, args []string) error {
		stop := s.showEmptying("Deleting", args[0])
		err := s.api.DeleteQueue(s.ctx, args[0], *force)
		stop()
		if message.CodeOf(err) == message.NotEmpty {
			return advised{err, "\nTo do that, add --force."}
		}
		return s.show(deleted{args[0]}, err, func() { s.say("Deleted queue %s.", args[0]) })
	})
	return command
}

func subscribe() *cobra.Command {
	return &cobra.Command{
		Use: "subscribe NAME FILTER...", Short: "Add subscriptions to a queue", Args: takes(2, many), ValidArgsFunction: completeQueue,
		Example: "  sluice queue subscribe orders 'returns/#' '!returns/test/#'",
		RunE: run(func(s *session, args []string) error {
			info, err := s.api.Subscribe(s.ctx, args[0], args[1:])
			return s.show(info, err, func() { s.saySubscriptions(info) })
		}),
	}
}

func unsubscribe() *cobra.Command {
	return &cobra.Command{
		Use: "unsubscribe NAME FILTER...", Short: "Remove subscriptions from a queue", Args: takes(2, many),
		Example: "  sluice queue unsubscribe orders 'returns/#'",
		ValidArgsFunction: completing(func(ctx context.Context, api *client.Client, args []string) []string {
			if len(args) == 0 {
				return queueNames(ctx, api, args)
			}
			info, _ := api.Queue(ctx, args[0])
			return info.Subscriptions
		}),
		RunE: run(func(s *session, args []string) error {
			info, err := s.api.Queue(s.ctx, args[0])
			if err != nil {
				return err
			}
			for _, filter := range args[1:] {
				if !slices.Contains(info.Subscriptions, filter) {
					s.remark("Warning: queue %s has no subscription %q.", info.Name, filter)
				}
			}
			info, err = s.api.Unsubscribe(s.ctx, args[0], args[1:])
			return s.show(info, err, func() { s.saySubscriptions(info) })
		}),
	}
}
