package config

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
)

// node is a YAML value. A scalar stays the text that was written, since only
// the field that it is for can say whether 007 is a number.
type node struct {
	line    int
	shape   shape
	text    string
	items   []*node
	entries []entry
}

type shape string

const (
	nothing  shape = "nothing"
	scalar   shape = "a single value"
	sequence shape = "a list"
	mapping  shape = "keys with values"
)

type entry struct {
	line  int
	key   string
	value *node
}

// canonical spells a key in the one way in which keys are compared.
func canonical(key string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(key)), "-", "_")
}

func (n *node) find(key string) *entry {
	i := slices.IndexFunc(n.entries, func(e entry) bool { return canonical(e.key) == canonical(key) })
	if i < 0 {
		return nil
	}
	return &n.entries[i]
}

// outline keeps only the lines of a node and its keys, since a large file's values would stay in memory.
func (n *node) outline() *node {
	kept := &node{line: n.line, entries: slices.Clone(n.entries)}
	for i := range kept.entries {
		kept.entries[i].value = nil
	}
	return kept
}

const quotingHint = "; put quotes round a value that has ${ or starts with one of ! * & # > @ %"

// parseYAML reads the one document of a file. Variables are put in after
// parsing, so that their text is never read as YAML.
func parseYAML(text string, env Environment) (*node, error) {
	// Without a final newline, the parser silently drops a last value that starts with !.
	file, err := parser.ParseBytes([]byte(strings.TrimSuffix(text, "\n")+"\n"), 0, parser.AllowDuplicateMapKey())
	if fault, ok := errors.AsType[yaml.Error](err); ok && fault.GetToken() != nil {
		return nil, errorAt(fault.GetToken().Position.Line, "this is not valid YAML: %s. Indent with spaces%s", fault.GetMessage(), quotingHint)
	}
	if err != nil {
		return nil, errorAt(1, "this is not valid YAML: %v", err)
	}
	root := &node{line: 1, shape: nothing}
	r := reader{env: env, anchors: map[string]*node{}}
	for _, document := range file.Docs {
		if document.Body == nil || document.Body.Type() == ast.DirectiveType {
			continue
		}
		if root.shape != nothing {
			return nil, errorAt(lineOf(document.Body), "a second YAML document starts here; remove the --- above it")
		}
		if root, err = r.read(document.Body); err != nil {
			return nil, err
		}
	}
	return root, nil
}

func lineOf(n ast.Node) int { return n.GetToken().Position.Line }

type reader struct {
	env     Environment
	anchors map[string]*node
}

func (r reader) read(from ast.Node) (n *node, err error) {
	n = &node{line: lineOf(from), shape: scalar}
	switch from := from.(type) {
	case *ast.NullNode:
		n.shape = nothing
	case *ast.StringNode:
		n.text, err = r.expand(n.line, from.Value)
	case *ast.LiteralNode:
		n.text, err = r.expand(n.line, from.Value.Value)
	case *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode, *ast.InfinityNode, *ast.NanNode:
		n.text = from.GetToken().Value
	case *ast.SequenceNode:
		err = r.readSequence(n, from.Values)
	case *ast.MappingNode:
		err = r.readMapping(n, from.Values)
	case *ast.AnchorNode:
		n, err = r.read(from.Value)
		r.anchors[from.Name.GetToken().Value] = n
	case *ast.AliasNode:
		if n = r.anchors[from.Value.GetToken().Value]; n == nil {
			err = errorAt(lineOf(from), "* starts a YAML alias, and no anchor above has this name%s", quotingHint)
		}
	case *ast.TagNode:
		if from.Start.Value == "!!str" {
			return r.read(from.Value)
		}
		err = errorAt(n.line, "! starts a YAML tag%s", quotingHint)
	default:
		err = errorAt(n.line, "expected a value, a list, or keys with values")
	}
	return n, err
}

// readSequence leaves empty items out.
func (r reader) readSequence(n *node, values []ast.Node) error {
	n.shape = sequence
	for _, value := range values {
		item, err := r.read(value)
		if err != nil {
			return err
		}
		if item.shape != nothing {
			n.items = append(n.items, item)
		}
	}
	return nil
}

func (r reader) readMapping(n *node, pairs []*ast.MappingValueNode) error {
	const mostKeys = 200
	if n.shape = mapping; len(pairs) > mostKeys {
		return errorAt(n.line, "there are more than %d keys here", mostKeys)
	}
	var merged []*node
	for _, pair := range pairs {
		value, err := r.read(pair.Value)
		if err != nil {
			return err
		}
		e := entry{lineOf(pair.Key), pair.Key.GetToken().Value, value}
		switch first := n.find(e.key); {
		case pair.Key.IsMergeKey():
			merged = append(merged, value.list()...)
		case first != nil:
			return errorAt(e.line, "the key %.64q is set already, on line %d", e.key, first.line)
		default:
			n.entries = append(n.entries, e)
		}
	}
	for _, source := range merged {
		if source.shape != mapping {
			return errorAt(source.line, "<< merges %s, not %s", mapping, source.shape)
		}
		for _, e := range source.entries {
			if n.find(e.key) == nil {
				n.entries = append(n.entries, e)
			}
		}
	}
	return nil
}

// list reads anything but a list as a list of one.
func (n *node) list() []*node {
	if n.shape == sequence || n.shape == nothing {
		return n.items
	}
	return []*node{n}
}

var reference = regexp.MustCompile(`\$\$\{|\$\{(?:[A-Za-z_][A-Za-z0-9_]*\})?`)

// expand replaces each ${NAME} by the variable's value, and $${ by ${.
func (r reader) expand(line int, text string) (expanded string, err error) {
	expanded = reference.ReplaceAllStringFunc(text, func(found string) string {
		if found == "$${" {
			return "${"
		}
		name := strings.Trim(found, "${}")
		value, set := r.env(name)
		switch {
		case name == "":
			err = errorAt(line, "${ must be followed by a variable's name and }; write $${ for the characters themselves")
		case !set:
			err = errorAt(line, "the environment variable %s is not set", name)
		}
		return value
	})
	return expanded, err
}
