//! A voter's part in all named elections: takes each session's requests to their contests, and
//! tells those who follow a name what became of it (rules N7 and N9).

mod requests;

use core::time::Duration;
use std::collections::{BTreeMap, BTreeSet};

use super::{
    contest::{Contest, Effects, Limits},
    groups::Groups,
    sessions::{Session, SessionId, Sessions, Stage},
};
use crate::protocol::{
    Batch, Config, Connection, Epoch, Name, Note, Notice, Now, Output, Owner, Rare, Request,
    Tenure, Time, Topic, Topics,
    io::{Contact, Outputs},
    lease::Grantor,
    name::{CHUNK, Queue},
    time::beat,
};

/// A node that never finishes catching up holds a voter's readiness back no longer than this.
const CATCH_UP: Duration = Duration::from_secs(10);
/// How often the allowance is looked at while a claim waits for it.
const RETRY: Duration = Duration::from_millis(10);

/// What the node lends to the registry for one step.
pub struct Step<'a> {
    pub now: Now,
    pub config: &'a Config,
    pub grantor: &'a mut Grantor,
    pub outputs: &'a mut Outputs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// It answers no session.
    Starting,
    /// It has answered those that were waiting, and they are catching up.
    Opening {
        since: Time,
    },
    Open,
}

#[derive(Debug)]
pub struct Registry {
    phase: Phase,
    sessions: Sessions,
    /// Boxed, since the map's nodes are half empty.
    contests: BTreeMap<Name, Box<Contest>>,
    /// The highest accepted epoch of any name that was forgotten.
    forgotten: Epoch,
    followers: Topics<BTreeSet<SessionId>>,
    groups: Groups,
    /// Sessions with a sweep or a scan under way.
    unfinished: BTreeSet<SessionId>,
    /// Names that wait for the limits to change, and the limits that they were last judged under.
    awaiting_limits: BTreeSet<Name>,
    awaiting_allowance: Queue,
    last_limits: (Option<(Epoch, Epoch)>, bool),
    /// Names to judge again, from when.
    timers: BTreeSet<(Time, Name)>,
}

impl Registry {
    pub fn new() -> Self {
        Self {
            phase: Phase::Starting,
            sessions: Sessions::new(),
            contests: BTreeMap::new(),
            forgotten: 0,
            followers: Topics::default(),
            groups: Groups::default(),
            unfinished: BTreeSet::new(),
            awaiting_limits: BTreeSet::new(),
            awaiting_allowance: Queue::default(),
            last_limits: (None, false),
            timers: BTreeSet::new(),
        }
    }

    pub fn names(&self) -> usize {
        self.contests.len()
    }

    /// Whether the holders that were linked at its start can count on it again.
    pub fn has_answered_holders(&self) -> bool {
        self.phase == Phase::Open
    }

    /// Whether an election is held up by this voter's limits.
    pub fn is_awaited(&self) -> bool {
        !self.awaiting_limits.is_empty()
    }

    /// `until` is a lease from now.
    pub fn pinged(&mut self, connection: Connection, until: Time, is_live: bool) {
        if let Some(id) = self.sessions.on(connection) {
            self.sessions.extend(id, until);
            self.change(id, |session| session.is_live = is_live);
        }
    }

    pub fn fell_silent(&mut self, connection: Connection) {
        if let Some(id) = self.sessions.on(connection) {
            self.change(id, |session| session.is_live = false);
        }
    }

    pub fn unlinked(&mut self, connection: Connection) {
        if let Some(id) = self.sessions.on(connection) {
            self.sessions.get_mut(id).into_iter().for_each(|session| session.was_cut = true);
            self.close(id);
        }
    }

    /// Judges all of a session's names again if the change bears on them.
    fn change(&mut self, id: SessionId, change: impl FnOnce(&mut Session)) {
        let Some(session) = self.sessions.get_mut(id) else { return };
        let could_win = session.may_win();
        change(session);
        if could_win != session.may_win() || session.stage >= Stage::Closed {
            session.sweep.begin();
            self.groups.reconsider(id);
            self.unfinished.insert(id);
        }
    }

    fn close(&mut self, id: SessionId) {
        for topic in self.sessions.close(id) {
            self.unfollow(id, &topic);
        }
        self.change(id, |_| {});
    }

    /// Ends the sessions that have run out. Gives connections that must be closed before they can
    /// echo another ping, which would make their holders count on promises that are over.
    pub fn expire(&mut self, now: Time, outputs: &mut Outputs) -> Vec<Connection> {
        let (ended, overflowing) = self.sessions.take_due(now);
        let open = ended.iter().chain(&overflowing).filter_map(|id| self.sessions.get(*id));
        let open = open
            .filter(|session| session.stage < Stage::Closed)
            .map(|session| session.contact.connection)
            .collect();
        ended.iter().chain(&overflowing).for_each(|id| self.close(*id));
        for id in ended {
            self.change(id, |session| {
                session.stage = Stage::Ended;
                if !session.names.is_empty() {
                    outputs.note(Rare::SessionRanOut);
                }
            });
        }
        open
    }

