package commands

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/hook"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/httpapi/client"
	"github.com/sluice/sluice/httpapi/wire"
)

func webhookCommand() *cobra.Command {
	return group(&cobra.Command{Use: "webhook", Aliases: []string{"webhooks"}, Short: "Add, list, show and remove webhooks"},
		addWebhook(), listWebhooks(), showWebhook(), removeWebhook())
}

var webhookNames = completing(func(ctx context.Context, api *client.Client, _ []string) (names []string) {
	answer, _ := api.Webhooks(ctx)
	for _, w := range answer.Webhooks {
		names = append(names, w.Name)
	}
	return names
})

func addWebhook() *cobra.Command {
	var spec hook.Spec
	command := &cobra.Command{
		Use: "add NAME", Aliases: []string{"create"}, Short: "Add a webhook, served at /hooks/NAME", Args: takes(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
		Long: `Add a webhook, served at /hooks/NAME. Without --secret, the secret is asked for, or each line of standard input is one.
A template may hold {header:NAME}, {query:NAME}, {json:PATH}, {form:NAME}, {ce:ATTRIBUTE} and {body:sha256}.`,
		Example: `  sluice webhook add github --verify github --topic 'github/{json:repository.name}/{header:X-GitHub-Event}'
  echo "$SECRET" | sluice webhook add crm --verify hmac --header X-Signature --event-id '{json:id}'`,
	}
	flags := command.Flags()
	flags.StringVar((*string)(&spec.Verify), "verify", "", "the sender's `scheme`: "+strings.Join(hook.Schemes, ", "))
	flags.StringArrayVar(&spec.Secrets, "secret", nil, "the signing `secret` or token; repeat the flag during a rotation")
	flags.StringVar(&spec.Topic, "topic", "", "a `template` for the topic (default hooks/NAME)")
	flags.StringVar(&spec.Key, "key", "", "a `template` for the partition key")
	flags.StringVar(&spec.EventID, "event-id", "", "a `template` for the id by which repeats are known (default the sender's own)")
	flags.StringVar(&spec.Header, "header", "", "for hmac and token, the `name` of the header with the signature or token")
	flags.StringVar(&spec.Algorithm, "algorithm", "", "for hmac, the `hash`: sha1, sha256, sha384 or sha512 (default sha256)")
	flags.StringVar(&spec.Encoding, "encoding", "", "for hmac, the signature's `form`: hex or base64 (default hex)")
	flags.StringVar(&spec.Prefix, "prefix", "", "for hmac, the `text` before the signature")
	flags.StringVar(&spec.PublicURL, "public-url", "", "the `URL` that the sender is given, which Twilio signs")
	replace := flags.Bool("replace", false, "replace the settings and secrets of a webhook that exists")
	completeFlag(command, "verify", oneOf(hook.Schemes...))
	command.RunE = run(func(s *session, args []string) error {
		if spec.Name = args[0]; spec.Verify == "" {
			return misuse(command, "--verify is missing; give one of %s", strings.Join(hook.Schemes, ", "))
		}
		_, err := s.api.Webhook(s.ctx, spec.Name)
		switch {
		case err == nil && !*replace:
			return message.Errorf(message.Conflict, "webhook %s exists already; --replace gives it new settings", spec.Name)
		case err != nil && message.CodeOf(err) != message.NotFound:
			return err
		case spec.Secrets == nil:
			if spec.Secrets, err = s.newSecrets(spec.Name); err != nil {
				return err
			}
		}
		stored, err := s.api.PutWebhook(s.ctx, spec, gateway.PutMode(!*replace))
		return s.show(stored, err, func() { s.say("Saved webhook %s. Its sender posts to %s", stored.Name, s.webhookURL(stored)) })
	})
	return command
}

// readSecret asks for a secret, or takes all of standard input.
func (s *session) readSecret(prompt string) (string, error) {
	input := s.command.InOrStdin()
	if isTerminal(input) {
		return s.prompt(prompt)
	}
	data, err := io.ReadAll(io.LimitReader(input, 64<<10))
	return string(wire.TrimBOM(data)), err
}

func (s *session) newSecrets(name string) ([]string, error) {
	text, err := s.readSecret("Secret of " + name)
	secrets := strings.FieldsFunc(text, func(r rune) bool { return r == '\r' || r == '\n' })
	if err == nil && len(secrets) == 0 {
		err = message.Errorf(message.Invalid, "the secret is empty; type it at the prompt, or give it on standard input or by --secret")
	}
	return secrets, err
}

func (s *session) webhookURL(w gateway.WebhookInfo) string {
	return cmp.Or(w.URL, s.api.Server()+w.Path)
}

func listWebhooks() *cobra.Command {
	return &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List webhooks and their counts", Args: takes(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		Example: "  sluice webhook list",
		RunE: run(func(s *session, _ []string) error {
			answer, err := s.api.Webhooks(s.ctx)
			return s.show(answer, err, func() {
				list(s.output, answer.Webhooks, "No webhooks. Add one with: sluice webhook add NAME --verify github",
					"NAME,VERIFY,TOPIC,ACCEPTED,UNROUTED,DUPLICATE,REFUSED", func(w gateway.WebhookInfo) []any {
						return []any{w.Name, w.Verify, w.Topic, w.Stats.Accepted, w.Stats.Unrouted, w.Stats.Duplicate, w.Stats.Refused}
					})
			})
		}),
	}
}

func showWebhook() *cobra.Command {
	return &cobra.Command{
		Use: "show NAME", Short: "Show a webhook's settings, counts and last refusal", Args: takes(1, 1), ValidArgsFunction: webhookNames,
		Example: "  sluice webhook show github",
		RunE: run(func(s *session, args []string) error {
			w, err := s.api.Webhook(s.ctx, args[0])
			return s.show(w, err, func() {
				rows := [][]string{
					{"name", w.Name}, {"url", s.webhookURL(w)}, {"verify", string(w.Verify)}, {"secrets", cell(w.SecretCount)},
					{"header", w.Header}, {"algorithm", w.Algorithm}, {"encoding", w.Encoding}, {"prefix", w.Prefix},
					{"topic", w.Topic}, {"key", w.Key}, {"event_id", w.EventID},
					{"accepted", cell(w.Stats.Accepted)}, {"unrouted", cell(w.Stats.Unrouted)},
					{"duplicate", cell(w.Stats.Duplicate)}, {"refused", cell(w.Stats.Refused)},
				}
				if last := w.Stats.LastRefusal; last != nil {
					rows = append(rows, []string{"last_refusal", cell(last.At) + ": " + last.Reason})
				}
				s.table(slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" }))
			})
		}),
	}
}

func removeWebhook() *cobra.Command {
	return &cobra.Command{
		Use: "remove NAME", Aliases: []string{"delete", "rm"}, Short: "Remove a webhook; its queues stay", Args: takes(1, 1), ValidArgsFunction: webhookNames,
		Example: "  sluice webhook remove github",
		RunE: run(func(s *session, args []string) error {
			err := s.api.DeleteWebhook(s.ctx, args[0])
			return s.show(deleted{args[0]}, err, func() { s.say("Removed webhook %s.", args[0]) })
		}),
	}
}
