// Package webhook receives webhooks: it verifies a request by its sender's
// scheme, turns it into events, has the gateway store them, and answers as
// that sender expects.
package webhook

import (
	"context"
	"net/http"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/hook"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/httpapi/wire"
)

// Receiver serves the webhooks of a gateway, on any number of listeners.
type Receiver struct {
	gateway *gateway.Gateway
	bodies  *bodies
}

// NewReceiver returns the receiver of gw's webhooks.
func NewReceiver(gw *gateway.Gateway) *Receiver {
	return &Receiver{gateway: gw, bodies: newBodies(gw.MaxMessageSize())}
}

// Receive answers a POST to the named webhook, or returns the error to answer
// with. If ctx ends, it stops waiting for room.
func (rc *Receiver) Receive(ctx context.Context, w http.ResponseWriter, r *http.Request, name string) error {
	in := &request{Request: r, body: rc.bodies.open(w, r), now: time.Now()}
	defer in.body.close()
	target, err := rc.gateway.Webhook(name)
	if err != nil {
		return err
	}
	in.hook, in.publicURL = target.Hook, target.URL()
	if err = receive(ctx, w, in, target); err != nil {
		target.NoteRefusal(err)
	}
	return err
}

func receive(ctx context.Context, w http.ResponseWriter, in *request, target *gateway.Webhook) error {
	from := senders[in.hook.Spec.Verify]
	if from.probes != nil && from.probes(in) {
		return nil
	}
	if err := from.verify(in); err != nil {
		return err
	}
	var err error
	if in.payload, err = in.body.plain(); err != nil {
		return err
	}
	if from.greet != nil && from.greet(w, in) {
		return nil
	}
	events, batch, err := in.events(from.eventID(in))
	if err != nil {
		return err
	}
	if err := target.Store(ctx, events); err != nil {
		return err
	}
	if in.URL.RawQuery != "" { // which may hold a token
		w.Header().Set("Cache-Control", "private")
	}
	switch {
	case from.answer != nil:
		from.answer(w)
	case batch:
		answer := wire.BatchResults{Results: make([]wire.Published, len(events))}
		for i, e := range events {
			answer.Results[i] = resultOf(e)
		}
		wire.WriteJSON(w, http.StatusOK, &answer)
	default:
		wire.WritePublished(w, resultOf(events[0]))
	}
	return nil
}

func resultOf(e *gateway.Event) wire.Published {
	return wire.Published{ID: e.ID.String(), Queues: e.Queues, Duplicate: e.Duplicate}
}

// Consent answers OPTIONS, by which a sender of CloudEvents asks whether it
// may deliver. It never calls the sender's WebHook-Request-Callback.
func (rc *Receiver) Consent(w http.ResponseWriter, r *http.Request, name string) error {
	target, err := rc.gateway.Webhook(name)
	if err != nil {
		return err
	}
	if !target.Spec.Verify.TakesCloudEvents() {
		w.Header().Set("Allow", http.MethodPost)
		return message.Errorf(wire.MethodNotAllowed, "%s%s takes only POST", hook.Path, name)
	}
	w.Header().Set("Allow", "POST, OPTIONS")
	if origin := r.Header.Get("WebHook-Request-Origin"); origin != "" {
		w.Header().Set("WebHook-Allowed-Origin", origin)
		w.Header().Set("WebHook-Allowed-Rate", "*")
	}
	return nil
}
