package httpapi

import (
	"net/http"
	"reflect"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/httpapi/wire"
)

const tenantsPath = "/v1/tenants"

var tenantParameter = parameter{"tenant", "string", "For an admin without a tenant: the tenant to act in."}

// withTenant adds the tenant parameter to every call that is made in one.
func withTenant(routes []route) []route {
	for i, r := range routes {
		if !r.public && !strings.HasPrefix(r.path, tenantsPath) {
			routes[i].query = append(routes[i].query, tenantParameter)
		}
	}
	return routes
}

// enterTenant has the caller act in the tenant that the query names, if it names one.
func (c *call) enterTenant() (err error) {
	if name := c.query.Get(tenantParameter.name); name != "" {
		c.caller, err = c.caller.In(name, c.r.Method == http.MethodPut)
	}
	return err
}

func tenantRoutes() []route {
	const aTenant = tenantsPath + "/{name}"
	info := reflect.TypeFor[gateway.TenantInfo]()
	return []route{
		{method: http.MethodGet, path: tenantsPath, handle: call.listTenants, response: reflect.TypeFor[wire.Tenants](),
			id: "listTenants", summary: "List the tenants; a tenant's admin sees only its own"},
		{method: http.MethodPut, path: aTenant, handle: call.putTenant, request: info, response: info,
			id: "putTenant", summary: "Create a tenant, or replace its limits"},
		{method: http.MethodGet, path: aTenant, handle: call.getTenant, response: info,
			id: "getTenant", summary: "Show a tenant's limits, and how much it has"},
		{method: http.MethodPatch, path: aTenant, handle: call.patchTenant, request: info, response: info,
			id: "patchTenant", summary: "Change some of a tenant's limits"},
		{method: http.MethodDelete, path: aTenant, handle: call.deleteTenant,
			id: "deleteTenant", summary: "Delete a tenant",
			query: []parameter{{"force", "boolean", "Delete its users, queues, webhooks, sessions and retained messages too."}}},
	}
}

func (c call) listTenants() error {
	tenants, err := c.caller.Tenants()
	return c.answer(wire.Tenants{Tenants: tenants}, err)
}

func (c call) getTenant() error { return c.answer(c.caller.ShowTenant(c.path("name"))) }

func (c call) putTenant() error {
	var given gateway.TenantInfo // so that what GET returned can be put back
	if err := c.decode(&given); err != nil {
		return err
	}
	given.Name = c.path("name")
	return c.answerPut(c.caller.PutTenant(given.Tenant, c.putMode()))
}

func (c call) patchTenant() error {
	body, err := wire.ReadBody(c.w, c.r, maxJSONBody)
	if err != nil {
		return err
	}
	return c.answer(c.caller.PatchTenant(c.path("name"), func(limits *access.Tenant) error {
		given := gateway.TenantInfo{Tenant: *limits}
		err := wire.Decode(body, &given)
		*limits = given.Tenant
		return err
	}))
}

func (c call) deleteTenant() error {
	force, err := c.flag("force")
	if err != nil {
		return err
	}
	return c.answerEmpty(c.caller.DeleteTenant(c.path("name"), force))
}
