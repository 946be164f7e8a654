package electd

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
)

func TestTheFirstLookAfterAFreezeShowsTheLoss(t *testing.T) {
	for name, isOver := range map[string]func(own, derived context.Context) bool{
		"Err":           func(own, _ context.Context) bool { return own.Err() == context.Canceled },
		"Done":          func(own, _ context.Context) bool { return isClosed(own.Done()) },
		"WithValue":     func(own, _ context.Context) bool { return context.WithValue(own, t, 1).Err() != nil },
		"Valid":         func(_, derived context.Context) bool { return !Valid(derived) && derived.Err() != nil },
		"StopRequested": func(_, derived context.Context) bool { return isClosed(StopRequested(derived)) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFake(t)
			_, _, work := f.leading(background)
			derived, cancel := context.WithCancel(work.ctx)
			defer cancel()
			equal(t, isOver(work.ctx, derived), false)
			f.pass(9 * beat)
			equal(t, isOver(work.ctx, derived), true)
			work.result <- nil
		})
	}
}

func TestSilenceAsksThenCancelsThenResigns(t *testing.T) {
	f := newFake(t)
	_, s, work := f.leading(background)
	asked, done := StopRequested(work.ctx), work.ctx.Done()
	f.pass(7 * beat)
	receive(t, asked)
	f.pass(2*beat - 1)
	same(t, work.ctx.Err(), nil)
	f.pass(1)
	receive(t, done)

	// Neither a new grant nor the work's refusal to return changes anything until the old grant ends.
	s.send(&answer{ValidFor: durationpb.New(time.Hour)})
	f.pass(beat - 1)
	s.settle()
	equal(t, Valid(work.ctx), false)
	f.pass(1)
	s.await("withdrawn a", "stopped a 1")

	work.result <- errors.New("cut short")
	s.await("stopped a 1", "bid a")
	s.send(&answer{Granted: holds("a", 1)})
	s.await("stopped a 1")
	s.win("a", 2).result <- nil
}

func TestAGrantCountsFromWhenItsRequestWasSent(t *testing.T) {
	f := newFake(t)
	_, s, work := f.leading(background)
	s.heartbeat()
	late := s.last()
	f.pass(5 * beat)
	s.send(&answer{Sequence: late})
	s.settle()
	f.pass(4*beat - 1)
	same(t, work.ctx.Err(), nil)
	f.pass(1)
	same(t, work.ctx.Err(), context.Canceled)
	work.result <- nil
}

func TestStaleRepeatedAndUnknownAnswersExtendNothing(t *testing.T) {
	f := newFake(t)
	_, s, work := f.leading(background)
	first := s.last()
	s.heartbeat()
	s.send(&answer{Sequence: first, Granted: holds("a", 1)})
	s.settle()
	for _, sequence := range []uint64{first, 1000, 1<<64 - 1} {
		s.send(&answer{Sequence: sequence, ValidFor: durationpb.New(time.Hour)})
	}
	s.settle()
	equal(t, len(f.turns), 0)
	f.pass(8 * beat)
	same(t, work.ctx.Err(), context.Canceled)
	work.result <- nil
}

func TestAGrantThatIsOverWhenItComesStartsNoWork(t *testing.T) {
	f := newFake(t)
	f.lead(background, "a")
	s := receive(t, f.streams)
	s.await("bid a")
	f.pass(9 * beat)
	s.send(&answer{Sequence: 1, Granted: holds("a", 1)})
	s.await("stopped a 1")
	s.send(&answer{Granted: holds("a", 2), Revoked: holds("a", 2)})
	s.await("stopped a 2")
	s.send(&answer{Sequence: 1000, Granted: holds("a", 3)})
	s.await("stopped a 3")
	equal(t, len(f.turns), 0)
}

