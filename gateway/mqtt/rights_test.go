package mqtt

import (
	"strconv"
	"sync"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/crypto/bcrypt"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

const password = "secret"

// passwordHash is cheap to check.
var passwordHash = sync.OnceValue(func() string {
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	if err != nil {
		panic(err)
	}
	return string(hash)
})

func withUsers(r *rig) {
	r.settings.Declared.Users = []access.Spec{
		{Name: "admin", PasswordHash: passwordHash(), Admin: true},
		{Name: "alice", PasswordHash: passwordHash(), Publish: []string{"from/{client}", "$queue/jobs-1"}, Subscribe: []string{"news/#", "!news/secret"}},
		{Name: "bob", PasswordHash: passwordHash(), Subscribe: []string{"news/#"}, CreateQueues: []string{"jobs-*"}},
	}
}

func as(user string) option { return mqtttest.Login(user, password) }

func (r *rig) editUser(name string, edit func(*access.Spec)) {
	r.t.Helper()
	_, err := r.admin.PatchUser(name, func(spec *access.Spec) error {
		edit(spec)
		return nil
	})
	must(r.t, err)
}

func TestLogin(t *testing.T) {
	r := newRig(t, withUsers)
	equal(t, "no name", r.dial(5).Try("c"), 0x86)
	equal(t, "a wrong password", r.dial(4).Try("c", mqtttest.Login("alice", "wrong")), 4)
	equal(t, "a will without the right", r.dial(5).Try("c", as("alice"), mqtttest.Will("from/d", "", 0)), 0x87)
	c := r.connect(5, "c", as("alice"), persistent)
	equal(t, "another user's id", r.dial(4).Try("c", as("bob")), 5)
	c.Publish("from/c", "", 1)
	equal(t, "another client's topic", c.Offer("from/d", "", 1), 0x87)
	equal(t, "too wide a filter", c.Ask("#", 1), 0x87)
	equal(t, "sharing what has exceptions", c.Ask("$share/g/news/#", 1), 0x87)
	c.Disconnect()
	equal(t, "another user's session", r.dial(5).Try("c", as("bob")), 0x87)

	var storm []*client
	for i := range 200 {
		storm = append(storm, r.dial(4))
		storm[i].Send(mqtttest.Hello(4, strconv.Itoa(i), as("bob")))
	}
	for _, c := range storm {
		equal(t, "CONNACK in a storm", c.Expect(packets.Connack).ReasonCode, 0)
	}
}

func TestRightsAtDelivery(t *testing.T) {
	eachSession(t, func(_ *testing.T, r *rig, session option) {
		p := r.connect(5, "p", as("admin"))
		p.Publish("news/secret", "retained secret", 1, retain)
		c := r.connect(5, "c", as("alice"), session, window(1)).Subscribe("news/#", 1)
		for _, topic := range []string{"news/secret", "news/a", "news/b"} {
			p.Publish(topic, topic, 1)
		}
		open := c.Receive("news/a")
		r.editUser("alice", func(spec *access.Spec) { spec.Subscribe = []string{"news/c"} })
		p.Publish("news/a", "revoked", 1)
		p.Publish("news/c", "still allowed", 1)
		c.Ack(open)
		c.Consume("still allowed")
	}, withUsers)
}

func TestRevocation(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.putQueue("q", `{"subscriptions": ["private"], "permission": "consume"}`)
		p, consumer := r.connect(5, "p", as("admin")).Subscribe("from/+", 1), r.connect(5, "consumer", as("bob")).Subscribe("$queue/q", 1)
		p.Publish("private", "needs no topic right", 1)
		consumer.Consume("needs no topic right")
		r.putQueue("q", `{"subscriptions": ["private"]}`)
		consumer.ExpectEnd(0x87)

		member := r.connect(5, "member", as("bob"), persistent).Subscribe("$share/g/news/#", 1)
		r.editUser("bob", func(spec *access.Spec) { spec.Subscribe = nil })
		member.ExpectEnd(0x87)
		equal(t, "subscriptions", r.session("member").Subscriptions, []string{})

		dying := r.connect(5, "dying", as("alice"), mqtttest.Will("from/dying", "no longer allowed", 0))
		r.editUser("alice", func(spec *access.Spec) { spec.Publish = nil })
		r.lose(dying, "dying")
		p.Publish("from/p", "end", 1)
		p.Consume("end")

		c := r.connect(5, "c", as("alice"), persistent).Subscribe("news/a", 1)
		r.editUser("alice", func(spec *access.Spec) { spec.Password = "another" })
		c.ExpectEnd(0x87)
		p.Publish("news/a", "kept through a new password", 1)
		c = r.connect(5, "c", mqtttest.Login("alice", "another"), persistent)
		c.Receive("kept through a new password")
		must(t, r.admin.DeleteUser("alice"))
		c.ExpectEnd(0x87)
		_, _, err := r.admin.PutUser(access.Spec{Name: "alice", PasswordHash: passwordHash(), Admin: true}, gateway.CreateOrReplace)
		must(t, err)
		equal(t, "a new user inherits the session", r.connect(5, "c", as("alice"), persistent).Connack.SessionPresent, false)
	}, withUsers)
}

func TestClients(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		a := r.connect(5, "a", as("alice"), persistent, mqtttest.Will("from/a", "dismissed", 0)).Subscribe("news/a", 1)
		watcher, bob := r.connect(4, "watcher", as("admin")).Subscribe("from/+", 1), r.login("bob")
		own, err := r.login("alice").Clients()
		must(t, err)
		equal(t, "alice's clients", len(own), 1)
		equal(t, "the client", []any{own[0].User, own[0].Protocol, own[0].Address, own[0].Subscriptions}, []any{"alice", "5", a.LocalAddr().String(), []string{"news/a"}})
		equal(t, "disconnecting another's", message.CodeOf(bob.DisconnectClient("a")), message.NotFound)
		equal(t, "deleting another's", message.CodeOf(bob.DeleteSession("a")), message.NotFound)

		must(t, r.admin.DisconnectClient("a"))
		a.ExpectEnd(0x98)
		watcher.Consume("dismissed")
		watcher.Publish("news/a", "waits", 1)
		info := r.session("a")
		equal(t, "the session", []any{info.Connected, info.Stats.Depth, info.ExpiresAt.Sub(info.DisconnectedAt).Hours()}, []any{false, int64(1), 1.0})
		a = r.connect(5, "a", as("alice"), persistent)
		must(t, r.admin.DeleteSession("a"))
		a.ExpectEnd(0x98)
		r.restart()
		equal(t, "the deleted session", r.session("a").ID, "")
	}, withUsers)
}
