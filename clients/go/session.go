package electd

import (
	"context"
	"net"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "electd/electionpb"
)

const (
	retry = 100 * time.Millisecond
	// So many changes in a request, and so many requests under way, keep no heartbeat waiting long.
	changesPerRequest = 512
	window            = 4
)

var errNoCampaignMany = tooOld("for this library's campaigns, which need CampaignMany")

// change is a hold that has stopped or, without an epoch, a name whose bid has changed.
type change struct {
	name    string
	stopped int64
	// isWithdrawal is sent even if there is a new bid by then, which may be for a group in place of an election.
	isWithdrawal bool
}

// session is one call of CampaignMany, on a connection of its own.
type session struct {
	cancel     context.CancelFunc
	heartbeats heartbeats
	// holds has those that are being extended, and term is what they share.
	holds map[string]*hold
	term  term

	unsent []change
	// refused has the bids to repeat when the next heartbeat is due.
	refused []change
	// lastChange is the last request that was more than a heartbeat.
	lastChange uint64
	wake       chan struct{}

	lifeline net.Conn
	// taken counts its holds whose work may be running.
	taken    int
	hasEnded bool
}

func (s *session) queue(next change) {
	if !s.hasEnded {
		s.unsent = append(s.unsent, next)
		signal(s.wake)
	}
}

// isSettled waits for an answer, since a grant may cross the last withdrawal.
func (s *session) isSettled() bool {
	return len(s.unsent) == 0 && s.heartbeats.answered >= s.lastChange
}

// reconnect runs one session after another, for as long as anything is wanted.
func (c *campaigns) reconnect() {
	defer c.reconnecting.Done()
	for isWanted := true; isWanted; {
		err := c.runSession()
		if status.Code(err) == codes.Unimplemented {
			err = errNoCampaignMany
		}
		c.lock()
		if isFinal(err) {
			for _, wanted := range c.bids {
				c.dismiss(wanted, err)
			}
		} else if len(c.bids) > 0 {
			c.noteTrouble(err)
		}
		c.unlock()
		sleep(c.life, retry)
		c.lock()
		isWanted = len(c.bids) > 0
		c.isReconnecting = isWanted
		c.unlock()
	}
}

func (c *campaigns) runSession() error {
	node, err := c.route.connect()
	if err != nil {
		return err
	}
	defer node.close()
	ctx, cancel := context.WithCancel(c.life)
	defer cancel()
	timeout := time.AfterFunc(patience, cancel)
	stream, err := node.CampaignMany(ctx)
	timeout.Stop()
	if err != nil {
		return node.explain(ctx, err)
	}

	s, sending := c.begin(cancel), make(chan struct{})
	go func() {
		defer close(sending)
		c.send(ctx, s, stream)
	}()
	answer, err := stream.Recv()
	if err == nil && c.settings.lifeline {
		c.attachLifeline(s, answer.Lifeline)
	}
	for ; err == nil; answer, err = stream.Recv() {
		c.take(s, answer)
	}
	err = node.explain(ctx, err)
	c.end(s)
	cancel()
	<-sending
	return err
}

func (c *campaigns) begin(cancel context.CancelFunc) *session {
	c.lock()
	defer c.unlock()
	c.session = &session{
		cancel:     cancel,
		heartbeats: heartbeats{interval: retry},
		holds:      map[string]*hold{},
		wake:       make(chan struct{}, 1),
	}
	for name, wanted := range c.bids {
		wanted.firstSent = 0
		c.announce(name)
	}
	c.schedule(never)
	return c.session
}

// end has the work wind up, since no other call can extend its grants.
func (c *campaigns) end(s *session) {
	c.lock()
	defer c.unlock()
	c.session, s.hasEnded = nil, true
	for _, h := range s.holds {
		c.detach(h)
	}
	s.dropLifeline()
}

// send may block on a node that does not read, so no deadline depends on it.
func (c *campaigns) send(ctx context.Context, s *session, stream pb.ElectionService_CampaignManyClient) {
	timer := time.NewTimer(retry)
	defer timer.Stop()
	for ctx.Err() == nil {
		request, wait := c.nextRequest(s)
		if request != nil {
			if stream.Send(request) != nil {
				return // Recv says why.
			}
			continue
		}
		timer.Reset(wait) // A stale tick costs only one more round.
		select {
		case <-timer.C:
		case <-s.wake:
		case <-ctx.Done():
		}
	}
}

// nextRequest returns a request to send now, or else how long it is until the next heartbeat.
func (c *campaigns) nextRequest(s *session) (*pb.CampaignManyRequest, time.Duration) {
	c.lock()
	defer c.unlock()
	wait := s.heartbeats.nextDue() - c.now
	switch {
	case s.hasEnded:
		return nil, retry
	case wait <= 0:
		s.unsent, s.refused = append(s.unsent, s.refused...), nil
	case len(s.unsent) == 0 || s.heartbeats.unanswered() >= window:
		return nil, wait
	}
	request := &pb.CampaignManyRequest{Sequence: s.heartbeats.next(c.now)}
	for count := 0; count < changesPerRequest && len(s.unsent) > 0; count++ {
		next := s.unsent[0]
		s.unsent, s.lastChange = s.unsent[1:], request.Sequence
		if next.stopped != 0 {
			request.Stopped = append(request.Stopped, &pb.Hold{Election: next.name, Epoch: next.stopped})
			continue
		}
		wanted := c.standing(next.name)
		if wanted == nil || next.isWithdrawal {
			request.Withdrawn = append(request.Withdrawn, next.name)
			continue
		}
		if wanted.firstSent == 0 {
			wanted.firstSent = request.Sequence
		}
		request.Bids = append(request.Bids, &pb.Bid{Election: next.name, Shards: wanted.shards})
	}
	return request, 0
}
