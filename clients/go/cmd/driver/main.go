// The driver through which clients/conformance tests this library. Its README says what this does.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sort"
	"strconv"
	"strings"
	"syscall"
	"time"

	"electd"
)

func printAt(instant time.Time, words ...any) {
	fmt.Println(append([]any{instant.UnixNano()}, words...)...)
}

func say(words ...any) { printAt(time.Now(), words...) }

func main() {
	err := run(os.Args[1:])
	switch {
	case errors.Is(err, electd.ErrTimeout):
		say("timeout")
		os.Exit(75)
	case err != nil && !errors.Is(err, context.Canceled):
		say("error", err)
		os.Exit(1)
	}
}

func run(arguments []string) error {
	var options []electd.Option
	if os.Getenv("DRIVER_LIFELINE") == "1" {
		options = append(options, electd.WithLifeline())
	}
	if authority := os.Getenv("DRIVER_TLS_CA"); authority != "" {
		options = append(options, electd.WithTLS(electd.TLS{
			CA:          authority,
			Ensemble:    os.Getenv("DRIVER_ENSEMBLE"),
			Certificate: os.Getenv("DRIVER_TLS_CERT"),
			Key:         os.Getenv("DRIVER_TLS_KEY"),
		}))
	}
	client, err := electd.Dial(os.Getenv("ELECTD_ENDPOINT"), options...)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if len(arguments) < 2 {
		return errors.New("usage: driver COMMAND NAME [ARGUMENT...]")
	}

	switch command, name, rest := arguments[0], arguments[1], arguments[2:]; {
	case command == "watch" && len(rest) == 0:
		return watch(ctx, client, name)
	case command == "list" && len(rest) == 0:
		return list(ctx, client, name)
	case command == "reelect" && len(rest) <= 1:
		state, err := client.Reelect(ctx, name, electd.Handover{Successor: strings.Join(rest, "")})
		if err == nil {
			say("leader", state.Epoch, state.Leader.Name)
		}
		return err
	default:
		return campaign(ctx, client, command, name, rest)
	}
}

func campaign(terminated context.Context, client *electd.Client, command, name string, rest []string) error {
	drain, err := strconv.Atoi("0" + os.Getenv("DRIVER_DRAIN_MS"))
	if err != nil {
		return err
	}
	ctx, workers := newWorkers(terminated, time.Duration(drain)*time.Millisecond)
	if command == "lead" {
		return leadAll(ctx, client, append([]string{name}, rest...), workers.work)
	}
	if len(rest) != 1 {
		return fmt.Errorf("%q is no command with %d arguments", command, len(rest)+1)
	}
	number, err := strconv.ParseFloat(rest[0], 64)
	if err != nil {
		return err
	}
	switch command {
	case "lock":
		return client.Lock(ctx, name, time.Duration(number*float64(time.Second)), workers.work)
	case "shards":
		return client.Shards(ctx, name, int(number), func(ctx context.Context, _ electd.Shard, epoch int64) error {
			return workers.work(ctx, epoch)
		})
	case "hold":
		var names []string
		for index := 0; index < int(number); index++ {
			names = append(names, fmt.Sprintf("%s/%d", name, index))
		}
		return leadAll(ctx, client, names, workers.hold)
	}
	return fmt.Errorf("%q is no command", command)
}

// leadAll returns the first error, once all work has ended.
func leadAll(ctx context.Context, client *electd.Client, names []string, work electd.Work) (first error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ended := make(chan error)
	for _, name := range names {
		go func(name string) { ended <- client.Lead(ctx, name, work) }(name)
	}
	for range names {
		if err := <-ended; err != nil && first == nil {
			first = err
			cancel()
		}
	}
	return first
}

// changes prints a line unless it repeats the last.
func changes() func(line string) {
	last := ""
	return func(line string) {
		if line != last {
			last = line
			say(line)
		}
	}
}

func watch(ctx context.Context, client *electd.Client, name string) error {
	show := changes()
	return client.Watch(ctx, name, func(state electd.State, unknown error) {
		switch {
		case unknown != nil:
			show("unknown")
		case state.HasLeader():
			show(fmt.Sprintf("leader %d %s", state.Epoch, state.Leader.Name))
		default:
			show("none")
		}
	})
}

func list(ctx context.Context, client *electd.Client, prefix string) error {
	show := changes()
	return client.WatchPrefix(ctx, prefix, func(leaders map[string]electd.Leadership, unknown error) {
		if unknown != nil {
			show("unknown")
			return
		}
		var names []string
		for name := range leaders {
			names = append(names, name)
		}
		sort.Strings(names)
		words := []string{"leaders"}
		for _, name := range names {
			words = append(words, fmt.Sprintf("%s=%d", name, leaders[name].Epoch))
		}
		show(strings.Join(words, " "))
	})
}
