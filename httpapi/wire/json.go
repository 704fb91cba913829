package wire

import (
	"bufio"
	"bytes"
	"errors"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sluice/sluice/gateway/message"
)

var (
	// Repeated names are how JSON carries a repeated property.
	reading = json.JoinOptions(json.RejectUnknownMembers(true), json.MatchCaseInsensitiveNames(true), jsontext.AllowDuplicateNames(true))
	// An error's detail may quote bad input, which must not break the answer.
	writing = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true), json.Deterministic(true))

	writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 64<<10) }}

	jsonType = []string{"application/json"}
)

// WriteJSON answers a request with a value.
func WriteJSON(w http.ResponseWriter, status int, value any) { write(w, status, jsonType, value) }

// WritePublished is WriteJSON for the busiest answer. No id or queue name needs escaping.
func WritePublished(w http.ResponseWriter, p Published) {
	text := append(append(append(make([]byte, 0, 96), `{"id":"`...), p.ID...), `","queues":[`...)
	for i, name := range p.Queues {
		if i > 0 {
			text = append(text, ',')
		}
		text = append(append(append(text, '"'), name...), '"')
	}
	w.Header()["Content-Type"] = jsonType
	_, _ = w.Write(append(strconv.AppendBool(append(text, `],"duplicate":`...), p.Duplicate), "}\n"...)) // as in write
}

func write(w http.ResponseWriter, status int, contentType []string, value any) {
	w.Header()["Content-Type"] = contentType
	w.WriteHeader(status)
	out := writers.Get().(*bufio.Writer)
	out.Reset(w)
	// Only a connection that is gone fails here, and there is nobody left to tell.
	_ = json.MarshalWrite(out, value, writing)
	_ = out.WriteByte('\n')
	_ = out.Flush()
	out.Reset(nil)
	writers.Put(out)
}

// TrimBOM drops the byte order mark that some editors put before text.
func TrimBOM(text []byte) []byte { return bytes.TrimPrefix(text, []byte("\ufeff")) }

// Decode reads a request's JSON into target. An empty body changes nothing,
// and an unknown key is refused.
func Decode(body []byte, target any) error {
	if body = bytes.TrimSpace(TrimBOM(body)); len(body) == 0 {
		return nil
	}
	if err := json.Unmarshal(body, target, reading); err != nil {
		return explain(err, 0)
	}
	return nil
}

// explain puts a decoder's error in the user's terms. The first levels of its
// path lie outside the value that the user is told about.
func explain(err error, levels int) error {
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return message.Errorf(message.Invalid, "the body is not valid JSON: %.300s", strings.TrimPrefix(err.Error(), "jsontext: "))
	}
	field := "body"
	for name := range semantic.JSONPointer.Tokens() {
		if levels--; levels == -1 {
			field = name
		}
	}
	switch {
	case errors.Is(err, json.ErrUnknownName) && semantic.GoType.NumField() == 0:
		return message.BadField(field, "this call takes no keys")
	case errors.Is(err, json.ErrUnknownName):
		return message.UnknownField(semantic.JSONPointer.LastToken(), keysOf(semantic.GoType))
	case semantic.Err != nil && semantic.GoType.Kind() != reflect.Int:
		return message.BadField(field, "%.300v", semantic.Err)
	}
	return message.BadField(field, "expected %s", shapeOf(semantic.GoType))
}

func keysOf(t reflect.Type) (keys []string) {
	for _, field := range reflect.VisibleFields(t) {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" {
			keys = append(keys, key)
		}
	}
	return keys
}

func shapeOf(t reflect.Type) string {
	switch kind := t.Kind(); {
	case kind == reflect.Bool:
		return "true or false"
	case kind == reflect.Int:
		return "a whole number"
	case kind == reflect.String, t == reflect.TypeFor[[]byte]():
		return "text"
	case kind == reflect.Slice:
		return "a list"
	}
	return "an object"
}
