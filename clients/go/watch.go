package electd

import (
	"context"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "electd/electionpb"
)

const (
	keepalive = 250 * time.Millisecond
	// Four keep-alives missed.
	silence    = time.Second
	watchRetry = 200 * time.Millisecond
)

// Watch calls report with the state of an election, and then with each change.
//
// When the node is gone, or has been silent for a second, report is called once with a zero State and
// the reason in unknown: do not rely on the last leader any more. Watch then tries new connections,
// so a load balancer can send it to another node.
//
// Watch returns when ctx ends, the client is closed, or the node refuses the question. It calls report
// on the calling goroutine, and notices nothing meanwhile, so report should not block.
func (c *Client) Watch(ctx context.Context, name string, report func(state State, unknown error)) error {
	if err := checkName("the election's name", name); err != nil {
		return err
	}
	if report == nil {
		return invalid("the function to report to is nil")
	}
	request := &pb.WatchStateRequest{Election: name, Keepalive: durationpb.New(keepalive)}
	var last *State
	isUnknown := false
	open := func(ctx context.Context, node *connection) (receiver[pb.WatchStateResponse], error) {
		return node.WatchState(ctx, request)
	}
	return follow(ctx, c, open, func(answer *pb.WatchStateResponse) error {
		state, err := c.stateFrom(name, answer.State)
		if err == nil && (last == nil || *last != state) {
			last, isUnknown = &state, false
			report(state, nil)
		}
		return err
	}, func(cause error) {
		if !isUnknown {
			last, isUnknown = nil, true
			report(State{}, cause)
		}
	})
}

// Leadership is who leads one election.
type Leadership struct {
	Leader Node
	Epoch  int64
}

// WatchPrefix calls report with every election whose name begins with prefix and that has a leader,
// and again after each change. The map is the watch's own, so that a change costs little however
// many there are: do not change it, and copy what you need after report has returned.
//
// It reports nil and unknown as Watch does, and also while the node has lost its voters. It returns as Watch does.
func (c *Client) WatchPrefix(ctx context.Context, prefix string, report func(leaders map[string]Leadership, unknown error)) error {
	if err := checkName("the prefix", prefix); err != nil {
		return err
	}
	if report == nil {
		return invalid("the function to report to is nil")
	}
	request := &pb.WatchElectionsRequest{Prefix: prefix, Keepalive: durationpb.New(keepalive)}
	open := func(ctx context.Context, node *connection) (receiver[pb.WatchElectionsResponse], error) {
		return node.WatchElections(ctx, request)
	}
	list := &listing{prefix: prefix, report: report, leaders: map[string]Leadership{}, started: time.Now()}
	err := follow(ctx, c, open, list.take, list.lose)
	if status.Code(err) == codes.Unimplemented {
		return tooOld("to watch a prefix")
	}
	return err
}

// listing adds up the answers of WatchElections.
type listing struct {
	prefix  string
	report  func(map[string]Leadership, error)
	leaders map[string]Leadership
	started time.Time
	// Which of the two was reported last. At first, neither.
	isKnown, isUnknown bool
}

func (l *listing) take(answer *pb.WatchElectionsResponse) error {
	if answer.Reset_ {
		l.leaders = map[string]Leadership{}
	}
	for _, change := range answer.Leaderships {
		switch {
		case !strings.HasPrefix(change.Election, l.prefix):
			return failure(codes.FailedPrecondition, "the node was asked about the prefix %q, but answered about %q", l.prefix, change.Election)
		case change.Leader == nil:
			delete(l.leaders, change.Election)
		default:
			l.leaders[change.Election] = Leadership{nodeFrom(change.Leader), change.Epoch}
		}
	}
	if answer.Complete || l.isKnown && !answer.Reset_ {
		if !l.isKnown || answer.Reset_ || len(answer.Leaderships) > 0 {
			l.isKnown, l.isUnknown = true, false
			l.report(l.leaders, nil)
		}
	} else if l.isKnown || time.Since(l.started) >= silence { // A first list may take a few answers.
		l.reportUnknown(failure(codes.Unavailable, "the node has no complete list from the voters"))
	}
	return nil
}

func (l *listing) lose(cause error) {
	l.leaders = map[string]Leadership{}
	l.reportUnknown(cause)
}

func (l *listing) reportUnknown(cause error) {
	if !l.isUnknown {
		l.isKnown, l.isUnknown = false, true
		l.report(nil, cause)
	}
}

type receiver[Answer any] interface {
	Recv() (*Answer, error)
}

// follow passes on the answers of one call after another, and between them why each ended.
func follow[Answer any](
	ctx context.Context,
	client *Client,
	open func(context.Context, *connection) (receiver[Answer], error),
	take func(*Answer) error,
	lose func(error),
) error {
	bounded, cancel := client.untilClosed(ctx)
	defer cancel()
	for client.ended(ctx) == nil {
		err := followOnce(bounded, client.route, open, take)
		if client.ended(ctx) != nil {
			break
		}
		// Another node may have room.
		if isFinal(err) && status.Code(err) != codes.ResourceExhausted {
			return err
		}
		lose(err)
		sleep(bounded, watchRetry)
	}
	return client.ended(ctx)
}

func followOnce[Answer any](
	ctx context.Context,
	route *route,
	open func(context.Context, *connection) (receiver[Answer], error),
	take func(*Answer) error,
) error {
	node, err := route.connect()
	if err != nil {
		return err
	}
	defer node.close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	timer := time.AfterFunc(patience, cancel) // The first answer may wait for the voters.
	defer timer.Stop()
	stream, err := open(ctx, node)
	for err == nil {
		var answer *Answer
		if answer, err = stream.Recv(); err == nil {
			timer.Stop()
			err = take(answer)
			timer.Reset(silence)
		}
	}
	return node.explain(ctx, err)
}
