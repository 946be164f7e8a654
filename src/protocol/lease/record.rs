//! What a voter has on disk for certain, and when it writes.

use core::time::Duration;

use super::{Epoch, Tenure};
use crate::protocol::{Stage, Time, time::beat};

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
    /// No named election has been granted a new epoch above this. 0 while the voter does not know it.
    pub ceiling: Epoch,
    /// How far it has come with the lists of its present settings.
    pub stage: Stage,
}

/// How a voter's writes of its state file fare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Disk {
    /// They take well under a lease. Also a guest's, which makes none.
    #[default]
    Well,
    /// The last one took over half a lease, or is taking that long.
    Slow,
    /// The last one failed.
    Failing,
}

#[derive(Clone, Copy, Debug)]
struct Write {
    content: Stored,
    /// `None` once that has passed.
    slow_at: Option<Time>,
}

#[derive(Debug)]
pub struct Record {
    /// What is on disk for certain, whichever way a write under way or a failed one went.
    certain: Option<Stored>,
    /// After a failure the file may not be exactly `certain`.
    disk: Disk,
    write: Option<Write>,
    write_at: Option<Time>,
}

impl Record {
    pub fn new(stored: Option<Stored>) -> Self {
        Self { certain: stored, disk: Disk::Well, write: None, write_at: None }
    }

    pub fn certain(&self) -> Option<Stored> {
        self.certain
    }

    pub fn disk(&self) -> Disk {
        self.disk
    }

    pub fn is_writing(&self) -> bool {
        self.write.is_some()
    }

    /// Whether to write `wanted` now; `None` stands for no change. What no grant waits for is put
    /// off for a beat, to keep the disk free during a handover, unless `flush` is set.
    pub fn begin_write(
        &mut self,
        now: Time,
        wanted: Option<Stored>,
        flush: bool,
    ) -> Option<Stored> {
        let is_failing = self.disk == Disk::Failing;
        let is_due =
            |wanted: &Stored| !self.is_writing() && (is_failing || self.certain != Some(*wanted));
        let Some(wanted) = wanted.filter(is_due) else {
            self.write_at = None;
            return None;
        };
        let awaited = self.certain.is_none_or(|certain| {
            certain.lease != wanted.lease
                || certain.stage != wanted.stage
                || certain.ceiling != wanted.ceiling
                || wanted.pending.is_some() && certain.pending != wanted.pending
        });
        let due = *self.write_at.get_or_insert(now + beat(wanted.lease));
        if now < due && (is_failing || !(awaited || flush)) {
            return None;
        }
        self.write_at = None;
        self.write = Some(Write { content: wanted, slow_at: Some(now + wanted.lease / 2) });
        // From here on either content may be found after a crash, so only what both say is certain.
        if let Some(certain) = &mut self.certain {
            certain.lease = certain.lease.min(wanted.lease);
            certain.pending.take_if(|pending| Some(*pending) != wanted.pending);
        }
        Some(wanted)
    }

    pub fn written(&mut self, succeeded: bool) {
        let Some(write) = self.write.take() else { return };
        self.disk = match write.slow_at {
            _ if !succeeded => Disk::Failing,
            None => Disk::Slow,
            Some(_) => Disk::Well,
        };
        if succeeded {
            self.certain = Some(write.content);
        }
    }

    /// Returns whether the disk has just turned slow.
    pub fn expire(&mut self, now: Time) -> bool {
        let overdue = self.write.as_mut().and_then(|write| write.slow_at.take_if(|at| now >= *at));
        let turns_slow = overdue.is_some() && self.disk == Disk::Well;
        if turns_slow {
            self.disk = Disk::Slow;
        }
        turns_slow
    }

    pub fn deadline(&self) -> Time {
        self.write_at.or(self.write.and_then(|write| write.slow_at)).unwrap_or(Time::NEVER)
    }
}
