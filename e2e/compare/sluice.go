package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sluice/sluice/cmd/sluice/bench"
	"github.com/sluice/sluice/gateway/cluster"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/httpapi/client"
	"github.com/sluice/sluice/httpapi/wire"
	"github.com/sluice/sluice/spool"
)

// node is one process of Sluice.
type node struct {
	*process
	name, http string
	// listeners are by scheme.
	listeners map[string]string
	args, env []string
	api       *client.Client
}

var (
	schemes       = []string{"mqtt", "mqtts", "ws", "wss"}
	listenerFlags = map[string]string{"mqtt": "--mqtt", "mqtts": "--mqtts", "ws": "--mqtt-ws", "wss": "--mqtt-wss"}
)

// launchSluice starts the nodes of the broker's setup.
func (b *broker) launchSluice(ctx context.Context, program string, args ...string) error {
	b.program = program
	config, err := b.writeConfig(b.setup.queues)
	if err != nil {
		return err
	}
	args = append([]string{"serve", "--config", config}, args...)
	served := schemes[:1]
	if b.setup.transports {
		certificate, key, err := b.writeCertificate()
		if err != nil {
			return err
		}
		served, args = schemes, append(args, "--tls-cert", certificate, "--tls-key", key)
	}
	var env []string
	if b.setup.traced {
		b.collector = httptest.NewServer(http.HandlerFunc(discard))
		env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + b.collector.URL, "OTEL_TRACES_SAMPLER=parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG=0.01"}
	}
	for i := range max(b.setup.nodes, 1) {
		n := &node{name: strconv.Itoa(i), http: b.address(), listeners: map[string]string{}, env: env}
		n.args = slices.Concat(args, []string{"--node-name", n.name, "--http", n.http})
		for _, scheme := range served {
			n.listeners[scheme] = b.address()
			n.args = append(n.args, listenerFlags[scheme], n.listeners[scheme])
		}
		name, password := b.setup.login()
		if n.api, err = client.New(n.http, name, password); err != nil {
			return err
		}
		if err := b.startNode(ctx, n); err != nil {
			return err
		}
		b.nodes = append(b.nodes, n)
	}
	b.mqtt = b.nodes[0].listeners["mqtt"]
	_, err = b.awaitBalance(ctx)
	return err
}

func discard(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }

// startNode returns once the node is ready.
func (b *broker) startNode(ctx context.Context, n *node) error {
	started, err := b.run(ctx, n.http, n.env, b.program, n.args...)
	if err != nil {
		return err
	}
	n.process = started
	return await(ctx, "a node to be ready", func() bool {
		_, err := n.api.Ready(ctx)
		return err == nil
	})
}

// restart stops a node, and returns the time from its start until it is ready.
func (b *broker) restart(ctx context.Context, n *node) (time.Duration, error) {
	if err := n.terminate(ctx); err != nil {
		return 0, err
	}
	n.api.Close()
	start := time.Now()
	err := b.startNode(ctx, n)
	return time.Since(start), err
}

// awaitBalance waits until the nodes that are running have even shares of the shards, and lists them.
func (b *broker) awaitBalance(ctx context.Context) ([]cluster.Info, error) {
	var listed wire.Nodes
	running := len(slices.DeleteFunc(slices.Clone(b.nodes), func(n *node) bool { return n.ended() }))
	err := await(ctx, "the shards to be shared out", func() bool {
		if b.call(ctx, adminName, http.MethodGet, "/v1/nodes", nil, &listed) != nil {
			return false
		}
		total := 0
		for _, n := range listed.Nodes {
			if len(n.Shards) < spool.Shards/running {
				return false
			}
			total += len(n.Shards)
		}
		return len(listed.Nodes) == running && total == spool.Shards
	})
	return listed.Nodes, err
}

// runID finds an id for a run whose queues, in turn, belong to some nodes.
func (b *broker) runID(ctx context.Context, nodes []int) (string, error) {
	listed, err := b.awaitBalance(ctx)
	if err != nil {
		return "", err
	}
	var owners [spool.Shards]string
	for _, n := range listed {
		for _, s := range n.Shards {
			owners[s] = n.Name
		}
	}
	for {
		b.runs++
		id, fits := fmt.Sprintf("bench-%d", b.runs), true
		for i, n := range nodes {
			fits = fits && owners[shard.Of(bench.QueueName(id, i))] == b.nodes[n].name
		}
		if fits {
			return id, nil
		}
	}
}

var httpClient = &http.Client{Timeout: 10 * time.Minute, Transport: &http.Transport{MaxIdleConnsPerHost: 8}}

// call asks the first node, as a user. It reads JSON into answer, unless that is nil.
func (b *broker) call(ctx context.Context, user, method, path string, body []byte, answer any) error {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+b.nodes[0].http+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	if !b.setup.open {
		request.SetBasicAuth(user, password)
	}
	response, err := httpClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode/100 != 2:
		return fmt.Errorf("%s %s: %s", method, path, response.Status)
	case answer != nil:
		return json.UnmarshalRead(response.Body, answer)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}
