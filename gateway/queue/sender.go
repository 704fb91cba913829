package queue

import "time"

// AlertPush is raised by the gateway while a queue's push backs off from its endpoint, or is held.
const AlertPush AlertKind = "push"

// SenderState is what a consumer that Sluice runs itself is doing.
type SenderState string

// The states.
const (
	SenderActive     SenderState = "active"
	SenderBackingOff SenderState = "backing-off"
	SenderUnbound    SenderState = "unbound"
	SenderHeld       SenderState = "held"
)

// SenderStats describes a consumer that Sluice runs itself, since it last started.
type SenderStats struct {
	State         SenderState `json:"state" enum:"active,backing-off,unbound,held"`
	LastStatus    int         `json:"last_status" doc:"The status of the last attempt; 0 if it got no answer."`
	LastError     string      `json:"last_error,omitzero" doc:"The last failure, even if attempts have succeeded since."`
	LastErrorAt   time.Time   `json:"last_error_at,omitzero"`
	LastSuccessAt time.Time   `json:"last_success_at,omitzero"`
	RetryAt       time.Time   `json:"retry_at,omitzero" doc:"When the present pause ends."`
	Failures      int64       `json:"failures" doc:"Failed attempts."`
}
