//! Passes leases on to applications, as grants that no delay can stretch.
//!
//! Each call is a `stream`, and each election has a `turn` that says which stream gets it. The
//! elections say what they can offer, and are told what is wished; neither knows the other.

mod shares;
mod stream;
mod turn;
mod words;

use core::time::Duration;
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

pub use words::{Answer, CampaignError, Change, Heartbeat, Hold, OneHold, StreamId};

use self::{
    shares::Shares,
    stream::Stream,
    turn::{Streams, Turn, Waiter},
};
use super::{
    Candidacy, Config, EndCause, Name, Now, Output, Rare, Time,
    config::NODE_NAMES,
    io::Outputs,
    name::CHUNK,
    offer::{BackingId, Offer, Progress, Share, Wish},
    shard_of,
    time::beat,
};

/// The elections, as far as a heartbeat needs them.
pub(super) trait Backers {
    fn until(&self, backing: BackingId) -> Time;

    /// It sets the pace of heartbeats.
    fn shortest_lease(&self) -> Duration;
}

#[derive(Debug)]
pub(super) struct Campaigns {
    config: Arc<Config>,
    streams: Streams,
    turns: BTreeMap<Name, Turn>,
    shares: Shares,
    /// How many waiters there are, over all turns.
    bids: usize,
    /// What `ReportProgress` has said, for bids that carry none.
    progress: BTreeMap<Name, Progress>,
    /// When each revoked grant ends.
    revoked: BTreeSet<(Time, Name)>,
    /// No stream falls silent or lapses before this.
    due: Time,
    /// The streams that have a sweep under way, and those that may have something to be told.
    sweeping: BTreeSet<StreamId>,
    unanswered: BTreeSet<StreamId>,
    has_more_to_tell: bool,
    wishes: VecDeque<(Name, Wish)>,
}

impl Campaigns {
    pub fn new(config: Arc<Config>) -> Self {
        Self {
            config,
            streams: Streams::new(),
            turns: BTreeMap::new(),
            shares: Shares::default(),
            bids: 0,
            progress: BTreeMap::new(),
            revoked: BTreeSet::new(),
            due: Time::NEVER,
            sweeping: BTreeSet::new(),
            unanswered: BTreeSet::new(),
            has_more_to_tell: false,
            wishes: VecDeque::new(),
        }
    }

    pub fn wish(&self, name: &str) -> Wish {
        self.turns.get(name).map(|turn| turn.wish).unwrap_or_default()
    }

    /// Each change of a wish. All must reach their elections before [`Self::answer`] is called.
    pub fn next_wish(&mut self) -> Option<(Name, Wish)> {
        self.wishes.pop_front()
    }

    pub fn can_take_progress(&self, name: &str) -> bool {
        self.progress.len() < NODE_NAMES || self.progress.contains_key(name)
    }

    pub fn report_progress(&mut self, now: Now, name: Name, progress: Progress) {
        if progress == Progress::default() {
            self.progress.remove(&name);
        } else if self.can_take_progress(&name) && name != self.config.ensemble {
            self.progress.insert(name.clone(), progress);
            self.turns.entry(name.clone()).or_default();
        }
        self.change(now, &name, None, |_, _| {});
    }

    pub fn open(&mut self, id: StreamId) {
        self.streams.insert(id, Stream::default());
    }

    pub fn close(&mut self, id: StreamId) {
        self.shares.leave_all(id);
        if let Some(stream) = self.streams.get_mut(&id) {
            (stream.is_closed, stream.is_beating) = (true, false);
            stream.sweep.begin();
            self.sweeping.insert(id);
        }
    }

