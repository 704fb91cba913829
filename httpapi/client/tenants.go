package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/httpapi/wire"
)

const tenantsPath = "/v1/tenants"

func tenantPath(name string) string { return tenantsPath + "/" + url.PathEscape(name) }

// In returns a client whose calls are made in a tenant. The two share their connections.
func (c *Client) In(tenant string) *Client {
	there := *c
	there.tenant = tenant
	return &there
}

// Within names the tenant that [Client.In] picked.
func (c *Client) Within() string { return c.tenant }

func (c *Client) address(path string) string {
	switch {
	case c.tenant == "" || strings.HasPrefix(path, tenantsPath):
		return c.server + path
	case strings.Contains(path, "?"):
		return c.server + path + "&tenant=" + url.QueryEscape(c.tenant)
	}
	return c.server + path + "?tenant=" + url.QueryEscape(c.tenant)
}

// Tenants lists the tenants.
func (c *Client) Tenants(ctx context.Context) (wire.Tenants, error) {
	return call[wire.Tenants](ctx, c, http.MethodGet, tenantsPath, nil)
}

// Tenant returns a tenant's limits, and how much it has.
func (c *Client) Tenant(ctx context.Context, name string) (gateway.TenantInfo, error) {
	return call[gateway.TenantInfo](ctx, c, http.MethodGet, tenantPath(name), nil)
}

// PutTenant creates a tenant or replaces its limits.
func (c *Client) PutTenant(ctx context.Context, limits access.Tenant, mode gateway.PutMode) (gateway.TenantInfo, error) {
	return put[gateway.TenantInfo](ctx, c, tenantPath(limits.Name), limits, mode)
}

// PatchTenant changes some of a tenant's limits, given by their names in JSON.
func (c *Client) PatchTenant(ctx context.Context, name string, limits map[string]int64) (gateway.TenantInfo, error) {
	return call[gateway.TenantInfo](ctx, c, http.MethodPatch, tenantPath(name), limits)
}

// DeleteTenant deletes a tenant; one that has anything, only with force.
func (c *Client) DeleteTenant(ctx context.Context, name string, force bool) error {
	_, err := call[none](ctx, c, http.MethodDelete, tenantPath(name)+"?force="+strconv.FormatBool(force), nil)
	return err
}

// MoveUser puts a user in another tenant, or with "" in none.
func (c *Client) MoveUser(ctx context.Context, name, tenant string) (access.Spec, error) {
	return call[access.Spec](ctx, c.In(""), http.MethodPatch, userPath(name), map[string]string{"tenant": tenant})
}
