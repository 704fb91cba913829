package access

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/topics"
)

func TestTopicRights(t *testing.T) {
	for _, c := range []struct{ rights, user, client, allowed, refused string }{
		{"", "kim", "c", "", "a"},
		{"#", "kim", "c", "a a/b", "$SYS/a $queue/q"},
		{"m/{user}/# c/{client}", "kim", "c1", "m/kim m/kim/x c/c1", "m/lee m/{user} c/c2"},
		{"m/{user} c/{client}", "k*", ">", "m/k* c/>", "m/kim c/x"},
		{"m/{user} c/{client}", "{client}", "lee", "m/{client}", "m/lee"},
		{"c/{client}", "kim", "{user}", "", "c/kim"},
		{"c/{client}/# open", "kim", "", "open", "c c/ c//x c/{client}"},
		{"c/{client}/#", "kim", "a/b", "", "c/a/b c/a"},
		{"{client}/#", "kim", "$queue", "", "$queue/q"},
		{"# !c/{client}/x", "kim", "c1", "c/c2/x", "c/c1/x"},
		{"# !c/{user}/{client}/x", "kim", "a/b", "open c/lee/a", "c/kim/a/b/x c/kim/z"},
		{"# !c/{client}/{user}", "kim", "\xff", "open", "c/a/kim"},
		{"# $SYS/# !{client}/x", "kim", "$SYS", "", "a $SYS/x"},
		{"# !bad/#/filter", "kim", "c", "", "a"},
	} {
		filters := strings.Fields(c.rights)
		publisher := (&User{Name: c.user, Publish: filters}).Rights(c.client)
		subscriber := (&User{Name: c.user, Subscribe: filters}).Rights(c.client)
		for want, list := range map[bool]string{true: c.allowed, false: c.refused} {
			for topic := range strings.FieldsSeq(list) {
				if publisher.CanPublish(topic) != want || subscriber.CanReceive(topic) != want || publisher.CanReceive(topic) || subscriber.CanPublish(topic) {
					t.Errorf("%q for %q as %q on %q: want %v", c.rights, c.user, c.client, topic, want)
				}
			}
		}
	}
}

func TestSubscribingAndWidening(t *testing.T) {
	u := &User{Name: "kim", Subscribe: []string{"a/#", "!a/secret/#"}}
	user := u.Rights("")
	u.Admin = true
	admin := u.Rights("")
	for text, want := range map[string][2]bool{"a/b/#": {true, true}, "a/#": {true, false}, "a/secret/x": {}, "#": {}, "$SYS/#": {}} {
		f, err := topics.Parse(text)
		if err != nil || [2]bool{user.CanSubscribe(f), user.CanWiden(f)} != want || !admin.CanSubscribe(f) || !admin.CanWiden(f) {
			t.Errorf("%q: want %v; %v", text, want, err)
		}
	}
	if !user.Restricted() || admin.Restricted() || (&User{Subscribe: []string{"#"}, Publish: []string{"!a"}}).Rights("").Restricted() {
		t.Error("only exclusions in a plain user's subscribe rights restrict")
	}
	if !admin.CanPublish("$SYS/a") || !admin.CanReceive("a/secret") || !admin.CanCreateQueue("q") || !admin.CanPublishToQueue("q") {
		t.Error("an admin is refused")
	}
}

func TestQueueRights(t *testing.T) {
	r := (&User{Name: "kim", Publish: []string{"#", "$queue/jobs*", "$queue/{user}", "!$queue/jobs.x"}, CreateQueues: []string{"kim", "j*s.*"}}).Rights("c")
	for name, want := range map[string][2]bool{"kim": {true, true}, "kim2": {}, "jobs": {false, true}, "jobs.x": {true, false}, "js.": {true, false}} {
		if [2]bool{r.CanCreateQueue(name), r.CanPublishToQueue(name)} != want {
			t.Errorf("%q: want create and publish %v", name, want)
		}
	}
	long := strings.Repeat("q", 200)
	if n := testing.AllocsPerRun(10, func() { r.CanPublish("a/b"); r.CanReceive("a/b"); r.CanPublishToQueue(long) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestPermissions(t *testing.T) {
	levels := []Permission{"no-access", "read-only", "consume", "modify-topic", "delete"}
	for i, p := range levels {
		for j, needed := range levels {
			if !p.Valid() || p.Allows(needed) != (i >= j) {
				t.Errorf("%s and %s", p, needed)
			}
		}
		if bad := Permission("all"); bad.Valid() || bad.Allows(p) || p.Allows(bad) {
			t.Errorf("%s and %s", p, bad)
		}
	}
}

func BenchmarkCanPublish(b *testing.B) {
	r := (&User{Name: "17", Publish: []string{"meters/{user}/#", "!meters/+/debug"}}).Rights("c")
	for b.Loop() {
		r.CanPublish("meters/17/reading")
	}
}
