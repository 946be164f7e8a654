//! The voter's side of the lease: answers claims from its seat, its record and its start-up wait.

use core::{cmp::Reverse, time::Duration};

use super::{
    Claim, Disk, Epoch, Grant, Refusal, Stored, Tenure,
    ceiling::Ceiling,
    floor::Floor,
    record::Record,
    seat::{Objection, Promise, Seat},
    wait::StartUpWait,
};
use crate::protocol::{
    Config, Epochs, Event, NodeId, Now, Output, Rare, Stage, Time, io::Outputs, time::beat,
};

#[derive(Clone, Copy, Debug)]
pub enum Verdict {
    Grant(Grant),
    Refusal(Refusal),
}

/// A claim that has not been answered yet.
#[derive(Clone, Copy, Debug)]
struct Queued {
    tenure: Tenure,
    claim: Claim,
    /// Its link's.
    lease: Duration,
    expires: Time,
    /// Why it last had to wait.
    delay: Option<Rare>,
}

#[derive(Debug)]
pub struct Grantor {
    lease: Duration,
    /// Its promise lasts until an instant.
    seat: Seat<Time>,
    /// The last epoch known to have led.
    established: Epoch,
    queue: Vec<Queued>,
    wait: StartUpWait,
    floor: Floor,
    /// It started without knowing its accepted epoch.
    is_blank: bool,
    ceiling: Ceiling,
    /// What it wants on disk.
    stage: Stage,
    record: Record,
}

impl Grantor {
    pub fn new(now: Time, config: &Config, stored: Option<Stored>) -> Self {
        let (accepted, established) =
            stored.map_or((0, 0), |file| (file.accepted, file.established));
        let ceiling = stored.map_or(0, |file| file.ceiling);
        Self {
            lease: config.lease,
            seat: Seat::new(accepted.max(established).max(config.epoch_floor)),
            established,
            queue: Vec::new(),
            wait: StartUpWait::new(now, config.lease, stored.map(|file| file.lease)),
            floor: Floor::new(accepted == 0 || ceiling == 0),
            is_blank: accepted == 0,
            ceiling: Ceiling::new(now, ceiling, config.epoch_floor),
            stage: stored.map_or(config.voters.own().declared.blank_stage(), |file| file.stage),
            record: Record::new(stored),
        }
    }

    pub fn accepted(&self) -> Epoch {
        self.seat.accepted()
    }

    pub fn is_starting(&self) -> bool {
        !self.wait.is_over()
    }

    pub fn can_grant(&self) -> bool {
        !self.is_starting() && self.record.certain().is_some()
    }

    pub fn disk(&self) -> Disk {
        self.record.disk()
    }

    pub fn is_writing(&self) -> bool {
        self.record.is_writing()
    }

    /// Grants no new epoch at or below `epoch` from now on. Returns whether that is news.
    pub fn raise(&mut self, epoch: Epoch) -> bool {
        self.seat.raise(epoch)
    }

    /// What its state file says for certain.
    pub fn stored_stage(&self) -> Option<Stage> {
        self.record.certain().map(|file| file.stage)
    }

    /// Whether it does not know what it once granted, and has no floor yet.
    pub fn lacks_floor(&self) -> bool {
        self.floor.is_required()
    }

    /// `None` while grants from before its start may count, or it does not know what it once granted.
    pub fn epochs(&self) -> Option<Epochs> {
        let named =
            self.ceiling.highest().filter(|_| self.can_grant() && !self.floor.is_required())?;
        Some(Epochs { ensemble: self.seat.accepted(), named })
    }

    pub fn commit(&mut self) {
        if self.stage != Stage::InForce {
            self.stage = Stage::Committed;
        }
    }

    /// Puts the new list in force, in one write with epochs above all that the old has `granted`.
    /// Above, since a claimant may already have been given the very same.
    pub fn finish(&mut self, now: Now, granted: Epochs) {
        if core::mem::replace(&mut self.stage, Stage::InForce) != Stage::InForce {
            self.seat.raise(granted.ensemble.saturating_add(1));
            self.ceiling.raise_to(now, granted.named.saturating_add(1));
        }
    }

    /// Without a state file, another voter's setting is the best guess at what this one promised.
    pub fn note_peer_lease(&mut self, lease: Duration) {
        if self.record.certain().is_none() {
            self.wait.cover(lease);
        }
    }

    /// A voter of our list names other voters, and the two lists may have disjoint majorities.
    /// Only a voter that is running and has seen its own list elect carries on.
    pub fn note_other_list(&mut self, now: Time, lease: Duration) {
        if self.is_starting() || self.established == 0 {
            self.wait.resume(now, lease.max(self.lease));
            self.floor.want_again();
        }
    }

    /// `None` when that voter is no longer linked.
    pub fn note_clock(&mut self, now: Time, voter: NodeId, wall: Option<i64>) {
        self.floor.note_clock(now, voter, wall);
    }

    pub fn note_established(&mut self, tenure: Tenure) {
        self.established = self.established.max(tenure.epoch);
        self.seat.note_established(tenure);
    }

    /// Queues a claim for [`Self::next_verdict`], in place of its sender's last.
    pub fn claim(&mut self, now: Time, tenure: Tenure, claim: Claim, lease: Duration) {
        if claim.established {
            self.note_established(tenure);
        }
        self.queue.retain(|queued| queued.tenure.id != tenure.id);
        self.queue.push(Queued {
            tenure,
            claim,
            lease,
            expires: now + beat(lease) * 2,
            delay: None,
        });
        self.queue.sort_by_key(|q| Reverse((q.claim.established, q.tenure.epoch, q.tenure.id)));
    }

    pub fn release(&mut self, tenure: Tenure) {
        self.seat.release(tenure);
        self.queue.retain(|queued| queued.tenure != tenure);
    }

