// Writes to a store only while it holds a campaign, with the epoch on every write.
//
// Usage: worker ELECTD_ENDPOINT STORE_ADDRESS NAME
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"time"

	"google.golang.org/grpc"

	pb "worker/election"
)

// One loop both heartbeats and works, so a worker that hangs loses its grant.
func campaign(endpoint string, store net.Conn, name string) error {
	connection, err := grpc.Dial(endpoint, grpc.WithInsecure())
	if err != nil {
		return err
	}
	defer connection.Close()
	stream, err := pb.NewElectionServiceClient(connection).Campaign(context.Background())
	if err != nil {
		return err
	}
	var epoch, stopped, count int64
	var until time.Time
	for sequence := uint64(1); ; sequence++ {
		sent := time.Now()
		// If this fails, Recv says why.
		_ = stream.Send(&pb.CampaignRequest{Sequence: sequence, StoppedEpoch: stopped})
		answer := &pb.CampaignResponse{}
		for answer.Sequence != sequence {
			if answer, err = stream.Recv(); err != nil {
				return err
			}
		}
		interval := answer.HeartbeatInterval.AsDuration()

		switch {
		case epoch != 0 && (!time.Now().Before(until) || answer.Epoch != epoch):
			epoch, stopped = 0, epoch // A lapsed epoch is never resumed.
		case answer.StopRequested:
			epoch, stopped = 0, answer.Epoch
		case answer.Epoch != 0 && answer.Epoch != stopped:
			if epoch == 0 {
				count = 0
			}
			epoch = answer.Epoch
			// Counted from when the heartbeat was sent, less a margin for the last write.
			until = sent.Add(answer.ValidFor.AsDuration() - interval)
		}

		if epoch != 0 && time.Now().Before(until) {
			count++
			if _, err := fmt.Fprintln(store, epoch, name, count); err != nil {
				log.Fatal(err)
			}
		}
		time.Sleep(interval / 5)
	}
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: worker ELECTD_ENDPOINT STORE_ADDRESS NAME")
	}
	store, err := net.Dial("tcp", os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	for {
		log.Print("campaigning again after: ", campaign(os.Args[1], store, os.Args[3]))
		time.Sleep(100 * time.Millisecond)
	}
}
