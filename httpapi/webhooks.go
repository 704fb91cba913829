package httpapi

import (
	"net/http"
	"reflect"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/hook"
	"github.com/sluice/sluice/httpapi/wire"
)

func webhookRoutes() []route {
	const aWebhook, aHook = "/v1/webhooks/{name}", hook.Path + "{name}"
	info := reflect.TypeFor[gateway.WebhookInfo]()
	return []route{
		{method: http.MethodGet, path: "/v1/webhooks", handle: call.listWebhooks, response: reflect.TypeFor[wire.Webhooks](),
			id: "listWebhooks", summary: "List the webhooks"},
		{method: http.MethodPut, path: aWebhook, handle: call.putWebhook, request: info, response: info,
			id: "putWebhook", summary: "Create or replace a webhook"},
		{method: http.MethodGet, path: aWebhook, handle: call.getWebhook, response: info,
			id: "getWebhook", summary: "Show a webhook's settings, its counts and its last refusal"},
		{method: http.MethodPatch, path: aWebhook, handle: call.patchWebhook, request: info, response: info,
			id: "patchWebhook", summary: "Change some of a webhook's settings; null restores a default"},
		{method: http.MethodDelete, path: aWebhook, handle: call.deleteWebhook,
			id: "deleteWebhook", summary: "Remove a webhook; its queues stay"},
		{method: http.MethodPost, path: aHook, handle: call.receiveEvent, public: true, outward: true, request: rawBody, response: reflect.TypeFor[wire.Published](),
			id: "receiveEvent", summary: "Take an event by its sender's signature; Slack, Twilio and a batch of CloudEvents get answers of their own"},
		{method: http.MethodOptions, path: aHook, handle: call.consentToEvents, public: true, outward: true, response: reflect.TypeFor[wire.Health](),
			id: "consentToEvents", summary: "Answer the handshake of a sender of CloudEvents"},
	}
}

func (c call) listWebhooks() error {
	webhooks, err := c.caller.Webhooks()
	return c.answer(wire.Webhooks{Webhooks: webhooks}, err)
}

func (c call) getWebhook() error { return c.answer(c.caller.Webhook(c.path("name"))) }

func (c call) putWebhook() error {
	var given gateway.WebhookInfo // so that what GET returned can be put back
	if err := c.decode(&given); err != nil {
		return err
	}
	given.Name = c.path("name")
	return c.answerPut(c.caller.PutWebhook(given.Spec, c.putMode()))
}

func (c call) patchWebhook() error {
	body, err := wire.ReadBody(c.w, c.r, maxJSONBody)
	if err != nil {
		return err
	}
	return c.answer(c.caller.PatchWebhook(c.path("name"), func(spec *hook.Spec) error {
		given := gateway.WebhookInfo{Spec: *spec}
		err := wire.Decode(body, &given)
		*spec = given.Spec
		return err
	}))
}

func (c call) deleteWebhook() error { return c.answerEmpty(c.caller.DeleteWebhook(c.path("name"))) }
