//! What a voter does about each request.

use std::collections::{BTreeMap, BTreeSet};

use super::{RETRY, Registry, Step};
use crate::protocol::{
    Bid, Decline, Declined, Denial, Member, Name, NodeId, Notice, Obstacle, Precedence, Request,
    StepDown, Successor, Tenure, Topic,
    config::VOTER_NAMES,
    member::find_successor,
    name::Sweep,
    names::{
        contest::{Contest, Effects, Limits},
        sessions::{Session, SessionId},
    },
    time::beat,
};

impl Registry {
    pub(super) fn request(
        &mut self,
        id: SessionId,
        request: Request,
        limits: &Limits,
        step: &mut Step,
    ) {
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
                let followed = contest
                    .bid(id, bid, &self.sessions, &mut effects)
                    .is_some_and(|old| old.follows());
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
            Request::Release { name, epoch, successor, ending } if session.may_use(&name) => {
                let Some(contest) = self.contests.get_mut(&name) else { return };
                contest.release(id, tenure(epoch), &self.sessions, &mut effects);
                effects.ending =
                    ending.filter(|ending| effects.news.is_some() && ending.epoch == epoch);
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
                    Contest::new(self.forgotten, self.sessions.get(id)?.contact.service.clone())
                        .into(),
                );
            }
            let name = known.unwrap_or(name);
            self.sessions.get_mut(id)?.names.insert(name.clone());
            return Some(name);
        };
        self.sessions.tell(id, Notice::Denied(name, denial));
        None
    }

    fn bidders(&self, name: &Name) -> impl Iterator<Item = (&Session, Bid)> {
        let bids = self.contests.get(name).into_iter().flat_map(|contest| contest.bids());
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
                read_in: 0,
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

    fn step_down(
        &mut self,
        from: SessionId,
        name: Name,
        StepDown { epoch, successor, by }: StepDown,
    ) {
        let holder = self.contests.get(&name).and_then(|contest| contest.holder());
        let Some((_, holder)) = holder.filter(|(tenure, _)| tenure.epoch == epoch) else { return };
        if self.groups.has_shard(&name) {
            let declined =
                Declined { successor: String::new(), cause: Decline::Shard, detail: String::new() };
            return self.sessions.tell(from, Notice::Declined(name, declined));
        }
        let successor = match successor {
            Successor::Any | Successor::Checked(_) => successor,
            Successor::Named(typed) => {
                let members = self
                    .bidders(&name)
                    .map(|(s, bid)| Member::bidding(s.contact.profile.clone(), bid));
                match find_successor(&members.collect::<Vec<_>>(), &typed) {
                    Ok(id) => Successor::Checked(id),
                    Err(declined) => {
                        return self.sessions.tell(from, Notice::Declined(name, declined));
                    }
                }
            }
        };
        self.sessions.tell(holder, Notice::StepDown(name, StepDown { epoch, successor, by }));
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
}
