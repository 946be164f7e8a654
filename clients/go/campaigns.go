package electd

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
)

// campaigns is all that a client bids for and holds. One mutex covers it, with its bids, holds and
// sessions. The clock is read under that mutex, so a hold that anyone has seen lapse is never extended.
type campaigns struct {
	route    *route
	settings settings
	// life outlasts the client's, so that the last holds can be resigned.
	life    context.Context
	endLife context.CancelFunc
	// reconnecting counts the goroutine that runs the sessions.
	reconnecting sync.WaitGroup

	mutex sync.Mutex
	clock func() time.Duration
	// now is when the mutex was taken.
	now time.Duration
	// deferred runs after the mutex is let go. Cancelling a context calls its parent, which may be a work's.
	deferred []func()

	bids map[string]*bid
	// taken has the holds that were given to a waiter, until their work has stopped. They may be of any session.
	taken map[string]*hold
	// working counts those of them that are not abandoned.
	working int
	// ending has the holds with an end of their own: a drain's, or their last grant's.
	ending map[*hold]struct{}
	// session is nil between two calls.
	session        *session
	isReconnecting bool
	// trouble is why campaigning fails at present. It is logged when it begins.
	trouble error

	// Nothing runs out before due, when the timer fires.
	due   time.Duration
	timer *time.Timer

	isClosing bool
	// settled is signalled when a closing client has nothing left to wait for.
	settled    chan struct{}
	closeOnce  sync.Once
	closeError error
}

func newCampaigns(route *route, settings settings) *campaigns {
	c := &campaigns{
		route:    route,
		settings: settings,
		bids:     map[string]*bid{},
		taken:    map[string]*hold{},
		ending:   map[*hold]struct{}{},
		due:      never,
		clock:    uptime,
		settled:  make(chan struct{}, 1),
	}
	c.life, c.endLife = context.WithCancel(context.Background())
	return c
}

// lock also ends what has run out, so nobody sees a state that is behind the clock.
func (c *campaigns) lock() {
	c.mutex.Lock()
	if c.now = c.clock(); c.now >= c.due {
		c.expire()
	}
}

func (c *campaigns) unlock() {
	if c.isClosing && c.working == 0 && (c.session == nil || c.session.isSettled()) {
		signal(c.settled)
	}
	deferred := c.deferred
	c.deferred = nil
	c.mutex.Unlock()
	for _, action := range deferred {
		action()
	}
}

// logf uses a goroutine, so that a log that blocks holds up no heartbeat and no cancellation.
func (c *campaigns) logf(format string, values ...any) {
	if c.settings.logf != nil {
		go c.settings.logf(format, values...)
	}
}

func (c *campaigns) noteTrouble(err error) {
	if c.trouble == nil {
		c.logf("%v; trying again", err)
	}
	c.trouble = err
}

func (c *campaigns) lastTrouble() error {
	c.lock()
	defer c.unlock()
	return c.trouble
}

func (c *campaigns) close() error {
	c.closeOnce.Do(func() {
		c.lock()
		c.isClosing = true
		for _, bid := range c.bids {
			c.dismiss(bid, ErrClosed)
		}
		// They go on being extended until their work has returned.
		for _, hold := range c.taken {
			c.lose(hold)
		}
		c.unlock()

		timeout := time.NewTimer(patience)
		defer timeout.Stop()
		select {
		case <-c.settled:
		case <-timeout.C:
		}
		c.endLife()
		c.reconnecting.Wait()

		c.lock()
		defer c.unlock()
		if c.working > 0 {
			c.closeError = failure(codes.DeadlineExceeded,
				"closed, but the work on %d elections has not returned within %v, and is not resigned", c.working, patience)
		}
	})
	return c.closeError
}
