//! The start-up wait (rule 13). Promises are not stored, so a starting voter sits out the longest
//! that it may have made:
//!
//! 1. At 0 ms voter 2 grants leader 3, which counts on that until 990 ms.
//! 2. At 10 ms voter 2 restarts, cut off from 3.
//! 3. At 20 ms voter 1 claims. If 2 granted it, both 1 and 3 would lead.

use core::time::Duration;

use crate::protocol::Time;

#[derive(Debug)]
pub struct StartUpWait {
    started: Time,
    /// `None` once it is over.
    until: Option<Time>,
}

/// A promise may outlast the lease by the clocks' 1%; the rest lets the wall clock pass the
/// epochs that a node with a faster one has handed out.
fn length(lease: Duration) -> Duration {
    lease + lease / 32
}

impl StartUpWait {
    /// `stored` is the lease in the state file, which no promise has exceeded.
    pub fn new(now: Time, lease: Duration, stored: Option<Duration>) -> Self {
        let longest = stored.map_or(lease, |stored| stored.max(lease));
        Self { started: now, until: Some(now + length(longest)) }
    }

    pub fn is_over(&self) -> bool {
        self.until.is_none()
    }

    /// While it lasts, makes it cover a promise of `lease` too.
    pub fn cover(&mut self, lease: Duration) {
        if let Some(until) = &mut self.until {
            *until = (*until).max(self.started + length(lease));
        }
    }

    /// Waits a whole `lease` from now, also if it was over.
    pub fn resume(&mut self, now: Time, lease: Duration) {
        self.until = self.until.max(Some(now + length(lease)));
    }

    pub fn expire(&mut self, now: Time) {
        self.until.take_if(|until| now >= *until);
    }

    pub fn deadline(&self) -> Time {
        self.until.unwrap_or(Time::NEVER)
    }
}
