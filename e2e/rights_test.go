package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
)

const rightsConfig = `
users:
  - {name: ops, password_hash: "$6$c2FsdA==$nNUPeaKrJ8iIEKXGwYT8CjIhFUqNEqSMPYAso3L4g+v4emD+ASOzy/j909gck/AXN1DtgefG1dzFQm9lq1SXeA==", admin: true} # of ops-secret
  - {name: owner, password: owner-secret}
  - {name: meter, password: meter-secret, publish: ["+/{user}/#"], subscribe: ["+/{user}/#"]}
`

func TestRightsWithRealClients(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		for name, scenario := range map[string]func(*scene){"topics": topicRightsHold, "permission": permissionLevelsHold} {
			eachToolkit(t, b, b.as("ops", "ops-secret"), name, scenario)
		}
	}, "--config", writeFile(t, "sluice.yaml", rightsConfig))
}

func (s *scene) login(user, role string) link {
	s.Helper()
	return s.connect(party{id: s.id(role), user: user, password: user + "-secret"})
}

func topicRightsHold(s *scene) {
	s.queue()
	for _, stranger := range []party{{id: s.id("nobody")}, {id: s.id("guesser"), user: "meter", password: "guess"}} {
		l, err := s.kit.connect(s.b, stranger, &s.seen)
		if err == nil && l.send(s.name+"/meter", "stranger") == nil {
			s.Errorf("%+v was let in", stranger)
		}
	}
	if err := s.login("meter", "nosy").subscribe(s.name + "/other/#"); !errors.Is(err, errSubscriptionRefused) {
		s.Errorf("a subscription without the right got %v", err)
	}
	s.must(s.login("meter", "watcher").subscribe(s.name + "/meter/#"))
	for _, topic := range []string{s.name + "/other", "$queue/" + s.name + "/x"} {
		if err := s.login("meter", "forger").send(topic, "forged"); err == nil || s.kit.mqtt5 && !errors.Is(err, refusedForRights) {
			s.Errorf("a publish on %s without the right got %v", topic, err)
		}
	}
	s.must(s.login("meter", "honest").send(s.name+"/meter", "reading"))
	s.seen.expect(s, s.id("watcher"), "reading")
	if depth := s.api.stats(s.name).Depth; depth != 1 {
		s.Errorf("the queue holds %d messages, want the honest one alone", depth)
	}
}

func permissionLevelsHold(s *scene) {
	meter, path := api{s, s.api.base, "meter", "meter-secret"}, "/v1/queues/"+s.name
	for level, permission := range []string{"no-access", "read-only", "consume", "modify-topic", "delete"} {
		s.queue(fmt.Sprintf(`"owner": "owner", "permission": %q`, permission))
		s.must(s.login("ops", "publisher").send(s.name+"/a", permission))

		role := "guest-" + permission
		consumer := s.login("meter", role)
		err := consumer.subscribe(s.filter())
		if level < 2 {
			if !errors.Is(err, errSubscriptionRefused) {
				s.Fatalf("consuming at %s got %v", permission, err)
			}
			role = "owner-" + permission
			consumer = s.login("owner", role)
			err = consumer.subscribe(s.filter())
		}
		s.must(err)
		s.seen.expect(s, s.id(role), permission)
		s.api.awaitDepth(s.name, 0)
		if permission == "consume" {
			s.api.ok("PATCH", path, `{"permission": "read-only"}`) // which must unbind it
		} else {
			consumer.leave()
		}
		s.awaitStats(func(now queueStats) bool { return now.Consumers == 0 })

		for _, call := range []struct {
			method, path, body string
			allowed            bool
		}{
			{"GET", path + "/messages", "", level >= 1},
			{"POST", path + "/subscriptions", `{"subscriptions": ["` + s.name + `/meter/x"]}`, level >= 3},
			{"PATCH", path, `{"max_unacked": 5}`, false},
			{"DELETE", path, "", level >= 4},
		} {
			if r := meter.do(call.method, call.path, call.body); call.allowed && r.status/100 != 2 || !call.allowed && r.status != http.StatusForbidden {
				s.Errorf("at %s, %s got %d: %s", permission, r.call, r.status, r.body)
			}
		}
	}
}
