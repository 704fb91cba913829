package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/tidwall/gjson"
	"golang.org/x/crypto/bcrypt"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
	"github.com/sluice/sluice/spool/spooltest"
)

// rank orders callers by what they may do with the things of the tenant acme.
type rank int

const (
	nobody rank = iota
	// An outsider has logged in, but not to acme.
	outsider
	// These five are users of acme who do not own the queue, at each of its permissions.
	noAccess
	readOnly
	consume
	modifyTopic
	mayDelete
	// The owner also has rights to the topics, and is the user and the client that calls name.
	owner
	tenantAdmin
	operator
	// never is above everyone.
	never
)

// actor is a caller, and the permission that the queue gives others while it calls.
type actor struct {
	rank             rank
	user, permission string
}

var actors = []actor{
	{nobody, "", "delete"},
	{outsider, "rival", "delete"},
	{outsider, "rival-admin", "delete"},
	{outsider, "untenanted", "delete"},
	{noAccess, "member", "no-access"},
	{readOnly, "member", "read-only"},
	{consume, "member", "consume"},
	{modifyTopic, "member", "modify-topic"},
	{mayDelete, "member", "delete"},
	{owner, "owner", "no-access"},
	{tenantAdmin, "boss", "no-access"},
	{operator, "root", "no-access"},
}

func (a actor) may(op operation) bool {
	if op.mqtt != nil && a.rank == operator {
		a.rank = outsider // MQTT has no way into another tenant
	}
	return a.rank == op.needs || a.rank > op.needs && !op.alone
}

func (a actor) inside() bool { return a.rank > outsider && a.rank < operator }

// stage is a broker with two tenants, and the caller whose turn it is.
type stage struct {
	actor
	b          *broker
	root, boss api
	login      mqtttest.Option
	// ids fills in a call. It is nil once an operation may have changed something.
	ids *strings.Replacer
}

// cheapHash returns a hash of the password that is quick to check, also for an admin and under the race detector.
func cheapHash(t testing.TB, password string) string {
	t.Helper()
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	spooltest.Must(t, err)
	return string(hash)
}

func newStage(t *testing.T, kind spoolKind, who actor) *stage {
	b := newBroker(t, kind)
	b.unwatched = true
	b.start()
	const everything = `"publish": ["#", "$queue/#"], "subscribe": ["#", "$SYS/#"], "create_queues": ["made"]`
	b.api().ok("POST", "/v1/users", strings.ReplaceAll(`{"users": [
		{"name": "root", HASH, "admin": true},
		{"name": "boss", HASH, "admin": true, "tenant": "acme"},
		{"name": "owner", HASH, "tenant": "acme", "publish": ["own/#"], "subscribe": ["own/#", "common/#"], "create_queues": ["made"]},
		{"name": "member", HASH, "tenant": "acme", "subscribe": ["common/#"]},
		{"name": "rival-admin", HASH, "admin": true, "tenant": "other"},
		{"name": "rival", HASH, "tenant": "other", `+everything+`},
		{"name": "untenanted", HASH, `+everything+`}]}`, "HASH", fmt.Sprintf(`"password_hash": %q`, cheapHash(t, "secret"))))
	s := &stage{actor: who, b: b, root: b.as("root", "secret"), boss: b.as("boss", "secret"), login: mqtttest.Login(who.user, "secret")}
	if who.rank == nobody {
		s.login = func(*mqtttest.Packet) {}
	}
	s.boss.putQueue("private", "")
	return s
}

// get reads the body's JSON at a gjson path.
func (r response) get(path string) gjson.Result { return gjson.Get(r.body, path) }

