package access

import (
	"path"
	"slices"
	"strings"
	"unsafe"

	"github.com/sluice/sluice/topics"
)

const (
	userPlaceholder   = "{user}"
	clientPlaceholder = "{client}"
)

// Rights is what one user may do under one client id. It never changes, and the
// zero Rights allows nothing.
type Rights struct {
	admin, restricted  bool
	publish, subscribe allowance
	createQueues       []string
}

// Rights compiles the user's rights for a client id, which may be empty. Where
// the name or id cannot stand as a level, an inclusion grants nothing and an
// exclusion bars everything from that level down.
func (u *User) Rights(client string) *Rights {
	if u.Admin {
		return &Rights{admin: true}
	}
	if client == userPlaceholder { // It would be filled in twice.
		client = ""
	}
	name := strings.TrimPrefix(u.Name, SubjectPrefix)
	subscribe := compileRights(u.Subscribe, name, client)
	return &Rights{
		publish:      allow(compileRights(u.Publish, name, client)),
		subscribe:    allow(subscribe),
		restricted:   slices.ContainsFunc(subscribe, topics.Filter.Excludes),
		createQueues: slices.Clone(u.CreateQueues),
	}
}

// allowance is a list of filters that is checked for every message.
type allowance struct {
	topics.Set
	// index is nil for a list so short that walking it is quicker.
	index *topics.Index[bool]
}

func allow(set topics.Set) allowance {
	const longestWalk = 32
	a := allowance{Set: set}
	if len(set) > longestWalk {
		a.index = topics.NewIndex[bool]()
		for _, f := range set {
			a.index.Add(f, true)
		}
	}
	return a
}

func (a allowance) Match(topic string) bool {
	if a.index == nil {
		return a.Set.Match(topic)
	}
	var found [1]bool
	return len(a.index.Match(topic, found[:0])) > 0
}

// compileRights grants nothing if it cannot tell what an exclusion bars.
func compileRights(texts []string, user, client string) topics.Set {
	set := make(topics.Set, 0, len(texts))
	for _, text := range texts {
		if f, ok := fill(text, user, client); ok {
			set = append(set, f)
		} else if strings.HasPrefix(text, "!") {
			return nil
		}
	}
	return set
}

func fill(text, user, client string) (topics.Filter, bool) {
	f, err := topics.Parse(text)
	if err != nil {
		return f, false
	}
	for _, blank := range [][2]string{{clientPlaceholder, client}, {userPlaceholder, user}} {
		filled, ok := f.Substitute(blank[0], blank[1])
		if !ok {
			above, _, _ := strings.Cut(text, blank[0])
			if f.Excludes() && strings.HasSuffix(above, "/") {
				return fill(above+"#", user, client)
			}
			return filled, false
		}
		f = filled
	}
	return f, true
}

// CanPublish reports whether the user may publish on topic.
func (r *Rights) CanPublish(topic string) bool { return r.admin || r.publish.Match(topic) }

// CanReceive reports whether the user may see a message on topic.
func (r *Rights) CanReceive(topic string) bool { return r.admin || r.subscribe.Match(topic) }

// CanSubscribe reports whether the user may subscribe to f. If the rights are
// [Rights.Restricted], each delivery must also pass [Rights.CanReceive].
func (r *Rights) CanSubscribe(f topics.Filter) bool { return r.admin || r.subscribe.Admits(f) }

// Restricted reports whether the subscribe rights have exclusions.
func (r *Rights) Restricted() bool { return r.restricted }

// CanWiden reports whether the user may see every topic that f matches, and so
// may subscribe a queue to it.
func (r *Rights) CanWiden(f topics.Filter) bool { return r.admin || r.subscribe.Covers(f) }

// CanCreateQueue reports whether the user may create a queue of that name.
func (r *Rights) CanCreateQueue(name string) bool {
	return r.admin || slices.ContainsFunc(r.createQueues, func(pattern string) bool {
		// Of the characters that Match treats specially, a valid pattern has only *.
		matched, _ := path.Match(pattern, name)
		return matched
	})
}

// CanPublishToQueue reports whether a publish right matches $queue/<name>.
func (r *Rights) CanPublishToQueue(name string) bool {
	// The topic stays on the stack, since this runs for each message.
	topic := append(append(make([]byte, 0, 256), "$queue/"...), name...)
	return r.CanPublish(unsafe.String(unsafe.SliceData(topic), len(topic)))
}
