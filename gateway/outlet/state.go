package outlet

import (
	"time"

	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
)

// An outlet backs off by shutting its window, so that messages wait in the
// queue, where they cost no attempt and can still expire or be purged.

// Stats says how it fares.
func (o *Outlet) Stats() *queue.SenderStats {
	o.mu.Lock()
	defer o.mu.Unlock()
	return new(o.stats)
}

// sitOutHold returns once the outlet is not held, or is stopped.
func (o *Outlet) sitOutHold() {
	if o.options.Held == nil {
		return
	}
	set := func(state queue.SenderState, detail string) {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.stats.State = state
		o.setAlert(state == queue.SenderHeld, detail)
	}
	set(queue.SenderHeld, "the push is "+o.options.Held.Error())
	select {
	case <-o.options.Lifted:
	case <-o.stopping.Done():
	}
	set(queue.SenderActive, "it was resumed, stopped or changed")
}

func (o *Outlet) noteBound(binding shard.Binding) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.binding, o.stats.State = binding, queue.SenderActive
	if o.alert.Raised {
		o.stats.State = queue.SenderBackingOff
	}
	o.setWindow(o.window)
}

func (o *Outlet) noteUnbound(reason error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.stats.LastError != reason.Error() {
		o.options.Log.Warn("a consumer of Sluice's own is unbound, and will bind again", "queue", o.alert.Name, "consumer", o.alert.Kind, "error", reason)
	}
	o.stats.State, o.stats.LastError, o.stats.LastErrorAt = queue.SenderUnbound, reason.Error(), time.Now().UTC()
}

// note takes in the outcome of an attempt.
func (o *Outlet) note(sent Sent, attempt uint32) {
	now := time.Now().UTC()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.stats.LastStatus = sent.Status
	if sent.Fault == NoFault {
		o.stats.LastSuccessAt = now
		o.resume("the receiver took a message")
		return
	}
	o.stats.Failures++
	o.stats.LastError, o.stats.LastErrorAt = sent.Reason, now
	// Attempts that were open as a pause began do not lengthen it.
	if o.window == queue.Shut || !o.backoff.blames(sent.Fault, attempt) {
		return
	}
	pause := o.backoff.lengthen(sent)
	o.stats.State, o.stats.RetryAt = queue.SenderBackingOff, now.Add(pause)
	o.setWindow(queue.Shut)
	o.widenAfter(pause)
	o.setAlert(true, "backing off: "+sent.Reason)
}

// widenAfter lets one attempt through, and then now and then one more, in
// case those that hang are for bad messages.
func (o *Outlet) widenAfter(pause time.Duration) {
	if o.widen != nil {
		o.widen.Stop()
	}
	var timer *time.Timer
	timer = time.AfterFunc(pause, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.widen == timer && o.window < o.options.Concurrency {
			o.stats.RetryAt = time.Time{}
			o.setWindow(max(o.window, 0) + 1)
			timer.Reset(longestPause)
		}
	})
	o.widen = timer
}

func (o *Outlet) resume(why string) {
	o.backoff = backoff{}
	if o.widen == nil {
		return
	}
	o.widen.Stop()
	o.widen, o.stats.State, o.stats.RetryAt = nil, queue.SenderActive, time.Time{}
	o.setWindow(o.options.Concurrency)
	o.setAlert(false, why)
}

func (o *Outlet) setWindow(window int) {
	o.window = window
	o.options.Node.Engine.Tell(shard.Word{Binding: o.binding, Window: window})
}

func (o *Outlet) setAlert(raised bool, detail string) {
	if o.alert.Raised != raised {
		o.alert.Raised, o.alert.Detail = raised, detail
		o.options.OnAlert(o.alert)
	}
}
