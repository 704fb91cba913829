package gateway

// Status is the figures of the broker, or of one tenant. Its counts start with the process.
type Status struct {
	Published int64  `json:"published" doc:"Publishes accepted."`
	Unrouted  int64  `json:"unrouted" doc:"Those of them that reached no queue or subscriber."`
	Refused   int64  `json:"refused" doc:"Publishes refused."`
	Retained  int    `json:"retained" doc:"Retained messages held."`
	SpoolHeld int64  `json:"spool_held" doc:"About how many bytes queued and retained messages take."`
	SpoolRoom *int64 `json:"spool_room,omitempty" doc:"How many more bytes may be published. A tenant is told only what its max_bytes leaves."`
}

// Status is for admins, and covers the tenants that they oversee.
func (c *Caller) Status() (status Status, err error) {
	if err := c.standing().needAdmin("see the broker's status"); err != nil {
		return Status{}, err
	}
	for _, t := range c.overseen() {
		status.Published += t.counters.published.Load()
		status.Unrouted += t.counters.unrouted.Load()
		status.Refused += t.counters.refused.Load()
		status.Retained += t.retained.Len()
	}
	if c.Tenant() == "" {
		space, err := c.b.engine.Space()
		status.SpoolHeld, status.SpoolRoom = space.Held, &space.Room
		return status, err
	}
	info, err := c.b.describeTenant(c.tenant())
	status.SpoolHeld = info.Stats.Bytes
	if info.MaxBytes > 0 {
		status.SpoolRoom = new(max(int64(info.MaxBytes)-status.SpoolHeld, 0))
	}
	return status, err
}
