package serve

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"sync"
	"syscall"
	"time"

	"github.com/sluice/sluice/cmd/sluice/config"
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/ingress"
	"github.com/sluice/sluice/gateway/mqtt"
	"github.com/sluice/sluice/httpapi"
	"github.com/sluice/sluice/observability"
)

// stopTimeout is how long clients get to finish. It leaves time to close
// the spool within the 10 s after which Docker kills a container.
const stopTimeout = 5 * time.Second

// listeners are the open ports.
type listeners struct {
	log       *slog.Logger
	telemetry *observability.Telemetry
	// addresses are the ones that were bound, under their settings' names.
	addresses []slog.Attr
	// failed tells of a listener that ended by itself.
	failed chan error

	stopping context.Context
	stop     context.CancelFunc
	mqtt     *mqtt.Server
	http     []*http.Server
	httpDoor *ingress.Door
}

func newListeners(telemetry *observability.Telemetry) *listeners {
	l := &listeners{log: telemetry.Log, telemetry: telemetry, failed: make(chan error, 1)}
	l.stopping, l.stop = context.WithCancel(context.Background())
	return l
}

// open may fail with some ports open, which shutdown closes.
func (l *listeners) open(gw *gateway.Gateway, s *config.Settings, tlsConfig *tls.Config, version string) (err error) {
	mqttDoor, httpDoor := newDoors(s, l.telemetry)
	l.httpDoor = httpDoor
	l.mqtt, err = mqtt.Listen(gw, mqtt.Options{
		TCP: string(s.MQTT), TLS: string(s.MQTTS), WebSocket: string(s.MQTTWebSocket), SecureWebSocket: string(s.MQTTSecureWebSocket), Door: mqttDoor,
		TLSConfig: tlsConfig, Origins: s.Origins, MaxKeepAlive: s.MaxKeepAlive.Std(), DenyFilters: s.DenyFilters, Log: l.log,
	})
	if err != nil {
		return explainListen(err, s.Listeners()...)
	}
	bound := l.mqtt.Addrs()
	l.note("mqtt", bound.TCP)
	l.note("mqtts", bound.TLS)
	l.note("mqtt-ws", bound.WebSocket)
	l.note("mqtt-wss", bound.SecureWebSocket)

	api := httpapi.New(gw, httpapi.Options{Log: l.log, Version: version, Stopping: l.stopping})
	if err := l.serveHTTP("http", s.HTTP, api, nil); err != nil {
		return err
	}
	if err := l.serveHTTP("https", s.HTTPS, api, tlsConfig); err != nil {
		return err
	}
	if err := l.serveHTTP("hooks", s.Hooks, api.Hooks, nil); err != nil {
		return err
	}
	return l.serveHTTP("pprof", s.Pprof, profiler(), nil)
}

func (l *listeners) note(name string, address net.Addr) {
	if address != nil {
		l.addresses = append(l.addresses, slog.String(name, address.String()))
	}
}

func (l *listeners) serveHTTP(name string, address config.Address, handler http.Handler, tlsConfig *tls.Config) error {
	if address == "" {
		return nil
	}
	listener, err := l.httpDoor.Listen(name, string(address))
	if err != nil {
		return explainListen(err, config.Listener{Name: name, Address: address})
	}
	l.note(name, listener.Addr())
	server := httpapi.NewServer(l.stopping, handler, l.httpDoor, l.log)
	server.TLSConfig = tlsConfig.Clone()
	l.http = append(l.http, server)
	serve := server.Serve
	if tlsConfig != nil {
		serve = func(listener net.Listener) error { return server.ServeTLS(listener, "", "") }
	}
	go func() {
		err := serve(listener)
		select {
		case l.failed <- fmt.Errorf("the listener of --%s failed: %w", name, err):
		default:
		}
	}()
	return nil
}

func profiler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
}

// explainListen says what to do about one of the candidates that could not be bound.
func explainListen(err error, candidates ...config.Listener) error {
	failure, ok := errors.AsType[*net.OpError](err)
	if !ok || failure.Addr == nil {
		return err
	}
	for _, l := range candidates {
		switch {
		case string(l.Address) != failure.Addr.String():
		case errors.Is(err, syscall.EADDRINUSE):
			return fmt.Errorf("the address %s is in use: stop the program that has it, or give another with --%s", l.Address, l.Name)
		default:
			return fmt.Errorf("cannot listen on %s: %w; give --%s an address of this machine, with a port that this user may open", l.Address, failure.Err, l.Name)
		}
	}
	return err
}

// shutdown takes no new work, and waits a while for what is under way.
func (l *listeners) shutdown() {
	l.stop()
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	var closing sync.WaitGroup
	for _, server := range l.http {
		closing.Go(func() {
			if server.Shutdown(ctx) != nil {
				l.log.Warn("HTTP requests that did not finish in time were cut off")
				_ = server.Close() // Its only errors are the listener's, which is closed.
			}
		})
	}
	if l.mqtt != nil && l.mqtt.Shutdown(ctx) != nil {
		l.log.Warn("MQTT connections that did not finish in time were cut off")
	}
	closing.Wait()
}
