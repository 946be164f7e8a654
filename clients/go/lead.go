package electd

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"
)

// Lead campaigns for an election, and calls work on the calling goroutine each time that it wins.
// The node must run on this machine. Lead rides out its restarts, and waits for it to start.
// Goroutines that want the same name take turns.
//
// When work returns, Lead resigns. What follows depends on what had happened by then:
//
//   - The hold was lost, which cancelled the work's context: Lead campaigns again, whatever work returned.
//   - Work was asked to wind up, and returned nil: Lead campaigns again.
//   - Otherwise the work has ended by itself: Lead returns what it returned, nil or not.
//
// Lead also returns when ctx ends, the client is closed, or the node refuses the bid for good;
// but never while work is running. For work that must not be started again, use Lock.
func (c *Client) Lead(ctx context.Context, name string, work Work) error {
	if work == nil {
		return invalid("the work is nil")
	}
	waiter, err := c.join(ctx, name, 0)
	if err != nil {
		return err
	}
	defer c.campaigns.leave(waiter)
	for {
		hold, err := c.campaigns.await(ctx, waiter)
		if err != nil {
			return err
		}
		result := c.campaigns.run(ctx, hold, work)
		if err := c.ended(ctx); err != nil && (result == nil || result.wasCancelled) {
			c.campaigns.finish(hold, waiter)
			return err
		}
		if result != nil && !result.wasCancelled && (!result.wasAsked || result.err != nil) {
			c.campaigns.finish(hold, waiter)
			return result.err
		}
		c.campaigns.finish(hold, nil)
	}
}

// Lock waits up to timeout to win an election, calls work once on the calling goroutine, resigns,
// and returns what work returned. So work that is cut short should say so, as by returning ctx.Err().
//
// The timeout bounds only the wait, and ends it with ErrTimeout. It must allow for an election, also
// if the name is free. In all else, Lock is as Lead.
func (c *Client) Lock(ctx context.Context, name string, timeout time.Duration, work Work) error {
	if work == nil {
		return invalid("the work is nil")
	}
	if timeout <= 0 {
		return invalid("the timeout must be above zero, not %v", timeout)
	}
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	waiter, err := c.join(waiting, name, 0)
	if err == nil {
		defer c.campaigns.leave(waiter)
	}
	for err == nil {
		var hold *hold
		if hold, err = c.campaigns.await(waiting, waiter); err != nil {
			break
		}
		if result := c.campaigns.run(ctx, hold, work); result != nil {
			c.campaigns.finish(hold, waiter)
			return result.err
		}
		c.campaigns.finish(hold, nil)
	}
	if err != context.DeadlineExceeded || ctx.Err() != nil {
		return err
	}
	if trouble := c.campaigns.lastTrouble(); trouble != nil {
		return fmt.Errorf("%w: %q, after %v (%v)", ErrTimeout, name, timeout, trouble)
	}
	return fmt.Errorf("%w: %q, after %v", ErrTimeout, name, timeout)
}

// Shard is one of a group's shards.
type Shard struct {
	// Index is from 0, and below Count.
	Index int
	// Count is the one in use, which is the smallest that any member asks for.
	Count int
}

// Work on a shard that ends by itself is started again no sooner than this after its last start.
const shardPause = 500 * time.Millisecond

// Shards takes a fair share of the elections group/0 to group/(count-1), and calls work in a goroutine
// for each that it holds. All that is said of [Work] applies. A shard whose work returns nil is
// resigned, and comes back under a new epoch unless it is moving to another member.
//
// Shards returns when ctx ends, the client is closed, the node refuses the group, or work returns an
// error before its context is cancelled. It first cancels the work on every shard, and waits for it.
// A client can be in a group once at a time.
func (c *Client) Shards(ctx context.Context, group string, count int, work func(ctx context.Context, shard Shard, epoch int64) error) error {
	if work == nil {
		return invalid("the work is nil")
	}
	if count < 1 || count > math.MaxInt32 {
		return invalid("a group cannot have %d shards", count)
	}
	waiter, err := c.join(ctx, group, uint32(count))
	if err != nil {
		return err
	}
	all, cancel := context.WithCancel(ctx)
	defer cancel()
	failed := make(chan error, 1)
	var workers sync.WaitGroup
	serve := func(hold *hold) {
		defer workers.Done()
		c.campaigns.run(all, hold, func(ctx context.Context, epoch int64) error {
			started := time.Now()
			if err := work(ctx, hold.shard, epoch); err != nil && ctx.Err() == nil {
				select {
				case failed <- err:
				default:
				}
				cancel()
			}
			sleep(workOf(ctx).windUp, shardPause-time.Since(started))
			return nil
		})
		if all.Err() != nil {
			c.campaigns.finish(hold, waiter) // Or the shard would come straight back.
		} else {
			c.campaigns.finish(hold, nil)
		}
	}
	for err == nil {
		var hold *hold
		if hold, err = c.campaigns.await(all, waiter); err == nil {
			workers.Add(1)
			go serve(hold)
		}
	}
	c.campaigns.leave(waiter)
	cancel()
	workers.Wait()
	select {
	case err = <-failed:
	default:
	}
	return err
}

// join bids under the full name, so that both ways to name the node's own election share one queue.
func (c *Client) join(ctx context.Context, name string, shards uint32) (*waiter, error) {
	if err := checkName("the election's name", name); err != nil {
		return nil, err
	}
	for name == "" {
		own, err := c.State(ctx, "")
		switch {
		case c.ended(ctx) != nil:
			return nil, c.ended(ctx)
		case isFinal(err):
			return nil, err
		case err != nil:
			c.campaigns.lock()
			c.campaigns.noteTrouble(err)
			c.campaigns.unlock()
			sleep(ctx, retry)
		case own.Election == "":
			return nil, errNoCampaignMany
		default:
			name = own.Election
		}
	}
	if err := c.ended(ctx); err != nil {
		return nil, err
	}
	return c.campaigns.join(name, shards)
}
