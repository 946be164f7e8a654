package electd

import (
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	pb "electd/electionpb"
)

// withLifeline starts work under a lifeline, and returns the node's end of that.
func withLifeline(t *testing.T, f *fake) (*stream, *turn, *net.UnixConn) {
	offer := &pb.Lifeline{Socket: fmt.Sprint("electd-test-", os.Getpid(), t.Name()), Token: []byte("secret")}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: "@" + offer.Socket})
	same(t, err, nil)
	defer listener.Close()
	f.lead(background, "a")
	s := receive(t, f.streams)
	s.await("bid a")
	s.send(&answer{Lifeline: offer, Granted: holds("a", 1)})
	work := receive(t, f.turns)

	listener.SetDeadline(time.Now().Add(testLimit))
	socket, err := listener.AcceptUnix()
	same(t, err, nil)
	t.Cleanup(func() { socket.Close() })
	token, err := readNow(t, socket)
	same(t, err, nil)
	equal(t, token, "secret")
	return s, work, socket
}

// readNow gives EAGAIN if the socket is open and empty.
func readNow(t *testing.T, socket *net.UnixConn) (text string, err error) {
	raw, err := socket.SyscallConn()
	same(t, err, nil)
	raw.Control(func(descriptor uintptr) {
		var count int
		buffer := make([]byte, 64)
		if count, err = syscall.Read(int(descriptor), buffer); err == nil {
			text = string(buffer[:count])
		}
	})
	return text, err
}

func closesOnlyAfter(t *testing.T, work *turn, socket *net.UnixConn) {
	runtime.GC()
	runtime.GC()
	_, err := readNow(t, socket)
	same(t, err, syscall.EAGAIN)
	work.result <- nil
	socket.SetDeadline(time.Now().Add(testLimit))
	_, err = socket.Read(make([]byte, 1))
	same(t, err, io.EOF)
}

func TestTheLifelineOutlivesItsStreamAndItsGrant(t *testing.T) {
	f := newFake(t, WithLifeline())
	s, work, socket := withLifeline(t, f)
	close(s.broken)
	receive(t, f.streams)
	f.pass(grant)
	equal(t, Valid(work.ctx), false)
	closesOnlyAfter(t, work, socket)
}

func TestTheLifelineOutlivesClose(t *testing.T) {
	f := newFake(t, WithLifeline())
	_, work, socket := withLifeline(t, f)
	fails(t, f.client.Close(), codes.DeadlineExceeded, "has not returned")
	closesOnlyAfter(t, work, socket)
}

func TestALifelineThatCannotBeAttachedStopsNoWork(t *testing.T) {
	f := newFake(t, WithLifeline())
	f.lead(background, "a")
	s := receive(t, f.streams)
	s.await("bid a")
	s.send(&answer{Lifeline: &pb.Lifeline{Socket: fmt.Sprint("electd-test-absent-", os.Getpid())}})
	s.win("a", 1).result <- nil
}
