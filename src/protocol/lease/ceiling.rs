//! The epochs of named elections (rules N5 and N7). One number on disk covers them all: a voter
//! grants no new epoch above its *ceiling*, and after a restart none at or below it.

use super::Epoch;
use crate::protocol::{Now, Time, time::in_microseconds};

/// How far ahead of need the ceiling is raised. Each restart lifts the floor to the ceiling, but
/// first waits a lease, which is 100,000 microseconds or more. So restarts cannot outrun the clock.
const BLOCK: Epoch = 50_000;

#[derive(Debug)]
pub struct Ceiling {
    /// No name gets a new epoch at or below this. `None` until a voter without a stored ceiling has
    /// heard the clocks.
    floor: Option<Epoch>,
    /// What should be on disk.
    wanted: Epoch,
    /// No name has been granted an epoch above this since the start.
    highest: Epoch,
    /// An epoch that the clocks had reached, and when.
    pace: (Epoch, Time),
}

impl Ceiling {
    pub fn new(now: Time, stored: Epoch, epoch_floor: Epoch) -> Self {
        let start = stored.max(epoch_floor);
        Self {
            floor: (stored > 0).then_some(start),
            wanted: stored,
            highest: 0,
            pace: (start, now),
        }
    }

    pub fn floor(&self) -> Option<Epoch> {
        self.floor
    }

    pub fn wanted(&self) -> Epoch {
        self.wanted
    }

    /// `wall` is the time that the voters agree on, in milliseconds.
    pub fn raise_floor(&mut self, now: Now, wall: i64, epoch_floor: Epoch) {
        self.raise_to(now, in_microseconds(wall).max(epoch_floor));
    }

    pub fn raise_to(&mut self, now: Now, floor: Epoch) {
        let floor = floor.max(self.floor.unwrap_or(0));
        self.floor = Some(floor);
        self.keep_up_with(now, floor);
        self.reserve(floor);
    }

    /// The highest epoch that it may ever have granted.
    pub fn highest(&self) -> Option<Epoch> {
        Some(self.floor?.max(self.highest))
    }

    /// Asks for room above `epoch`, well before it is used up.
    pub fn reserve(&mut self, epoch: Epoch) {
        self.highest = self.highest.max(epoch);
        if self.floor.is_some() && epoch.saturating_add(BLOCK / 2) > self.wanted {
            self.wanted = epoch.saturating_add(BLOCK);
        }
    }

    /// The highest epoch that an untrusted guest may claim, so that it cannot use the epochs up.
    /// This rises by one each microsecond at most. It stays behind the wall clock, unless the floor
    /// was already ahead of that; then it rises at half the pace, and the clock catches up.
    pub fn allowance(&self, now: Now) -> Epoch {
        let (start, at) = self.pace;
        let elapsed = now.monotonic.since(at).as_micros() as Epoch;
        start + (in_microseconds(now.wall) - start).clamp(elapsed / 2, elapsed)
    }

    /// A claim must be above every voter's floor, so each allows what any other does.
    pub fn keep_up_with(&mut self, now: Now, allowance: Epoch) {
        if allowance > self.allowance(now) {
            self.pace = (allowance, now.monotonic);
        }
    }
}