// set puts back all that an operation may have changed.
func (s *stage) set() {
	boss := s.boss
	for _, path := range []string{"queues/vault?force=true", "queues/vault_dmq?force=true", "queues/private_dmq", "users/spare"} {
		boss.do("DELETE", "/v1/"+path, "")
	}
	s.root.do("DELETE", "/v1/queues/vault?tenant=other", "") // which its admin may have made
	boss.putQueue("vault", `{"owner": "owner", "subscriptions": ["own/1"], "retention": "1h", "alerts": {"depth": {"raise": 1}}, "permission": "`+s.permission+`"}`)
	boss.ok("POST", "/v1/topics/own/1", "dead")
	id := boss.ok("POST", "/v1/topics/own/1", "waiting").get("id").Str
	boss.ok("POST", "/v1/queues/vault/settle", `{"reject": `+boss.ok("POST", "/v1/queues/vault/receive", "").get("messages.#.receipt").Raw+`}`)
	boss.ok("POST", "/v1/topics/own/kept", "kept", "Sluice-Retain: true")
	boss.ok("PUT", "/v1/users/spare", `{"no_password": true}`)
	boss.ok("PUT", "/v1/webhooks/hook", `{"verify": "token", "secret": "a-long-enough-token"}`)
	s.root.ok("PUT", "/v1/tenants/spare", "")
	s.root.ok("PUT", "/v1/bridges/link?tenant=acme", `{"url": "`+s.b.mqttURL()+`", "in": ["none"]}`)
	s.b.dial5().Connect("device", mqtttest.Login("owner", "secret"), mqtttest.Persistent).Disconnect()
	eventually(s.b.t, "the rejected message to move", func() bool { return s.depth("vault") == 1 && s.depth("vault_dmq") == 1 })
	s.ids = strings.NewReplacer("MESSAGE", id, "TOKEN", boss.ok("POST", "/v1/users/owner/tokens", "").get("id").Str, "SERVER", s.b.url(), "BROKER", s.b.mqttURL())
}

// try tells whether an operation in acme was allowed.
func (s *stage) try(op operation) bool {
	if s.ids == nil {
		s.set()
	}
	if op.mqtt != nil {
		return s.overMQTT(op)
	}
	return s.overHTTP(op)
}

func (s *stage) overHTTP(op operation) bool {
	method, path, _ := strings.Cut(s.ids.Replace(op.call), " ")
	body := s.ids.Replace(op.body)
	send := func(path string) bool {
		r := s.b.as(s.user, "secret").do(method, path, body)
		if strings.HasPrefix(path, "/metrics") { // Each node shows its own queues.
			for _, p := range s.b.processes() {
				r.body += p.as(s.user, "secret").do(method, path, body).body
			}
		}
		if r.status >= 500 || s.inside() && r.status == 400 {
			r.t.Errorf("%s failed for another reason than rights: %s", r.call, r.body)
		}
		if r.status/100 == 2 && method != "GET" {
			s.ids = nil
		}
		return (r.status/100 == 2 || op.conflicts && r.status == 409) && strings.Contains(r.body, op.shows)
	}
	if s.inside() || strings.HasPrefix(path, "/v1/tenants") || op.id == "backup" || op.id == "restore" || op.id == "resume" || op.needs == nobody {
		return send(path)
	}
	separator := "?"
	if strings.Contains(path, "?") {
		separator = "&"
	}
	// An outsider also tries acme's bare names, which must lead nowhere.
	return send(path+separator+"tenant=acme") || s.rank != operator && send(path)
}

func (s *stage) overMQTT(op operation) bool {
	c := s.b.dial5()
	if c.Try("caller", s.login) != 0 {
		return false
	}
	defer c.Disconnect()
	allowed := op.mqtt(s, c)
	if allowed || op.disturbs {
		s.ids = nil
	}
	return allowed
}

// hears reports whether a delivery is on its way. Once a temporary queue's message has come, any earlier one has.
func (s *stage) hears(c *mqtttest.Client) bool {
	c.Subscribe("$queue/tmp_last", 1).Publish("$queue/tmp_last", "last", 1)
	return string(c.Expect(packets.Publish).Payload) != "last" || c.Unread() > 0
}

func (s *stage) depth(queue string) int64 {
	return s.boss.do("GET", "/v1/queues/"+queue, "").get("stats.depth").Int()
}

// fills reports whether work puts a message in the queue.
func (s *stage) fills(work func()) bool {
	before := s.depth("vault")
	work()
	return s.depth("vault") > before
}
