package e2e

import (
	"strconv"
	"strings"
	"testing"
)

func TestTheConsoleAndTheCommandLineShowNodes(t *testing.T) {
	t.Parallel()
	nodes := startBroker(t, threeNodes, "--config", writeFile(t, "sluice.yaml", twoTenants)).processes()
	nodes[1].rawClient("meter", loginAs("root"))

	shell := cli{b: nodes[0], env: []string{"SLUICE_USER=root", "SLUICE_PASSWORD=pw"}}
	shards := strconv.Itoa(len(nodes[0].asRoot().ownShards()))
	expectPhrases(t, shell.ok("nodes"), "NAME STATE SHARDS LAG ROUND TRIP", "n0 (answered) serving "+shards, "n1 serving 2", "n2 serving 2")
	if names := shell.json("nodes").Get("nodes.#.name").Raw; strings.Count(names, `"n`) != 3 {
		t.Errorf("as JSON the nodes are %s", names)
	}
	expectPhrases(t, shell.ok("clients"), "ADDRESS NODE", " n1 ")
	cli{b: nodes[0], env: []string{"SLUICE_USER=acme", "SLUICE_PASSWORD=pw"}}.fails(4, "list the nodes", "nodes")

	b := openConsole(t, nodes[0].url(), "401 /v1/tenants")
	b.logIn("root", "pw")
	b.press("nav a", "Clients")
	b.see("tr[data-key=meter]", "n1")
	b.press("nav a", "Nodes")
	b.see(".tile", "64 of 64")
	b.see("tbody tr", "This one")
	b.see("tbody tr", "n2")
	nodes[2].stop()
	b.until("[...document.querySelectorAll('tbody b')].map((e) => e.innerText).join() === '32,32'")
	b.miss("tbody tr", "n2")

	b.press("button", "Log out")
	b.logIn("acme", "pw")
	b.see("main h2", "Nodes are for admins without a tenant")
	b.miss("nav a", "Nodes")
}
