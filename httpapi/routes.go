package httpapi

import (
	"net/http"
	"reflect"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/httpapi/wire"
)

// route is one call of the API, and all that its documentation needs.
type route struct {
	method, path string
	handle       func(call) error
	// public routes need no login.
	public bool
	// outward routes take requests from anywhere, in open mode too.
	outward bool

	id, summary    string
	query, headers []parameter
	// request is nil for a call without a body, and response for one that answers 204.
	request, response reflect.Type
}

// parameter is a query parameter or header; kind is its type in OpenAPI.
type parameter struct{ name, kind, doc string }

func namesOf(parameters []parameter) []string {
	names := make([]string, len(parameters))
	for i, p := range parameters {
		names[i] = p.name
	}
	return names
}

var (
	rawBody   = reflect.TypeFor[[]byte]()
	plainText = reflect.TypeFor[string]()
	batchList = reflect.TypeFor[[]wire.Message]()
)

func routes() []route {
	const (
		get, post, put, patch, remove = http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete

		aQueue, aUser = "/v1/queues/{name}", "/v1/users/{name}"
	)
	published, health := reflect.TypeFor[wire.Published](), reflect.TypeFor[wire.Health]()
	config, info := reflect.TypeFor[queue.Config](), reflect.TypeFor[gateway.QueueInfo]()
	subscriptions, user := reflect.TypeFor[wire.Subscriptions](), reflect.TypeFor[access.Spec]()
	inTenant := withTenant(slices.Concat([]route{
		{method: post, path: topicsPath + "{topic}", handle: call.publishOnTopic, headers: publishHeaders, request: rawBody, response: published,
			id: "publish", summary: "Publish the body on a topic, which may hold slashes"},
		{method: post, path: "/v1/publish", handle: call.publishBatch, request: batchList, response: reflect.TypeFor[wire.BatchResults](),
			id: "publishBatch", summary: "Publish a JSON array of messages, or one message a line"},
		{method: get, path: "/v1/route", handle: call.route, response: reflect.TypeFor[wire.Route](),
			id: "route", summary: "Name the queues that subscribe to a topic",
			query: []parameter{{"topic", "string", "The topic."}}},

		{method: get, path: "/v1/queues", handle: call.listQueues, response: reflect.TypeFor[wire.Queues](),
			id: "listQueues", summary: "List the queues that the caller may see"},
		{method: get, path: "/v1/queue-stats", handle: call.listQueueStats, response: reflect.TypeFor[wire.QueueStats](),
			id: "listQueueStats", summary: "List the same queues lightly: their stats and a few settings, without fields that are 0, false or empty"},
		{method: put, path: aQueue, handle: call.putQueue, request: config, response: info,
			id: "putQueue", summary: "Create a queue, or replace its settings; those left out take their defaults"},
		{method: get, path: aQueue, handle: call.getQueue, response: info,
			id: "getQueue", summary: "Show a queue's settings and stats"},
		{method: patch, path: aQueue, handle: call.patchQueue, request: config, response: info,
			id: "patchQueue", summary: "Change some settings; null restores a default"},
		{method: remove, path: aQueue, handle: call.deleteQueue,
			id: "deleteQueue", summary: "Delete a queue",
			query: []parameter{{"force", "boolean", "Delete it even if it holds messages."}}},
		{method: post, path: aQueue + "/subscriptions", handle: call.subscribe, request: subscriptions, response: info,
			id: "subscribe", summary: "Add subscriptions"},
		{method: remove, path: aQueue + "/subscriptions", handle: call.unsubscribe, request: subscriptions, response: info,
			id: "unsubscribe", summary: "Remove subscriptions"},
		{method: post, path: aQueue + "/messages", handle: call.publishToQueue, headers: publishHeaders, request: rawBody, response: published,
			id: "publishToQueue", summary: "Publish the body to this queue alone",
			query: []parameter{{"topic", "string", "The topic that it is delivered under; the queue's name unless set."}}},
		{method: get, path: aQueue + "/messages", handle: call.browse, response: reflect.TypeFor[wire.Browsed](),
			id: "browse", summary: "Show messages in the order of their arrival, and consume none",
			query: []parameter{
				{"after", "string", "A message's id, or next from the page before."},
				{"limit", "integer", "The most messages to return, up to 1,000; 100 unless set."},
				{"selector", "string", "A JMS condition that the messages must meet."},
			}},
		{method: remove, path: aQueue + "/messages/{id}", handle: call.deleteMessage,
			id: "deleteMessage", summary: "Remove one message"},
		{method: post, path: aQueue + "/receive", handle: call.receive, request: reflect.TypeFor[wire.Receive](), response: reflect.TypeFor[wire.Received](),
			id: "receive", summary: "Take messages, which stay open until they are settled or time out"},
		{method: post, path: aQueue + "/settle", handle: call.settle, request: reflect.TypeFor[wire.Settle](), response: reflect.TypeFor[wire.Settled](),
			id: "settle", summary: "Ack, fail, reject or extend received messages"},
		{method: post, path: aQueue + "/purge", handle: call.purge, response: reflect.TypeFor[wire.Purged](),
			id: "purge", summary: "Remove every message"},
		{method: post, path: aQueue + "/redrive", handle: call.redrive, request: reflect.TypeFor[wire.Redrive](), response: reflect.TypeFor[gateway.Redriven](),
			id: "redrive", summary: "Send messages from this dead message queue back to their origins"},
		{method: post, path: aQueue + "/replay", handle: call.replay, request: reflect.TypeFor[wire.Replay](), response: reflect.TypeFor[queue.ReplayStats](),
			id: "replay", summary: "Deliver again the acked messages that retention has kept"},
		{method: post, path: aQueue + "/reset-stats", handle: call.resetStats, response: info,
			id: "resetStats", summary: "Set a queue's totals to zero"},

		{method: get, path: "/v1/users", handle: call.listUsers, response: reflect.TypeFor[wire.Users](),
			id: "listUsers", summary: "List the users"},
		{method: put, path: aUser, handle: call.putUser, request: user, response: user,
			id: "putUser", summary: "Create or replace a user"},
		{method: get, path: aUser, handle: call.getUser, response: user,
			id: "getUser", summary: "Show a user's rights"},
		{method: patch, path: aUser, handle: call.patchUser, request: user, response: user,
			id: "patchUser", summary: "Change some of a user's fields"},
		{method: remove, path: aUser, handle: call.deleteUser,
			id: "deleteUser", summary: "Remove a user, and end its connections"},
		{method: post, path: "/v1/users", handle: call.importUsers, request: reflect.TypeFor[wire.Import](), response: reflect.TypeFor[gateway.Imported](),
			id: "importUsers", summary: "Create many users, all or none"},
		{method: get, path: aUser + "/tokens", handle: call.listTokens, response: reflect.TypeFor[wire.Tokens](),
			id: "listTokens", summary: "List a user's API tokens, without their secrets"},
		{method: post, path: aUser + "/tokens", handle: call.issueToken, request: reflect.TypeFor[access.TokenSpec](), response: reflect.TypeFor[gateway.IssuedToken](),
			id: "issueToken", summary: "Make an API token, whose secret is shown only now"},
		{method: remove, path: aUser + "/tokens/{id}", handle: call.revokeToken,
			id: "revokeToken", summary: "Revoke an API token, and end its connections"},

		{method: get, path: "/v1/clients", handle: call.listClients, response: reflect.TypeFor[wire.Clients](),
			id: "listClients", summary: "List MQTT clients and stored sessions: all for an admin, else the caller's own"},
		{method: remove, path: "/v1/clients/{id}", handle: call.disconnectClient,
			id: "disconnectClient", summary: "End a client's connection",
			query: []parameter{{"session", "boolean", "Delete its session too."}}},
		{method: remove, path: "/v1/clients/{id}/session", handle: call.deleteSession,
			id: "deleteSession", summary: "End a client's connection, and discard its subscriptions and messages"},

		{method: get, path: "/v1/nodes", handle: call.nodes, response: reflect.TypeFor[wire.Nodes](),
			id: "listNodes", summary: "List the nodes of the cluster, with their shards and lag"},
		{method: get, path: "/v1/alerts", handle: call.alerts, response: reflect.TypeFor[wire.Alerts](),
			id: "listAlerts", summary: "List the open alerts"},
		{method: get, path: "/v1/status", handle: call.status, response: reflect.TypeFor[wire.Status](),
			id: "getStatus", summary: "Show the broker's version, counts and room"},
		{method: get, path: "/metrics", handle: call.metrics, response: plainText,
			id: "getMetrics", summary: "Show, for Prometheus, the metrics of the queues that the caller may see"},
		{method: get, path: "/healthz", handle: call.health, public: true, response: health,
			id: "getHealth", summary: "Answer while the process runs"},
		{method: get, path: "/readyz", handle: call.ready, public: true, response: health,
			id: "getReadiness", summary: "Answer 503 while the spool is away or the process is stopping"},
		{method: get, path: "/openapi.json", handle: call.openAPI, public: true, response: reflect.TypeFor[map[string]any](),
			id: "getOpenAPI", summary: "Describe the API"},
	}, webhookRoutes(), bridgeRoutes(), tenantRoutes()))
	return append(inTenant, backupRoutes()...)
}
