//! The clocks that electd reads. None stands still while the machine is suspended.

use std::{
    sync::atomic::{AtomicI64, Ordering},
    time::{Duration, SystemTime},
};

use rustix::time::{ClockId, clock_gettime};

/// The first is not slewed by NTP, but stands still during a suspend. The second is
/// `CLOCK_MONOTONIC` plus the time spent suspended.
#[cfg(target_os = "linux")]
const CLOCKS: (ClockId, ClockId) = (ClockId::MonotonicRaw, ClockId::Boottime);
/// On macOS this one runs on during sleep.
#[cfg(not(target_os = "linux"))]
const CLOCKS: (ClockId, ClockId) = (ClockId::Monotonic, ClockId::Monotonic);
const RAW: ClockId = CLOCKS.0;
const UPTIME: ClockId = CLOCKS.1;

fn nanoseconds(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * 1_000_000_000 + time.tv_nsec as i64
}

/// The clock of leases. NTP does not slew it, so only the hardware's own error parts two machines.
pub fn steady() -> Duration {
    static SUSPENDED: AtomicI64 = AtomicI64::new(i64::MIN);
    steady_from(nanoseconds, &SUSPENDED)
}

/// The raw clock, plus the time spent suspended.
pub fn steady_from(mut read: impl FnMut(ClockId) -> i64, longest: &AtomicI64) -> Duration {
    // A pause between the two readings makes this too small, never too large. So the largest so
    // far is the best, and the sum never goes back.
    let suspended = read(UPTIME) - read(ClockId::Monotonic);
    let suspended = longest.fetch_max(suspended, Ordering::Relaxed).max(suspended);
    Duration::from_nanos((read(RAW) + suspended).max(0) as u64)
}

/// The clock of applications and of the kernel's timers, the same in every process of a machine.
/// NTP slews it, for which every grant leaves room.
pub fn uptime() -> Duration {
    Duration::from_nanos(nanoseconds(UPTIME) as u64)
}

/// Milliseconds since 1970.
pub fn wall() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

/// Sleeps until [`uptime`] shows `deadline`. It may wake late after a suspend, which tokio's
/// timers do not count, so whatever matters is also compared with the clock when it is read.
pub fn sleep_until(deadline: Duration) -> tokio::time::Sleep {
    tokio::time::sleep(deadline.saturating_sub(uptime()))
}
