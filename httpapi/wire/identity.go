package wire

import (
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
)

// maxImport is the most users in one import.
const maxImport = 100_000

// Tokens lists a user's API tokens.
type Tokens struct {
	Tokens []access.TokenInfo `json:"tokens"`
}

// Import asks for many users at once.
type Import struct {
	Users   []access.Spec `json:"users" doc:"Up to 100,000."`
	Replace bool          `json:"replace,omitzero" doc:"Replace the users that exist, where the import would otherwise be refused."`
}

// DecodeImport stops at the limit, since a short text can stand for many users.
func DecodeImport(body []byte) (request Import, err error) {
	count := 0
	counting := json.UnmarshalFromFunc(func(*jsontext.Decoder, *access.Spec) error {
		if count++; count > maxImport {
			return message.Errorf(message.TooLarge, "an import may have %d users at most; nothing was imported", maxImport)
		}
		return errors.ErrUnsupported // so that it is read as usual
	})
	err = json.Unmarshal(TrimBOM(body), &request, reading, json.WithUnmarshalers(counting))
	if tooMany, ok := errors.AsType[*message.Error](err); ok {
		return request, tooMany
	} else if err != nil {
		return request, explain(err, 0)
	}
	return request, nil
}
