package config

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway/message"
)

// decode reads n into target as the API would read the JSON of a layout. The
// file and the API thus share their field names and the code that checks values.
func (n *node) decode(key string, layout reflect.Type, target any) error {
	data, err := n.toJSON(key, layout)
	if err != nil {
		return err
	}
	if err = json.Unmarshal(data, target); err != nil {
		return &lineError{n.line, err}
	}
	return nil
}

func (n *node) toJSON(key string, t reflect.Type) (json.RawMessage, error) {
	word := strings.ToLower(strings.TrimSpace(n.text))
	switch {
	case n.shape == nothing:
		return json.RawMessage("null"), nil
	case t.Kind() == reflect.Pointer && (word == "none" || word == "unlimited"):
		return json.Marshal(word)
	case t.Kind() == reflect.Pointer:
		return n.toJSON(key, t.Elem())
	case t.Kind() == reflect.Struct:
		return n.toObject(key, t)
	case t.Kind() == reflect.Slice:
		return n.toArray(key, t.Elem())
	case t.Kind() == reflect.Map:
		return n.toMap(key, t.Elem())
	case n.shape != scalar:
		return nil, errorAt(n.line, "%s: expected %s, not %s; put quotes round text that has { [ or a colon", key, scalar, n.shape)
	case t.Kind() == reflect.Bool:
		value, known := booleans[word]
		if !known {
			return nil, errorAt(n.line, "%s: expected true or false, not %.64q", key, n.text)
		}
		return json.Marshal(value)
	case t.Kind() != reflect.String && word != "":
		if number, err := json.Marshal(json.Number(word)); err == nil {
			return number, nil
		}
	}
	return json.Marshal(n.text)
}

var booleans = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

func (n *node) toArray(key string, element reflect.Type) (json.RawMessage, error) {
	array := []json.RawMessage{}
	for _, item := range n.list() {
		value, err := item.toJSON(key, element)
		if err != nil {
			return nil, err
		}
		array = append(array, value)
	}
	return json.Marshal(array)
}

// toMap keeps the keys as they were written.
func (n *node) toMap(key string, element reflect.Type) (json.RawMessage, error) {
	if n.shape != mapping {
		return nil, errorAt(n.line, "%s: expected %s, not %s", key, mapping, n.shape)
	}
	object := map[string]json.RawMessage{}
	for _, e := range n.entries {
		var err error
		if object[e.key], err = e.value.toJSON(key, element); err != nil {
			return nil, err
		}
	}
	return json.Marshal(object)
}

func (n *node) toObject(key string, t reflect.Type) (json.RawMessage, error) {
	fields := map[string]reflect.Type{}
	for _, field := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			fields[name] = field.Type
		}
	}
	names := func() []string { return slices.Sorted(maps.Keys(fields)) }
	if n.shape != mapping {
		return nil, errorAt(n.line, "%s: expected keys among %s, not %s", key, strings.Join(names(), ", "), n.shape)
	}
	object := map[string]json.RawMessage{}
	for _, e := range n.entries {
		name := canonical(e.key)
		if fields[name] == nil {
			return nil, &lineError{e.line, message.UnknownField(e.key, names())}
		}
		var err error
		if object[name], err = e.value.toJSON(name, fields[name]); err != nil {
			return nil, err
		}
	}
	return json.Marshal(object)
}
