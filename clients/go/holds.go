package electd

import (
	"math"
	"time"
)

const (
	never time.Duration = math.MaxInt64
	// Go's timers stand still during a suspend, so none is trusted for longer than this.
	longestTimer = 250 * time.Millisecond
)

// term is a grant, on the clock of uptime.
type term struct {
	// ends is when the node may let another application start.
	ends time.Duration
	// margin is one heartbeat interval: the time that is set aside for stopping.
	margin time.Duration
}

func (t term) deadline() time.Duration { return t.ends - t.margin }

// Grants have stopped coming if warning is reached, and there is still time to stop in good order.
func (t term) warning() time.Duration { return t.ends - 3*t.margin }

// hold is one leadership of one election. While it is among its session's holds, it shares their term.
type hold struct {
	name    string
	epoch   int64
	shard   Shard
	bid     *bid
	session *session
	work    *workContext

	// Its own limits, or never: when the work must stop, and when its last grant ends.
	deadline, ends time.Duration

	// None of these turns false again.
	isTaken, isAsked, isLost bool
	// isOverdue: its last grant has ended, and its work has not stopped.
	isOverdue bool
	// isAbandoned: its work has panicked, so only time can show that all of it has stopped.
	isAbandoned bool
	// isRevoked: the node ends it without being told.
	isRevoked bool
}

// ask tells the work to wind up.
func (c *campaigns) ask(h *hold) {
	if !h.isAsked && h.work != nil {
		h.work.ask()
	}
	h.isAsked = true
}

// lose tells the work to stop now.
func (c *campaigns) lose(h *hold) {
	if !h.isLost && h.work != nil {
		c.deferred = append(c.deferred, h.work.cancel)
	}
	h.isLost = true
}

// limit brings a hold's deadline forward.
func (c *campaigns) limit(h *hold, deadline time.Duration) {
	if deadline < h.deadline {
		h.deadline = deadline
	}
	if c.now >= h.deadline {
		c.lose(h)
	}
	c.ending[h] = struct{}{}
	c.schedule(h.deadline)
}

// detach leaves a hold with the grant that it has. Nothing extends it again.
func (c *campaigns) detach(h *hold) {
	s := h.session
	if s.holds[h.name] != h {
		return
	}
	if !h.isTaken {
		c.release(h)
		return
	}
	delete(s.holds, h.name)
	h.ends = s.term.ends
	c.limit(h, s.term.deadline())
	c.ask(h)
}

// abandon is for work that did not return. Goroutines that it started may be running, and have the
// rest of the grant to notice the cancellation.
func (c *campaigns) abandon(h *hold) {
	c.lock()
	defer c.unlock()
	h.isAbandoned = true
	c.working--
	c.detach(h)
	c.limit(h, c.now)
}

// release resigns a hold under which nothing runs.
func (c *campaigns) release(h *hold) {
	s := h.session
	if s.holds[h.name] == h {
		delete(s.holds, h.name)
	}
	delete(c.ending, h)
	s.queue(change{name: h.name, stopped: h.epoch})
	if !h.isTaken {
		return
	}
	delete(c.taken, h.name)
	if !h.isAbandoned {
		c.working--
	}
	s.taken--
	s.dropLifeline()
	if h.isOverdue && h.shard.Count == 0 {
		c.announce(h.name)
	}
	c.offer(h.name)
}

// schedule makes sure that expire runs by then.
func (c *campaigns) schedule(instant time.Duration) {
	if instant > c.now+longestTimer {
		instant = c.now + longestTimer
	}
	if instant >= c.due {
		return
	}
	c.due = instant
	if c.timer != nil {
		c.timer.Reset(instant - c.now)
		return
	}
	c.timer = time.AfterFunc(instant-c.now, func() {
		c.lock()
		defer c.unlock()
		if c.due != never {
			c.timer.Reset(c.due - c.now) // Its clock is not uptime, so it may have been early.
		}
	})
}

// expire acts on all that has run out. It does not visit the holds that are being extended.
func (c *campaigns) expire() {
	// Keeps what follows from scheduling instants that this very pass deals with.
	c.due = math.MinInt64
	next := never
	if c.session != nil {
		next = c.expireSession(c.session)
	}
	for h := range c.ending {
		if instant := c.expireHold(h); instant < next {
			next = instant
		}
	}
	c.due = never
	if c.session != nil || len(c.ending) > 0 {
		c.schedule(next)
	}
}

// expireSession returns when it must run again.
func (c *campaigns) expireSession(s *session) time.Duration {
	switch {
	case len(s.holds) == 0:
		if s.heartbeats.longestWait(c.now) >= patience {
			s.cancel()
		}
		return never
	case c.now >= s.term.deadline():
		for _, h := range s.holds {
			c.detach(h)
		}
		return never
	case c.now >= s.term.warning():
		for _, h := range s.holds {
			c.ask(h)
		}
		return s.term.deadline()
	}
	return s.term.warning()
}

// expireHold returns when it must run again.
func (c *campaigns) expireHold(h *hold) time.Duration {
	if c.now < h.deadline {
		return h.deadline
	}
	c.detach(h)
	c.lose(h)
	if c.now < h.ends {
		return h.ends
	}
	delete(c.ending, h)
	if h.isAbandoned {
		c.release(h)
		return never
	}
	h.isOverdue = true
	if h.shard.Count == 0 {
		c.announce(h.name)
	}
	// The node cannot know that this side's timer has ended the hold, and would go on extending it.
	if !h.isRevoked {
		h.session.queue(change{name: h.name, stopped: h.epoch})
	}
	return never
}
