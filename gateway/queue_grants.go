package gateway

import (
	"slices"

	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/topics"
)

// widening is a change that made a queue, or its dead_queue, receive more.
type widening struct {
	Kind wideningKind `json:"kind"`
	// Text is the subscription that was added, or the exclusion or selector that was taken away.
	Text string `json:"text"`
}

type wideningKind string

const (
	addedSubscription wideningKind = "subscription"
	liftedExclusion   wideningKind = "exclusion"
	changedSelector   wideningKind = "selector"
	namedDeadQueue    wideningKind = "dead_queue"
)

// grant is a widening by somebody who is no admin. It lasts while that user's rights cover it.
type grant struct {
	widening
	User uint64 `json:"user"`
	// Opened lists the subscriptions that it let more through.
	Opened []string `json:"opened"`
}

// widenings lists what makes a queue receive more under the later settings.
func widenings(before, after *queue.Settings) (found []grant) {
	had, has := filterTexts(before.Filters), filterTexts(after.Filters)
	var kept topics.Set
	for _, f := range after.Filters {
		switch {
		case f.Excludes():
		case had[f.String()]:
			kept = append(kept, f)
		default:
			found = append(found, grant{widening: widening{addedSubscription, f.String()}, Opened: []string{f.String()}})
		}
	}
	note := func(w widening, opens func(topics.Filter) bool) {
		g := grant{widening: w}
		for _, f := range kept {
			if opens(f) {
				g.Opened = append(g.Opened, f.String())
			}
		}
		if len(g.Opened) > 0 {
			found = append(found, g)
		}
	}
	for _, exclusion := range before.Filters {
		if exclusion.Excludes() && !has[exclusion.String()] {
			note(widening{liftedExclusion, exclusion.String()}, exclusion.Overlaps)
		}
	}
	if before.Selector != "" && before.Selector != after.Selector {
		note(widening{changedSelector, before.Selector}, func(topics.Filter) bool { return true })
	}
	return found
}

func filterTexts(filters topics.Set) map[string]bool {
	texts := make(map[string]bool, len(filters))
	for _, f := range filters {
		texts[f.String()] = true
	}
	return texts
}

// regrant checks what s widened between two versions of a queue, and records it in the later one.
func (s *standing) regrant(old, spec *queueSpec) error {
	has := filterTexts(spec.settings.Filters)
	spec.Grants = nil
	for _, g := range old.Grants {
		g.Opened = slices.DeleteFunc(slices.Clone(g.Opened), func(text string) bool { return !has[text] })
		undone := g.Kind == liftedExclusion && has[g.Text] || g.Kind == changedSelector && spec.Config.Selector == g.Text
		if len(g.Opened) > 0 && !undone {
			spec.Grants = append(spec.Grants, g)
		}
	}
	if s.spec.Admin {
		return nil
	}
	for _, g := range widenings(old.settings, spec.settings) {
		if err := s.checkGrant(g); err != nil {
			return err
		}
		g.User = s.spec.ID
		// One selector is enough to go back to: the first, since nobody vouches for those between.
		if i := slices.IndexFunc(spec.Grants, func(earlier grant) bool { return earlier.Kind == changedSelector }); i >= 0 && g.Kind == changedSelector {
			g.Text, spec.Grants = spec.Grants[i].Text, slices.Delete(spec.Grants, i, i+1)
		}
		spec.Grants = append(spec.Grants, g)
	}
	return nil
}

// adopt makes an admin the author of the widenings that it has stated itself.
func (c *change) adopt(s *standing, name string, stated func(widening) bool) {
	if spec := *c.queue(name); s.spec.Admin && slices.ContainsFunc(spec.Grants, func(g grant) bool { return stated(g.widening) }) {
		spec.Grants = slices.DeleteFunc(slices.Clone(spec.Grants), func(g grant) bool { return stated(g.widening) })
		c.queues[spec.place()] = &spec
	}
}

// withdrawal is something that a queue loses because its author has lost the right.
type withdrawal struct {
	from *queueSpec
	widening
	reason error
}

// editedUsers returns, by id, what the change leaves of the rights of users who exist.
func (c *change) editedUsers() map[uint64]*standing {
	users := map[uint64]*standing{}
	for name, spec := range c.users {
		if a := c.b.findUser(name); a != nil {
			was := a.standing.Load()
			users[was.spec.ID] = was.stripped()
			if spec != nil {
				users[spec.ID] = newStanding(spec, "")
			}
		}
	}
	return users
}

// withdraw undoes whatever these users did to queues that their rights no longer cover.
func (c *change) withdraw(authors map[uint64]*standing) error {
	if len(authors) == 0 {
		return nil
	}
	for _, r := range c.b.queuesByID { // only a change writes it
		stored := r.load()
		if spec := c.in(stored.tenant).queue(stored.Name); spec != nil {
			withdrawn, err := c.withdrawFrom(spec, authors)
			if err != nil {
				return err
			}
			c.withdrawn = append(c.withdrawn, withdrawn...)
		}
	}
	return nil
}

func (c *change) withdrawFrom(old *queueSpec, authors map[uint64]*standing) (withdrawn []withdrawal, err error) {
	config, dropped := old.Config, map[string]bool{}
	for _, g := range old.Grants {
		author := authors[g.User]
		if author == nil {
			continue
		}
		reason := author.checkGrant(g)
		if reason == nil {
			continue
		}
		switch withdrawn = append(withdrawn, withdrawal{old, g.widening, reason}); g.Kind {
		case addedSubscription:
			dropped[g.Text] = true
		case liftedExclusion:
			config.Subscriptions = append(slices.Clip(config.Subscriptions), g.Text)
		case changedSelector:
			config.Selector = g.Text
		}
	}
	spec := *old
	if author := authors[old.DeadAuthor]; author != nil {
		if reason := c.in(old.tenant).checkDeadQueue(author, new(spec)); reason != nil {
			withdrawn = append(withdrawn, withdrawal{old, widening{namedDeadQueue, config.DeadQueue}, reason})
			config.DeadQueue, spec.DeadID, spec.DeadAuthor = "", 0, 0
		}
	}
	if len(withdrawn) == 0 {
		return nil, nil
	}
	config.Subscriptions = slices.DeleteFunc(slices.Clone(config.Subscriptions), func(text string) bool { return dropped[text] })
	spec.Config = config
	if err := spec.compile(); err != nil {
		return nil, err
	}
	c.queues[spec.place()] = &spec
	return withdrawn, operator.regrant(old, &spec)
}

func (w withdrawal) log() {
	w.from.tenant.log.Warn("a change to a queue was undone, since its author has lost the right to it",
		"queue", w.from.Name, "undone", w.Kind, "text", w.Text, "reason", w.reason)
}
