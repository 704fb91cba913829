package remote

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/topics"
)

const sharePrefix = "$share/"

// routes is a bridge's filters, with their prefixes.
type routes struct {
	// Subscriptions are those of the queue that holds what is to be sent.
	Subscriptions []string
	// Asks are the subscriptions at the other broker.
	Asks []string
	// Echoes says that the bridge asks for some of what it sends.
	Echoes bool
	// wanted and unwanted are In, without any prefix.
	wanted, unwanted []topics.Filter
}

// Shared reports whether one of the [routes.Asks] is a shared subscription.
func Shared(ask string) bool { return strings.HasPrefix(ask, sharePrefix) }

func (p *Plan) compileRoutes() (err error) {
	if p.LocalPrefix, err = levels("local_prefix", p.LocalPrefix); err != nil {
		return err
	}
	if p.RemotePrefix, err = levels("remote_prefix", p.RemotePrefix); err != nil {
		return err
	}
	if strings.ContainsAny(p.LocalPrefix, "*>!") {
		return message.BadField("local_prefix", "may not hold * > or !")
	}
	if err := p.compileIn(); err != nil {
		return err
	}
	return p.compileOut()
}

// levels makes a prefix end with its level, so that a wildcard may follow it.
func levels(field, prefix string) (string, error) {
	if prefix == "" {
		return "", nil
	}
	if err := topics.ValidateTopic(prefix); err != nil {
		return "", message.BadField(field, "%v", err)
	}
	return strings.TrimSuffix(prefix, "/") + "/", nil
}

func (p *Plan) compileIn() error {
	for _, text := range p.In {
		body, excludes := strings.CutPrefix(text, "!")
		share := ""
		if rest, shared := strings.CutPrefix(body, sharePrefix); shared && !excludes {
			var name string
			if name, body, _ = strings.Cut(rest, "/"); topics.ValidateTopic(name) != nil || body == "" {
				return message.BadField("in", "%.100q is not $share/<name>/<filter>", text)
			}
			share = sharePrefix + name + "/"
		}
		f, err := topics.ParseMQTT(body)
		if err == nil {
			_, err = topics.ParseMQTT(share + p.RemotePrefix + body)
		}
		switch {
		case err != nil:
			return message.BadField("in", "%v", err)
		case excludes:
			p.unwanted = append(p.unwanted, f)
			continue
		case strings.HasPrefix(p.RemotePrefix+body, "$queue/"):
			return message.BadField("in", "to take from a queue of another Sluice, write $share/<queue>/<filter>, and no $queue/ in remote_prefix")
		case strings.HasPrefix(p.LocalPrefix+body, "$SYS/"):
			return message.BadField("in", "only Sluice itself publishes under $SYS/; set a local_prefix")
		}
		p.wanted, p.Asks = append(p.wanted, f), append(p.Asks, share+p.RemotePrefix+body)
	}
	if len(p.In) > 0 && len(p.wanted) == 0 {
		return message.BadField("in", "there are only exclusions; add a filter such as #")
	}
	return nil
}

func (p *Plan) compileOut() error {
	includes := false
	for _, text := range p.Out {
		f, err := topics.Parse(text)
		if err != nil {
			return message.BadField("out", "%v", err)
		}
		if body, excludes := strings.CutPrefix(text, "!"); excludes {
			p.Subscriptions = append(p.Subscriptions, "!"+p.LocalPrefix+body)
			continue
		}
		if strings.HasPrefix(p.LocalPrefix+text, "$queue/") {
			return message.BadField("out", "filters name topics, and not queues; leave $queue/ out of them and of local_prefix")
		}
		includes, p.Subscriptions = true, append(p.Subscriptions, p.LocalPrefix+text)
		p.Echoes = p.Echoes || slices.ContainsFunc(p.wanted, f.Overlaps)
	}
	if len(p.Out) > 0 && !includes {
		return message.BadField("out", "there are only exclusions; add a filter such as #")
	}
	return nil
}

// Without returns the latest of some former subscriptions that the bridge no longer asks for.
func (p *Plan) Without(former []string) []string {
	left := distinct(slices.DeleteFunc(former, func(ask string) bool { return slices.Contains(p.Asks, ask) }))
	return left[max(len(left)-maxFilters, 0):]
}

// RemoteTopic returns the topic under which a message goes out.
func (p *Plan) RemoteTopic(local string) (string, error) {
	if p.LocalPrefix == "" && p.RemotePrefix == "" {
		return local, nil
	}
	bare := strings.TrimPrefix(local, p.LocalPrefix)
	topic := p.RemotePrefix + bare
	if p.RemotePrefix == "" && strings.HasPrefix(bare, "$") {
		// A publisher here must not reach the other broker's reserved topics with the bridge's rights.
		return "", message.Errorf(message.Invalid, "without local_prefix its topic would start with $")
	}
	return topic, topics.ValidateTopic(topic)
}

// LocalTopic returns the topic under which a message comes in, unless the bridge does not want it.
func (p *Plan) LocalTopic(remote string) (topic string, wanted bool) {
	bare, prefixed := strings.CutPrefix(remote, p.RemotePrefix)
	matches := func(f topics.Filter) bool {
		// After a prefix, a level that starts with $ is like any other.
		return f.Match(bare) || p.LocalPrefix != "" && strings.HasPrefix(bare, "$") && !f.Literal() && f.Prefix() == "" && f.Match("_"+bare)
	}
	if !prefixed || !slices.ContainsFunc(p.wanted, matches) || slices.ContainsFunc(p.unwanted, matches) {
		return "", false
	}
	return p.LocalPrefix + bare, true
}
