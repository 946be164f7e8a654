//! A voter's part in all named elections: takes each session's requests to their contests, and
//! tells those who follow a name what became of it (rules N7 and N9).

use core::time::Duration;
use std::collections::{BTreeMap, BTreeSet};

use super::{
    contest::{Contest, Effects, Limits},
    groups::Groups,
    sessions::{Session, SessionId, Sessions, Stage},
};
use crate::protocol::{
    Batch, Bid, Config, Connection, Decline, Declined, Denial, Epoch, Member, Name, NodeId, Notice,
    Now, Obstacle, Precedence, Rare, Request, StepDown, Successor, Tenure, Time, Topic, Topics,
    config::VOTER_NAMES,
    io::{Contact, Outputs},
    lease::Grantor,
    member::find_successor,
    name::{CHUNK, Queue, Sweep},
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
    contests: BTreeMap<Name, Contest>,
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

    fn request(&mut self, id: SessionId, request: Request, limits: &Limits, step: &mut Step) {
        let (Some(session), mut effects) = (self.sessions.get(id), Effects::default()) else {
            return;
        };
        let tenure = session.tenure(0);
        let tenure = |epoch| Tenure { epoch, ..tenure };
        match request {
            Request::Open { .. } => {}
            Request::CaughtUp => self.sessions.tell(id, Notice::CaughtUp),
            Request::Settled => self.sessions.settle(id),
            Request::Eligible(is_eligible) => {
                self.change(id, |session| session.is_eligible = is_eligible)
            }
            Request::Bid { name, bid, tries } => {
                let Some(name) = self.admit(id, name, false, step) else { return };
                let Some(contest) = self.contests.get_mut(&name) else { return };
                let followed = contest.bid(id, bid).is_some_and(|old| old.follows());
                if let Some(owner) =
                    contest.owner(&self.sessions).filter(|_| bid.follows() && !followed)
                {
                    self.sessions.tell(id, Notice::Owner(name.clone(), owner));
                }
                self.judge(&name, tries.map(|epoch| (id, tenure(epoch))), effects, limits, step);
            }
            Request::Claim { name, epoch, established } => {
                let Some(name) = self.admit(id, name, established, step) else { return };
                self.contests
                    .entry(name.clone())
                    .and_modify(|contest| contest.claim(id, tenure(epoch), established));
                self.judge(&name, None, effects, limits, step);
            }
            Request::Withdraw(name) if session.names.contains(&name) => {
                self.contests.entry(name.clone()).and_modify(|contest| contest.withdraw(id));
                effects.departed.push(id);
                self.judge(&name, None, effects, limits, step);
            }
            Request::Release { name, epoch, successor } if session.may_use(&name) => {
                let Some(contest) = self.contests.get_mut(&name) else { return };
                contest.release(id, tenure(epoch), &self.sessions, &mut effects);
                if let Some(successor) = successor.filter(|_| contest.holder().is_none()) {
                    self.appoint(&name, successor, step);
                }
                effects.departed.push(id);
                self.judge(&name, None, effects, limits, step);
            }
            Request::Join { group, shards } => {
                self.groups.join(id, group, shards, &mut self.sessions)
            }
            Request::Subscribe(topic) => self.subscribe(id, topic),
            Request::Unsubscribe(topic) => {
                if let Some(session) = self.sessions.get_mut(id)
                    && session.topics.remove(&topic)
                {
                    session.scans.retain(|(scanned, _)| *scanned != topic);
                    self.sessions.refund(id);
                    self.unfollow(id, &topic);
                }
            }
            Request::StepDown(name, request) if session.may_use(&name) => {
                self.step_down(id, name, request)
            }
            Request::ListBidders(name) => {
                let bidders = if session.may_use(&name) { self.list(&name) } else { Vec::new() };
                bidders
                    .into_iter()
                    .chain([Notice::Listed(name)])
                    .for_each(|notice| self.sessions.tell(id, notice));
            }
            Request::Withdraw(_) | Request::Release { .. } | Request::StepDown(..) => {}
        }
    }

    /// Gives a session a part in a name, unless it may have none. All then share one copy of the name.
    fn admit(&mut self, id: SessionId, name: Name, is_held: bool, step: &mut Step) -> Option<Name> {
        let session = self.sessions.get(id)?;
        if let Some(known) = session.names.get(&name) {
            return Some(known.clone());
        }
        let known = self.contests.get_key_value(&name).map(|(known, _)| known.clone());
        let is_full =
            known.is_none() && self.contests.len() >= VOTER_NAMES * (1 + usize::from(is_held));
        let denial = if !session.may_use(&name) || *name == *step.config.ensemble {
            Denial::Forbidden
        } else if is_full || !self.sessions.charge(id, known.is_none()) {
            Denial::Full
        } else {
            if known.is_none() {
                self.contests.insert(
                    name.clone(),
                    Contest::new(self.forgotten, self.sessions.get(id)?.contact.service.clone()),
                );
            }
            let name = known.unwrap_or(name);
            self.sessions.get_mut(id)?.names.insert(name.clone());
            return Some(name);
        };
        self.sessions.tell(id, Notice::Denied(name, denial));
        None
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
        if let Some(owner) = effects.news {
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

    fn bidders(&self, name: &Name) -> impl Iterator<Item = (&Session, Bid)> {
        let bids = self.contests.get(name).into_iter().flat_map(Contest::bids);
        bids.filter_map(|(id, bid)| {
            let session = self.sessions.get(*id).filter(|session| session.is_open())?;
            let unlinked = (!session.may_win()).then_some(Obstacle::NoMajority);
            Some((session, Bid { obstacle: bid.obstacle.or(unlinked), ..*bid }))
        })
    }

    /// A name's bidders, and the members of the group of that name.
    fn list(&self, name: &Name) -> Vec<Notice> {
        let mut all: BTreeMap<_, _> =
            self.bidders(name).map(|(s, bid)| (s.contact.connection, (s, bid, 0))).collect();
        for (id, shards) in self.groups.members(name) {
            let Some(session) = self.sessions.get(id).filter(|session| session.may_win()) else {
                continue;
            };
            let bid = Bid {
                precedence: Precedence::Usual,
                epoch: 0,
                zxid: 0,
                since: 0,
                obstacle: Some(Obstacle::NoCampaign),
            };
            all.entry(session.contact.connection).or_insert((session, bid, 0)).2 = shards;
        }
        let notice = |(session, bid, shards): (&Session, _, _)| Notice::Bidder {
            name: name.clone(),
            profile: session.contact.profile.clone(),
            bid,
            shards,
        };
        all.into_values().map(notice).collect()
    }

    /// The successor will rank itself first. Until that bid has had time to arrive, this voter does.
    fn appoint(&mut self, name: &Name, successor: NodeId, step: &Step) {
        let Some(contest) = self.contests.get_mut(name) else { return };
        let until = step.now.monotonic + beat(step.config.lease) * 2;
        contest.appoint(successor, until);
        self.timers.insert((until.next_beat(RETRY), name.clone()));
        for (id, _) in contest.bids() {
            if self.sessions.get(*id).is_some_and(|session| session.contact.profile.id == successor)
            {
                self.sessions.tell(*id, Notice::Appointed(name.clone()));
            }
        }
    }

    fn step_down(&mut self, from: SessionId, name: Name, StepDown { epoch, successor }: StepDown) {
        let holder = self.contests.get(&name).and_then(Contest::holder);
        let Some((_, holder)) = holder.filter(|(tenure, _)| tenure.epoch == epoch) else { return };
        if self.groups.has_shard(&name) {
            let declined =
                Declined { successor: String::new(), cause: Decline::Shard, detail: String::new() };
            return self.sessions.tell(from, Notice::Declined(name, declined));
        }
        let successor = match successor {
            Successor::Any => None,
            Successor::Checked(id) => Some(id),
            Successor::Named(typed) => {
                let members = self
                    .bidders(&name)
                    .map(|(s, bid)| Member::bidding(s.contact.profile.clone(), bid));
                match find_successor(&members.collect::<Vec<_>>(), &typed) {
                    Ok(id) => Some(id),
                    Err(declined) => {
                        return self.sessions.tell(from, Notice::Declined(name, declined));
                    }
                }
            }
        };
        self.sessions.tell(holder, Notice::StepDown { name, epoch, successor });
    }

    fn subscribe(&mut self, id: SessionId, topic: Topic) {
        if self.sessions.get(id).is_none_or(|session| session.topics.contains(&topic)) {
            return;
        }
        // A service that has used up its share on bids can still follow. Past that, it never syncs.
        if !self.sessions.charge(id, false) {
            return;
        }
        let Some(session) = self.sessions.get_mut(id) else { return };
        session.topics.insert(topic.clone());
        self.followers.get_or_insert_with(&topic, BTreeSet::new).insert(id);
        // A limited guest's scan stays among its own names, however short its prefix.
        let first = session
            .contact
            .service
            .iter()
            .chain([topic.text()])
            .max()
            .unwrap_or(topic.text())
            .clone();
        session.scans.push_back((topic, Sweep::from(first)));
        self.unfinished.insert(id);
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
        if self.phase == Phase::Starting && step.grantor.serves_names() {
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
