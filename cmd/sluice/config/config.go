// Package config reads what sluice serve is told by flags, the environment
// and the config file.
package config

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/message"
)

// AdminPasswordVariable names the environment variable that makes the user admin.
const AdminPasswordVariable = "SLUICE_ADMIN_PASSWORD" //nolint:gosec // A name, not a secret.

const fileFlag = "config"

// Environment looks a variable up, as [os.LookupEnv] does.
type Environment func(name string) (value string, set bool)

// Config is everything that sluice serve is told.
type Config struct {
	Settings
	Declared gateway.Declared
	// File is the config file's path, if there is one.
	File string

	// texts holds each setting as it was written.
	texts map[string]string
	// items holds, by section, where each item of Declared was written.
	items map[string][]*node
}

// AddFlags defines the flags that [Load] reads.
func AddFlags(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.String(fileFlag, "", "a YAML `FILE` with any of these settings, users, queues, webhooks and bridges; SIGHUP reads it again")
	for _, s := range new(Settings).table() {
		flags.String(s.name, s.initial, s.usage)
	}
}

// Load takes each setting from its flag, else the environment, else the file.
// It checks every value, also one that another overrides.
func Load(flags *pflag.FlagSet, env Environment) (*Config, error) {
	c := &Config{texts: map[string]string{}, items: map[string][]*node{}}
	c.Declared.AdminPassword, _ = env(AdminPasswordVariable)
	for _, s := range c.table() {
		if err := c.apply(s, s.initial); err != nil {
			return nil, err
		}
	}
	if c.File, _ = env(variable(fileFlag)); flags.Changed(fileFlag) {
		c.File = flags.Lookup(fileFlag).Value.String()
	}
	if c.Declared.Partial = c.File == ""; c.File != "" {
		if err := c.readFile(env); err != nil {
			return nil, c.inFile(err)
		}
	}
	for _, s := range c.table() {
		if text, set := env(variable(s.name)); set {
			if err := c.apply(s, text); err != nil {
				return nil, fmt.Errorf("%s: %w", variable(s.name), err)
			}
		}
		if flag := flags.Lookup(s.name); flag.Changed {
			if err := c.apply(s, flag.Value.String()); err != nil {
				return nil, fmt.Errorf("--%s: %w", s.name, err)
			}
		}
	}
	return c, c.check()
}

func variable(name string) string {
	return "SLUICE_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

func (c *Config) apply(s setting, text string) error {
	if text = strings.TrimSpace(text); text == "" && s.trait != listener {
		return nil
	}
	c.texts[s.name] = text
	return s.set(text)
}

// NeedRestart names the settings that next changes and a running broker cannot.
func (c *Config) NeedRestart(next *Config) (names []string) {
	for _, s := range c.table() {
		if s.trait != live && c.texts[s.name] != next.texts[s.name] {
			names = append(names, s.name)
		}
	}
	return names
}

// Locate adds the file and line to the gateway's refusal of c.Declared, and
// returns any other error as it is.
func (c *Config) Locate(err error) error {
	refusal, ok := errors.AsType[*gateway.DeclarationError](err)
	if !ok {
		return err
	}
	// Where no field is named apart, the text starts with it.
	field, _, _ := strings.Cut(refusal.Err.Error(), ":")
	if cause, ok := errors.AsType[*message.Error](err); ok && cause.Field != "" {
		field = cause.Field
	}
	item := c.items[refusal.Section][refusal.Index]
	line := item.line
	if e := item.find(field); e != nil {
		line = e.line
	}
	return c.inFile(&lineError{line, err})
}

// lineError is a fault at one line of the config file.
type lineError struct {
	line int
	err  error
}

func (e *lineError) Error() string { return fmt.Sprintf("%d: %v", e.line, e.err) }

func (e *lineError) Unwrap() error { return e.err }

func errorAt(line int, format string, args ...any) error {
	return &lineError{line, message.Errorf(message.Invalid, format, args...)}
}

func (c *Config) inFile(err error) error {
	if _, ok := errors.AsType[*lineError](err); ok {
		return fmt.Errorf("%s:%w", c.File, err)
	}
	return err
}
