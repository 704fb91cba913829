package commands

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice/sluice/gateway/endpoint"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/units"
)

// field is a value of a struct under its JSON key. A struct inside adds its own key to the path.
type field struct {
	path  []string
	tag   reflect.StructTag
	value reflect.Value
}

func fieldsOf(parent reflect.Value, path ...string) (fields []field) {
	for f, value := range parent.Fields() {
		key, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch {
		case f.Anonymous:
			fields = append(fields, fieldsOf(value, path...)...)
		case value.Kind() == reflect.Struct && f.Type != reflect.TypeFor[time.Time](), f.Tag.Get("group") != "" && !value.IsNil():
			fields = append(fields, fieldsOf(reflect.Indirect(value), append(slices.Clip(path), key)...)...)
		default:
			fields = append(fields, field{append(slices.Clip(path), key), f.Tag, value})
		}
	}
	return fields
}

// text shows the value as its flag would take it.
func (f field) text() string {
	switch value := reflect.Indirect(f.value); value.Kind() {
	case reflect.Invalid:
		return "none"
	case reflect.Struct:
		var parts []string
		for _, part := range fieldsOf(value) {
			if reflect.Indirect(part.value).IsValid() {
				parts = append(parts, part.text())
			}
		}
		return strings.Join(parts, ",")
	case reflect.Slice:
		return cell(value.Interface())
	case reflect.Map: // of headers, whose values are secret
		return cell(slices.Sorted(maps.Keys(value.Interface().(map[string]string))))
	default:
		return fmt.Sprint(value.Interface())
	}
}

// settingFlag is the flag of one queue setting. It only puts what was typed
// into JSON, and leaves judging it to the server.
type settingFlag struct {
	field
	kind  reflect.Type
	texts []string
}

func (f *settingFlag) Set(text string) error {
	if f.kind.Kind() == reflect.Struct && strings.Count(text, ",") >= f.kind.NumField() {
		return fmt.Errorf("expected %s, or none", f.Type())
	}
	f.texts = append(f.texts, text)
	return nil
}

func (f *settingFlag) String() string {
	if f.value.IsZero() {
		return ""
	}
	return f.text()
}

func (f *settingFlag) Type() string {
	switch kind := f.kind.Kind(); {
	case f.kind == reflect.TypeFor[units.Duration]():
		return "duration"
	case f.kind == reflect.TypeFor[units.Size]():
		return "size"
	case kind == reflect.Bool:
		return "bool"
	case kind == reflect.String, kind == reflect.Slice, kind == reflect.Map:
		return "text"
	case kind == reflect.Struct:
		return strings.Join(f.parts(), ",")
	}
	return "number"
}

func (f *settingFlag) parts() (keys []string) {
	for _, part := range fieldsOf(reflect.Zero(f.kind)) {
		keys = append(keys, part.path[0])
	}
	return keys
}

func (f *settingFlag) jsonValue() any {
	switch last := f.texts[len(f.texts)-1]; f.kind.Kind() {
	case reflect.Slice:
		return slices.DeleteFunc(f.texts, func(text string) bool { return text == "" })
	case reflect.Map:
		object := map[string]string{}
		for _, text := range f.texts {
			if name, value, ok := strings.Cut(text, ":"); ok {
				object[name] = strings.TrimSpace(value)
			} else if text != "" {
				object[""] = text // which the server refuses without repeating it
			}
		}
		return object
	case reflect.String:
		return last
	case reflect.Struct:
		if strings.EqualFold(last, "none") {
			return last
		}
		object, keys := map[string]any{}, f.parts()
		for i, text := range strings.Split(last, ",") {
			object[keys[i]] = scalar(text)
		}
		return object
	default:
		return scalar(last)
	}
}

// scalar is a number, true or false if it reads as one, and else text.
func scalar(text string) any {
	if lower := []byte(strings.ToLower(text)); json.Valid(lower) {
		return json.RawMessage(lower)
	}
	return text
}

// settingFlags has a flag for every field of [queue.Config].
type settingFlags []*settingFlag

func addSettingFlags(command *cobra.Command) (all settingFlags) {
	flags := command.Flags()
	flags.SortFlags = false
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if name == "subscribe" || name == "subscription" {
			return "subscriptions"
		}
		if name == "push-header" {
			return "push-headers"
		}
		return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
	})
	defaults := queue.Defaults()
	defaults.Push = new(endpoint.Defaults())
	for _, f := range fieldsOf(reflect.ValueOf(defaults)) {
		value, name, short := &settingFlag{field: f, kind: f.value.Type()}, strings.Join(f.path, "-"), ""
		if value.kind.Kind() == reflect.Pointer {
			value.kind = value.kind.Elem()
		}
		usage, choices := f.tag.Get("doc"), f.tag.Get("enum")
		switch {
		case name == "subscriptions":
			short, usage = "s", usage+" Repeat the flag for each."
		case value.kind.Kind() == reflect.Map:
			usage += " Repeat the flag for each 'Name: value'."
		case choices != "":
			usage += " One of " + strings.ReplaceAll(choices, ",", ", ") + "."
		}
		flag := flags.VarPF(value, name, short, usage)
		if value.kind.Kind() == reflect.Bool {
			flag.NoOptDefVal = "true"
		}
		if choices != "" {
			completeFlag(command, name, oneOf(strings.Split(choices, ",")...))
		}
		all = append(all, value)
	}
	return all
}

// patch holds the settings whose flags were given.
func (all settingFlags) patch() (patch queue.Patch, err error) {
	root := map[string]any{}
	for _, f := range all {
		if f.texts == nil {
			continue
		}
		object, last := root, len(f.path)-1
		for _, key := range f.path[:last] {
			if object[key] == nil {
				object[key] = map[string]any{}
			}
			object = object[key].(map[string]any)
		}
		object[f.path[last]] = f.jsonValue()
	}
	text, err := json.Marshal(root)
	if err == nil {
		err = json.Unmarshal(text, &patch)
	}
	return patch, err
}
