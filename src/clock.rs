//! The clocks that electd reads. None stands still while the machine is suspended.

use std::{
    sync::atomic::{AtomicI64, Ordering},
    time::{Duration, SystemTime},
};

use rustix::time::{ClockId, clock_gettime};

use crate::os;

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
fn steady_from(mut read: impl FnMut(ClockId) -> i64, longest: &AtomicI64) -> Duration {
    // A pause between the two readings makes this too small, never too large. So the largest so
    // far is the best, and the sum never goes back.
    let suspended = read(os::UPTIME_CLOCK) - read(ClockId::Monotonic);
    let suspended = longest.fetch_max(suspended, Ordering::Relaxed).max(suspended);
    Duration::from_nanos((read(os::RAW_CLOCK) + suspended).max(0) as u64)
}

/// The clock of applications and of the kernel's timers, the same in every process of a machine.
/// NTP slews it, for which every grant leaves room.
pub fn uptime() -> Duration {
    Duration::from_nanos(nanoseconds(os::UPTIME_CLOCK) as u64)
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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn the_steady_clock_ignores_slewing_counts_suspends_and_never_goes_back() {
        let longest = AtomicI64::new(i64::MIN);
        // NTP slows both slewed clocks by a twelfth. `pause` passes after the first reading.
        let at = |awake: i64, suspended: i64, pause: i64| {
            let read = |clock| match clock {
                ClockId::Boottime => awake * 11 / 12 + suspended,
                ClockId::Monotonic => (awake + pause) * 11 / 12,
                _ => awake + pause,
            };
            steady_from(read, &longest).as_nanos()
        };
        assert_eq!([at(1_200, 0, 0), at(2_400, 0, 0)], [1_200, 2_400]);
        assert_eq!(at(2_400, 5_000, 0), 7_400);
        assert_eq!(at(2_400, 5_000, 1_200), 8_600);
    }
}
