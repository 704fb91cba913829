package e2e

import "net/http"

func consoleManagesBridges(b *browser, server *broker) {
	a, active := server.api(), startBroker(server.t, embeddedSpool)
	active.api().putQueue("copied", "")
	active.api().ok("POST", "/v1/queues/copied/messages", "")
	active.api().putBridge("inland", server.mqttURL(), `"mirror": ["copied"]`)
	active.api().awaitBridge("inland", "sent", "1")
	b.visit("#/queues/copied")
	b.see("h1", "Standby")
	b.press("button", "Promote")
	b.confirm("Promote copied?", "Promoted copied.")
	active.api().awaitBridge("inland", "problem", "was promoted")

	b.visit("#/bridges")
	b.press(".empty a", "New bridge")
	b.fill("name", "back")
	b.fill("url", active.mqttURL())
	b.fill("mirror", "copied")
	b.press("button", "Create bridge")
	b.see("td", "Hindered")
	b.visit("#/")
	b.press(".alerts a", "bridge:back")
	b.see(".notice", "messages of its own")
	b.see(".notice", "has yet to copy 1 message")
	b.press("button", "Delete")
	b.confirm("Delete the bridge back?", "Deleted back.")
	a.do("GET", "/v1/bridges/back", "").expect(http.StatusNotFound)
	a.ok("DELETE", "/v1/queues/copied?force=true", "")
	active.stop()
}