    pub fn lifeline_closed(&mut self, id: StreamId, outputs: &mut Outputs) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        stream.has_stopped = true;
        if !stream.is_closed {
            outputs.push(Output::EndCampaign(id, CampaignError::LifelineClosed));
        }
        self.close(id);
    }

    pub fn heartbeat(&mut self, now: Time, id: StreamId, beat: Heartbeat, outputs: &mut Outputs) {
        let Some(stream) = self.streams.get_mut(&id).filter(|stream| !stream.is_closed) else {
            return;
        };
        if beat.sequence <= stream.sequence {
            outputs.push(Output::EndCampaign(id, CampaignError::Sequence));
            return self.close(id);
        }
        (stream.sequence, stream.heard, stream.enforces_drain) =
            (beat.sequence, now, beat.enforces_drain);
        stream.owes_answer = true;
        self.shares.has_changed |= !stream.is_beating;
        self.unanswered.insert(id);
        self.due = self.due.min(now + self.config.lease);
        if !core::mem::replace(&mut stream.is_beating, true) && !stream.names.is_empty() {
            stream.sweep.begin();
            self.sweeping.insert(id);
        }
    }

    pub fn apply(&mut self, now: Now, id: StreamId, changes: Vec<Change>) {
        if self.streams.get(&id).is_none_or(|stream| stream.is_closed) {
            return;
        }
        for change in changes {
            match change {
                Change::Bid(name, zxid) => match self.make_room(now, id, &name) {
                    Ok(()) => self.bid(now, id, name, zxid, 0),
                    Err(error) => self.tell_refused(id, name, error),
                },
                Change::Invalid(name, error) => self.tell_refused(id, name, error),
                Change::Join(group, _) if !self.config.may_use(&group) => {
                    self.tell_refused(id, group, CampaignError::Forbidden)
                }
                Change::Join(group, count) => {
                    if let Err(error) = self.shares.join(group.clone(), Share { stream: id, count })
                    {
                        self.tell_refused(id, group, error);
                    }
                }
                Change::Withdraw(name) => {
                    self.shares.leave(&name, id);
                    // A shard goes only with its group, or nobody would bid for it.
                    let waiter = self.turns.get(&name).and_then(|turn| turn.waiter(id));
                    if waiter.is_some_and(|waiter| waiter.shards == 0) {
                        self.withdraw(now, id, &name);
                    }
                }
                Change::Explain(name, cause) => {
                    let turn =
                        self.turns.get_mut(&name).filter(|turn| turn.granted_to() == Some(id));
                    turn.into_iter().for_each(|turn| turn.cause = cause);
                }
                Change::Stopped(Hold { name, epoch }) => {
                    self.change(now, &name, None, |turn, streams| {
                        turn.stopped(&name, id, epoch, streams)
                    });
                }
            }
        }
    }

    /// The groups that applications want a share of, if that may have changed or is asked for `anyway`.
    pub fn take_shares(&mut self, anyway: bool) -> Option<BTreeMap<Name, Share>> {
        (core::mem::take(&mut self.shares.has_changed) || anyway)
            .then(|| self.shares.active(&self.streams))
    }

    /// Bids for a shard on an application's behalf, or with a count of 0 withdraws. False if it is refused.
    pub fn deal(&mut self, now: Now, name: &Name, Share { stream: id, count }: Share) -> bool {
        if count == 0 || self.streams.get(&id).is_none_or(|stream| stream.is_closed) {
            if shard_of(name)
                .is_some_and(|(group, _)| self.shares.streams(group).any(|own| own == id))
            {
                self.turns.entry(name.clone()).and_modify(|turn| turn.cause = EndCause::Rebalanced);
            }
            self.withdraw(now, id, name);
            return true;
        }
        let room = self.make_room(now, id, name);
        match room {
            Ok(()) => self.bid(now, id, name.clone(), 0, count),
            Err(error) => self.tell_refused(id, name.clone(), error),
        }
        room.is_ok()
    }

    /// The node's own election takes one stream at a time.
    fn make_room(&mut self, now: Now, id: StreamId, name: &Name) -> Result<(), CampaignError> {
        let (config, turn) = (&self.config, self.turns.get(name));
        if turn.is_some_and(|turn| turn.waiter(id).is_some()) {
            return Ok(());
        } else if *name != config.election {
            return match () {
                () if !config.may_use(name) => Err(CampaignError::Forbidden),
                () if *name == config.ensemble => Err(CampaignError::NotOwn),
                () if self.bids >= NODE_NAMES => Err(CampaignError::NodeFull),
                () => Ok(()),
            };
        } else if config.candidacy != Candidacy::Campaign {
            return Err(CampaignError::NotEnabled);
        }
        let Some(other) = turn.and_then(|turn| turn.waiters.front()).map(|waiter| waiter.stream)
        else {
            return Ok(());
        };
        if self.streams.get(&other).is_some_and(|stream| stream.is_beating) {
            return Err(CampaignError::Taken);
        }
        self.withdraw(now, other, name);
        self.tell_refused(other, name.clone(), CampaignError::Replaced);
        Ok(())
    }

    fn bid(&mut self, now: Now, id: StreamId, name: Name, zxid: i64, shards: u32) {
        self.streams.entry(id).and_modify(|stream| _ = stream.names.insert(name.clone()));
        self.turns.entry(name.clone()).or_default();
        self.change(now, &name, None, |turn, _| {
            match turn.waiters.iter_mut().find(|waiter| waiter.stream == id) {
                Some(waiter) => waiter.zxid = zxid,
                None => {
                    // Most names have one waiter, and there may be very many of them.
                    turn.waiters.reserve_exact(usize::from(turn.waiters.is_empty()));
                    turn.waiters.push_back(Waiter {
                        stream: id,
                        zxid,
                        since: now.wall,
                        is_fresh: true,
                        shards,
                    });
                }
            }
        });
    }

    fn withdraw(&mut self, now: Now, id: StreamId, name: &Name) {
        self.change(now, name, Some(id), |turn, _| {
            turn.waiters.retain(|waiter| waiter.stream != id)
        });
    }

    fn tell_refused(&mut self, id: StreamId, name: Name, error: CampaignError) {
        self.streams.entry(id).and_modify(|stream| stream.pending.refused.push((name, error)));
        self.unanswered.insert(id);
    }

    /// Takes back every bid for a name.
    pub fn refuse(&mut self, now: Now, name: &Name, error: CampaignError) {
        let waiters = self
            .turns
            .get(name)
            .iter()
            .flat_map(|turn| &turn.waiters)
            .map(|w| w.stream)
            .chain(self.shares.streams(name))
            .collect::<BTreeSet<_>>();
        for id in waiters {
            self.shares.leave(name, id);
            self.withdraw(now, id, name);
            self.tell_refused(id, name.clone(), error);
        }
    }

    pub fn offer(&mut self, now: Now, name: &Name, offer: Option<Offer>) {
        if offer.is_some() && !self.turns.contains_key(name) {
            self.turns.insert(name.clone(), Turn::default());
        }
        self.change(now, name, None, |turn, _| turn.offer = offer);
    }

    /// Changes a turn if there is one, and draws the consequences. `leaving` may have no part in it after that.
    fn change(
        &mut self,
        now: Now,
        name: &Name,
        leaving: Option<StreamId>,
        change: impl FnOnce(&mut Turn, &mut Streams),
    ) {
        let Some(turn) = self.turns.get_mut(name) else { return };
        let (waiters, holder) = (turn.waiters.len(), turn.granted_to());
        change(turn, &mut self.streams);
        let wish = turn.advance(
            now,
            name,
            self.progress.get(name).copied().unwrap_or_default(),
            &mut self.streams,
        );
        self.bids = self.bids + turn.waiters.len() - waiters;
        self.revoked.extend(turn.revoked_until().map(|until| (until, name.clone())));
        self.unanswered.extend(holder.into_iter().chain(turn.granted_to()));
        if core::mem::replace(&mut turn.wish, wish) != wish {
            self.wishes.push_back((name.clone(), wish));
        }
        for id in leaving.into_iter().chain(holder).filter(|id| !turn.involves(*id)) {
            if self
                .streams
                .get_mut(&id)
                .is_some_and(|s| s.names.remove(name) && s.is_closed && s.names.is_empty())
            {
                self.sweeping.insert(id);
            }
        }
        if turn.is_idle() {
            self.turns.remove(name);
        }
    }

    pub fn expire(&mut self, now: Time, outputs: &mut Outputs) {
        if now < self.due {
            return;
        }
        self.due = Time::NEVER;
        for (id, stream) in &mut self.streams {
            if stream.expire(now, self.config.lease) {
                if stream.is_revoking {
                    outputs.note(Rare::GrantsLapsed);
                }
                self.sweeping.insert(*id);
                self.shares.has_changed = true;
            }
            self.due = self.due.min(stream.next_expiry(self.config.lease));
        }
    }

    /// Does a bounded part of the work that is left.
    pub fn advance(&mut self, now: Now) {
        let mut budget = CHUNK;
        while budget > 0 && self.revoked.first().is_some_and(|(until, _)| now.monotonic >= *until) {
            let Some((_, name)) = self.revoked.pop_first() else { break };
            self.change(now, &name, None, |_, _| {});
            budget -= 1;
        }
        let mut budget = CHUNK;
        for id in self.sweeping.clone() {
            let Some(stream) = self.streams.get_mut(&id).filter(|_| budget > 0) else { continue };
            let (names, is_closed) = (stream.sweep.take(&stream.names), stream.is_closed);
            budget = budget.saturating_sub(names.len());
            for name in &names {
                if is_closed {
                    self.withdraw(now, id, name)
                } else {
                    self.change(now, name, None, |_, _| {})
                }
            }
            if let Some(stream) =
                self.streams.get_mut(&id).filter(|stream| !stream.sweep.is_under_way())
            {
                (stream.is_revoking, stream.failing) = (false, BTreeSet::new());
                self.sweeping.remove(&id);
                self.unanswered.insert(id);
                if is_closed && stream.names.is_empty() {
                    self.streams.remove(&id);
                }
            }
        }
    }

    /// Answers each new heartbeat, and tells an application at once when it gains, must stop or loses.
    pub fn answer(&mut self, now: Now, backers: &impl Backers, outputs: &mut Outputs) {
        let (time, lease) = (now.monotonic, self.config.lease);
        self.has_more_to_tell = false;
        for id in core::mem::take(&mut self.unanswered) {
            self.revoke_drained(now, id);
            let Some(stream) = self.streams.get_mut(&id) else { continue };
            if stream.is_closed {
                stream.pending = Answer::default();
                continue;
            }
            if stream.find_failing(time, backers) {
                outputs.note(Rare::BackingHeldOthersBack);
                self.sweeping.insert(id);
            }
            let has_news =
                stream.owes_answer || stream.pending.changes() > 0 || !stream.offered.is_empty();
            if let Some(deadline) = stream.next_deadline(time, lease, backers).filter(|_| has_news)
            {
                stream.deadline = deadline;
                self.due = self.due.min(deadline);
                for name in core::iter::from_fn(|| stream.offered.pop_first())
                    .take(2 * CHUNK)
                    .collect::<Vec<_>>()
                {
                    self.turns.entry(name.clone()).and_modify(|turn| turn.hand_out(&name, stream));
                }
                self.has_more_to_tell |= !stream.offered.is_empty();
            }
            if stream.owes_answer || stream.pending.changes() > 0 {
                let answer =
                    stream.take_answer(beat(backers.shortest_lease()), self.config.drain_timeout);
                outputs.push(Output::Answer(id, answer));
            }
            // The next echo may back them far enough.
            if !stream.offered.is_empty() {
                self.unanswered.insert(id);
            }
        }
    }

    /// A hold that has been extended to the end of its drain must not keep others from going further.
    fn revoke_drained(&mut self, now: Now, id: StreamId) {
        while let Some(stream) =
            self.streams.get(&id).filter(|stream| stream.holds + stream.offered.len() > 1)
            && let Some((_, name)) =
                stream.drains.first().filter(|(until, _)| *until <= stream.deadline).cloned()
        {
            self.change(now, &name, None, |turn, streams| turn.revoke(&name, streams));
        }
    }

    pub fn deadline(&self, now: Now) -> Time {
        if self.has_more_to_tell
            || self.shares.has_changed
            || !self.sweeping.is_empty()
            || !self.wishes.is_empty()
        {
            return now.at_once();
        }
        self.revoked
            .first()
            .map_or(Time::NEVER, |(until, _)| now.at_once().max(*until))
            .min(self.due)
    }
}