    pub fn expire(&mut self, now: Time, outputs: &mut Outputs) {
        self.seat.expire(|until| now >= until);
        self.queue.retain(|queued| now < queued.expires);
        self.wait.expire(now);
        if self.record.expire(now) {
            outputs.push(Output::Event(Event::SlowDisk));
        }
    }

    /// Raises the accepted epochs to the wall clocks, when the start-up wait is over. `is_awaited` says
    /// that a named election or a change of voters is waiting for that.
    pub fn raise_to_clocks(
        &mut self,
        now: Now,
        config: &Config,
        is_awaited: bool,
        outputs: &mut Outputs,
    ) {
        if self.is_starting() {
            return;
        }
        let is_waiting = is_awaited || self.queue.iter().any(|queued| !queued.claim.established);
        if let Some(floor) = self.floor.find(now, config, is_waiting, outputs) {
            self.seat.raise(floor);
            self.ceiling.raise_floor(now, floor, config.epoch_floor);
        }
        self.ceiling.reserve(self.ceiling.floor().unwrap_or(0));
    }

    /// The lease in its state file, while that is below its setting. A restart would wait only that
    /// long, so nobody may count on a named election's promise for longer.
    pub fn stored_lease(&self) -> Option<Duration> {
        self.record.certain().map(|file| file.lease).filter(|stored| *stored < self.lease)
    }

    pub fn allowance(&self, now: Now) -> Epoch {
        self.ceiling.allowance(now)
    }

    pub fn ceiling(&mut self) -> &mut Ceiling {
        &mut self.ceiling
    }

    /// Named elections may have new epochs above the first, up to the second.
    pub fn named_epochs(&self) -> Option<(Epoch, Epoch)> {
        Some((self.ceiling.floor()?, self.record.certain()?.ceiling))
    }

    /// Answers one queued claim, if any can be answered now.
    pub fn next_verdict(
        &mut self,
        now: Now,
        config: &Config,
        outputs: &mut Outputs,
    ) -> Option<Verdict> {
        self.raise_to_clocks(now, config, false, outputs);
        for index in 0..self.queue.len() {
            match self.judge(now.monotonic, self.queue[index]) {
                Ok(verdict) => {
                    self.queue.remove(index);
                    match verdict {
                        Verdict::Refusal(_) => outputs.note(Rare::ClaimRefused),
                        _ if self.is_starting() => outputs.note(Rare::GrantedWhileStarting),
                        _ => {}
                    }
                    return Some(verdict);
                }
                Err(Some(delay)) if self.queue[index].delay != Some(delay) => {
                    self.queue[index].delay = Some(delay);
                    outputs.note(delay);
                }
                Err(_) => {}
            }
        }
        None
    }

    /// Fails if the claim has to wait, with the reason unless that is the disk.
    fn judge(&mut self, now: Time, queued: Queued) -> Result<Verdict, Option<Rare>> {
        let Queued { tenure, claim: Claim { sent, established, .. }, lease, .. } = queued;
        let refusal = Verdict::Refusal(Refusal { tenure, accepted: self.seat.accepted() });
        match self.seat.objection(tenure, established) {
            _ if established && tenure.epoch < self.established => return Ok(refusal),
            Some(Objection::TooLow) => return Ok(refusal),
            Some(Objection::Promised) => return Err(Some(Rare::ClaimMetPromise)),
            None => {}
        }
        let file = self.record.certain().ok_or(None)?;
        if established {
            // A starting voter may grant a leader, so that a restart unseats nobody. If its
            // forgotten promise was to another that has led, one of the two is over. But:
            // 1. Leader 5 has the grants of voters 1 and 3. Voter 2 grants rival 4, and restarts.
            // 2. Voter 3 loses its link to 5, and a lease later grants 4, which then leads.
            // 3. Had 2 granted 5 meanwhile, 5 would still lead too, by 1 and 2.
            if self.is_starting() && file.pending.is_some_and(|pending| pending != tenure) {
                return Err(Some(Rare::ClaimMetPendingRival));
            }
        } else {
            if self.is_starting() {
                return Err(Some(Rare::ClaimMetStartUpWait));
            }
            self.seat.accept(tenure);
            if file.pending != Some(tenure) {
                return Err(None);
            }
        }
        let duration = lease.min(file.lease);
        let until = self.seat.promise().map_or(now, |promise| promise.term).max(now + duration);
        self.seat.give(Promise { tenure, established, term: until });
        Ok(Verdict::Grant(Grant { tenure, claim_sent: sent, duration }))
    }

    /// The state to write now, if any. A starting voter leaves its file alone, since the file is
    /// what tells how long to wait.
    pub fn next_write(&mut self, now: Time, flush: bool) -> Option<Stored> {
        let promised = self.seat.promise().filter(|promise| !promise.established);
        let next =
            self.queue.iter().find(|q| !q.claim.established && self.seat.is_held_by(q.tenure));
        let wanted = Stored {
            lease: self.lease,
            accepted: if self.is_blank && self.floor.is_required() {
                0
            } else {
                self.seat.accepted()
            },
            established: self.established,
            ceiling: self.ceiling.wanted(),
            stage: self.stage,
            pending: promised.map(|promise| promise.tenure).or(next.map(|queued| queued.tenure)),
        };
        self.record.begin_write(now, self.wait.is_over().then_some(wanted), flush)
    }

    pub fn written(&mut self, succeeded: bool) {
        self.record.written(succeeded);
    }

    pub fn deadline(&self) -> Time {
        let promise = self.seat.promise().map_or(Time::NEVER, |promise| promise.term);
        promise.min(self.wait.deadline()).min(self.record.deadline())
    }
}
