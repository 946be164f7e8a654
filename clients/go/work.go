package electd

import "context"

// Work is what runs while an election is held. The epoch is the fencing token: send it with every
// write, to a store that rejects lower ones.
//
// Work is told to stop in two ways. [StopRequested] means "wind up", and the hold lasts meanwhile.
// The end of ctx means "stop now": the grant ends in one heartbeat interval, or a handover has
// waited for the node's drain_timeout, or the caller has cancelled.
//
// ctx.Err and ctx.Done read the clock, so the first call of either after a freeze already shows the
// loss. A context from WithCancel or WithTimeout, or a channel that Done returned earlier, shows it
// once a timer has run, which may be after the work has; ask [Valid] about such a context.
//
// Returning resigns, so first wait for every goroutine that the work has started. A panic or
// runtime.Goexit cancels ctx, but resigns only when the last grant has run out.
type Work func(ctx context.Context, epoch int64) error

// StopRequested returns a channel that is closed when the work should wind up: a handover is waiting,
// grants have stopped coming, or the work's context has ended. Work that ignores it makes every
// handover wait for the node's drain_timeout.
//
// ctx is a work's context, or derived from one. For any other, this is ctx.Done().
func StopRequested(ctx context.Context) <-chan struct{} {
	if work := workOf(ctx); work != nil {
		work.refresh()
		return work.windUp.Done()
	}
	return ctx.Done()
}

// Valid tells whether work may go on at this instant, by the clock. Once false, it stays so.
// It is false for a context that has ended, or is not derived from a work's.
func Valid(ctx context.Context) bool {
	work := workOf(ctx)
	return work != nil && work.Err() == nil && ctx.Err() == nil
}

// Election returns the full name of the election that a work holds, such as orders/3.
// It is empty for a context that is not derived from a work's.
func Election(ctx context.Context) string {
	if work := workOf(ctx); work != nil {
		return work.hold.name
	}
	return ""
}

type workKey struct{}

// workContext wraps a standard context, so that deriving from it takes no goroutine.
type workContext struct {
	context.Context
	cancel context.CancelFunc
	// windUp ends when the work is asked to stop, and at the latest with the work's own context.
	windUp context.Context
	ask    context.CancelFunc

	campaigns *campaigns
	hold      *hold
	// outer is the work that this one runs within, if any.
	outer *workContext
}

func newWorkContext(parent context.Context, campaigns *campaigns, hold *hold) *workContext {
	work := &workContext{campaigns: campaigns, hold: hold, outer: workOf(parent)}
	work.Context, work.cancel = context.WithCancel(parent)
	work.windUp, work.ask = context.WithCancel(work.Context)
	return work
}

func workOf(ctx context.Context) *workContext {
	work, _ := ctx.Value(workKey{}).(*workContext)
	return work
}

func (w *workContext) Value(key any) any {
	if key == (workKey{}) {
		return w
	}
	return w.Context.Value(key)
}

func (w *workContext) Done() <-chan struct{} {
	w.refresh()
	return w.Context.Done()
}

func (w *workContext) Err() error {
	w.refresh()
	return w.Context.Err()
}

// refresh cancels by itself, since whoever noticed the loss first may not have come to that yet.
func (w *workContext) refresh() {
	if w.outer != nil {
		w.outer.refresh()
	}
	w.campaigns.lock()
	isLost := w.hold.isLost
	w.campaigns.unlock()
	if isLost {
		w.cancel()
	}
}

// outcome is how one call of a work function went.
type outcome struct {
	err error
	// What had happened by the time that it returned.
	wasAsked, wasCancelled bool
}

// run calls the work, unless the hold is over already, and returns nil then. The caller must finish
// the hold; but if the work does not return, the hold is abandoned.
func (c *campaigns) run(ctx context.Context, hold *hold, work Work) *outcome {
	own := newWorkContext(ctx, c, hold)
	c.lock()
	hold.work = own
	if hold.isAsked {
		own.ask()
	}
	c.unlock()
	if own.Err() != nil {
		own.cancel()
		return nil
	}
	hasReturned := false
	defer func() {
		own.cancel()
		if !hasReturned {
			c.abandon(hold)
		}
	}()
	result := &outcome{err: work(own, hold.epoch)}
	hasReturned = true
	result.wasCancelled = own.Err() != nil
	result.wasAsked = own.windUp.Err() != nil
	return result
}
