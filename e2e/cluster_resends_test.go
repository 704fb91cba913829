package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

// putHookOn makes a webhook whose ledger, and queue for unrouted events, are in a shard of b's.
func (b *broker) putHookOn() (name string) {
	b.t.Helper()
	name = strings.TrimSuffix(b.api().nameHere("in%d_unrouted"), "_unrouted")
	b.api().ok("PUT", "/v1/webhooks/"+name, `{"verify": "token", "secret": "t0ken", "topic": "t"}`)
	return name
}

// postLater makes a request whose answer is awaited later. Its status is 0 if there was none.
func (a api) postLater(path, body string, headers ...string) <-chan response {
	answered := make(chan response, 1)
	go func() {
		r, _ := a.try("POST", path, body, headers...)
		r.t = a.t
		answered <- r
	}()
	return answered
}

// expectEnqueued requires that each queue has had so many messages.
func (a api) expectEnqueued(want int, queues ...string) {
	a.t.Helper()
	for _, queue := range queues {
		if stats := a.stats(queue); stats.Enqueued != want {
			a.t.Errorf("queue %s has had %d messages, want %d", queue, stats.Enqueued, want)
		}
	}
}

// putQueuesOn makes so many queues, in shards of b's, that subscribe to the topic t.
func (b *broker) putQueuesOn(count int) (names []string) {
	b.t.Helper()
	for i := range count {
		names = append(names, b.nameOn(fmt.Sprintf("q%d-", i)))
		b.api().putQueue(names[i], `{"subscriptions": ["t"]}`)
	}
	return names
}

func TestARetriedEventIsKeptOnceThoughItsLedgerMissedIt(t *testing.T) {
	t.Parallel()
	survivor := startNodes(t, 1)[0]
	doomed, proxy := survivor.joinByProxy("doomed")
	awaitSpread(t, survivor, doomed)
	hook, queues := doomed.putHookOn(), survivor.putQueuesOn(1)

	noting := cutAt(proxy, "dedup")
	unanswered := doomed.api().postLater("/hooks/"+hook, "event", hookToken, "Idempotency-Key: 1")
	eventually(t, "the ledger's commit", noting)
	doomed.kill()
	await(t, "the request to end", unanswered)
	awaitSpread(t, survivor)

	a := survivor.api()
	var held struct{ Messages []struct{ ID string } }
	a.ok("GET", "/v1/queues/"+queues[0]+"/messages", "").decode(&held)
	for range 2 { // The queue knows the first retry, and the ledger the second.
		retry := a.ok("POST", "/hooks/"+hook, "event", hookToken, "Idempotency-Key: 1")
		retry.expectJSON("duplicate", "true")
		retry.expectJSON("id", held.Messages[0].ID)
	}
	a.expectEnqueued(1, queues...)
}

func TestAnUnroutedEventWithNoIDIsKeptOnceThroughAFailover(t *testing.T) {
	t.Parallel()
	near := startNodes(t, 1)[0]
	owner, proxy := near.joinByProxy("owner")
	awaitSpread(t, near, owner)
	hook := owner.putHookOn()
	near.api().putQueue(hook+"_unrouted", "")

	stored := cutAfter(proxy, "a stray event")
	answered := near.api().postLater("/hooks/"+hook, "a stray event", hookToken)
	eventually(t, "the commit to be sent again", stored)
	owner.kill()
	await(t, "the answer", answered).expect(200)
	near.api().expectEnqueued(1, hook+"_unrouted")
}

func TestAPublishIsKeptOnceThoughItFillsACommitAsItsOwnerDies(t *testing.T) {
	t.Parallel()
	near := startNodes(t, 1)[0]
	owner, proxy := near.joinByProxy("owner")
	awaitSpread(t, near, owner)
	queues := owner.putQueuesOn(2)

	// The commit counts as full from the second message's first copy. The owner is cut off half way through its other copy.
	const first, second, line = 1984 << 10, 256 << 10, `{"topic": "t", "payload": %q}` + "\n"
	passed := 0
	committing := cutWhen(proxy, func(request []byte) bool {
		passed += len(request)
		return passed > 2*first+second*3/2
	})
	answered := near.api().postLater("/v1/publish", fmt.Sprintf(line+line, strings.Repeat("x", first), strings.Repeat("y", second)))
	eventually(t, "the last copy", committing)
	owner.kill()
	await(t, "the answer", answered).expect(200)
	near.api().expectEnqueued(2, queues...)
}

func TestAQoS2PublishIsKeptOnceThoughItsNodeDiesAfterItsOwner(t *testing.T) {
	t.Parallel()
	last := startNodes(t, 1)[0]
	last.stop()
	near, nearProxy := last.joinByProxy("near")
	owner, ownerProxy := last.joinByProxy("owner")
	awaitSpread(t, near, owner)
	queues, id := owner.putQueuesOn(1), owner.nameOn("publisher")
	p := near.dial5().Connect(id, mqtttest.Persistent)
	once := p.Message("t", "once", 2)

	// The owner stores the message with its mark. Its heir dies after the first write that goes over that again.
	stored, retraced := cutAfter(ownerProxy, "qos2"), cutAfter(nearProxy, "qos2")
	p.Send(once)
	eventually(t, "the owner's commit", stored)
	owner.kill()
	eventually(t, "the heir's commit", retraced)
	near.kill()

	last.start()
	p = last.dial5().Connect(id, mqtttest.Persistent)
	mqtttest.Dup(once)
	p.Send(once)
	p.Expect(packets.Pubrec)
	last.api().expectEnqueued(1, queues...)
}
