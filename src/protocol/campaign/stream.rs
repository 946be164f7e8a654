//! One application's call. One deadline covers all of its holds, and never moves back, so a
//! heartbeat costs the same however many it has.

use core::time::Duration;
use std::collections::{BTreeMap, BTreeSet};

use super::{Answer, Backers};
use crate::protocol::{Name, Time, name::Sweep, offer::BackingId};

/// The most that an application may count on a clock that NTP slows. chrony does so by up to a
/// twelfth by default, and Linux allows a little over a tenth.
fn on_slewed_clock(duration: Duration) -> Duration {
    duration - duration / 9
}

#[derive(Debug, Default)]
pub struct Stream {
    /// A grant outlives its call: a cancelled one looks the same, and the work may go on.
    pub is_closed: bool,
    /// Its lifeline has closed too, so none of its work goes on.
    pub has_stopped: bool,
    pub sequence: u64,
    /// When the last heartbeat arrived.
    pub heard: Time,
    pub is_beating: bool,
    pub enforces_drain: bool,
    /// Those that it bids for or holds.
    pub names: BTreeSet<Name>,
    /// The application may be working until then, on all that was granted and not revoked.
    pub deadline: Time,
    /// How often that deadline has passed. Each time, all of its holds have ended.
    pub lapses: u64,
    /// How many of its holds, and of those that it is about to get, rest on each backing.
    pub backings: BTreeMap<BackingId, usize>,
    /// Those that it gets as soon as they are backed as far as the deadline.
    pub offered: BTreeSet<Name>,
    /// How many it has been granted.
    pub holds: usize,
    /// The holds that may be extended only so far.
    pub drains: BTreeSet<(Time, Name)>,
    /// Backings that would keep its other holds from being renewed. Theirs are being revoked.
    pub failing: BTreeSet<BackingId>,
    pub sweep: Sweep,
    /// That sweep revokes holds, which the application must hear of before any extension.
    pub is_revoking: bool,
    pub pending: Answer,
    pub owes_answer: bool,
}

impl Stream {
    /// Returns whether anything has run out.
    pub fn expire(&mut self, now: Time, lease: Duration) -> bool {
        let falls_silent = self.is_beating && now >= self.heard + lease;
        let lapses = self.holds > 0 && now >= self.deadline;
        self.is_beating &= !falls_silent;
        if lapses {
            (self.lapses, self.holds, self.is_revoking) = (self.lapses + 1, 0, true);
            (self.backings, self.offered, self.drains) = Default::default();
        }
        if lapses || falls_silent {
            self.sweep.begin();
        }
        lapses || falls_silent
    }

    /// Begins to revoke the holds on any backing that has stopped being renewed, if others have not.
    pub fn find_failing(&mut self, now: Time, backers: &impl Backers) -> bool {
        let is_failing =
            |id: &BackingId| backers.until(*id) < now + backers.shortest_lease() * 3 / 5;
        let failing: BTreeSet<_> = self.backings.keys().copied().filter(is_failing).collect();
        let holds_back = !self.is_revoking && (1..self.backings.len()).contains(&failing.len());
        if holds_back {
            (self.failing, self.is_revoking) = (failing, true);
            self.sweep.begin();
        }
        holds_back
    }

    /// The deadline that all of its holds and offers are backed for, unless that would move it back.
    pub fn next_deadline(
        &self,
        now: Time,
        lease: Duration,
        backers: &impl Backers,
    ) -> Option<Time> {
        let backed = self.backings.keys().map(|id| backers.until(*id)).min()?;
        // A drain that is shorter than the last grant cannot take that grant back.
        let drained =
            self.drains.first().map_or(Time::NEVER, |(until, _)| self.deadline.max(*until));
        let deadline = backed.min(drained).min(self.heard + lease);
        (!self.is_revoking && self.is_beating && deadline >= self.deadline && deadline > now)
            .then_some(deadline)
    }

    pub fn take_answer(&mut self, heartbeat_interval: Duration, drain_timeout: Duration) -> Answer {
        self.owes_answer = false;
        let valid_for = if self.holds > 0 {
            on_slewed_clock(self.deadline.since(self.heard))
        } else {
            Duration::ZERO
        };
        Answer {
            sequence: self.sequence,
            valid_for,
            heartbeat_interval,
            drain_timeout,
            ..core::mem::take(&mut self.pending)
        }
    }

    pub fn next_expiry(&self, lease: Duration) -> Time {
        let silent = if self.is_beating { self.heard + lease } else { Time::NEVER };
        silent.min(if self.holds > 0 { self.deadline } else { Time::NEVER })
    }
}
