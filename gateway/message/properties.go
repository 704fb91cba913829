package message

import (
	"strconv"
	"strings"

	"github.com/sluice/sluice/gateway/units"
)

// The properties that Sluice adds to a delivery.
const (
	PropertyID            = "sluice-id"
	PropertyPartition     = "sluice-partition"
	PropertyDeliveryCount = "sluice-delivery-count"
	PropertyDeadReason    = "sluice-dead-reason"
	PropertyDeadFrom      = "sluice-dead-from"
)

// AddProperty adds a publisher's property, and acts on those that have a
// meaning. It drops the ones that Sluice sets itself, so that they cannot be
// forged and a consumer can publish a delivery again as it came.
func (m *Message) AddProperty(name, value string) (err error) {
	switch strings.ToLower(name) {
	case PropertyID, PropertyPartition, PropertyDeliveryCount, PropertyDeadReason, PropertyDeadFrom:
		return nil
	case "partition-key":
		m.Key = value
	case "jmsxgroupid":
		if m.Key == "" {
			m.Key = value
		}
	case "priority":
		err = m.SetPriority(value)
	case "delay":
		err = m.SetDelay(value)
	case "message-id":
		m.DedupID = value
	case "dmq-eligible":
		m.DMQEligible, err = parseFlag(name, value)
	case "persistent":
		var persistent bool
		persistent, err = parseFlag(name, value)
		m.Transient = !persistent
	}
	if err == nil {
		m.Properties = append(m.Properties, Property{name, value})
	}
	return err
}

// SetPriority sets the priority from its text.
func (m *Message) SetPriority(text string) error {
	level, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || level < 0 || level > 9 {
		return Errorf(Invalid, "priority: %q is not a whole number from 0 to 9", text)
	}
	m.priority = byte(level) + 1
	return nil
}

// SetDelay sets the delay from its text.
func (m *Message) SetDelay(text string) error {
	d, err := units.ParseDuration(text)
	if err != nil {
		return Errorf(Invalid, "delay: %v", err)
	}
	m.Delay = d.Std()
	return nil
}

func parseFlag(name, text string) (bool, error) {
	flag, err := strconv.ParseBool(strings.TrimSpace(text))
	if err != nil {
		return false, Errorf(Invalid, "%s: %q is neither true nor false", name, text)
	}
	return flag, nil
}
