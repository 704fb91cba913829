package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/httpapi/client"
)

func newRunID() string { return fmt.Sprintf("bench-%06x", rand.N(1<<24)) }

// QueueName names one of the queues of the run with that id, counted from 0.
func QueueName(id string, index int) string { return fmt.Sprintf("%s-%d", id, index) }

// sessions reports whether the consumers have persistent sessions, in place of a queue.
func (r *run) sessions() bool {
	return r.pattern == absent || r.stores() && (r.session || r.target.API == nil)
}

func (r *run) queueCount() int {
	switch {
	case r.pattern == spread:
		return r.consumers
	case r.stores() && !r.sessions():
		return 1
	}
	return 0
}

// consumerQoS is the publishers', but a queue delivers at QoS 1.
func (r *run) consumerQoS() byte {
	if r.queueCount() > 0 {
		return 1
	}
	return r.qos
}

// Topic names a publisher's topic or, where each consumer has its own, a consumer's.
func Topic(id string, index int) string { return fmt.Sprintf("bench/%s/%d/data", id, index) }

func (r *run) topic(index int) string { return Topic(r.id, index) }

func (r *run) everyTopic() string { return "bench/" + r.id + "/#" }

func (r *run) topicsOf(publisher int) (topics []string) {
	first, count := publisher, 1
	switch {
	case r.addressesEach():
		count = r.consumers
	case r.retained > 0:
		count = max(r.retained/r.publishers, 1)
		first *= count
	}
	for i := range count {
		topics = append(topics, r.topic(first+i))
	}
	return topics
}

func (r *run) filter(consumer int) string {
	switch queues := r.queueCount(); {
	case queues > 0:
		return "$share/" + QueueName(r.id, consumer%queues) + "/" + r.everyTopic()
	case r.addressesEach() || r.sessions() && r.consumers > 1:
		return r.topic(consumer)
	}
	return r.everyTopic()
}

func (r *run) createQueues() error {
	settings := queue.Patch{"subscriptions": []byte(`["` + r.everyTopic() + `"]`), "quota": []byte(`"1TB"`)}
	if err := json.Unmarshal([]byte("{"+r.settings+"}"), &settings); err != nil {
		return err
	}
	for ; r.queues < r.queueCount(); r.queues++ {
		_, err := r.target.API.PutQueue(r.ctx, QueueName(r.id, r.queues), settings, gateway.CreateOnly)
		if _, ok := errors.AsType[*client.Unreachable](err); ok {
			return fmt.Errorf("%w; give Sluice's HTTP address with --server, or --generic for another broker", err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// cleanUp removes what the run left on the broker, even after an interrupt.
func (r *run) cleanUp() error {
	r.ctx = context.WithoutCancel(r.ctx)
	for i := range r.queues {
		ctx, cancel := context.WithTimeout(r.ctx, handshakeTimeout)
		err := r.target.API.DeleteQueue(ctx, QueueName(r.id, i), true)
		cancel()
		if err != nil {
			return fmt.Errorf("the queues %s-* are left behind: %w", r.id, err)
		}
	}
	if r.sessions() && len(r.senders) > 0 {
		if err := r.visitSessions(false); err != nil {
			return fmt.Errorf("the sessions %s-sub-* are left behind: %w", r.id, err)
		}
	}
	if r.retained > 0 && len(r.senders) > 0 {
		if err := r.clearRetained(); err != nil {
			return fmt.Errorf("retained messages are left behind on %s: %w", r.everyTopic(), err)
		}
	}
	return nil
}

func (r *run) clearRetained() error {
	conn, err := r.open("clear", false, ackBuffer)
	if err != nil {
		return err
	}
	defer conn.disconnect()
	var used []string
	for _, p := range r.senders {
		used = append(used, p.topics[:min(p.next, uint64(len(p.topics)))]...)
	}
	for topics := range slices.Chunk(used, min(256, conn.window)) {
		for i, topic := range topics {
			conn.publish(topic, 1, true, uint16(i+1), nil, nil)
		}
		if err := errors.Join(conn.SetDeadline(time.Now().Add(handshakeTimeout)), conn.flush()); err != nil {
			return err
		}
		for range topics {
			if _, _, err := conn.read(); err != nil {
				return err
			}
		}
	}
	return nil
}
