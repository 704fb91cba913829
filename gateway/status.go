package gateway

// Status is the broker's own figures. Its counts start with the process.
type Status struct {
	Published int64 `json:"published" doc:"Publishes accepted."`
	Unrouted  int64 `json:"unrouted" doc:"Those of them that reached no queue or subscriber."`
	Refused   int64 `json:"refused" doc:"Publishes refused."`
	Retained  int   `json:"retained" doc:"Retained messages held."`
	SpoolHeld int64 `json:"spool_held" doc:"About how many bytes the queues' messages take."`
	SpoolRoom int64 `json:"spool_room" doc:"How many more bytes may be published."`
}

// Status is for admins.
func (c *Caller) Status() (Status, error) {
	if err := c.standing().needAdmin("see the broker's status"); err != nil {
		return Status{}, err
	}
	space, err := c.b.engine.Space()
	counters := &c.b.counters
	return Status{
		Published: counters.published.Load(), Unrouted: counters.unrouted.Load(), Refused: counters.refused.Load(),
		Retained: c.b.retained.Len(), SpoolHeld: space.Held, SpoolRoom: space.Room,
	}, err
}
