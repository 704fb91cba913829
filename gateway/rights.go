package gateway

import (
	"math"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/topics"
)

// standing is what a user may do under one client id, at one time. Its methods
// are the rules, and every call asks them. They judge what the caller's
// [tenant] has found, so an admin's "everything" ends where that does.
type standing struct {
	spec *userSpec
	*access.Rights
}

func newStanding(spec *userSpec, client string) *standing {
	return &standing{spec, spec.Rights(client)}
}

// operator is the standing of whoever wrote the config file, and of the broker itself.
var operator = newStanding(&userSpec{User: access.User{Admin: true}}, "")

// brokerUser is the user of the broker's own consumers, whose rights nobody can take.
const brokerUser = math.MaxUint64

// stripped returns a standing with the user's name and no rights.
func (s *standing) stripped() *standing {
	return newStanding(&userSpec{User: access.User{Name: s.spec.Name}}, "")
}

// operates reports whether the user is an operator: an admin outside the tenants.
func (s *standing) operates() bool { return s.spec.Admin && s.spec.Tenant == "" }

// needOperator guards whatever reaches beyond one tenant.
func (s *standing) needOperator(action string) error {
	if s.operates() {
		return nil
	}
	return message.Errorf(message.Forbidden, "only an admin without a tenant may %s", action)
}

// oversees reports whether the caller's lists cover a tenant: the one that it
// acts in or, for an operator who has picked none, every one.
func (c *Caller) oversees(t *tenant) bool {
	return t == c.tenant() || c.overseesAll()
}

func (c *Caller) overseesAll() bool { return c.visited == nil && c.standing().operates() }

// scraper is whose metrics the caller reads. With the metrics right, they are an operator's.
func (c *Caller) scraper() *Caller {
	if c.standing().spec.Metrics && c.visited == nil {
		return c.tenant().self
	}
	return c
}

// overseen lists the tenants that the caller oversees, by name.
func (c *Caller) overseen() []*tenant {
	if !c.overseesAll() {
		return []*tenant{c.tenant()}
	}
	return slices.SortedFunc(slices.Values(c.b.tenants.list()), func(a, b *tenant) int { return strings.Compare(a.name, b.name) })
}

func (s *standing) needAdmin(action string) error {
	if s.spec.Admin {
		return nil
	}
	return message.Errorf(message.Forbidden, "only an admin may %s", action)
}

// belongsWith reports whether the user still exists, and in the queue's tenant.
func (s *standing) belongsWith(q *queueSpec) bool {
	return s.spec.ID != 0 && s.spec.Tenant == q.tenant.name
}

func (s *standing) owns(q *queueSpec) bool {
	return s.operates() || s.belongsWith(q) && (s.spec.Admin || s.spec.ID == q.OwnerID)
}

func (s *standing) may(q *queueSpec, needed access.Permission) bool {
	return s.owns(q) || s.belongsWith(q) && q.Config.Permission.Allows(needed)
}

func (s *standing) check(q *queueSpec, needed access.Permission) error {
	if s.may(q, needed) {
		return nil
	}
	return message.Errorf(message.Forbidden, "user %q needs to own queue %s, or its permission to be %s or more", s.spec.Name, q.Name, needed)
}

func (s *standing) checkOwner(q *queueSpec, action string) error {
	if s.owns(q) {
		return nil
	}
	return message.Errorf(message.Forbidden, "only the owner of queue %s or an admin may %s", q.Name, action)
}

// checkSender is the rule for putting messages straight into a queue. Any user may reply to a temporary one.
func (s *standing) checkSender(q *queueSpec) error {
	if s.owns(q) || s.CanPublishToQueue(q.Name) || q.temporary() && s.belongsWith(q) {
		return nil
	}
	return message.Errorf(message.Forbidden, "user %q needs to own queue %s, or a publish right on $queue/%[2]s", s.spec.Name, q.Name)
}

// checkPublisher is the rule for every message on a topic, be it live, retained or a will.
func (s *standing) checkPublisher(topic string) error {
	if err := s.checkImpersonation(topic); err != nil || s.CanPublish(topic) {
		return err
	}
	return message.Errorf(message.Forbidden, "user %q has no publish right that covers %.200q", s.spec.Name, topic)
}

func (s *standing) checkImpersonation(topic string) error {
	if s != operator && strings.HasPrefix(topic, "$SYS/") {
		return message.Errorf(message.Forbidden, "only Sluice itself publishes under $SYS/")
	}
	return nil
}

// checkGrant asks for a subscribe right to all that a widening lets into a queue.
func (s *standing) checkGrant(g grant) error {
	covers := func(text string) bool {
		f, err := topics.Parse(text)
		return err == nil && s.CanWiden(f)
	}
	if g.Kind == liftedExclusion && covers(g.Text) {
		return nil
	}
	for _, text := range g.Opened {
		if !covers(text) {
			return message.Errorf(message.Forbidden, "user %q needs a subscribe right that covers %s to make a queue receive more of it", s.spec.Name, text)
		}
	}
	return nil
}

// checkGroup wants a right without exceptions, since a message that one
// member may not see would be lost to the others.
func (s *standing) checkGroup(filter topics.Filter) error {
	if s.CanWiden(filter) {
		return nil
	}
	return message.Errorf(message.Forbidden, "user %q needs a subscribe right that covers all of %.200q to share a subscription to it", s.spec.Name, filter.String())
}

// sees is the rule for the sessions of a user.
func (s *standing) sees(user uint64) bool {
	return s.spec.Admin || s.spec.ID != 0 && s.spec.ID == user
}
