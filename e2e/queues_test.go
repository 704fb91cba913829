package e2e

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"
)

func TestQueuesWithRealClients(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		for name, scenario := range map[string]func(*scene){
			"standby": exclusiveWithStandby, "round-robin": roundRobinTakesTurns, "keys": everyKeySource,
			"rebalance": rebalanceKeepsOrder, "subscriptions": subscriptionsChangeUnderTraffic,
			"max-unacked": maxUnackedBoundsOpenMessages, "max-consumers": maxConsumersRefusesMore,
			"ack-timeout": ackTimeoutPassesMessagesOn, "lost": lostConsumerLosesNothing, "quota": refusedMeansNowhere,
		} {
			eachToolkit(t, b, b.api(), name, scenario)
		}
	})
}

func exclusiveWithStandby(s *scene) {
	s.queue()
	s.publish("a", counting(0, 10)...)
	first := s.consume("first")
	s.consume("second")
	s.consume("third")
	s.publish("a", counting(10, 20)...)
	s.seen.expect(s, s.id("first"), counting(0, 20)...)
	s.api.awaitDepth(s.name, 0)

	first.leave()
	s.awaitStats(func(now queueStats) bool { return now.Consumers == 2 })
	s.publish("a", counting(20, 30)...)
	s.seen.expect(s, s.id("second"), counting(20, 30)...)
	s.api.awaitDepth(s.name, 0)
	s.seen.expect(s, s.id("third"))
	if topic := s.seen.all()[0].topic; topic != s.name+"/a" {
		s.Errorf("a message came on the topic %s", topic)
	}
}

func roundRobinTakesTurns(s *scene) {
	s.queue(`"access": "round-robin"`)
	roles := []string{"a", "b", "c"}
	for _, role := range roles {
		s.consume(role)
	}
	s.publish("a", counting(0, 30)...)
	eventually(s, "30 messages", func() bool { return len(s.seen.all()) >= 30 })
	var all []string
	for _, role := range roles {
		got := s.seen.seenBy(s.id(role))
		if all = append(all, got...); len(got) != 10 {
			s.Errorf("consumer %s got %v, which is not a third", role, got)
		}
	}
	if slices.Sort(all); len(slices.Compact(all)) != 30 {
		s.Errorf("the consumers got only %v", all)
	}
}

func everyKeySource(s *scene) {
	const partitions = 16
	// Message n comes from the client <name>-c<n> on <name>/t<n>/x/u<n>.
	topic := s.name + "/t%[1]d/x/u%[1]d"
	for _, source := range []struct{ key, property, want string }{
		{"", "", topic},
		{"", "partition-key=k%d", "k%d"},
		{"topic", "partition-key=k%d", topic},
		{"topic[2]", "", "t%d"},
		{"topic[2,4]", "", "t%[1]d/u%[1]d"},
		{"client", "", s.id("c%d")},
		{"property:site", "site=s%d", "s%d"},
		{"property:site", "", topic},
		{"json:meter.id", "", "m%d"},
	} {
		if source.property != "" && !s.kit.mqtt5 {
			continue
		}
		s.queue(fmt.Sprintf(`"partitions": %d, "key": %q`, partitions, source.key))
		want := map[string]int{}
		for n := range 4 {
			who := party{id: s.id(fmt.Sprint("c", n)), property: strings.ReplaceAll(source.property, "%d", strconv.Itoa(n))}
			l := s.connect(who)
			s.must(l.send(fmt.Sprintf(topic, n), fmt.Sprintf(`{"meter":{"id":"m%d"}}`, n)))
			l.leave()
			want[fmt.Sprintf(topic, n)] = int(xxhash.Sum64String(fmt.Sprintf(source.want, n)) % partitions)
		}
		var page struct {
			Messages []struct {
				Topic     string
				Partition int
			}
		}
		s.api.ok("GET", "/v1/queues/"+s.name+"/messages", "").decode(&page)
		got := map[string]int{}
		for _, m := range page.Messages {
			got[m.Topic] = m.Partition
		}
		if !maps.Equal(got, want) {
			s.Errorf("with %+v the partitions are %v, want %v", source, got, want)
		}
		before := len(s.seen.all())
		consumer := s.consume("consumer")
		eventually(s, "4 messages", func() bool { return len(s.seen.all()) == before+4 })
		s.api.awaitDepth(s.name, 0)
		consumer.leave()
	}
}

