package access

import "slices"

// Permission is what users other than a queue's owner may do with it. Each
// level includes those before it.
type Permission string

// The levels, from the lowest.
const (
	// NoAccess hides the queue.
	NoAccess Permission = "no-access"
	// ReadOnly allows seeing and browsing it.
	ReadOnly Permission = "read-only"
	// Consume allows consuming and deleting its messages.
	Consume Permission = "consume"
	// ModifyTopic allows changing its subscriptions and selector.
	ModifyTopic Permission = "modify-topic"
	// Delete allows deleting it.
	Delete Permission = "delete"
)

var permissions = []Permission{NoAccess, ReadOnly, Consume, ModifyTopic, Delete}

// Valid reports whether p is one of the levels.
func (p Permission) Valid() bool { return slices.Contains(permissions, p) }

// Allows reports whether p includes needed. It is false if either is not valid.
func (p Permission) Allows(needed Permission) bool {
	return needed.Valid() && slices.Index(permissions, p) >= slices.Index(permissions, needed)
}