    /// `until` is when a session that begins now would run out.
    pub fn receive(
        &mut self,
        contact: &Contact,
        is_live: bool,
        until: Time,
        batch: Batch<Request>,
        step: &mut Step,
    ) {
        let id = match (self.sessions.on(contact.connection), batch.items.first()) {
            (Some(id), _) => id,
            (None, Some(Request::Open { session, earlier })) => {
                let id = self.sessions.begin(contact.clone(), *session, earlier, until, is_live);
                if self.phase != Phase::Starting {
                    self.sessions.answer(id, self.floor(step));
                }
                id
            }
            (None, _) => return,
        };
        self.sessions.took(id, &batch);
        if self.sessions.get(id).is_some_and(Session::is_open) {
            let limits = self.limits(step);
            batch.items.into_iter().for_each(|request| self.request(id, request, &limits, step));
        }
    }

    fn floor(&self, step: &Step) -> Epoch {
        step.grantor.named_epochs().map_or(0, |(floor, _)| floor).max(self.forgotten)
    }

    fn limits(&self, step: &Step) -> Limits {
        let votes = match self.phase {
            Phase::Starting => false,
            Phase::Opening { since } => step.now.monotonic >= since + beat(step.config.lease) * 2,
            Phase::Open => true,
        };
        Limits {
            epochs: step.grantor.named_epochs(),
            allowance: step.grantor.allowance(step.now),
            votes,
        }
    }

    /// Draws the consequences of a change in one contest.
    fn judge(
        &mut self,
        name: &Name,
        tried: Option<(SessionId, Tenure)>,
        mut effects: Effects,
        limits: &Limits,
        step: &mut Step,
    ) {
        let (Some(contest), now) = (self.contests.get_mut(name), step.now.monotonic) else {
            return;
        };
        contest.judge(now, name, tried, limits, &mut self.sessions, &mut effects, step.outputs);
        step.grantor.ceiling().reserve(effects.reserve);
        if effects.awaits_limits {
            self.awaiting_limits.insert(name.clone());
        }
        self.awaiting_allowance.set(name, effects.awaits_allowance);
        if let Some(ending) = effects.ending {
            // A session that is behind goes without.
            for id in self.followers.get(&Topic::Name(name.clone())).into_iter().flatten() {
                if self.sessions.get(*id).is_some_and(|one| one.may_use(name) && one.is_hungry()) {
                    self.sessions.tell(*id, Notice::Ended(name.clone(), ending.clone()));
                }
            }
            step.outputs.push(Output::Note(name.clone(), Note::Ended(ending)));
        }
        if let Some(owner) = effects.news {
            if let Owner::Held(tenure, profile) = &owner {
                step.outputs
                    .push(Output::Note(name.clone(), Note::Led(profile.clone(), tenure.epoch)));
            }
            let bidders = contest.bids().iter().filter(|(_, bid)| bid.follows()).map(|(id, _)| id);
            let told: BTreeSet<_> =
                self.followers.matching(name).flatten().chain(bidders).collect();
            for id in told {
                if self.sessions.get(*id).is_some_and(|session| session.may_use(name)) {
                    self.sessions.tell_change(*id, name.clone(), owner.clone());
                }
            }
        }
        for id in effects.departed.into_iter().filter(|id| !contest.involves(*id)) {
            if self.sessions.get_mut(id).is_some_and(|session| session.names.remove(name)) {
                self.sessions.refund(id);
            }
        }
        if contest.is_idle() {
            self.forgotten = self.forgotten.max(contest.accepted());
            self.sessions.refund_name(&contest.payer);
            self.contests.remove(name);
            self.awaiting_limits.remove(name);
        }
    }

