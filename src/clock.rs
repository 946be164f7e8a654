//! The two clocks that electd reads.

use std::time::{Duration, SystemTime};

/// The clock of leases and grants. It is the same in every process of a machine.
pub fn monotonic() -> Duration {
    let time = rustix::time::clock_gettime(crate::os::LEASE_CLOCK);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Milliseconds since 1970.
pub fn wall() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

/// Sleeps until [`monotonic`] shows `deadline`. It may wake late after a suspend, which tokio's
/// timers do not count, so whatever matters is also compared with the clock when it is read.
pub fn sleep_until(deadline: Duration) -> tokio::time::Sleep {
    tokio::time::sleep(deadline.saturating_sub(monotonic()))
}
