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

	"go.etcd.io/etcd/clientv3"
	"go.etcd.io/etcd/clientv3/concurrency"
	"go.etcd.io/etcd/etcdserver/api/v3election/v3electionpb"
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
	servers []*clientv3.Client
	lease   clientv3.LeaseID
}

// One that has its connections and its lease, and has won before.
func connected(endpoints, prefix string) *session {
	dial := func(addresses ...string) *clientv3.Client {
		return must(clientv3.New(clientv3.Config{Endpoints: addresses, DialOptions: []grpc.DialOption{grpc.WithBlock()}, Context: lifetime}))
	}
	addresses, s := strings.Split(endpoints, ","), &session{}
	for _, address := range addresses {
		s.servers = append(s.servers, dial(address))
	}
	shared := must(concurrency.NewSession(dial(addresses...), concurrency.WithTTL(leaseSeconds)))
	s.lease = shared.Lease()
	go func() {
		<-shared.Done()
		log.Fatal("the lease was lost")
	}()
	s.mustWin(fmt.Sprint(prefix, "-warm-", s.lease))
	return s
}

func (s *session) win(call context.Context, server int, name string) error {
	isFree := clientv3.Compare(clientv3.CreateRevision(name), "=", 0)
	answer, err := s.servers[server].Txn(call).If(isFree).Then(clientv3.OpPut(name, "", clientv3.WithLease(s.lease))).Commit()
	if err == nil && !answer.Succeeded {
		log.Fatal(name, " is not free")
	}
	return err
}

func (s *session) mustWin(name string) {
	must(0, s.win(lifetime, 0, name))
}

// The server runs the recipe of clientv3/concurrency, which saves the client its round trips.
func (s *session) elections() v3electionpb.ElectionClient {
	return v3electionpb.NewElectionClient(s.servers[0].ActiveConnection())
}

func (s *session) campaign(name string) *v3electionpb.LeaderKey {
	return must(s.elections().Campaign(lifetime, &v3electionpb.CampaignRequest{Name: []byte(name), Lease: int64(s.lease)})).Leader
}

func (s *session) resign(leader *v3electionpb.LeaderKey) {
	must(s.elections().Resign(lifetime, &v3electionpb.ResignRequest{Leader: leader}))
}

func (s *session) contenders(name string) int64 {
	return must(s.servers[0].Get(lifetime, name+"/", clientv3.WithPrefix(), clientv3.WithCountOnly())).Count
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
		won, at := make(chan *v3electionpb.LeaderKey), time.Time{}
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