    fn unfollow(&mut self, id: SessionId, topic: &Topic) {
        if self.followers.get_mut(topic).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            self.followers.remove(topic);
        }
    }

    /// Does a bounded part of the work that is left.
    pub fn advance(&mut self, step: &mut Step) {
        self.open_up(step);
        self.groups.advance(&mut self.sessions);
        let (now, limits) = (step.now.monotonic, self.limits(step));
        if core::mem::replace(&mut self.last_limits, (limits.epochs, limits.votes))
            != self.last_limits
        {
            self.timers.extend(
                core::mem::take(&mut self.awaiting_limits).into_iter().map(|name| (now, name)),
            );
        }
        let mut budget = CHUNK;
        while budget > 0 && self.timers.first().is_some_and(|(at, _)| now >= *at) {
            let Some((_, name)) = self.timers.pop_first() else { break };
            self.judge(&name, None, Effects::default(), &limits, step);
            budget -= 1;
        }
        for name in self.awaiting_allowance.up_to(limits.allowance) {
            self.judge(&name, None, Effects::default(), &limits, step);
        }
        // Those with the least to do go first, so that a large one delays no other.
        let mut ids: Vec<_> =
            self.unfinished.iter().copied().filter(|id| self.can_go_on(*id)).collect();
        ids.sort_by_key(|id| self.sessions.get(*id).map(|session| session.names.len()));
        let mut budget = CHUNK;
        for id in ids {
            budget = budget.saturating_sub(self.sweep(id, &limits, step) + self.scan(id));
            if self.sessions.get(id).is_none_or(|s| !s.sweep.is_under_way() && s.scans.is_empty())
                && (self.sessions.lasts(id) || !self.groups.involves(id))
            {
                self.unfinished.remove(&id);
                if !self.sessions.lasts(id) {
                    self.sessions.remove(id);
                }
            }
            if budget == 0 {
                break;
            }
        }
    }

    fn open_up(&mut self, step: &mut Step) {
        let now = step.now.monotonic;
        if self.phase == Phase::Starting && step.grantor.can_grant() {
            self.phase = Phase::Opening { since: now };
            let (waiting, floor): (Vec<_>, _) =
                (self.sessions.at_stage(Stage::Asked).collect(), self.floor(step));
            waiting.into_iter().for_each(|id| self.sessions.answer(id, floor));
        }
        if let Phase::Opening { since } = self.phase
            && (now >= since + CATCH_UP
                || self.sessions.at_stage(Stage::CatchingUp).next().is_none())
        {
            self.phase = Phase::Open;
        }
    }

    fn can_go_on(&self, id: SessionId) -> bool {
        self.sessions
            .get(id)
            .is_none_or(|s| s.sweep.is_under_way() || s.scans.is_empty() || s.is_hungry())
    }

    /// Gives how many names it went through.
    fn sweep(&mut self, id: SessionId, limits: &Limits, step: &mut Step) -> usize {
        let Some(session) = self.sessions.get_mut(id) else { return 0 };
        let (names, is_closed) =
            (session.sweep.take(&session.names), session.stage >= Stage::Closed);
        for name in &names {
            if let Some(contest) = self.contests.get_mut(name).filter(|_| is_closed) {
                contest.void(id);
            }
            let departed = if is_closed { vec![id] } else { Vec::new() };
            self.judge(name, None, Effects { departed, ..Effects::default() }, limits, step);
        }
        names.len()
    }

    /// Tells a new follower of the owners that there are already.
    fn scan(&mut self, id: SessionId) -> usize {
        let mut done = 0;
        while done < CHUNK
            && let Some(session) = self.sessions.get_mut(id).filter(|session| session.is_hungry())
            && let Some((topic, mut sweep)) = session.scans.pop_front()
        {
            let service = session.contact.service.as_deref().unwrap_or("");
            let mut names = sweep.take_while(&self.contests, |name| {
                topic.matches(name) && name.starts_with(service)
            });
            done += names.len() + 1;
            names.retain(|name| session.may_use(name));
            let is_finished = !sweep.is_under_way();
            if !is_finished {
                session.scans.push_front((topic.clone(), sweep));
            }
            for name in names {
                if let Some(owner) =
                    self.contests.get(&name).and_then(|contest| contest.owner(&self.sessions))
                {
                    self.sessions.tell(id, Notice::Owner(name, owner));
                }
            }
            if is_finished {
                self.sessions.tell(id, Notice::Synced(topic));
            }
        }
        done
    }

    pub fn flush(
        &mut self,
        is_wanted: impl Fn(Connection) -> bool,
        send: impl FnMut(Connection, Batch<Notice>),
    ) {
        self.sessions.flush(is_wanted, send);
    }

    pub fn deadline(&self, now: Now, config: &Config) -> Time {
        if self.groups.has_untold() || self.unfinished.iter().any(|id| self.can_go_on(*id)) {
            return now.at_once();
        }
        let opening = match self.phase {
            Phase::Opening { since } if self.last_limits.1 => since + CATCH_UP,
            Phase::Opening { since } => since + beat(config.lease) * 2,
            _ => Time::NEVER,
        };
        let timer = self.timers.first().map_or(Time::NEVER, |(at, _)| *at);
        let retry = if self.awaiting_allowance.is_empty() {
            Time::NEVER
        } else {
            now.monotonic.next_beat(RETRY)
        };
        timer.min(opening).min(retry).max(now.at_once()).min(self.sessions.deadline(now.at_once()))
    }
}
