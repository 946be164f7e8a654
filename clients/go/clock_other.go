//go:build !linux

package electd

import "time"

var started = time.Now()

// uptime is Go's monotonic clock, which on some systems stands still while the machine sleeps.
func uptime() time.Duration {
	return time.Since(started)
}
