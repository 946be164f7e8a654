// The application in the benchmark of many names, for etcd. bench/tool/names.rs describes the commands.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
)

const (
	leaseSeconds = 30
	inFlight     = 1000
	shortTimeout = 50 * time.Millisecond
)

// Ends every call of an application that the benchmark has left behind.
var lifetime, end = context.WithTimeout(context.Background(), time.Hour)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func milliseconds(since time.Time) float64 {
	return time.Since(since).Seconds() * 1e3
}

type session struct {
	servers []*grpc.ClientConn
	lease   int64
}

// One that has its connections and its lease, and has won before.
func connected(endpoints, prefix string) *session {
	s := &session{}
	for _, address := range strings.Split(endpoints, ",") {
		s.servers = append(s.servers, must(grpc.DialContext(lifetime, address, grpc.WithInsecure(), grpc.WithBlock())))
	}
	s.lease = must(NewLeaseClient(s.servers[0]).LeaseGrant(lifetime, &LeaseGrantRequest{Ttl: leaseSeconds})).Id
	go s.keepAlive()
	s.mustWin(fmt.Sprint(prefix, "-warm-", s.lease))
	return s
}

func (s *session) keepAlive() {
	for turn := 0; lifetime.Err() == nil; turn++ {
		time.Sleep(leaseSeconds * time.Second / 3)
		call, cancel := context.WithTimeout(lifetime, leaseSeconds*time.Second/3)
		stream, err := NewLeaseClient(s.servers[turn%len(s.servers)]).LeaseKeepAlive(call)
		if err == nil && stream.Send(&LeaseKeepAliveRequest{Id: s.lease}) == nil {
			if state, err := stream.Recv(); err == nil && state.Ttl <= 0 {
				log.Fatal("the lease was lost")
			}
		}
		cancel()
	}
}

func (s *session) win(call context.Context, server int, name string) error {
	answer, err := NewKVClient(s.servers[server]).Txn(call, &TxnRequest{
		Compare: []*Compare{{Target: Compare_CREATE, Key: []byte(name), CreateRevision: new(int64)}},
		Success: []*RequestOp{{Put: &PutRequest{Key: []byte(name), Lease: s.lease}}},
	})
	if err == nil && !answer.Succeeded {
		log.Fatal(name, " is not free")
	}
	return err
}

func (s *session) mustWin(name string) {
	must(0, s.win(lifetime, 0, name))
}

// The server runs the recipe of clientv3/concurrency, which saves the client its round trips.
func (s *session) campaign(name string) []byte {
	request, answer := &CampaignRequest{Name: []byte(name), Lease: s.lease}, &CampaignResponse{}
	must(0, s.servers[0].Invoke(lifetime, "/v3electionpb.Election/Campaign", request, answer))
	return answer.Leader
}

func (s *session) resign(leader []byte) {
	must(0, s.servers[0].Invoke(lifetime, "/v3electionpb.Election/Resign", &ResignRequest{Leader: leader}, &ResignResponse{}))
}

func (s *session) contenders(name string) int64 {
	request := &RangeRequest{Key: []byte(name + "/"), RangeEnd: []byte(name + "0"), CountOnly: true}
	return must(NewKVClient(s.servers[0]).Range(lifetime, request)).Count
}

func win(s *session, prefix string, count int) (times []float64) {
	for index := 0; index < count; index++ {
		started := time.Now()
		s.mustWin(fmt.Sprint(prefix, "/", index))
		times = append(times, milliseconds(started))
	}
	return times
}

func hold(s *session, prefix string, count int) {
	fmt.Println("BIDDING")
	started := time.Now()
	var workers sync.WaitGroup
	for first := 0; first < inFlight; first++ {
		workers.Add(1)
		go func(index int) {
			defer workers.Done()
			for ; index < count; index += inFlight {
				s.mustWin(fmt.Sprint(prefix, "/", index))
			}
		}(first)
	}
	workers.Wait()
	fmt.Println("HOLDING", time.Since(started).Seconds())
	<-lifetime.Done()
}

func pass(both [2]*session, name string, count int) (times []float64) {
	leader := both[0].campaign(name)
	for turn := 1; turn <= count; turn++ {
		holder, rival := both[(turn+1)%2], both[turn%2]
		won, at := make(chan []byte), time.Time{}
		go func() {
			key := rival.campaign(name)
			at = time.Now()
			won <- key
		}()
		// The rival's own write must not count, however slow the disk is.
		for rival.contenders(name) < 2 {
			time.Sleep(time.Millisecond)
		}
		// etcd takes up to 100 ms to bring a new watch up to date.
		time.Sleep(120 * time.Millisecond)
		started := time.Now()
		holder.resign(leader)
		leader = <-won
		times = append(times, at.Sub(started).Seconds()*1e3)
	}
	return times
}

func keepWinning(s *session, prefix string) (longest float64) {
	interrupt := make(chan os.Signal, 1)
	signal.Notify(interrupt, os.Interrupt)
	fmt.Println("WINNING")
	// Each attempt has a new name, since one that timed out may yet succeed.
	for attempt, server, started := 0, 0, time.Now(); ; attempt++ {
		must(0, lifetime.Err())
		call, cancel := context.WithTimeout(lifetime, shortTimeout)
		err := s.win(call, server, fmt.Sprint(prefix, "/", attempt))
		cancel()
		if err == nil {
			longest = math.Max(longest, milliseconds(started))
			if len(interrupt) > 0 {
				return longest
			}
		} else {
			server = (server + 1) % len(s.servers)
		}
		time.Sleep(2 * time.Millisecond)
		if err == nil {
			started = time.Now()
		}
	}
}

func main() {
	defer end()
	var result any
	switch words := os.Args[1:]; words[0] {
	case "win":
		result = win(connected(words[1], words[2]), words[2], must(strconv.Atoi(words[3])))
	case "hold":
		hold(connected(words[1], words[2]), words[2], must(strconv.Atoi(words[3])))
	case "pass":
		both := [2]*session{connected(words[1], words[3]), connected(words[2], words[3])}
		result = pass(both, words[3], must(strconv.Atoi(words[4])))
	case "keep-winning":
		result = keepWinning(connected(words[1], words[2]), words[2])
	default:
		log.Fatal("no such command: ", words[0])
	}
	fmt.Println(string(must(json.Marshal(result))))
}
