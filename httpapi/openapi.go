package httpapi

import (
	"cmp"
	"encoding/json"
	"net/http"
	"reflect"
	"regexp"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3gen"

	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/units"
	"github.com/sluice/sluice/httpapi/wire"
)

var pathParameter = regexp.MustCompile(`\{(\w+)\}`)

func (c call) openAPI() error { return c.answer(c.document()) }

// describeAPI makes the OpenAPI document from the routes and their Go types.
func describeAPI(version string) (*openapi3.T, error) {
	const login, token = "basic", "bearer"
	d := &description{schemas: openapi3.Schemas{}}
	document := &openapi3.T{
		OpenAPI: "3.1.0",
		Info:    &openapi3.Info{Title: "Sluice", Version: cmp.Or(version, "unknown"), Description: "Publish, consume, and manage queues and users."},
		Components: &openapi3.Components{Schemas: d.schemas, SecuritySchemes: openapi3.SecuritySchemes{
			login: {Value: openapi3.NewSecurityScheme().WithType("http").WithScheme("basic")},
			token: {Value: openapi3.NewSecurityScheme().WithType("http").WithScheme("bearer")},
		}},
		Security: openapi3.SecurityRequirements{{login: {}}, {token: {}}},
	}
	for _, r := range routes() {
		document.AddOperation(r.path, r.method, d.operation(r))
	}
	if d.err != nil {
		return nil, d.err
	}
	return document, setDefaults(d.schemas["Config"].Value, queue.Defaults())
}

// setDefaults notes each setting's default in its schema.
func setDefaults(schema *openapi3.Schema, defaults queue.Config) error {
	var values map[string]any
	text, err := json.Marshal(defaults)
	if err == nil {
		err = json.Unmarshal(text, &values)
	}
	for name, value := range values {
		schema.Properties[name].Value.Default = value
	}
	return err
}

// description gathers the named schemas, and the first error.
type description struct {
	schemas openapi3.Schemas
	err     error
}

func (d *description) operation(r route) *openapi3.Operation {
	operation := &openapi3.Operation{OperationID: r.id, Summary: r.summary, Responses: openapi3.NewResponses(openapi3.WithName("default",
		openapi3.NewResponse().WithDescription("An error.").WithContent(d.content(reflect.TypeFor[wire.Problem](), wire.ProblemType)),
	))}
	if r.public {
		operation.Security = openapi3.NewSecurityRequirements()
	}
	for _, match := range pathParameter.FindAllStringSubmatch(r.path, -1) {
		operation.AddParameter(openapi3.NewPathParameter(match[1]).WithSchema(openapi3.NewStringSchema()))
	}
	for _, p := range r.query {
		operation.AddParameter(p.describe(openapi3.ParameterInQuery))
	}
	for _, p := range r.headers {
		operation.AddParameter(p.describe(openapi3.ParameterInHeader))
	}
	if r.request != nil {
		operation.RequestBody = &openapi3.RequestBodyRef{Value: openapi3.NewRequestBody().WithContent(d.requestContent(r.request))}
	}
	if r.response == nil {
		operation.AddResponse(http.StatusNoContent, openapi3.NewResponse().WithDescription("Done."))
		return operation
	}
	var answer openapi3.Content
	switch r.response {
	case plainText:
		answer = d.content(r.response, "text/plain")
	case rawBody:
		answer = openapi3.Content{wire.BackupType: openapi3.NewMediaType()}
	default:
		answer = d.content(r.response, "application/json")
	}
	operation.AddResponse(http.StatusOK, openapi3.NewResponse().WithDescription("Done.").WithContent(answer))
	if r.method == http.MethodPut {
		operation.AddParameter(createOnly.describe(openapi3.ParameterInHeader))
		operation.AddResponse(http.StatusCreated, openapi3.NewResponse().WithDescription("Created.").WithContent(answer))
	}
	return operation
}

func (p parameter) describe(in string) *openapi3.Parameter {
	return (&openapi3.Parameter{Name: p.name, In: in, Description: p.doc}).WithSchema(&openapi3.Schema{Type: &openapi3.Types{p.kind}})
}

func (d *description) requestContent(t reflect.Type) openapi3.Content {
	switch t {
	case rawBody:
		return openapi3.Content{"*/*": openapi3.NewMediaType()}
	case batchList:
		list, content := openapi3.NewArraySchema(), d.content(t.Elem(), "application/x-ndjson")
		list.Items = d.schema(t.Elem())
		content["application/json"] = openapi3.NewMediaType().WithSchema(list)
		return content
	}
	return d.content(t, "application/json")
}

func (d *description) content(t reflect.Type, mediaType string) openapi3.Content {
	return openapi3.NewContentWithSchemaRef(d.schema(t), []string{mediaType})
}

// schema describes t, among the components if it has a name.
func (d *description) schema(t reflect.Type) *openapi3.SchemaRef {
	schema, err := openapi3gen.NewSchemaRefForValue(reflect.New(t).Elem().Interface(), d.schemas, openapi3gen.SchemaCustomizer(customize))
	if d.err = cmp.Or(d.err, err); err != nil || t.Name() == "" {
		return schema
	}
	d.schemas[t.Name()] = schema
	return openapi3.NewSchemaRef("#/components/schemas/"+t.Name(), schema.Value)
}

// customize adds what the tags say, and describes the types with a JSON form of their own.
func customize(_ string, t reflect.Type, tag reflect.StructTag, schema *openapi3.Schema) error {
	switch t {
	case reflect.TypeFor[units.Duration]():
		*schema = openapi3.Schema{Type: &openapi3.Types{"string", "number"}, Examples: []any{"30s"}}
	case reflect.TypeFor[units.Size]():
		*schema = openapi3.Schema{Type: &openapi3.Types{"integer", "string"}, Examples: []any{"500MB"}}
	case reflect.TypeFor[units.Share]():
		*schema = openapi3.Schema{Type: &openapi3.Types{"string", "number"}, Examples: []any{"80%"}}
	case reflect.TypeFor[wire.Text]():
		*schema = *openapi3.NewStringSchema()
	case reflect.TypeFor[wire.Properties]():
		*schema = *openapi3.NewObjectSchema().WithAdditionalProperties(openapi3.NewStringSchema())
	}
	// OpenAPI 3.1 has null as a type, and only a field that is never left out can be null.
	if schema.Nullable && !strings.Contains(tag.Get("json"), ",omit") {
		schema.Type = new(append(*schema.Type, "null"))
	}
	schema.Nullable, schema.Description = false, tag.Get("doc")
	schema.ReadOnly, schema.WriteOnly = tag.Get("only") == "read", tag.Get("only") == "write"
	if values := tag.Get("enum"); values != "" {
		for value := range strings.SplitSeq(values, ",") {
			schema.Enum = append(schema.Enum, value)
		}
	}
	return nil
}
