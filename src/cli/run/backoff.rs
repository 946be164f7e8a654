//! Pauses that double for as long as something keeps failing.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub(super) struct Backoff {
    first: Duration,
    last: Option<Duration>,
}

impl Backoff {
    /// For a program that has ended by itself.
    pub const RESTART: Self = Self { first: Duration::from_millis(100), last: None };
    /// For a node that has led in vain. Meanwhile the others have their turn.
    pub const BID: Self = Self { first: Duration::from_secs(1), last: None };
    const LONGEST: Duration = Duration::from_secs(10);

    /// What `lasted` for the longest pause before it failed starts over.
    pub fn next(&mut self, lasted: Duration) -> Duration {
        let last = self.last.filter(|_| lasted < Self::LONGEST);
        *self.last.insert(last.map_or(self.first, |last| (last * 2).min(Self::LONGEST)))
    }
}