func TestARevokedHoldKeepsItsOldDeadlineWhileOthersGoOn(t *testing.T) {
	f := newFake(t)
	_, s, revoked := f.leading(background)
	f.lead(background, "b")
	s.await("bid b")
	kept := s.win("b", 1)
	s.heartbeat()
	s.send(&answer{Revoked: holds("a", 1), ValidFor: durationpb.New(time.Hour)})
	receive(t, StopRequested(revoked.ctx))
	same(t, revoked.ctx.Err(), nil)
	f.pass(8 * beat)
	same(t, revoked.ctx.Err(), context.Canceled)
	equal(t, isClosed(StopRequested(kept.ctx)), false)
	revoked.result <- nil
	s.await("stopped a 1")
	kept.result <- nil
}

func TestADrainEndsTheWorkThoughItsGrantReachesFurther(t *testing.T) {
	f := newFake(t)
	_, s, work := f.leading(background)
	s.send(&answer{StopRequested: holds("a", 1), DrainTimeout: durationpb.New(2 * beat)})
	receive(t, StopRequested(work.ctx))
	f.pass(2*beat - 1)
	s.send(&answer{StopRequested: holds("a", 1), DrainTimeout: durationpb.New(2 * beat)})
	s.settle()
	same(t, work.ctx.Err(), nil)
	f.pass(1)
	same(t, work.ctx.Err(), context.Canceled)
	s.settle()
	work.result <- nil
	s.await("stopped a 1")
}

func TestANewEpochWaitsForTheWorkOfABrokenStream(t *testing.T) {
	f := newFake(t)
	_, s, work := f.leading(background)
	f.lead(background, "a")
	f.awaitWaiters("a", 2)
	close(s.broken)
	receive(t, StopRequested(work.ctx))
	s = receive(t, f.streams)
	equal(t, f.connections.Load(), 2)
	s.await("bid a")
	s.send(&answer{Granted: holds("a", 2)})
	s.settle()
	equal(t, f.inspect(func(c *campaigns) bool { return c.taken["a"].epoch == 1 }), true)
	work.result <- nil
	work = receive(t, f.turns)
	equal(t, work.epoch, 2)
	work.result <- nil
}

func TestASilentNodeIsLeftForANewConnection(t *testing.T) {
	f := newFake(t)
	f.lead(background, "a")
	receive(t, f.streams).await("bid a")
	f.pass(patience)
	receive(t, f.streams).await("bid a")
	equal(t, f.connections.Load(), 2)
}

func TestWorkThatDoesNotReturnResignsOnlyWhenItsGrantHasEnded(t *testing.T) {
	for name, leave := range map[string]func(){"panic": func() { panic("broken") }, "Goexit": runtime.Goexit} {
		t.Run(name, func(t *testing.T) {
			f := newFake(t)
			contexts, recovered := make(chan context.Context, 1), make(chan bool)
			go func() {
				defer func() { recovered <- recover() == "broken" }()
				f.client.Lead(background, "a", func(ctx context.Context, _ int64) error {
					contexts <- ctx
					leave()
					return nil
				})
			}()
			s := receive(t, f.streams)
			s.await("bid a")
			s.send(&answer{Granted: holds("a", 1)})
			equal(t, receive(t, recovered), name == "panic")
			same(t, receive(t, contexts).Err(), context.Canceled)
			s.await("withdrawn a")
			f.pass(grant - 1)
			s.settle()
			f.pass(1)
			s.await("stopped a 1")
		})
	}
}

func TestWorkWithinWorkEndsWithTheOuterHold(t *testing.T) {
	f := newFake(t)
	_, s, outer := f.leading(background)
	ended := f.lead(outer.ctx, "b")
	s.await("bid b")
	inner := s.win("b", 1)
	s.send(&answer{StopRequested: holds("a", 1), DrainTimeout: durationpb.New(beat)})
	s.settle()
	f.pass(beat)
	same(t, inner.ctx.Err(), context.Canceled)
	inner.result <- nil
	same(t, receive(t, ended), context.Canceled)
	outer.result <- nil
}
