package electd

import (
	"time"

	"golang.org/x/sys/unix"
)

// uptime counts suspends, which Go's own monotonic clock does not: a grant runs out during them too.
func uptime() time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &now); err != nil {
		panic("electd: cannot read CLOCK_BOOTTIME: " + err.Error())
	}
	return time.Duration(now.Nano())
}
