package queue

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway/endpoint"
	"github.com/sluice/sluice/gateway/message"
)

// Patch holds the settings that a user wrote, by name. A null restores the default.
type Patch map[string]json.RawMessage

// Apply returns base with the patch's settings in place. It does not validate
// the result; [Compile] does.
func (p Patch) Apply(base Config) (Config, error) {
	target, defaults := reflect.ValueOf(&base).Elem(), reflect.ValueOf(Defaults())
	var setsAccess, setsPartitions bool
	for _, name := range slices.Sorted(maps.Keys(p)) {
		if name == "name" || name == "stats" {
			continue // so that what was read can be written back
		}
		if err := setField(target, defaults, name, p[name]); err != nil {
			return base, err
		}
		setsAccess = setsAccess || strings.EqualFold(name, "access")
		setsPartitions = setsPartitions || strings.EqualFold(name, "partitions")
	}
	switch {
	case setsPartitions && !setsAccess && base.Partitions > 0 && base.Access == Exclusive:
		base.Access = Partitioned
	case setsPartitions && !setsAccess && base.Partitions == 0 && base.Access == Partitioned:
		base.Access = Exclusive
	case setsAccess && !setsPartitions && base.Access != Partitioned:
		base.Partitions = 0
	}
	return base, nil
}

func fieldNames(t reflect.Type) (names []string) {
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		names = append(names, name)
	}
	return names
}

// setField replaces one field of the struct target. A field that is itself a
// struct is merged, so that setting one alert keeps the others.
func setField(target, defaults reflect.Value, name string, raw json.RawMessage) error {
	names := fieldNames(target.Type())
	i := slices.Index(names, strings.ReplaceAll(strings.ToLower(name), "-", "_"))
	if i < 0 {
		return message.UnknownField(name, names)
	}
	field := target.Field(i)
	word := strings.ToLower(string(bytes.TrimSpace(raw)))
	limit := field.Kind() == reflect.Pointer || names[i] == "max_messages"
	switch {
	case word == "null":
		field.Set(defaults.Field(i))
	case limit && (word == `"none"` || word == `"unlimited"`):
		field.SetZero()
	case field.Kind() == reflect.Struct:
		return mergeFields(field, defaults.Field(i), name, raw)
	case field.Type() == reflect.TypeFor[*endpoint.Config]():
		merged := endpoint.Defaults()
		if !field.IsNil() {
			merged = *field.Interface().(*endpoint.Config)
		}
		field.Set(reflect.ValueOf(&merged))
		return mergeFields(field.Elem(), reflect.ValueOf(endpoint.Defaults()), name, raw)
	default:
		if target.Type().Field(i).Tag.Get("enum") != "" {
			raw = []byte(strings.ReplaceAll(word, "_", "-"))
		}
		// A fresh value, since decoding in place would write through base's slices and pointers.
		value := reflect.New(field.Type())
		decoder := json.NewDecoder(bytes.NewReader(raw))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(value.Interface()); err != nil {
			if target.Type().Field(i).Tag.Get("secret") != "" {
				raw = []byte("the value given")
			}
			return message.BadField(name, "%s", describe(err, raw))
		}
		field.Set(value.Elem())
	}
	return nil
}

func mergeFields(target, defaults reflect.Value, name string, raw json.RawMessage) error {
	var inner Patch
	if json.Unmarshal(raw, &inner) != nil {
		return message.BadField(name, "expected an object with keys among %s", strings.Join(fieldNames(target.Type()), ", "))
	}
	for _, key := range slices.Sorted(maps.Keys(inner)) {
		if err := setField(target, defaults, key, inner[key]); err != nil {
			return message.BadField(name, "%v", err)
		}
	}
	return nil
}

func describe(err error, raw []byte) string {
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return strings.TrimPrefix(err.Error(), "json: ")
	}
	wanted := map[reflect.Kind]string{
		reflect.Bool: "true or false", reflect.Int: "a whole number", reflect.Int64: "a whole number",
		reflect.Float64: "a number", reflect.String: "text", reflect.Slice: "a list",
		reflect.Struct: "an object", reflect.Map: "an object",
	}[mismatch.Type.Kind()]
	if mismatch.Field != "" {
		return "expected " + wanted + " for " + mismatch.Field
	}
	return "expected " + wanted + ", not " + string(raw[:min(len(raw), 64)])
}
