package mqtt

import (
	"testing"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

// One of these in a string makes some clients close their connection, each time that it is sent.
func TestNoClientIsSentADisallowedCharacter(t *testing.T) {
	r := newRig(t)
	subscriber, publisher := r.connect(5, "subscriber", persistent).Subscribe("#", 1), r.connect(5, "publisher")
	for _, unfit := range []string{"\x01", "\t", "\n", "\x7f", "\u009f", "\ufdd0", "\uffff", "\U0001fffe"} {
		text := "a" + unfit
		equal(t, "a topic", publisher.Offer(text, "refused", 1), 0x90)
		equal(t, "a will's topic", r.dial(5).Try("will", mqtttest.Will(text, "refused", 0)), 0x90)
		for _, set := range []option{
			mqtttest.Property(text, "value"), mqtttest.Property("name", text),
			func(pk *packet) { pk.Properties.ContentType = text },
			func(pk *packet) { pk.Properties.ResponseTopic = text },
		} {
			equal(t, "a property", publisher.Offer("t", "refused", 1, set), 0x83)
		}
		r.publish(&message.Message{Topic: "t", Payload: []byte("mended"), ContentType: text, Properties: []message.Property{{Name: text, Value: text}}})
		pk := subscriber.Receive("mended")
		equal(t, "the texts", pk.Properties.ContentType+property(pk, "a\ufffd"), "a\ufffda\ufffd")
	}
	const fit = "\ufeff é\u00a0温\U0001f600" // [MQTT-1.5.4-3]
	publisher.Publish(fit, "whole", 1, mqtttest.Property(fit, fit))
	pk := subscriber.Receive("whole")
	equal(t, "the texts", pk.TopicName+property(pk, fit), fit+fit)
}

// [MQTT-3.1.3-12]
func TestAUserNameMustBeAString(t *testing.T) {
	r := newRig(t)
	for _, user := range []string{"a\xff", "a\x00"} {
		equal(t, "the reason code", r.dial(5).Try("id", mqtttest.Login(user, password)), 0x81)
	}
}
