// Writes to a store only while it leads, with the epoch on every write.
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

	"electd"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: worker ELECTD_ENDPOINT STORE_ADDRESS NAME")
	}
	store, err := net.Dial("tcp", os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	client, err := electd.Dial(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	err = client.Lead(context.Background(), "", func(ctx context.Context, epoch int64) error {
		for count := 1; ctx.Err() == nil; count++ {
			if _, err := fmt.Fprintln(store, epoch, os.Args[3], count); err != nil {
				return err
			}
			select {
			case <-electd.StopRequested(ctx):
				return nil // Resigns, and campaigns again.
			case <-time.After(20 * time.Millisecond):
			}
		}
		return nil
	})
	client.Close()
	log.Fatal(err)
}
