//! The voter's side of the lease: promises, accepted epochs and the start-up wait.

use core::{cmp::Reverse, time::Duration};

use super::{
    Claim, Disk, Epoch, Grant, Now, Refusal, Tenure, Time,
    floor::{self, Floor},
    time::beat,
};

/// What a voter keeps on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    /// No promise is longer than this.
    pub lease: Duration,
    /// No new leadership is granted at or below this epoch. 0 while the voter does not know it.
    pub accepted: Epoch,
    /// The last epoch known to have led.
    pub established: Epoch,
    /// A claimant that may hold a promise, and is not known to have led.
    pub pending: Option<Tenure>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Verdict {
    Grant(Grant),
    Refusal(Refusal),
}

#[derive(Clone, Copy, Debug)]
struct Promise {
    tenure: Tenure,
    until: Time,
    established: bool,
}

#[derive(Clone, Copy, Debug)]
struct Waiting {
    tenure: Tenure,
    claim: Claim,
    lease: Duration,
    expires: Time,
}

#[derive(Debug)]
pub(super) struct Grantor {
    lease: Duration,
    started: Time,
    /// When the start-up wait ends, while it lasts.
    wait: Option<Time>,
    accepted: Epoch,
    floor: Floor,
    /// The one tenure that may be granted `accepted` again.
    holder: Option<Tenure>,
    established: Epoch,
    promise: Option<Promise>,
    waiting: Vec<Waiting>,
    /// What is on disk for certain, whichever way a write under way or a failed one went.
    durable: Option<Stored>,
    /// Whether the file is known to be exactly `durable`.
    exact: bool,
    writing: Option<Stored>,
    write_at: Option<Time>,
    /// When the write under way will have been slow.
    slow_at: Option<Time>,
    slow: bool,
}

/// A promise may outlast the lease by the clocks' 1%; the rest lets the wall clock pass the
/// epochs that a node with a faster one has handed out.
fn wait_for(lease: Duration) -> Duration {
    lease + lease / 32
}

impl Grantor {
    pub fn new(now: Time, lease: Duration, epoch_floor: Epoch, stored: Option<Stored>) -> Self {
        let longest = stored.map_or(lease, |stored| stored.lease.max(lease));
        Self {
            lease,
            started: now,
            wait: Some(now + wait_for(longest)),
            accepted: stored
                .map_or(0, |stored| stored.accepted.max(stored.established))
                .max(epoch_floor),
            floor: if stored.is_some_and(|stored| stored.accepted > 0) {
                Floor::Wanted
            } else {
                Floor::Needed
            },
            holder: None,
            established: stored.map_or(0, |stored| stored.established),
            promise: None,
            waiting: Vec::new(),
            durable: stored,
            exact: true,
            writing: None,
            write_at: None,
            slow_at: None,
            slow: false,
        }
    }

    pub fn accepted(&self) -> Epoch {
        self.accepted
    }

