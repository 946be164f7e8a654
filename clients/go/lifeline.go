package electd

import (
	"net"
	"runtime"
	"time"

	pb "electd/electionpb"
)

// attachLifeline runs before any work of the session starts. Failing costs only speed.
func (c *campaigns) attachLifeline(s *session, offer *pb.Lifeline) {
	if runtime.GOOS != "linux" || offer.GetSocket() == "" {
		return
	}
	dialer := net.Dialer{Timeout: retry}
	socket, err := dialer.Dial("unix", "@"+offer.Socket)
	if err == nil {
		// Kept also if the write fails: had the token arrived, a close would resign work that is yet to start.
		c.lock()
		s.lifeline = socket
		c.unlock()
		_ = socket.SetWriteDeadline(time.Now().Add(retry))
		_, err = socket.Write(offer.Token)
	}
	if err != nil {
		c.logf("electd: no lifeline, so a crash will cost a lease: %s", printable(err.Error()))
	}
}

// dropLifeline closes it once no work of the session runs or can start. Until then each hold refers
// to the session, which keeps the socket from its finalizer.
func (s *session) dropLifeline() {
	if s.lifeline != nil && s.hasEnded && s.taken == 0 {
		_ = s.lifeline.Close()
		s.lifeline = nil
	}
}
