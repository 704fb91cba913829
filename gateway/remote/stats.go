package remote

import "time"

// State is what a bridge is doing.
type State string

// The states.
const (
	// Connecting: it has no connection, and keeps trying.
	Connecting State = "connecting"
	Connected  State = "connected"
	// Hindered: it is connected, and some of its work does not get done.
	Hindered State = "hindered"
	// Held: it was restored from a backup, and does not connect until an operator resumes it.
	Held State = "held"
)

// Stats describes a bridge since it last started.
type Stats struct {
	State       State     `json:"state" enum:"connecting,connected,hindered,held"`
	Since       time.Time `json:"since,omitzero" doc:"When it last gained or lost its connection."`
	Protocol    Protocol  `json:"protocol,omitzero" doc:"The MQTT version of the connection."`
	Problem     string    `json:"problem,omitzero" doc:"What stops or hinders it now."`
	LastError   string    `json:"last_error,omitzero" doc:"The last failure, even if all is well since."`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`

	Connects int64 `json:"connects" doc:"Connections made."`
	Sent     int64 `json:"sent" doc:"Messages that the other broker acknowledged."`
	Received int64 `json:"received" doc:"Messages stored here."`
	Refused  int64 `json:"refused" doc:"Messages that the other broker would not take. They went to the dead message queue or, for a mirror, stayed where they were."`
	Dropped  int64 `json:"dropped" doc:"Messages that came in and could never be stored here."`
	Looped   int64 `json:"looped" doc:"Messages not carried, because they had been on the other side already."`

	Lag
	Mirrors []MirrorStats `json:"mirrors,omitempty"`
}

// Lag is what has yet to reach the other broker.
type Lag struct {
	Messages int64   `json:"lag" doc:"Messages that have yet to reach the other broker."`
	Age      float64 `json:"lag_age" doc:"The age of the oldest of them, in seconds."`
}

// MirrorStats is one queue's part of [Stats].
type MirrorStats struct {
	Queue string `json:"queue"`
	Lag
	StandbyDepth int64  `json:"standby_depth" doc:"How many messages the standby held when it last answered."`
	Problem      string `json:"problem,omitzero"`
}
