package httpapi

import (
	"context"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/httpapi/wire"
)

func (c call) receive() error {
	var request wire.Receive
	if err := c.decode(&request); err != nil {
		return err
	}
	if c.Stopping.Err() != nil {
		return errStopping
	}
	if request.Max == nil {
		request.Max = new(1)
	}
	ctx, release := context.WithCancel(c.r.Context())
	defer release()
	defer c.caller.Watch(func(error) { release() })()
	deliveries, standby, err := c.caller.Receive(ctx, c.path("name"), gateway.Receive{
		Consumer: request.Consumer, Max: *request.Max, Wait: request.Wait.Std(),
		AckTimeout: request.AckTimeout.Std(), Selector: request.Selector,
	})
	answer := wire.Received{Messages: make([]wire.Message, len(deliveries)), Standby: standby}
	for i := range deliveries {
		answer.Messages[i] = wire.Delivered(&deliveries[i])
	}
	return c.answer(&answer, err)
}

func (c call) settle() error {
	var request wire.Settle
	if err := c.decode(&request); err != nil {
		return err
	}
	settlements := make([]queue.Settlement, 0, len(request.Ack)+len(request.Fail)+len(request.Reject)+len(request.Extend))
	for _, verdict := range []struct {
		field    string
		receipts []string
		outcome  queue.Outcome
	}{
		{"ack", request.Ack, queue.Ack}, {"fail", request.Fail, queue.Fail},
		{"reject", request.Reject, queue.Reject}, {"extend", request.Extend, queue.Extend},
	} {
		for _, text := range verdict.receipts {
			receipt, err := queue.ParseReceipt(text)
			if err != nil {
				return message.BadField(verdict.field, "%v; give the receipt of a received message, not its id", err)
			}
			settlements = append(settlements, queue.Settlement{
				Receipt: receipt, Outcome: verdict.outcome, Reason: request.Reason, RetryAfter: request.RetryAfter.Std(),
			})
		}
	}
	stale, err := c.caller.SettleReceived(c.path("name"), settlements)
	var answer wire.Settled
	for _, receipt := range stale {
		answer.Stale = append(answer.Stale, receipt.String())
	}
	return c.answer(&answer, err)
}
