package outbox

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
)

// unit is the cost of each message of these tests.
const unit = messageOverhead + 1

var atQoS1 = NewTerms(1, false, false, 0)

func newBox(budget *Budget) *Box { return New(budget, func() {}, func(bool) {}) }

// put gives each box a message for each letter.
func put(letters string, boxes ...*Box) (lags bool) {
	var messages []*message.Message
	for _, letter := range letters {
		messages = append(messages, &message.Message{Topic: string(letter), QoS: 1})
	}
	parcel := boxes[0].budget.Wrap(messages, len(boxes))
	for _, b := range boxes {
		lags = b.Put(parcel, atQoS1)
	}
	return lags
}

func expect(t *testing.T, b *Box, window int, want string) {
	t.Helper()
	got := ""
	for _, item := range b.Take(make([]Item, 0, 100), window, 1<<20) {
		got += item.Message.Topic
	}
	if got != want {
		t.Fatalf("took %q, want %q", got, want)
	}
}

func TestOnlyLiveMessagesAreDropped(t *testing.T) {
	var alarms []bool
	b := New(&Budget{Limit: 1 << 20, Quota: 3 * unit}, func() {}, func(dropping bool) { alarms = append(alarms, dropping) })
	kept, withdrawn := &Source{From: Named, Terms: atQoS1}, &Source{From: Named, Terms: atQoS1}
	hold := func(source *Source, topic string) bool {
		return b.Hold(source, []queue.Delivery{{Message: &message.Message{Topic: topic}}})
	}
	hold(kept, "X")
	put("abc", b)
	hold(withdrawn, "W")
	hold(kept, "Y")
	put("de", b)
	if unsent := b.Withdraw(withdrawn); len(unsent) != 1 || hold(withdrawn, "W") {
		t.Errorf("withdrawing gave %v, or did not shut the source out", unsent)
	}
	expect(t, b, 2, "Xc")
	expect(t, b, 0, "")
	expect(t, b, 9, "Yde")
	if _, bytes, dropped := b.Backlog(); bytes != 0 || dropped != 2 || !slices.Equal(alarms, []bool{true, false}) {
		t.Errorf("%d bytes are left, %d messages were dropped, and the alarms were %v", bytes, dropped, alarms)
	}
}

func TestBudget(t *testing.T) {
	budget := &Budget{Limit: 6 * unit, Quota: 100 * unit}
	a, b, c := newBox(budget), newBox(budget), newBox(budget)
	put("abcde", a, b, c) // which count once
	expect(t, a, 99, "abcde")
	put("vwxyz", a) // which are past the limit, so a gets a third of it
	expect(t, a, 99, "yz")
	expect(t, b, 99, "abcde")
	c.Close()
	put("z", c)
	if used, holders := budget.used.Load(), budget.holders.Load(); used != 0 || holders != 0 {
		t.Errorf("%d boxes still hold %d bytes", holders, used)
	}
}

func TestPublishersGiveUpOnASlowBox(t *testing.T) {
	b := newBox(&Budget{Limit: 1 << 20, Quota: 20 * unit})
	if put(strings.Repeat("a", 10), b) || !put("a", b) {
		t.Fatal("the box must lag from half of its quota")
	}
	Await(map[*Box]struct{}{b: {}})
	if put("a", b) {
		t.Error("the box lags again at once")
	}
	expect(t, b, 99, strings.Repeat("a", 12))
	if !put(strings.Repeat("a", 11), b) {
		t.Error("the box is not waited for once it has caught up")
	}
}
