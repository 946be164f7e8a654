package electd

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	pb "electd/electionpb"
)

func TestDialNamesWhatIsWrong(t *testing.T) {
	for _, endpoint := range []string{"", "no port", "unix:", "localhost:", ":4041", "localhost:65536", "dns:///a:1"} {
		_, err := Dial(endpoint)
		fails(t, err, codes.InvalidArgument, "is not host:port or unix:PATH")
	}
	_, err := Dial("https://localhost:4041")
	fails(t, err, codes.InvalidArgument, "needs a CA")
	for words, options := range map[string]TLS{
		"cannot stand in a certificate": {CA: "go.mod"},
		"needs the file of a CA":        {Ensemble: "web"},
		"cannot read the CA":            {Ensemble: "web", CA: "absent"},
		"holds no PEM certificate":      {Ensemble: "web", CA: "go.mod"},
		"or neither":                    {Ensemble: "web", CA: "go.mod", Key: "key"},
	} {
		_, err := Dial("localhost:4041", WithTLS(options))
		fails(t, err, codes.InvalidArgument, words)
	}
}

func TestBadArgumentsReachNoNode(t *testing.T) {
	f := newFake(t)
	_, blank := f.client.Reelect(background, "a", Handover{Successor: " "})
	noWork := func(context.Context, Shard, int64) error { return nil }
	for words, err := range map[string]error{
		"longer than 253":   f.client.Lead(background, strings.Repeat("a", 254), f.work),
		"control character": f.client.Lead(background, "a\n", f.work),
		"not UTF-8":         f.client.Lead(background, "\xff", f.work),
		"work is nil":       f.client.Lead(background, "a", nil),
		"above zero":        f.client.Lock(background, "a", 0, f.work),
		"0 shards":          f.client.Shards(background, "a", 0, noWork),
		"zero or more":      f.client.ReportProgress(background, "a", -1),
		"blank":             blank,
	} {
		fails(t, err, codes.InvalidArgument, words)
	}
	equal(t, f.connections.Load(), 0)
}

func TestAnAbsentNodeIsNamed(t *testing.T) {
	endpoint := "unix:" + filepath.Join(t.TempDir(), "absent")
	logged := make(chan string, 1)
	client, err := Dial(endpoint, WithLogger(func(format string, values ...any) { logged <- fmt.Sprintf(format, values...) }))
	same(t, err, nil)
	defer client.Close()
	_, err = client.State(background, "")
	fails(t, err, codes.Unavailable, "cannot reach electd at "+endpoint)

	work := func(context.Context, int64) error { return errWork }
	go client.Lead(background, "a", work)
	equal(t, strings.Contains(receive(t, logged), "cannot reach"), true)
	err = client.Lock(background, "", time.Millisecond, work)
	equal(t, errors.Is(err, ErrTimeout) && strings.Contains(err.Error(), "cannot reach"), true)
}

func TestCallsShareAConnection(t *testing.T) {
	f := newFake(t)
	state, err := f.client.State(background, "")
	same(t, err, nil)
	equal(t, state, State{Election: "own", Epoch: 7, Leader: Node{Name: "web-0"}})
	same(t, f.client.ReportProgress(background, "a", 1), nil)
	_, err = f.client.Reelect(background, "a", Handover{})
	same(t, err, nil)
	equal(t, f.changes.Load(), 2)
	equal(t, f.connections.Load(), 1)
}

func TestAnOldNodeIsNoticedBeforeAnythingChanges(t *testing.T) {
	f := newFake(t)
	f.isOld.Store(true)
	_, read := f.client.State(background, "a")
	_, forced := f.client.Reelect(background, "a", Handover{})
	for _, err := range []error{
		read, forced, f.client.ReportProgress(background, "a", 1),
		f.client.Lead(background, "a", f.work), f.client.Lead(background, "", f.work),
	} {
		fails(t, err, codes.Unimplemented, "too old")
	}
	equal(t, f.changes.Load(), 0)
	_, err := f.client.State(background, "")
	same(t, err, nil)
}

func TestAWatchSaysUnknownAndMovesToANewConnection(t *testing.T) {
	f := newFake(t)
	reports := make(chan string, 16)
	ended := start(func() error {
		return f.client.Watch(background, "a", func(state State, unknown error) {
			reports <- fmt.Sprint(state.Epoch, unknown != nil)
		})
	})
	call := receive(t, f.watches)
	call.SendMsg(&pb.WatchStateResponse{State: f.state("a")})
	call.SendMsg(&pb.WatchStateResponse{State: f.state("a")})
	equal(t, receive(t, reports), "7 false")
	equal(t, receive(t, reports), "0 true")
	call = receive(t, f.watches)
	equal(t, f.connections.Load(), 2)
	call.SendMsg(&pb.WatchStateResponse{State: f.state("a")})
	call.SendMsg(&pb.WatchStateResponse{State: f.state("b")})
	equal(t, receive(t, reports), "7 false")
	fails(t, receive(t, ended), codes.FailedPrecondition, `answered about "b"`)
}

func TestCloseEndsAWatch(t *testing.T) {
	f := newFake(t)
	ended := start(func() error { return f.client.Watch(background, "", func(State, error) {}) })
	receive(t, f.watches)
	same(t, f.client.Close(), nil)
	same(t, receive(t, ended), ErrClosed)
}

func TestAPrefixIsReportedOnlyWhenComplete(t *testing.T) {
	var reports []string
	list := &listing{prefix: "a/", leaders: map[string]Leadership{}, started: time.Now().Add(time.Hour)}
	list.report = func(leaders map[string]Leadership, unknown error) {
		reports = append(reports, fmt.Sprint(len(leaders), unknown != nil))
	}
	led := func(name string) []*pb.Leadership {
		return []*pb.Leadership{{Election: name, Leader: &pb.Node{}, Epoch: 1}}
	}
	for _, page := range []*pb.WatchElectionsResponse{
		{Reset_: true, Leaderships: led("a/1")},
		{Leaderships: led("a/2"), Complete: true},
		{Complete: true},
		{Leaderships: []*pb.Leadership{{Election: "a/1"}}, Complete: true},
		{Reset_: true},
		{},
		{Complete: true},
	} {
		same(t, list.take(page), nil)
	}
	equal(t, strings.Join(reports, ", "), "2 false, 1 false, 0 true, 0 false")
	fails(t, list.take(&pb.WatchElectionsResponse{Leaderships: led("b/1")}), codes.FailedPrecondition, `"b/1"`)
}
