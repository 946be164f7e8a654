package main

import (
	"context"
	"sync"
	"time"

	"electd"
)

// workers lets SIGTERM ask the work to stop, and ends the campaigns when it has.
type workers struct {
	terminated context.Context
	drain      time.Duration
	// Each work holds this for reading.
	running sync.RWMutex
}

func newWorkers(terminated context.Context, drain time.Duration) (context.Context, *workers) {
	w := &workers{terminated: terminated, drain: drain}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		<-terminated.Done()
		w.running.Lock()
		defer w.running.Unlock()
		cancel()
	}()
	return ctx, w
}

// announce prints the lines around a work.
func (w *workers) announce(ctx context.Context, epoch int64, work func(name string)) error {
	w.running.RLock()
	defer w.running.RUnlock()
	if w.terminated.Err() == nil {
		name := electd.Election(ctx)
		say("won", name, epoch)
		work(name)
		say("stopped", name, epoch)
	}
	return nil
}

func (w *workers) hold(ctx context.Context, epoch int64) error {
	return w.announce(ctx, epoch, func(string) {
		select {
		case <-electd.StopRequested(ctx):
		case <-w.terminated.Done():
		}
	})
}

func (w *workers) work(ctx context.Context, epoch int64) error {
	return w.announce(ctx, epoch, func(name string) {
		ticker := time.NewTicker(5 * time.Millisecond)
		defer ticker.Stop()
		asked, terminated := electd.StopRequested(ctx), w.terminated.Done()
		var drained <-chan time.Time
		for isDue := true; ; {
			now := time.Now()
			if ctx.Err() != nil {
				return
			}
			if isDue {
				printAt(now, "work", name, epoch)
			}
			select {
			case <-ticker.C:
				isDue = true
				continue
			case <-ctx.Done():
				return
			case <-drained:
				return
			case <-asked:
				say("asked", name, epoch)
				asked = nil
			case <-terminated:
				terminated = nil
			}
			if isDue = false; drained == nil {
				drained = time.After(w.drain)
			}
		}
	})
}
