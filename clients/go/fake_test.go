package electd

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "electd/electionpb"
)

const (
	// Only a test that fails waits this long.
	testLimit = 20 * time.Second
	// What the fake node grants. Work is asked to stop after seven beats, and cancelled after nine.
	beat  = 10 * time.Millisecond
	grant = 10 * beat
)

var background = context.Background()

func receive[Value any](t *testing.T, from <-chan Value) Value {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(testLimit):
		t.Fatal("nothing came")
		panic("unreachable")
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(time.Millisecond) {
		if time.Since(began) > testLimit {
			t.Fatal("never: ", what)
		}
	}
}

func equal[Value comparable](t *testing.T, got, want Value) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func same(t *testing.T, got, want error) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func fails(t *testing.T, err error, code codes.Code, words string) {
	t.Helper()
	if status.Code(err) != code || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want %v with %q", err, code, words)
	}
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}

func start(call func() error) <-chan error {
	ended := make(chan error, 1)
	go func() { ended <- call() }()
	return ended
}

// fake is a node that says only what a test tells it to, and a client whose clock moves only when told.
type fake struct {
	pb.UnimplementedElectionServiceServer
	t      *testing.T
	client *Client
	clock  atomic.Int64
	// isOld makes it a node from before named elections.
	isOld       atomic.Bool
	changes     atomic.Int64
	connections atomic.Int64
	streams     chan *stream
	watches     chan grpc.ServerStream
	turns       chan *turn
}

type countingListener struct {
	net.Listener
	count *atomic.Int64
}

func (l countingListener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	l.count.Add(1)
	return socket, err
}

// newFake also fails the test if the library leaves a goroutine behind.
func newFake(t *testing.T, options ...Option) *fake {
	f := &fake{
		t:       t,
		streams: make(chan *stream, 16),
		watches: make(chan grpc.ServerStream, 16),
		turns:   make(chan *turn, 2000),
	}
	directory, err := os.MkdirTemp("", "electd") // A test's own may be too long for a socket.
	same(t, err, nil)
	path := filepath.Join(directory, "socket")
	listener, err := net.Listen("unix", path)
	same(t, err, nil)
	before := runtime.NumGoroutine()
	server := grpc.NewServer()
	pb.RegisterElectionServiceServer(server, f)
	go server.Serve(countingListener{listener, &f.connections})

	f.client, err = Dial("unix:"+path, append(options, WithLogger(nil))...)
	same(t, err, nil)
	f.clock.Store(int64(time.Hour))
	f.client.campaigns.clock = func() time.Duration { return time.Duration(f.clock.Load()) }
	t.Cleanup(func() {
		server.Stop()
		f.client.Close()
		os.RemoveAll(directory)
		if !t.Failed() {
			eventually(t, "every goroutine has ended", func() bool { return runtime.NumGoroutine() <= before })
		}
	})
	return f
}

// pass moves the clock and wakes nothing, as a freeze does.
func (f *fake) pass(duration time.Duration) { f.clock.Add(int64(duration)) }

func (f *fake) inspect(read func(*campaigns) bool) bool {
	f.client.campaigns.lock()
	defer f.client.campaigns.unlock()
	return read(f.client.campaigns)
}

func (f *fake) awaitWaiters(name string, count int) {
	f.t.Helper()
	eventually(f.t, "all are waiting", func() bool {
		return f.inspect(func(c *campaigns) bool { return c.bids[name] != nil && len(c.bids[name].waiters) == count })
	})
}

// turn is one call of the work, which returns what the test sends.
type turn struct {
	ctx    context.Context
	epoch  int64
	result chan error
}

func (f *fake) work(ctx context.Context, epoch int64) error {
	current := &turn{ctx, epoch, make(chan error, 1)}
	f.turns <- current
	return <-current.result
}

func (f *fake) lead(ctx context.Context, name string) <-chan error {
	return start(func() error { return f.client.Lead(ctx, name, f.work) })
}

// leading brings a call of Lead as far as its work on "a", in epoch 1.
func (f *fake) leading(ctx context.Context) (<-chan error, *stream, *turn) {
	f.t.Helper()
	ended := f.lead(ctx, "a")
	s := receive(f.t, f.streams)
	s.await("bid a")
	return ended, s, s.win("a", 1)
}

func (f *fake) state(name string) *pb.State {
	if f.isOld.Load() {
		name = ""
	} else if name == "" {
		name = "own"
	}
	return &pb.State{Election: name, Epoch: 7, Leader: &pb.Node{Name: "web-0"}}
}

func (f *fake) CurrentVote(_ context.Context, request *pb.CurrentVoteRequest) (*pb.CurrentVoteResponse, error) {
	return &pb.CurrentVoteResponse{State: f.state(request.Election)}, nil
}

func (f *fake) ForceReelection(_ context.Context, request *pb.ForceReelectionRequest) (*pb.ForceReelectionResponse, error) {
	f.changes.Add(1)
	return &pb.ForceReelectionResponse{State: f.state(request.Election)}, nil
}

func (f *fake) ReportProgress(_ context.Context, request *pb.ReportProgressRequest) (*pb.ReportProgressResponse, error) {
	f.changes.Add(1)
	return &pb.ReportProgressResponse{Election: f.state(request.Election).Election}, nil
}

func (f *fake) watch(call grpc.ServerStream) error {
	f.watches <- call
	<-call.Context().Done()
	return nil
}

func (f *fake) WatchState(_ *pb.WatchStateRequest, call pb.ElectionService_WatchStateServer) error {
	return f.watch(call)
}

func (f *fake) WatchElections(_ *pb.WatchElectionsRequest, call pb.ElectionService_WatchElectionsServer) error {
	return f.watch(call)
}
