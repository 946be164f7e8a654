// Package electd is the client of electd, a leader-election sidecar.
//
// To do work that must never run twice at once, use [Client.Lead], [Client.Lock] or [Client.Shards].
// To know who leads, use [Client.State], [Client.Watch] or [Client.WatchPrefix].
// Wherever an election is named, the empty name means the node's own.
package electd

import (
	"context"
	"log"
	"sync"
)

// Client talks to one node. It is safe for concurrent use, and one is enough for a process: all of
// its campaigns share one stream and one heartbeat.
type Client struct {
	route     *route
	campaigns *campaigns
	// life ends with Close.
	life    context.Context
	endLife context.CancelFunc

	mutex sync.Mutex
	// spare is a connection that no call is using, and whose last call succeeded.
	spare *connection
}

type settings struct {
	tls      *TLS
	lifeline bool
	logf     func(format string, values ...any)
}

// Option changes what Dial makes.
type Option func(*settings)

// WithLifeline lets the next application start within milliseconds of this process's death, and not
// a lease later. Use it only if no work outlives the process, as a child process or a job on
// another server would. It needs Linux and the node's network namespace, and elsewhere does nothing.
func WithLifeline() Option {
	return func(s *settings) { s.lifeline = true }
}

// WithTLS connects over TLS. A node takes no campaigns on such a listener.
func WithTLS(options TLS) Option {
	return func(s *settings) { s.tls = &options }
}

// WithLogger replaces log.Printf, which is told of trouble that a campaign rides out, such as a node
// that is down. Nil discards that.
func WithLogger(logf func(format string, values ...any)) Option {
	return func(s *settings) { s.logf = logf }
}

// Dial makes a client of the node at host:port or unix:PATH. It checks its arguments, but connects
// only on first use, and again when needed. It uses no proxy.
func Dial(endpoint string, options ...Option) (*Client, error) {
	chosen := settings{logf: log.Printf}
	for _, option := range options {
		option(&chosen)
	}
	route, err := newRoute(endpoint, chosen.tls)
	if err != nil {
		return nil, err
	}
	client := &Client{route: route, campaigns: newCampaigns(route, chosen)}
	client.life, client.endLife = context.WithCancel(context.Background())
	return client, nil
}

// Close ends every call with ErrClosed, cancels all work, and resigns as that returns. Call it before
// the process exits, or the next applications may have to wait for a lease.
//
// It waits three seconds at most, and fails if work is still running then. That work is not
// resigned: its grant runs out, and its lifeline stays open until it returns.
func (c *Client) Close() error {
	c.endLife()
	c.mutex.Lock()
	spare := c.spare
	c.spare = nil
	c.mutex.Unlock()
	if spare != nil {
		spare.close()
	}
	return c.campaigns.close()
}

// untilClosed derives a context that Close ends too.
func (c *Client) untilClosed(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		select {
		case <-c.life.Done():
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// ended tells why a call must not go on, or nil.
func (c *Client) ended(ctx context.Context) error {
	if c.life.Err() != nil {
		return ErrClosed
	}
	return ctx.Err()
}
