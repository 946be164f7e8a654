package electd

import (
	"context"
	"crypto/tls"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "electd/electionpb"
)

// patience is how long a connect, or a call that needs no other node, may take.
const patience = 3 * time.Second

// route is the way to a node.
type route struct {
	endpoint, network, address string
	tls                        *TLS
}

func newRoute(endpoint string, security *TLS) (*route, error) {
	address := strings.TrimPrefix(endpoint, "http://")
	if security != nil {
		if _, err := security.load(); err != nil {
			return nil, invalid("%v", err)
		}
		address = strings.TrimPrefix(endpoint, "https://")
	} else if strings.HasPrefix(endpoint, "https://") {
		return nil, invalid("an https:// endpoint needs a CA to trust; give WithTLS")
	}
	if strings.HasPrefix(address, "unix:") {
		if path := strings.TrimPrefix(address[len("unix:"):], "//"); path != "" {
			return &route{endpoint, "unix", path, security}, nil
		}
	}
	address = strings.TrimSuffix(address, "/")
	host, port, _ := net.SplitHostPort(address)
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 || host == "" || strings.ContainsAny(host, "/@ \t\r\n") {
		return nil, invalid("%q is not host:port or unix:PATH", endpoint)
	}
	return &route{endpoint, "tcp", address, security}, nil
}

func (r *route) dial(ctx context.Context) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: patience}
	if r.tls == nil {
		return dialer.DialContext(ctx, r.network, r.address)
	}
	config, err := r.tls.load()
	if err != nil {
		return nil, err
	}
	return (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext(ctx, r.network, r.address)
}

func (r *route) unreachable(cause any) error {
	return failure(codes.Unavailable, "cannot reach electd at %s: %v", r.endpoint, cause)
}

// connection is one gRPC channel. After a failure it is replaced, not retried: a channel would stay
// with a frozen node, or sit out its backoff.
type connection struct {
	pb.ElectionServiceClient
	route   *route
	channel *grpc.ClientConn

	mutex     sync.Mutex
	dialError error
}

// connect does not wait for the node.
func (r *route) connect() (*connection, error) {
	c := &connection{route: r}
	authority := r.address
	if r.network == "unix" {
		authority = "localhost" // A path is not a valid authority.
	}
	// Dial and WithInsecure are what old and current gRPC have in common. TLS is the dialer's business.
	channel, err := grpc.Dial("passthrough:///electd", grpc.WithInsecure(), grpc.WithNoProxy(),
		grpc.WithAuthority(authority), grpc.WithContextDialer(c.dial))
	if err != nil {
		return nil, r.unreachable(err)
	}
	c.ElectionServiceClient, c.channel = pb.NewElectionServiceClient(channel), channel
	return c, nil
}

func (c *connection) dial(ctx context.Context, _ string) (net.Conn, error) {
	socket, err := c.route.dial(ctx)
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.dialError = err
	return socket, err
}

func (c *connection) close() {
	_ = c.channel.Close() // It fails only when repeated.
}

// explain turns gRPC's error into this package's. If ctx has ended, the node took too long.
func (c *connection) explain(ctx context.Context, err error) error {
	if own, isOwn := err.(*Error); isOwn {
		return own
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	answer := status.Convert(err)
	switch {
	case ctx.Err() != nil:
		return c.route.unreachable("it does not answer")
	case answer.Code() == codes.Unavailable && c.dialError != nil:
		return c.route.unreachable(c.dialError)
	case answer.Code() == codes.Unavailable || answer.Code() == codes.Unknown:
		return failure(codes.Unavailable, "the node at %s is unavailable: %s", c.route.endpoint, answer.Message())
	}
	return failure(answer.Code(), "%s", answer.Message())
}

// sleep returns false if ctx ends first.
func sleep(ctx context.Context, duration time.Duration) bool {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return false
	case <-timer.C:
		return true
	}
}

// signal wakes the reader of a channel with room for one, now or when it next waits.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// withPatience sets no deadline, which gRPC would pass on: the node might then end the call first,
// and its slowness would pass for an answer.
func withPatience(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(patience, cancel)
	return ctx, func() {
		timer.Stop()
		cancel()
	}
}
