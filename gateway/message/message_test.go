package message

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"testing"
	"time"
)

func full() *Message {
	return &Message{
		ID: ID{1 << 60, 7}, PublishedAt: 1<<60 + 5, Topic: "a/b", Payload: []byte{0, 255}, Key: "k", Client: "c",
		ContentType: "text/plain", ResponseTopic: "r", CorrelationData: []byte{1}, TTL: time.Hour,
		Properties: []Property{{"p", "1"}, {"p", ""}}, Dead: &Death{Rejected, "q", 3, "no"},
		QoS: 2, priority: 10, Retain: true, Text: true, Transient: true, DMQEligible: true, Tracing: TraceJoined,
	}
}

func decode(data []byte) (*Message, error) {
	m, f := &Message{}, ReadFields(data)
	m.Read(&f)
	return m, f.Err()
}

func TestTheStoredFormIsFixed(t *testing.T) {
	m := &Message{ID: ID{9, 2}, PublishedAt: 6, Topic: "t", Client: "c", Payload: []byte("hi"), QoS: 1, Retain: true}
	if got, want := hex.EncodeToString(m.Append(nil)), "05"+"000000000000000900000002"+"03"+"0174"+"0163"+"026869"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestEachFieldSurvivesAloneAndTogether(t *testing.T) {
	cases := []*Message{full(), {Payload: []byte{}, priority: 1}}
	for field, value := range reflect.ValueOf(*full()).Fields() {
		if !field.IsExported() || field.Name == "Delay" || field.Name == "DedupID" {
			continue
		}
		if value.IsZero() {
			t.Errorf("%s is not tested", field.Name)
		}
		m := &Message{Payload: []byte{}}
		reflect.ValueOf(m).Elem().FieldByName(field.Name).Set(value)
		cases = append(cases, m)
	}
	for _, m := range cases {
		if got, err := decode(m.Append(nil)); err != nil || !reflect.DeepEqual(got, m) {
			t.Errorf("got %+v, %v; want %+v", got, err, m)
		}
	}
}

func TestDamageIsAnErrorAndNeverAPanic(t *testing.T) {
	data := full().Append(nil)
	for i := range data {
		if _, err := decode(data[:i]); !errors.Is(err, ErrDamaged) {
			t.Errorf("cut at %d: got %v", i, err)
		}
		for b := range 256 {
			changed := append([]byte(nil), data...)
			changed[i] = byte(b)
			if m, _ := decode(changed); m.Size() > len(data) {
				t.Fatalf("byte %d as %d gives a message of %d bytes", i, b, m.Size())
			}
		}
	}
}

func TestSizeAndDeath(t *testing.T) {
	m := full()
	if m.Size() != 21 {
		t.Errorf("the size is %d", m.Size())
	}
	dead := m.Died(Death{Reason: Expired})
	if dead.TTL != 0 || dead.Dead.Reason != Expired || dead.ID != m.ID || !reflect.DeepEqual(m, full()) {
		t.Errorf("%+v died as %+v", m, dead)
	}
}

func TestIDText(t *testing.T) {
	id := ID{0x0102, 0xff}
	if got, err := ParseID(id.String()); id.String() != "0000000000000102000000ff" || got != id || err != nil {
		t.Errorf("%s reads back as %v, %v", id, got, err)
	}
	for _, text := range []string{"", "0102", "0000000000000102000000fg", id.String() + "00"} {
		if _, err := ParseID(text); CodeOf(err) != Invalid {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestPropertiesWithAMeaning(t *testing.T) {
	for _, c := range []struct {
		given []Property
		want  Message
	}{
		{[]Property{{"JMSXGroupID", "g"}}, Message{Key: "g"}},
		{[]Property{{"JMSXGroupID", "g"}, {"Partition-Key", "k"}, {"JMSXGroupID", "h"}}, Message{Key: "k"}},
		{[]Property{{"priority", " 0"}, {"delay", "1.5"}, {"message-id", "m"}}, Message{priority: 1, Delay: 1500 * time.Millisecond, DedupID: "m"}},
		{[]Property{{"dmq-eligible", "TRUE"}, {"persistent", "0"}, {"other", "x"}}, Message{DMQEligible: true, Transient: true}},
	} {
		var m Message
		for _, p := range c.given {
			if err := m.AddProperty(p.Name, p.Value); err != nil {
				t.Error(err)
			}
		}
		c.want.Properties = c.given
		if !reflect.DeepEqual(m, c.want) {
			t.Errorf("got %+v, want %+v", m, c.want)
		}
	}
	for p, want := range map[Property]string{
		{"priority", "10"}:      `priority: "10" is not a whole number from 0 to 9`,
		{"persistent", "maybe"}: `persistent: "maybe" is neither true nor false`,
		{"delay", "-1"}:         `delay: "-1" is not a duration from 0 to 50 years: give a number of seconds, or text such as 30s or 7d`,
		{"Sluice-ID", "forged"}: "<nil>", {PropertyDeadFrom, "forged"}: "<nil>",
	} {
		var m Message
		if got := fmt.Sprint(m.AddProperty(p.Name, p.Value)); got != want || m.Properties != nil || m.Priority() != DefaultPriority {
			t.Errorf("%v: got %s and %+v", p, got, m)
		}
	}
}

func TestCodeOf(t *testing.T) {
	for err, want := range map[error]Code{
		nil: "", errors.New("x"): Internal, BadField("f", "x"): Invalid, fmt.Errorf("in: %w", Errorf(NotFound, "x")): NotFound,
	} {
		if got := CodeOf(err); got != want {
			t.Errorf("%v: got %q, want %q", err, got, want)
		}
	}
}

func TestALargePayloadIsReadIntoMemoryOnce(t *testing.T) {
	large := full()
	large.Payload = bytes.Repeat([]byte("x"), SharedBytes)
	stored := large.Append(nil)
	first, _ := decode(bytes.Clone(stored))
	second, err := decode(stored)
	if &first.Payload[0] != &second.Payload[0] {
		t.Error("each reader has its own payload")
	}
	clear(stored)
	if large.shared = second.shared; err != nil || !reflect.DeepEqual(second, large) {
		t.Errorf("the message was misread, or still points into its input: %v", err)
	}
}
