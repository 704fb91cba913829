package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/hook"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/remote"
)

const maxFileBytes = 16 << 20

// The sections, under the names that [gateway.DeclarationError] uses.
const (
	tenantsSection  = "tenants"
	usersSection    = "users"
	queuesSection   = "queues"
	webhooksSection = "webhooks"
	bridgesSection  = "bridges"
)

func (c *Config) readFile(env Environment) error {
	text, err := readText(c.File)
	if err != nil {
		return err
	}
	// A blank file is more likely a failed write than a wish to remove every user.
	c.Declared.Partial = strings.TrimSpace(text) == ""
	root, err := parseYAML(text, env)
	if err != nil {
		return err
	}
	if root.shape != mapping && root.shape != nothing {
		return errorAt(root.line, "expected %s, such as \"mqtt: 127.0.0.1:1883\", not %s", mapping, root.shape)
	}
	for _, e := range root.entries {
		switch canonical(e.key) {
		case tenantsSection:
			err = c.readSection(tenantsSection, e.value, c.readTenant)
		case usersSection:
			err = c.readSection(usersSection, e.value, c.readUser)
		case queuesSection:
			err = c.readSection(queuesSection, e.value, c.readQueue)
		case webhooksSection:
			err = c.readSection(webhooksSection, e.value, c.readWebhook)
		case bridgesSection:
			err = c.readSection(bridgesSection, e.value, c.readBridge)
		default:
			err = c.readSetting(e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func readText(path string) (string, error) {
	unreadable := func(err error) error { return fmt.Errorf("cannot read the config file: %w", err) }
	file, err := os.Open(path)
	if err != nil {
		return "", unreadable(err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxFileBytes+1))
	if err != nil {
		return "", unreadable(err)
	}
	if len(data) > maxFileBytes {
		return "", fmt.Errorf("the config file %s is larger than 16MiB", path)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	if i := strings.IndexAny(text, "\x00"+string(utf8.RuneError)); i >= 0 {
		return "", errorAt(1+strings.Count(text[:i], "\n"), "this is not UTF-8 text; save the file as UTF-8")
	}
	return text, nil
}

func (c *Config) readSetting(e entry) error {
	valid := []string{tenantsSection, usersSection, queuesSection, webhooksSection, bridgesSection}
	for _, s := range c.table() {
		if valid = append(valid, s.name); canonical(s.name) != canonical(e.key) {
			continue
		}
		values := []*node{e.value}
		if s.trait == list {
			values = e.value.list()
		}
		var texts []string
		for _, value := range values {
			if value.shape != scalar && value.shape != nothing {
				return errorAt(e.line, "%s: expected %s, not %s", e.key, scalar, value.shape)
			}
			texts = append(texts, value.text)
		}
		if err := c.apply(s, strings.Join(texts, ",")); err != nil {
			return errorAt(e.line, "%s: %v", e.key, err)
		}
		return nil
	}
	return &lineError{e.line, message.UnknownField(e.key, valid)}
}

func (c *Config) readSection(section string, n *node, read func(item *node) error) error {
	for _, item := range n.list() {
		if item.shape == mapping && len(item.entries) == 0 {
			continue
		}
		if item.shape != mapping || n.shape != sequence {
			return errorAt(item.line, "%s: expected a list whose items each start like \"- name: NAME\"", section)
		}
		if err := read(item); err != nil {
			return err
		}
		c.items[section] = append(c.items[section], item.outline())
	}
	return nil
}

func (c *Config) readTenant(item *node) error {
	var limits access.Tenant
	if err := item.decode(tenantsSection, reflect.TypeOf(limits), &limits); err != nil {
		return err
	}
	c.Declared.Tenants = append(c.Declared.Tenants, limits)
	return nil
}

func (c *Config) readUser(item *node) error {
	var spec access.Spec
	if err := item.decode(usersSection, reflect.TypeOf(spec), &spec); err != nil {
		return err
	}
	// The gateway would take an empty one to mean that the old password stays.
	if e := item.find("password"); e != nil && spec.Password == "" && spec.PasswordHash == "" {
		return errorAt(e.line, "password: it is empty%s", quotingHint)
	}
	c.Declared.Users = append(c.Declared.Users, spec)
	return nil
}

func (c *Config) readWebhook(item *node) error {
	var spec hook.Spec
	if err := item.decode(webhooksSection, reflect.TypeOf(spec), &spec); err != nil {
		return err
	}
	// The gateway would take an empty one to mean that the old secrets stay.
	if e := cmp.Or(item.find("secret"), item.find("secrets")); e != nil && spec.Secret == "" && len(spec.Secrets) == 0 {
		return errorAt(e.line, "%s: it is empty%s", e.key, quotingHint)
	}
	c.Declared.Webhooks = append(c.Declared.Webhooks, spec)
	return nil
}

func (c *Config) readBridge(item *node) error {
	var spec remote.Spec
	if err := item.decode(bridgesSection, reflect.TypeOf(spec), &spec); err != nil {
		return err
	}
	// The gateway would take an empty one to mean that the old password stays.
	if e := item.find("password"); e != nil && spec.Password == "" {
		return errorAt(e.line, "password: it is empty%s", quotingHint)
	}
	c.Declared.Bridges = append(c.Declared.Bridges, spec)
	return nil
}

func (c *Config) readQueue(item *node) error {
	type namedQueue struct {
		Name string `json:"name"`
		queue.Config
	}
	var declared gateway.DeclaredQueue
	if err := item.decode(queuesSection, reflect.TypeFor[namedQueue](), &declared.Settings); err != nil {
		return err
	}
	if err := json.Unmarshal(declared.Settings["name"], &declared.Name); err != nil {
		return errorAt(item.line, "this queue has no name")
	}
	c.Declared.Queues = append(c.Declared.Queues, declared)
	return nil
}
