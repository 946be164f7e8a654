//! Time as the state machine is told it.

use core::{ops::Add, time::Duration};

/// An instant on this node's monotonic clock, in nanoseconds. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

impl Time {
    /// Later than every deadline.
    pub const NEVER: Self = Self(u64::MAX);

    /// The time from `earlier` to this instant, or zero.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// The next multiple of `beat`. Timers on this grid share one wake-up and one packet.
    pub(super) fn next_beat(self, beat: Duration) -> Self {
        let beat = nanoseconds(beat).max(1);
        Self((self.0 / beat + 1).saturating_mul(beat))
    }
}

impl From<Duration> for Time {
    fn from(since_origin: Duration) -> Self {
        Self(nanoseconds(since_origin))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanoseconds(duration)))
    }
}

fn nanoseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

/// A tenth of a lease: the pace of pings, claims and heartbeats.
pub(super) fn beat(lease: Duration) -> Duration {
    lease / 10
}

/// Epochs stay exact as JSON numbers whatever a wall clock says.
pub(super) fn as_floor(wall: i64) -> i64 {
    wall.clamp(0, 1 << 50)
}

/// The same for named elections, whose epochs count microseconds.
pub(super) fn in_microseconds(wall: i64) -> i64 {
    (as_floor(wall) * 1_000).min(1 << 52)
}

/// A reading of both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Never goes back, runs on through freezes and suspends, and is not slewed.
    pub monotonic: Time,
    /// Milliseconds since 1970. May step in either direction.
    pub wall: i64,
}

impl Now {
    /// The wall clock as a floor for epochs.
    pub(super) fn floor(self) -> i64 {
        as_floor(self.wall)
    }

    /// The largest epoch or round to believe. A fixed limit would leave nothing to count up to
    /// once a peer had sent that very value; this one moves on with the clock.
    pub(super) fn horizon(self) -> i64 {
        self.floor() + (1 << 51)
    }

    /// The same for named elections. It is above any floor, whatever this node's clock says.
    pub(super) fn named_horizon(self) -> i64 {
        in_microseconds(self.wall) + (1 << 52)
    }

    /// The deadline of a room that has work left, and only pauses to let pings through.
    pub(super) fn at_once(self) -> Time {
        self.monotonic + Duration::from_micros(1)
    }
}
