package electd

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	pb "electd/electionpb"
)

var errWork = errors.New("the work failed")

func TestLeadReturnsWhenTheWorkEndsByItself(t *testing.T) {
	for _, result := range []error{nil, errWork} {
		t.Run(fmt.Sprint(result), func(t *testing.T) {
			ended, s, work := newFake(t).leading(background)
			work.result <- result
			same(t, receive(t, ended), result)
			s.await("withdrawn a", "stopped a 1")
			equal(t, Valid(work.ctx), false)
		})
	}
}

func TestLeadCampaignsAgainAfterAHandoverUnlessTheWorkFails(t *testing.T) {
	ended, s, work := newFake(t).leading(background)
	s.send(&answer{StopRequested: holds("a", 1)})
	receive(t, StopRequested(work.ctx))
	work.result <- nil
	s.await("stopped a 1")
	work = s.win("a", 2)
	s.send(&answer{StopRequested: holds("a", 2)})
	receive(t, StopRequested(work.ctx))
	work.result <- errWork
	same(t, receive(t, ended), errWork)
}

func TestCancellingResignsOnlyAfterTheWorkHasReturned(t *testing.T) {
	ctx, cancel := context.WithCancel(background)
	ended, s, work := newFake(t).leading(ctx)
	cancel()
	equal(t, isClosed(StopRequested(work.ctx)), true)
	s.settle()
	equal(t, len(ended), 0)
	work.result <- nil
	same(t, receive(t, ended), context.Canceled)
	s.await("withdrawn a", "stopped a 1")
}

func TestGoroutinesTakeTurnsUnderEitherNameOfTheOwnElection(t *testing.T) {
	f := newFake(t)
	winners := make(chan int)
	for index, name := range []string{"own", "", "own"} {
		go func(index int, name string) {
			f.client.Lead(background, name, func(ctx context.Context, _ int64) error {
				winners <- index
				<-StopRequested(ctx)
				return nil
			})
		}(index, name)
		f.awaitWaiters("own", index+1)
	}
	s := receive(t, f.streams)
	s.await("bid own")
	for epoch := int64(1); epoch <= 7; epoch++ {
		s.send(&answer{Granted: holds("own", epoch)})
		equal(t, receive(t, winners), int(epoch-1)%3)
		s.send(&answer{StopRequested: holds("own", epoch)})
		s.await(fmt.Sprint("stopped own ", epoch))
	}
}

func TestALockThatTimesOutWithdrawsAndGivesBackALateGrant(t *testing.T) {
	f := newFake(t)
	f.lead(background, "other")
	s := receive(t, f.streams)
	s.await("bid other")
	// A lock whose time is up before it has joined makes no bid, and has none to withdraw.
	eventually(t, "a lock has bid", func() bool {
		err := f.client.Lock(background, "a", time.Millisecond, f.work)
		equal(t, errors.Is(err, ErrTimeout), true)
		return f.inspect(func(c *campaigns) bool { return len(c.session.unsent) > 0 || c.session.lastChange > 1 })
	})
	for s.next() != "withdrawn a" {
	}
	s.send(&answer{Granted: holds("a", 1)})
	for s.next() != "stopped a 1" {
	}
	equal(t, len(f.turns), 0)
}

func TestALockRunsOnceAndARepeatedAnswerDoesNotOpenTheNext(t *testing.T) {
	f := newFake(t)
	lock := func() error { return f.client.Lock(background, "a", time.Hour, f.work) }
	ended := start(lock)
	s := receive(t, f.streams)
	s.await("bid a")
	work := s.win("a", 1)
	s.send(&answer{StopRequested: holds("a", 1)})
	receive(t, StopRequested(work.ctx))
	work.result <- nil
	same(t, receive(t, ended), nil)
	s.await("withdrawn a", "stopped a 1")

	ended = start(lock)
	s.await("bid a")
	s.send(&answer{Sequence: 1, Granted: holds("a", 1)})
	s.await("stopped a 1")
	s.win("a", 2).result <- errWork
	same(t, receive(t, ended), errWork)
}

func TestARefusalEndsOnlyItsOwnBidAndOnlyIfFinal(t *testing.T) {
	f := newFake(t)
	_, s, work := f.leading(background)
	ended := f.lead(background, "b")
	s.await("bid b")
	s.send(&answer{Refused: []*pb.Refusal{{Election: "b", Code: int32(codes.AlreadyExists)}}})
	s.settle()
	f.pass(beat)
	s.await("bid b")
	s.send(&answer{Refused: []*pb.Refusal{{Election: "b", Code: int32(codes.PermissionDenied), Reason: "not yours"}}})
	fails(t, receive(t, ended), codes.PermissionDenied, "b: not yours")
	equal(t, Valid(work.ctx), true)
	work.result <- nil
}

func TestCloseCancelsWaitsAndResigns(t *testing.T) {
	f := newFake(t)
	ended, s, work := f.leading(background)
	closed := start(f.client.Close)
	receive(t, work.ctx.Done())
	s.await("withdrawn a")
	s.settle()
	work.result <- nil
	same(t, receive(t, ended), ErrClosed)
	s.await("stopped a 1")
	s.send(&answer{})
	same(t, receive(t, closed), nil)
	same(t, f.client.Lead(background, "a", f.work), ErrClosed)
	_, err := f.client.State(background, "a")
	same(t, err, ErrClosed)
}

func TestShardsWorkOnlyOnTheirGroupAndEndTogether(t *testing.T) {
	f := newFake(t)
	work := func(ctx context.Context, shard Shard, epoch int64) error {
		if Election(ctx) != fmt.Sprint("g/", shard.Index) || shard.Count != 3 {
			t.Error("wrong shard: ", shard)
		}
		return f.work(ctx, epoch)
	}
	ended := start(func() error { return f.client.Shards(background, "g", 4, work) })
	s := receive(t, f.streams)
	s.await("bid g")
	fails(t, f.client.Shards(background, "g", 4, work), codes.AlreadyExists, "already in the group")
	var granted []*pb.Hold
	for _, name := range []string{"g/0", "g/2", "g/3", "g/01", "h/1"} {
		granted = append(granted, &pb.Hold{Election: name, Epoch: 1, Shards: 3})
	}
	s.send(&answer{Granted: granted})
	s.await("stopped g/3 1", "stopped g/01 1", "stopped h/1 1")
	one, other := receive(t, f.turns), receive(t, f.turns)
	one.result <- errWork
	receive(t, other.ctx.Done())
	s.await("withdrawn g", "stopped "+Election(one.ctx)+" 1")
	equal(t, len(ended), 0)
	other.result <- nil
	same(t, receive(t, ended), errWork)
}

func TestAThousandNamesShareOneStreamAndOneDeadline(t *testing.T) {
	f := newFake(t)
	const count = 1000
	var granted []*pb.Hold
	for index := 0; index < count; index++ {
		granted = append(granted, holds(fmt.Sprint("n/", index), 1)...)
		f.lead(background, granted[index].Election)
	}
	s := receive(t, f.streams)
	for range granted {
		s.next()
		s.send(&answer{})
	}
	s.send(&answer{Granted: granted})
	var works []*turn
	for range granted {
		works = append(works, receive(t, f.turns))
	}
	equal(t, f.connections.Load(), 1)
	equal(t, f.inspect(func(c *campaigns) bool { return len(c.ending) == 0 }), true)
	f.pass(9 * beat)
	for _, work := range works {
		equal(t, Valid(work.ctx), false)
		work.result <- nil
	}
}
