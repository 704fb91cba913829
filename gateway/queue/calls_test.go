package queue

import (
	"math"
	"testing"

	"github.com/sluice/sluice/gateway/message"
)

func TestReceiptText(t *testing.T) {
	if got := (Receipt{1, 2, 300, 4}).String(); got != "AAAAAAAAAAEAAAAAAAAAAgAAAAAAAAEsAAAABA" {
		t.Errorf("got %s", got)
	}
	for _, r := range []Receipt{{}, {1, 2, 300, 4}, {math.MaxUint64, math.MaxUint64, math.MaxUint64, math.MaxUint32}} {
		if got, err := ParseReceipt(r.String()); got != r || err != nil {
			t.Errorf("%+v reads back as %+v, %v", r, got, err)
		}
	}
	for _, text := range []string{"", "AAAAAAAAAAEAAAAAAAAAAgAAAAAAAAEsAAAAB!", "AAAAAAAAAAEAAAAAAAAAAgAAAAAAAAEsAAAABAA", "18f6e7279ec189ea1569c88f", "not a receipt"} {
		if r, err := ParseReceipt(text); message.CodeOf(err) != message.Invalid {
			t.Errorf("%q reads as %+v, %v", text, r, err)
		}
	}
}
