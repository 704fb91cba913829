package httpapi_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
)

func TestOpenAPIIsValidAndDescribesTheAnswers(t *testing.T) {
	a := onEmbedded(t)
	served := a.do("GET /openapi.json", "").is(200).has("info.version", `"v1.2.3"`,
		"components.schemas.Config.properties.access.enum", `["exclusive", "round-robin", "partitioned", "grouped"]`,
		"components.schemas.Config.properties.max_redeliveries.type", `["integer", "null"]`)
	document, err := openapi3.NewLoader().LoadFromData([]byte(served.body))
	if err == nil {
		err = document.Validate(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}

	fill := strings.NewReplacer("{name}", "q", "{topic}", "t")
	for _, c := range []struct{ call, body string }{
		{"PUT /v1/queues/{name}", `{"subscriptions": ["t"], "partitions": 2, "alerts": {"age": {"raise": "1h"}}}`},
		{"POST /v1/topics/{topic}", "\xff"},
		{"POST /v1/publish", `[{"topic": "t", "payload": "x", "ttl": 60, "properties": {"a": "b"}}, {}]`},
		{"POST /v1/queues/{name}/receive", `{"max": 2}`},
		{"POST /v1/queues/{name}/settle", ""},
		{"GET /v1/queues/{name}/messages", ""},
		{"GET /v1/queues/{name}", ""},
		{"GET /v1/queues", ""},
		{"GET /v1/status", ""},
		{"PUT /v1/users/{name}", `{"password": "secret"}`},
	} {
		r := a.do(fill.Replace(c.call), c.body)
		method, path, _ := strings.Cut(c.call, " ")
		schema := document.Paths.Value(path).GetOperation(method).Responses.Status(r.status).Value.Content["application/json"].Schema.Value
		var value map[string]any
		if err = json.Unmarshal([]byte(r.body), &value); err == nil {
			err = schema.VisitJSON(value)
		}
		if err != nil {
			t.Errorf("%s: %v", c.call, err)
		}
		for key := range value {
			if schema.Properties[key] == nil {
				t.Errorf("%s: %s is not described", c.call, key)
			}
		}
	}
}