    pub fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }

    pub fn can_grant(&self) -> bool {
        !self.is_waiting() && self.durable.is_some()
    }

    pub fn disk(&self) -> Disk {
        match (self.exact, self.slow) {
            (false, _) => Disk::Failing,
            (true, true) => Disk::Slow,
            (true, false) => Disk::Well,
        }
    }

    /// Grants no new epoch at or below `epoch` from now on. Returns whether that is news.
    pub fn raise(&mut self, epoch: Epoch) -> bool {
        let is_higher = epoch > self.accepted;
        if is_higher {
            self.accepted = epoch;
            self.holder = None;
        }
        is_higher
    }

    /// Raises the accepted epoch to the clocks, once the start-up wait is over and a majority's are
    /// known. A voter that needs a floor makes do with fewer when a claim asks. Returns the floor.
    pub fn set_floor(
        &mut self,
        now: Now,
        others: impl Iterator<Item = i64>,
        majority: usize,
    ) -> Option<Epoch> {
        if self.is_waiting() || self.floor == Floor::Set {
            return None;
        }
        let others: Vec<_> = others.collect();
        let asked =
            self.floor == Floor::Needed && self.waiting.iter().any(|w| !w.claim.established);
        if others.len() + 1 < majority && !asked {
            return None;
        }
        let floor = floor::agreed(now.floor(), &others, self.lease);
        self.floor = Floor::Set;
        self.raise(floor);
        Some(floor)
    }

    /// Without a state file, another voter's setting is the best guess at what this voter once promised.
    pub fn note_peer_lease(&mut self, lease: Duration) {
        if let (Some(wait), None) = (&mut self.wait, self.durable) {
            *wait = (*wait).max(self.started + wait_for(lease));
        }
    }

    /// A voter of our list names other voters, and the two lists may have disjoint majorities.
    /// Only a voter that is running and has seen its own list elect carries on.
    pub fn note_other_list(&mut self, now: Time, lease: Duration) {
        if self.is_waiting() || self.established == 0 {
            self.wait = self.wait.max(Some(now + wait_for(lease.max(self.lease))));
            if self.floor == Floor::Set {
                self.floor = Floor::Wanted;
            }
        }
    }

    pub fn note_established(&mut self, tenure: Tenure) {
        self.established = self.established.max(tenure.epoch);
        if tenure.epoch >= self.accepted && self.holder != Some(tenure) {
            self.accepted = tenure.epoch;
            self.holder = None;
        }
    }

    /// Queues a claim for [`Self::next_verdict`], in place of its sender's last.
    pub fn claim(&mut self, now: Time, tenure: Tenure, claim: Claim, lease: Duration) {
        if claim.established {
            self.note_established(tenure);
        }
        self.waiting.retain(|waiting| waiting.tenure.id != tenure.id);
        self.waiting.push(Waiting { tenure, claim, lease, expires: now + beat(lease) * 2 });
        self.waiting.sort_by_key(|w| Reverse((w.claim.established, w.tenure.epoch, w.tenure.id)));
    }

    pub fn release(&mut self, tenure: Tenure) {
        self.promise.take_if(|promise| promise.tenure == tenure);
        self.waiting.retain(|waiting| waiting.tenure != tenure);
    }

    pub fn expire(&mut self, now: Now) {
        self.promise.take_if(|promise| now.monotonic >= promise.until);
        self.waiting.retain(|waiting| now.monotonic < waiting.expires);
        self.wait.take_if(|until| now.monotonic >= *until);
        self.slow |= self.slow_at.take_if(|at| now.monotonic >= *at).is_some();
    }

    /// Answers one waiting claim, if any can be answered now.
    pub fn next_verdict(&mut self, now: Time) -> Option<Verdict> {
        for index in 0..self.waiting.len() {
            let waiting = self.waiting[index];
            if let Some(verdict) = self.judge(now, waiting) {
                self.waiting.remove(index);
                return Some(verdict);
            }
        }
        None
    }

    fn judge(&mut self, now: Time, waiting: Waiting) -> Option<Verdict> {
        let Waiting { tenure, claim, lease, .. } = waiting;
        let too_low = if claim.established {
            tenure.epoch < self.established
        } else {
            tenure.epoch < self.accepted
                || tenure.epoch == self.accepted && self.holder != Some(tenure)
        };
        if too_low {
            return Some(Verdict::Refusal(Refusal { tenure, accepted: self.accepted }));
        }
        if self.promise.is_some_and(|promise| promise.tenure != tenure) {
            return None;
        }
        let durable = self.durable?;
        if claim.established {
            // Of two tenures that have both led, one is over, and a promise to that one is worth
            // nothing. So only a forgotten promise to a pending rival stands in the way.
            if self.is_waiting() && durable.pending.is_some_and(|pending| pending != tenure) {
                return None;
            }
        } else {
            if self.is_waiting() {
                return None;
            }
            self.accepted = tenure.epoch;
            self.holder = Some(tenure);
            if durable.pending != Some(tenure) {
                return None;
            }
        }
        let duration = lease.min(durable.lease);
        let until = self.promise.map_or(now, |promise| promise.until).max(now + duration);
        self.promise = Some(Promise { tenure, until, established: claim.established });
        Some(Verdict::Grant(Grant { tenure, sequence: claim.sequence, duration }))
    }

    fn wanted(&self) -> Stored {
        let promised = self.promise.filter(|p| !p.established).map(|promise| promise.tenure);
        let next = self.holder.filter(|holder| {
            self.waiting.iter().any(|w| w.tenure == *holder && !w.claim.established)
        });
        Stored {
            lease: self.lease,
            accepted: if self.floor == Floor::Needed { 0 } else { self.accepted },
            established: self.established,
            pending: promised.or(next),
        }
    }

    /// The state to write now, if any. What no grant waits for is put off for a beat, to keep the
    /// disk free during a handover, unless `flush` is set.
    pub fn next_write(&mut self, now: Time, flush: bool) -> Option<Stored> {
        let wanted = self.wanted();
        let unchanged = self.exact && self.durable == Some(wanted);
        if self.is_waiting() || self.writing.is_some() || unchanged {
            self.write_at = None;
            return None;
        }
        let awaited = self.durable.is_none_or(|durable| {
            durable.lease != wanted.lease
                || wanted.pending.is_some() && durable.pending != wanted.pending
        });
        let due = *self.write_at.get_or_insert(now + beat(self.lease));
        if now < due && !(self.exact && (awaited || flush)) {
            return None;
        }
        self.write_at = None;
        self.writing = Some(wanted);
        self.slow_at = Some(now + self.lease / 2);
        if let Some(durable) = &mut self.durable {
            durable.lease = durable.lease.min(wanted.lease);
            durable.pending.take_if(|pending| Some(*pending) != wanted.pending);
        }
        self.writing
    }

    pub fn written(&mut self, succeeded: bool) {
        if let Some(stored) = self.writing.take() {
            self.exact = succeeded;
            self.slow = self.slow_at.take().is_none();
            if succeeded {
                self.durable = Some(stored);
            }
        }
    }

    pub fn is_writing(&self) -> bool {
        self.writing.is_some()
    }

    pub fn deadline(&self) -> Time {
        let promise = self.promise.map(|promise| promise.until);
        [self.wait, promise, self.write_at, self.slow_at]
            .into_iter()
            .flatten()
            .min()
            .unwrap_or(Time::NEVER)
    }
}