func rebalanceKeepsOrder(s *scene) {
	s.queue(`"partitions": 8, "key": "topic[2]", "rebalance_delay": "20ms"`)
	var topics []string
	for key := range 8 {
		topics = append(topics, fmt.Sprintf("%s/key%d", s.name, key))
	}
	first := s.consume("0")
	stop := s.traffic(topics...)
	for n := 1; n < 3; n++ {
		s.awaitMore(100)
		s.consume(strconv.Itoa(n))
		s.awaitBalance(n + 1)
	}
	if s.awaitMore(100); !s.kit.acksFirst {
		first.leave()
		s.awaitBalance(2)
		s.awaitMore(100)
	}
	sent := stop()
	total := s.awaitStats(func(now queueStats) bool { return now.Depth == 0 }).Enqueued
	eventually(s, "every message", func() bool { return len(s.seen.all()) >= total })

	seen := &s.seen
	if s.kit.acksFirst {
		seen = mergeByNumber(s, seen.all())
	}
	if got := seen.progress(s); !maps.Equal(got, sent) {
		s.Errorf("the counts arrived up to %v, want %v", got, sent)
	}
	if len(s.seen.seenBy(s.id("1")))+len(s.seen.seenBy(s.id("2"))) == 0 {
		s.Error("the consumers that joined got nothing")
	}
}

// mergeByNumber checks each consumer's own order, and then sorts all that they saw.
func mergeByNumber(t testing.TB, arrivals []arrival) *journal {
	number := func(a arrival) int {
		n, _ := strconv.Atoi(a.payload)
		return n
	}
	latest := map[string]int{}
	for _, a := range arrivals {
		if number(a) < latest[a.consumer+a.topic] {
			t.Errorf("%+v came after %d", a, latest[a.consumer+a.topic])
		}
		latest[a.consumer+a.topic] = number(a)
	}
	return &journal{arrivals: slices.SortedFunc(slices.Values(arrivals), func(a, b arrival) int { return number(a) - number(b) })}
}

func subscriptionsChangeUnderTraffic(s *scene) {
	steady, toggled := s.name+"/steady", s.name+"/toggled/"
	s.api.putQueue(s.name, `{"subscriptions": ["`+steady+`"]}`)
	s.consume("consumer")
	stop := s.traffic(steady)
	var want []string
	for i, step := range []struct {
		method, filter string
		receives       bool
	}{
		{"POST", toggled + "+", true},
		{"POST", toggled + ">", true},
		{"POST", "!" + toggled + "a*", false},
		{"DELETE", "!" + toggled + "a*", true},
		{"DELETE", toggled + "+", true},
		{"DELETE", toggled + ">", false},
	} {
		s.awaitMore(10)
		s.api.ok(step.method, "/v1/queues/"+s.name+"/subscriptions", `{"subscriptions": ["`+step.filter+`"]}`)
		if s.publish("toggled/abc", strconv.Itoa(i)); step.receives {
			want = append(want, strconv.Itoa(i))
		}
	}
	sent := stop()[steady]
	s.api.awaitDepth(s.name, 0)
	eventually(s, "every message", func() bool { return len(s.seen.all()) >= sent+len(want) })
	got := map[string][]string{}
	for _, a := range s.seen.all() {
		got[a.topic] = append(got[a.topic], a.payload)
	}
	if !slices.Equal(got[steady], counting(0, sent)) || !slices.Equal(got[toggled+"abc"], want) {
		s.Errorf("got %v, want %d steady ones and the toggled %v", got, sent, want)
	}
}

func maxUnackedBoundsOpenMessages(s *scene) {
	s.queue(`"max_unacked": 3`)
	consumer := s.consume("slow")
	consumer.freeze()
	s.publish("a", counting(0, 10)...)
	if now := s.awaitStats(func(now queueStats) bool { return now.Dispatched >= 3 }); now.Dispatched != 3 || now.Pending != 7 {
		s.Fatalf("stats: %+v", now)
	}
	consumer.thaw()
	s.seen.expect(s, s.id("slow"), counting(0, 10)...)
	s.api.awaitDepth(s.name, 0)
}

