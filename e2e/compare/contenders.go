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
	name, program string
	sluice        bool
	launch        func(ctx context.Context, b *broker, program string) error
}

// contenders returns those that are named or, if none is, all that are installed.
func (p programs) contenders(only []string) (chosen []contender, err error) {
	var names []string
	for _, c := range []struct {
		name, given, usual string
		launch             func(context.Context, *broker, string) error
	}{
		{"embedded", p.sluice, "sluice", func(ctx context.Context, b *broker, _ string) error {
			return p.launchSluice(ctx, b, "--data", filepath.Join(b.folder, "data"))
		}},
		{"redis", p.redis, "redis-server", p.launchOnRedis},
		{"nats", p.nats, "nats-server", launchNATS("")},
		{"nats-synced", p.nats, "nats-server", launchNATS("sync_interval: always")},
		{"mosquitto", p.mosquitto, "mosquitto", launchMosquitto},
		{"rabbitmq", p.rabbitmq, "rabbitmq-server", launchRabbitMQ},
	} {
		if names = append(names, c.name); len(only) > 0 && !slices.Contains(only, c.name) {
			continue
		}
		program, err := exec.LookPath(cmp.Or(c.given, c.usual))
		switch {
		case err == nil:
			chosen = append(chosen, contender{c.name, program, c.name == "embedded" || c.name == "redis", c.launch})
		case c.given != "" || len(only) > 0:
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

func (p programs) launchSluice(ctx context.Context, b *broker, spool ...string) error {
	b.http = b.address()
	return b.run(ctx, b.http, nil, p.sluice, append([]string{"serve", "--mqtt", b.mqtt, "--http", b.http}, spool...)...)
}

func (p programs) launchOnRedis(ctx context.Context, b *broker, program string) error {
	address := b.address()
	err := b.run(ctx, address, nil, program, "--bind", loopback, "--port", port(address), "--dir", b.folder,
		"--save", "", "--appendonly", "yes", "--appendfsync", "always")
	if err != nil {
		return err
	}
	return p.launchSluice(ctx, b, "--redis", "redis://"+address)
}

func launchNATS(storeOption string) func(context.Context, *broker, string) error {
	return func(ctx context.Context, b *broker, program string) error {
		config, err := b.write("nats.conf", "server_name: compare", "listen: "+b.address(),
			"jetstream {", fmt.Sprintf("store_dir: %q", b.folder), storeOption, "limits { default_max_consumers: -1 }", "}",
			"mqtt { listen: "+b.mqtt+" }")
		if err != nil {
			return err
		}
		return b.run(ctx, b.mqtt, nil, program, "-c", config)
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
	return b.run(ctx, b.mqtt, nil, program, "-c", config)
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
	if err := b.run(ctx, mapper, env, "env", "epmd"); err != nil {
		return err
	}
	return b.run(ctx, b.mqtt, env, program)
}
