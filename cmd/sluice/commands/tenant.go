package commands

import (
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/units"
	"github.com/sluice/sluice/httpapi/client"
)

// qualifiedNames annotates a command whose first argument, or that of its members, may be tenant/name.
const qualifiedNames = "qualified-names"

func withQualifiedNames(command *cobra.Command) *cobra.Command {
	command.Annotations = map[string]string{qualifiedNames: "yes"}
	return command
}

// enterByArgument takes the tenant off a first argument that may have one.
func (s *session) enterByArgument(args []string) (err error) {
	if len(args) > 0 && s.command.Annotations[qualifiedNames]+s.command.Parent().Annotations[qualifiedNames] != "" {
		args[0], err = s.enter(args[0])
	}
	return err
}

// enter has the session act in the tenant of tenant/name, and returns the name.
func (s *session) enter(qualified string) (string, error) {
	tenant, name := access.Unqualify(qualified)
	if tenant == "" {
		return name, nil
	}
	if flag := s.command.Flag("tenant"); flag.Changed && flag.Value.String() != tenant {
		return "", misuse(s.command, "%q is not in tenant %s", qualified, flag.Value)
	}
	// A topic that was typed for a name must not become a tenant.
	if _, err := s.api.Tenant(s.ctx, tenant); message.CodeOf(err) == message.NotFound {
		return "", message.Errorf(message.Invalid, "%.220q is not a name: a / is only for tenant/name, and %v", qualified, err)
	}
	s.api = s.api.In(tenant)
	return name, nil
}

func tenantCommand() *cobra.Command {
	return group(&cobra.Command{Use: "tenant", Aliases: []string{"tenants"}, Short: "Create, list, limit and delete tenants"},
		createTenant(), listTenants(), showTenant(), updateTenant(), deleteTenant())
}

var tenantNames = completing(func(ctx context.Context, api *client.Client, _ []string) (names []string) {
	answer, _ := api.Tenants(ctx)
	for _, t := range answer.Tenants {
		names = append(names, t.Name)
	}
	return names
})

// sizeFlag reads a size as the API does.
type sizeFlag struct{ *units.Size }

func (f sizeFlag) Set(text string) error { return f.UnmarshalText([]byte(text)) }

func (sizeFlag) Type() string { return "size" }

func addLimitFlags(command *cobra.Command) *access.Tenant {
	limits, flags := &access.Tenant{}, command.Flags()
	flags.Int64Var(&limits.MaxConnections, "max-connections", 0, "the most MQTT connections at once; 0 is no limit")
	flags.IntVar(&limits.MaxQueues, "max-queues", 0, "the most named queues; 0 is no limit")
	flags.IntVar(&limits.MaxUsers, "max-users", 0, "the most users; 0 is no limit")
	flags.IntVar(&limits.MaxWebhooks, "max-webhooks", 0, "the most webhooks; 0 is no limit")
	flags.IntVar(&limits.MaxSessions, "max-sessions", 0, "the number of MQTT sessions at which new persistent ones are refused; 0 is no limit")
	flags.Var(sizeFlag{&limits.MaxBytes}, "max-bytes", "the most bytes in queues, sessions and retained messages; 0 is no limit")
	return limits
}

func createTenant() *cobra.Command {
	command := &cobra.Command{
		Use: "create NAME", Aliases: []string{"add"}, Short: "Create a tenant", Args: takes(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
		Example: "  sluice tenant create acme --max-connections 5000 --max-queues 50 --max-bytes 20GB",
	}
	limits := addLimitFlags(command)
	command.RunE = run(func(s *session, args []string) error {
		limits.Name = args[0]
		info, err := s.api.PutTenant(s.ctx, *limits, gateway.CreateOnly)
		if message.CodeOf(err) == message.Exists {
			return advised{err, "; change it with: sluice tenant update " + limits.Name}
		}
		return s.show(info, err, func() {
			s.say("Created tenant %s. Give it an admin with:", info.Name)
			s.say("  sluice user add NAME --admin --tenant=%s", info.Name)
		})
	})
	return command
}

func updateTenant() *cobra.Command {
	command := &cobra.Command{
		Use: "update NAME", Short: "Change some of a tenant's limits", Args: takes(1, 1), ValidArgsFunction: tenantNames,
		Example: "  sluice tenant update acme --max-bytes 50GB --max-queues 0",
	}
	limits := addLimitFlags(command)
	command.RunE = run(func(s *session, args []string) error {
		changes := map[string]int64{
			"max_connections": limits.MaxConnections, "max_queues": int64(limits.MaxQueues), "max_bytes": int64(limits.MaxBytes),
			"max_users": int64(limits.MaxUsers), "max_webhooks": int64(limits.MaxWebhooks), "max_sessions": int64(limits.MaxSessions),
		}
		maps.DeleteFunc(changes, func(name string, _ int64) bool { return !command.Flag(strings.ReplaceAll(name, "_", "-")).Changed })
		if len(changes) == 0 {
			return misuse(command, "give a limit to change")
		}
		info, err := s.api.PatchTenant(s.ctx, args[0], changes)
		return s.show(info, err, func() { s.say("Updated tenant %s.", info.Name) })
	})
	return command
}

// usage writes an amount, and its limit if it has one.
func usage[T ~int | ~int64](amount, limit T) string {
	if limit == 0 {
		return fmt.Sprint(amount)
	}
	return fmt.Sprintf("%v of %v", amount, limit)
}

func (s *session) printTenants(tenants ...gateway.TenantInfo) {
	list(s.output, tenants, "No tenants. Add one with: sluice tenant create NAME", "NAME,USERS,CONNECTIONS,SESSIONS,QUEUES,BYTES,RETAINED,WEBHOOKS",
		func(t gateway.TenantInfo) []any {
			has := t.Stats
			return []any{
				t.Name, usage(has.Users, t.MaxUsers), usage(has.Connections, t.MaxConnections), usage(has.Sessions, t.MaxSessions),
				usage(has.Queues, t.MaxQueues), usage(units.Size(has.Bytes), t.MaxBytes), has.Retained, usage(has.Webhooks, t.MaxWebhooks),
			}
		})
}

func listTenants() *cobra.Command {
	return &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List tenants, and how much of their limits they use", Args: takes(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		Example: "  sluice tenant list",
		RunE: run(func(s *session, _ []string) error {
			answer, err := s.api.Tenants(s.ctx)
			return s.show(answer, err, func() { s.printTenants(answer.Tenants...) })
		}),
	}
}

func showTenant() *cobra.Command {
	return &cobra.Command{
		Use: "show NAME", Short: "Show how much of its limits a tenant uses", Args: takes(1, 1), ValidArgsFunction: tenantNames,
		Example: "  sluice tenant show acme",
		RunE: run(func(s *session, args []string) error {
			info, err := s.api.Tenant(s.ctx, args[0])
			return s.show(info, err, func() { s.printTenants(info) })
		}),
	}
}

func deleteTenant() *cobra.Command {
	command := &cobra.Command{
		Use: "delete NAME", Aliases: []string{"remove", "rm"}, Short: "Delete a tenant", Args: takes(1, 1), ValidArgsFunction: tenantNames,
		Example: "  sluice tenant delete acme --force",
	}
	force := command.Flags().Bool("force", false, "delete its users, queues, webhooks, sessions and retained messages too")
	command.RunE = run(func(s *session, args []string) error {
		err := s.api.DeleteTenant(s.ctx, args[0], *force)
		return s.show(deleted{args[0]}, err, func() { s.say("Deleted tenant %s.", args[0]) })
	})
	return command
}