func maxConsumersRefusesMore(s *scene) {
	s.queue(`"access": "round-robin", "max_consumers": 1`)
	first := s.consume("first")
	if err := s.connect(party{id: s.id("second")}).subscribe(s.filter()); !errors.Is(err, errSubscriptionRefused) {
		s.Fatalf("a second consumer got %v", err)
	}
	first.leave()
	s.awaitStats(func(now queueStats) bool { return now.Consumers == 0 })
	s.consume("third")
	s.publish("a", "0")
	s.seen.expect(s, s.id("third"), "0")
}

func ackTimeoutPassesMessagesOn(s *scene) {
	s.queue(`"ack_timeout": "2s", "redelivery_delay": "10ms"`)
	s.consume("stuck").freeze()
	s.consume("standby")
	s.publish("a", "0")
	// What is open keeps its deadline, and the standby may take its time.
	s.awaitStats(func(now queueStats) bool { return now.Dispatched+now.Dequeued > 0 })
	s.api.ok("PATCH", "/v1/queues/"+s.name, `{"ack_timeout": "1h"}`)
	s.seen.expect(s, s.id("standby"), "0")
	if now := s.awaitStats(func(now queueStats) bool { return now.Depth == 0 }); now.Consumers != 1 || now.Redelivered != 1 {
		s.Errorf("stats: %+v", now)
	}
}

func lostConsumerLosesNothing(s *scene) {
	s.queue()
	doomed := s.consume("doomed")
	doomed.freeze()
	s.consume("heir")
	s.publish("a", counting(0, 5)...)
	s.awaitStats(func(now queueStats) bool { return now.Dispatched == 5 })
	doomed.cut()
	s.publish("a", counting(5, 10)...)
	s.seen.expect(s, s.id("heir"), counting(0, 10)...)
	// A message that was not yet written when the connection ended is no redelivery.
	redelivered := s.awaitStats(func(now queueStats) bool { return now.Depth == 0 }).Redelivered
	marked := 0
	for _, a := range s.seen.all() {
		if a.consumer == s.id("heir") && a.redelivered {
			marked++
		}
	}
	if marked != redelivered {
		s.Errorf("%d messages have DUP, and the queue counts %d redeliveries", marked, redelivered)
	}
}

func refusedMeansNowhere(s *scene) {
	roomy, kilobyte := s.id("roomy"), strings.Repeat("x", 1000)
	s.queue(`"quota": 2500`)
	s.api.putQueue(roomy, `{"subscriptions": ["`+s.name+`/#"]}`)
	s.must(s.connect(party{id: s.id("watcher")}).subscribe(s.name + "/#"))
	s.publish("a", kilobyte, kilobyte)
	s.seen.expect(s, s.id("watcher"), kilobyte, kilobyte) // or the next publisher's node may overtake

	publisher, answer := s.connect(party{id: s.id("late")}), make(chan error, 1)
	go func() { answer <- publisher.send(s.name+"/a", "late"+kilobyte) }()
	want := []string{kilobyte, kilobyte, "small"}
	if s.kit.mqtt5 {
		if err := await(s, "the refusal", answer); !errors.Is(err, refusedForQuota) {
			s.Fatalf("a publish to a full queue got %v", err)
		}
		s.publish("a", "small")
	} else {
		// MQTT 3 cannot refuse, so the publish waits for room. Another queue's message is not held up.
		s.api.ok("POST", "/v1/queues/"+roomy+"/messages", "small")
		if depth := s.api.stats(roomy).Depth; depth != 3 || len(answer) > 0 {
			s.Fatalf("the publish did not wait: the other queue holds %d", depth)
		}
		s.api.ok("POST", "/v1/queues/"+s.name+"/purge", "")
		s.must(await(s, "the publish that waited", answer))
		want[2] = "late" + kilobyte
		s.api.awaitDepth(s.name, 1)
		s.api.awaitDepth(roomy, 4)
	}
	s.seen.expect(s, s.id("watcher"), want...)
	if full, other := s.api.stats(s.name), s.api.stats(roomy); s.kit.mqtt5 && (full.Depth != 3 || full.Refused != 1 || other.Depth != 3) {
		s.Errorf("the full queue has %+v, and the other %+v", full, other)
	}
}
