package httpapi

import (
	"net/http"
	"reflect"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/remote"
	"github.com/sluice/sluice/httpapi/wire"
)

func bridgeRoutes() []route {
	const aBridge = "/v1/bridges/{name}"
	info := reflect.TypeFor[gateway.BridgeInfo]()
	return []route{
		{method: http.MethodGet, path: "/v1/bridges", handle: call.listBridges, response: reflect.TypeFor[wire.Bridges](),
			id: "listBridges", summary: "List the bridges to other brokers"},
		{method: http.MethodPut, path: aBridge, handle: call.putBridge, request: info, response: info,
			id: "putBridge", summary: "Create or replace a bridge"},
		{method: http.MethodGet, path: aBridge, handle: call.getBridge, response: info,
			id: "getBridge", summary: "Show a bridge's settings, its state and its lag"},
		{method: http.MethodPatch, path: aBridge, handle: call.patchBridge, request: info, response: info,
			id: "patchBridge", summary: "Change some of a bridge's settings; null restores a default"},
		{method: http.MethodDelete, path: aBridge, handle: call.deleteBridge,
			id: "deleteBridge", summary: "Remove a bridge; its queue stays, and takes nothing more"},
		{method: http.MethodPost, path: "/v1/queues/{name}/promote", handle: call.promote, response: reflect.TypeFor[gateway.Promotion](),
			id: "promote", summary: "Let consumers take from a standby queue, and have it follow no other site again"},
	}
}

func (c call) listBridges() error {
	bridges, err := c.caller.Bridges()
	return c.answer(wire.Bridges{Bridges: bridges}, err)
}

func (c call) getBridge() error { return c.answer(c.caller.Bridge(c.path("name"))) }

func (c call) putBridge() error {
	var given gateway.BridgeInfo // so that what GET returned can be put back
	if err := c.decode(&given); err != nil {
		return err
	}
	given.Name = c.path("name")
	return c.answerPut(c.caller.PutBridge(given.Spec, c.putMode()))
}

func (c call) patchBridge() error {
	body, err := wire.ReadBody(c.w, c.r, maxJSONBody)
	if err != nil {
		return err
	}
	return c.answer(c.caller.PatchBridge(c.path("name"), func(spec *remote.Spec) error {
		given := gateway.BridgeInfo{Spec: *spec}
		err := wire.Decode(body, &given)
		*spec = given.Spec
		return err
	}))
}

func (c call) deleteBridge() error { return c.answerEmpty(c.caller.DeleteBridge(c.path("name"))) }

func (c call) promote() error {
	if err := c.decode(&nothing{}); err != nil {
		return err
	}
	return c.answer(c.caller.Promote(c.path("name")))
}
