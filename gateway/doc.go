// Package gateway is the broker as a Go API: publish, consume and manage.
// Every protocol calls it through a [Caller], and rights are checked here alone.
//
// A [Gateway] runs one broker after another, each loaded anew from the spool. The
// broker has tenants, and a caller reaches only its own. A file's first word is its area:
//
//	publish    a [Publisher]'s way from rights and topics to queues and live subscribers
//	client     one MQTT connection's subscriptions, bindings and retained messages
//	session    what outlasts the connection, and who may change it
//	queue      the calls on a named queue
//	catalogue  users, queues, webhooks and bridges in memory, and the one way to change them
//	user       logins, tokens and JWT subjects; the rules themselves are in rights.go
//	tenant, webhook, bridge, backup
//	node       what this node asks of the others, and learns from them
package gateway
