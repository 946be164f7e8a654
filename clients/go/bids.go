package electd

import (
	"context"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"

	pb "electd/electionpb"
)

// bid is an election or a group that somebody wants. It exists for as long as it has waiters.
type bid struct {
	name   string
	shards uint32
	// waiters has the one whose turn is next first. One that is working stays in it.
	waiters []*waiter
	// seen has the highest epoch of each of its elections. No work starts at or below that.
	seen map[string]int64
	// firstSent is the request of this session that first carried it, or 0. Earlier answers are about earlier bids.
	firstSent uint64
	// wasRefused keeps a refusal that is tried again from being logged again.
	wasRefused bool
}

// waiter is one call of Lead, Lock or Shards.
type waiter struct {
	// bid is nil once it has left, or was dismissed with err.
	bid  *bid
	err  error
	won  []*hold
	wake chan struct{}
}

func (c *campaigns) join(name string, shards uint32) (*waiter, error) {
	c.lock()
	defer c.unlock()
	wanted := c.bids[name]
	switch {
	case c.isClosing:
		return nil, ErrClosed
	case wanted == nil:
		wanted = &bid{name: name, shards: shards, seen: map[string]int64{}}
		c.bids[name] = wanted
		c.announce(name)
	case wanted.shards > 0:
		return nil, failure(codes.AlreadyExists, "this client is already in the group %q", name)
	case shards > 0:
		return nil, failure(codes.AlreadyExists, "this client already campaigns for %q, so that cannot name a group", name)
	}
	joined := &waiter{bid: wanted, wake: make(chan struct{}, 1)}
	wanted.waiters = append(wanted.waiters, joined)
	if !c.isReconnecting {
		c.isReconnecting = true
		c.reconnecting.Add(1)
		go c.reconnect()
	}
	return joined, nil
}

// await returns the waiter's next hold, which the caller must finish.
func (c *campaigns) await(ctx context.Context, w *waiter) (*hold, error) {
	for ctx.Err() == nil {
		var next *hold
		c.lock()
		err := w.err
		if len(w.won) > 0 {
			next, w.won = w.won[0], w.won[1:]
		}
		c.unlock()
		if next != nil || err != nil {
			return next, err
		}
		select {
		case <-w.wake:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

func (c *campaigns) leave(w *waiter) {
	c.lock()
	defer c.unlock()
	c.remove(w)
}

// finish says that the work under a hold has stopped. A waiter that is leaving goes first, or the
// node would grant to it again.
func (c *campaigns) finish(hold *hold, leaving *waiter) {
	c.lock()
	defer c.unlock()
	if leaving != nil {
		c.remove(leaving)
	}
	c.release(hold)
}

func (c *campaigns) remove(w *waiter) {
	wanted, won := w.bid, w.won
	if wanted == nil {
		return
	}
	w.bid, w.won = nil, nil
	for place, other := range wanted.waiters {
		if other == w {
			wanted.waiters = append(wanted.waiters[:place], wanted.waiters[place+1:]...)
			break
		}
	}
	if len(wanted.waiters) == 0 {
		delete(c.bids, wanted.name)
		if c.session != nil {
			c.session.queue(change{name: wanted.name, isWithdrawal: true})
		}
	}
	for _, hold := range won {
		c.release(hold)
	}
}

// dismiss ends every call that waits on a bid.
func (c *campaigns) dismiss(wanted *bid, err error) {
	for len(wanted.waiters) > 0 {
		w := wanted.waiters[0]
		w.err = err
		c.remove(w)
		signal(w.wake)
	}
}

// announce has the node told whether the bid for a name stands.
func (c *campaigns) announce(name string) {
	if c.session != nil {
		c.session.queue(change{name: name})
	}
}

// standing is the bid that the node should have for a name. Work that runs on past its grant keeps
// this client from starting more, so it must not win meanwhile.
func (c *campaigns) standing(name string) *bid {
	wanted, last := c.bids[name], c.taken[name]
	if wanted != nil && wanted.shards == 0 && last != nil && last.isOverdue {
		return nil
	}
	return wanted
}

// bidFor finds the bid that a grant answers, if there is one.
func (c *campaigns) bidFor(granted *pb.Hold) (*bid, Shard) {
	if granted.Shards == 0 {
		if wanted := c.bids[granted.Election]; wanted != nil && wanted.shards == 0 {
			return wanted, Shard{}
		}
	} else if wanted, index := c.groupOf(granted.Election); wanted != nil && index < granted.Shards {
		return wanted, Shard{Index: int(index), Count: int(granted.Shards)}
	}
	return nil, Shard{}
}

func (c *campaigns) groupOf(name string) (*bid, uint32) {
	slash := strings.LastIndexByte(name, '/')
	if slash < 0 {
		return nil, 0
	}
	wanted := c.bids[name[:slash]]
	index, err := strconv.ParseUint(name[slash+1:], 10, 32)
	if wanted == nil || err != nil || uint32(index) >= wanted.shards || strconv.FormatUint(index, 10) != name[slash+1:] {
		return nil, 0
	}
	return wanted, uint32(index)
}

// offer gives the present hold of a name to the waiter whose turn it is. While earlier work on that
// name is still running, the hold waits.
func (c *campaigns) offer(name string) {
	if c.session == nil {
		return
	}
	hold := c.session.holds[name]
	switch {
	case hold == nil || hold.isTaken:
	case len(hold.bid.waiters) == 0 || c.taken[name] != nil && hold.isAsked:
		c.release(hold)
	case c.taken[name] == nil:
		next := hold.bid.waiters[0]
		hold.bid.waiters = append(hold.bid.waiters[1:], next)
		hold.isTaken, c.taken[name] = true, hold
		hold.session.taken++
		c.working++
		next.won = append(next.won, hold)
		signal(next.wake)
	}
}
