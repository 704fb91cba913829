package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
)

type programs struct{ sluice, redis, nats, mosquitto, rabbitmq string }

// contender is a broker with the settings that it is measured at.
type contender struct {
	name, title, program string
	// syncs says that a message is on disk before its ack.
	sluice, syncs bool
	launch        func(ctx context.Context, b *broker, program string) error
}

// contenders returns those that are named or, if none is, all that are installed. Sluice's come first.
func (p programs) contenders(only []string) (chosen []contender, err error) {
	var names []string
	for _, c := range []struct {
		contender
		usual string
	}{
		{contender{"embedded", "Sluice, embedded", p.sluice, true, true, launchEmbedded}, "sluice"},
		{contender{"redis", "Sluice, Redis", p.redis, true, true, p.launchOnRedis}, "redis-server"},
		{contender{"nats", "NATS", p.nats, false, false, launchNATS("")}, "nats-server"},
		{contender{"nats-synced", "NATS, synced", p.nats, false, true, launchNATS("sync_interval: always")}, "nats-server"},
		{contender{"mosquitto", "Mosquitto", p.mosquitto, false, false, launchMosquitto}, "mosquitto"},
		{contender{"rabbitmq", "RabbitMQ", p.rabbitmq, false, true, launchRabbitMQ}, "rabbitmq-server"},
	} {
		if names = append(names, c.name); len(only) > 0 && !slices.Contains(only, c.name) {
			continue
		}
		program, err := exec.LookPath(cmp.Or(c.program, c.usual))
		switch {
		case err == nil:
			c.program = program
			chosen = append(chosen, c.contender)
		case c.program != "" || len(only) > 0:
			return nil, err
		default:
			fmt.Fprintf(os.Stderr, "leaving out %s: %s is not on PATH\n", c.name, c.usual)
		}
	}
	if len(chosen) < len(only) {
		return nil, fmt.Errorf("-only takes names among %s, each once", strings.Join(names, ", "))
	}
	return chosen, nil
}

func launchEmbedded(ctx context.Context, b *broker, program string) error {
	return b.launchSluice(ctx, program, "--data", filepath.Join(b.folder, "data"))
}

func (p programs) launchOnRedis(ctx context.Context, b *broker, program string) (err error) {
	address := b.address()
	b.redis, err = b.run(ctx, address, nil, program, "--bind", loopback, "--port", port(address), "--dir", b.folder,
		"--save", "", "--appendonly", "yes", "--appendfsync", "always")
	if err != nil {
		return err
	}
	return b.launchSluice(ctx, p.sluice, "--redis", "redis://"+address)
}

func launchNATS(storeOption string) func(context.Context, *broker, string) error {
	return func(ctx context.Context, b *broker, program string) error {
		config, err := b.write("nats.conf", "server_name: compare", "listen: "+b.address(),
			"jetstream {", fmt.Sprintf("store_dir: %q", b.folder), storeOption, "limits { default_max_consumers: -1 }", "}",
			"mqtt { listen: "+b.mqtt+" }")
		if err != nil {
			return err
		}
		_, err = b.run(ctx, b.mqtt, nil, program, "-c", config)
		return err
	}
}

func launchMosquitto(ctx context.Context, b *broker, program string) error {
	self, err := user.Current()
	if err != nil {
		return err
	}
	config, err := b.write("mosquitto.conf", "listener "+port(b.mqtt)+" "+loopback, "allow_anonymous true", "user "+self.Username,
		"persistence true", "persistence_location "+b.folder+"/", "max_queued_messages 0", "max_inflight_messages 1000",
		"set_tcp_nodelay true", "connection_messages false")
	if err != nil {
		return err
	}
	_, err = b.run(ctx, b.mqtt, nil, program, "-c", config)
	return err
}

// launchRabbitMQ runs an epmd of its own, since the one that Erlang would start outlives it.
func launchRabbitMQ(ctx context.Context, b *broker, program string) error {
	mapper, distribution := b.address(), b.address()
	config, configErr := b.write("rabbitmq.conf", "listeners.tcp = none", "mqtt.listeners.tcp.1 = "+b.mqtt,
		"distribution.listener.interface = "+loopback, "mqtt.prefetch = 1000", "mqtt.durable_queue_type = quorum")
	plugins, pluginsErr := b.write("enabled_plugins", "[rabbitmq_mqtt].")
	if err := errors.Join(configErr, pluginsErr); err != nil {
		return err
	}
	env := []string{
		"PATH=" + filepath.Dir(program) + string(os.PathListSeparator) + os.Getenv("PATH"), "HOME=" + b.folder,
		"ERL_EPMD_ADDRESS=" + loopback, "ERL_EPMD_PORT=" + port(mapper), "ERL_FLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
		"RABBITMQ_NODENAME=compare@localhost", "RABBITMQ_DIST_PORT=" + port(distribution),
		"RABBITMQ_CONFIG_FILE=" + config, "RABBITMQ_ENABLED_PLUGINS_FILE=" + plugins,
		"RABBITMQ_MNESIA_BASE=" + b.folder, "RABBITMQ_LOG_BASE=" + b.folder,
	}
	if _, err := b.run(ctx, mapper, env, "env", "epmd"); err != nil {
		return err
	}
	_, err := b.run(ctx, b.mqtt, env, program)
	return err
}
