package electd

import (
	"fmt"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "electd/electionpb"
)

type answer = pb.CampaignManyResponse

// stream is the fake node's side of one CampaignMany.
type stream struct {
	fake   *fake
	call   pb.ElectionService_CampaignManyServer
	broken chan struct{}

	mutex    sync.Mutex
	sequence uint64
	// heard has what the requests said, such as "stopped a 1", that await has not yet passed.
	heard []string
}

func (f *fake) CampaignMany(call pb.ElectionService_CampaignManyServer) error {
	if f.isOld.Load() {
		return status.Error(codes.Unimplemented, "")
	}
	s := &stream{fake: f, call: call, broken: make(chan struct{})}
	go s.read()
	f.streams <- s
	select {
	case <-s.broken:
	case <-call.Context().Done():
	}
	return status.Error(codes.Unavailable, "shutting down")
}

func (s *stream) read() {
	for request, err := s.call.Recv(); err == nil; request, err = s.call.Recv() {
		s.mutex.Lock()
		s.sequence = request.Sequence
		for _, name := range request.Withdrawn {
			s.heard = append(s.heard, "withdrawn "+name)
		}
		for _, hold := range request.Stopped {
			s.heard = append(s.heard, fmt.Sprint("stopped ", hold.Election, " ", hold.Epoch))
		}
		for _, bid := range request.Bids {
			s.heard = append(s.heard, "bid "+bid.Election)
		}
		s.mutex.Unlock()
	}
}

func (s *stream) last() uint64 {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.sequence
}

// await waits for these to be the next things that the client says.
func (s *stream) await(wanted ...string) {
	s.fake.t.Helper()
	for _, want := range wanted {
		equal(s.fake.t, s.next(), want)
	}
}

func (s *stream) next() (heard string) {
	s.fake.t.Helper()
	eventually(s.fake.t, "a request with a change", func() bool {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		if len(s.heard) > 0 {
			heard, s.heard = s.heard[0], s.heard[1:]
		}
		return heard != ""
	})
	return heard
}

// send answers the last request with a full grant, unless the answer says otherwise.
func (s *stream) send(message *answer) {
	s.fake.t.Helper()
	if message.Sequence == 0 {
		message.Sequence = s.last()
	}
	if message.ValidFor == nil {
		message.ValidFor = durationpb.New(grant)
	}
	message.HeartbeatInterval = durationpb.New(beat)
	same(s.fake.t, s.call.Send(message), nil)
}

// settle returns once the client has taken every answer so far, and fails if it has said anything
// new. It grants a name that nobody wants, in an answer that extends nothing.
func (s *stream) settle() {
	s.fake.t.Helper()
	s.send(&answer{ValidFor: durationpb.New(0), Granted: holds("stray", 1)})
	s.await("withdrawn stray", "stopped stray 1")
	s.send(&answer{ValidFor: durationpb.New(0)}) // Or unanswered requests would hold up the next change.
}

// heartbeat lets a beat pass, and waits for the request that follows.
func (s *stream) heartbeat() {
	s.fake.t.Helper()
	last := s.last()
	s.fake.pass(beat)
	eventually(s.fake.t, "a heartbeat", func() bool { return s.last() > last })
}

func (s *stream) win(name string, epoch int64) *turn {
	s.fake.t.Helper()
	s.send(&answer{Granted: holds(name, epoch)})
	current := receive(s.fake.t, s.fake.turns)
	equal(s.fake.t, Election(current.ctx), name)
	equal(s.fake.t, current.epoch, epoch)
	return current
}

func holds(name string, epoch int64) []*pb.Hold {
	return []*pb.Hold{{Election: name, Epoch: epoch}}
}
