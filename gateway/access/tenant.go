package access

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/units"
)

// Tenant is a tenant as written in the API and the config file.
type Tenant struct {
	Name           string     `json:"name,omitempty" doc:"1 to 64 of A-Z a-z 0-9 . _ -"`
	MaxConnections int64      `json:"max_connections" doc:"The most MQTT connections at once; 0 is no limit."`
	MaxQueues      int        `json:"max_queues" doc:"The most named queues; 0 is no limit."`
	MaxUsers       int        `json:"max_users" doc:"The most users; 0 is no limit."`
	MaxWebhooks    int        `json:"max_webhooks" doc:"The most webhooks; 0 is no limit."`
	MaxSessions    int        `json:"max_sessions" doc:"The number of MQTT sessions, connected or not, at which new persistent ones are refused; 0 is no limit."`
	MaxBytes       units.Size `json:"max_bytes" doc:"The most bytes in queues, sessions and retained messages together; 0 is no limit."`
}

// Check says what is wrong with t.
func (t Tenant) Check() error {
	negative := func(field string, value int64) error {
		if value < 0 {
			return message.BadField(field, "it cannot be negative; 0 is no limit")
		}
		return nil
	}
	return cmp.Or(CheckTenantName("name", t.Name), negative("max_connections", t.MaxConnections), negative("max_queues", int64(t.MaxQueues)),
		negative("max_users", int64(t.MaxUsers)), negative("max_webhooks", int64(t.MaxWebhooks)), negative("max_sessions", int64(t.MaxSessions)))
}

var tenantPattern = regexp.MustCompile(`^[A-Za-z0-9._-]{1,64}$`)

// CheckTenantName blames a field if name cannot be a tenant's.
func CheckTenantName(field, name string) error {
	if !tenantPattern.MatchString(name) || strings.Trim(name, ".") == "" {
		return message.BadField(field, "%.80q is not a tenant's name: use 1 to 64 of A-Z a-z 0-9 . _ - and not only dots", name)
	}
	return nil
}

// Qualify names a tenant's queue or webhook as seen from outside: tenant/name.
func Qualify(tenant, name string) string {
	if tenant == "" {
		return name
	}
	return tenant + "/" + name
}

// Unqualify undoes [Qualify].
func Unqualify(qualified string) (tenant, name string) {
	if tenant, name, found := strings.Cut(qualified, "/"); found && tenant != "" {
		return tenant, name
	}
	return "", qualified
}
