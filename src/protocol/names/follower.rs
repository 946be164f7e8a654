//! Who leads the names that this node follows (rule N9).

use std::{collections::BTreeMap, sync::Arc};

use super::{bidder::Bidder, uplinks::Uplinks};
use crate::protocol::{
    Config, Leader, Name, NodeId, Output, Owner, Profile, Request, SessionNumber, Tenure, Time,
    Topic, Topics, io::Outputs, name::Sweep,
};

#[derive(Debug, Default)]
struct Subscription {
    /// Readers and a group of shards may both want it.
    users: usize,
    /// The sessions that have told all of its owners.
    synced: Vec<SessionNumber>,
    /// Whether readers were last told that a majority has.
    is_complete: bool,
}

/// What the voters have said of one name.
#[derive(Debug, Default)]
struct Reports {
    /// The highest tenure that any has reported, and the sessions that still do.
    owner: Option<(Tenure, Arc<Profile>)>,
    sessions: Vec<SessionNumber>,
    /// The last that is known to be over, whatever a slower voter says.
    ended: Option<Tenure>,
    /// The leader's id and epoch, as readers were last told.
    shown: Option<(i64, i64)>,
}

#[derive(Debug, Default)]
pub struct Follower {
    topics: Topics<Subscription>,
    reports: BTreeMap<Name, Reports>,
    /// Over all reports, when the sessions or the topics have changed.
    sweep: Sweep,
    /// Whether each topic's completeness must be worked out again.
    recount: bool,
    /// Each change of a leader, while this node is in any group.
    pub changes: Option<Vec<(Name, Option<NodeId>)>>,
}

impl Follower {
    pub fn names(&self) -> usize {
        self.reports.len()
    }

    pub fn follows(&self, name: &str) -> bool {
        self.topics.matching(name).next().is_some()
    }

    pub fn is_complete(&self, topic: &Topic) -> bool {
        self.topics.get(topic).is_some_and(|subscription| subscription.is_complete)
    }

    /// The leader that was last shown.
    pub fn owner(&self, name: &str) -> Option<NodeId> {
        self.reports.get(name)?.shown.map(|(id, _)| id)
    }

    /// The sessions whose voters have promised to `name`'s leader.
    pub fn reporters(&self, name: &str) -> &[SessionNumber] {
        self.reports.get(name).map_or(&[], |reports| &reports.sessions)
    }

    pub fn subscribe(
        &mut self,
        topic: Topic,
        bidder: &mut Bidder,
        config: &Config,
        outputs: &mut Outputs,
    ) {
        let subscription = self.topics.get_or_insert_with(&topic, Subscription::default);
        subscription.users += 1;
        if subscription.users > 1 {
            if subscription.is_complete {
                outputs.push(Output::Complete(topic, true));
            }
            return;
        }
        if let Topic::Name(name) = &topic {
            self.show(name, bidder, config, outputs);
        }
        bidder.uplinks.tell(&Request::Subscribe(topic));
    }

    pub fn unsubscribe(
        &mut self,
        topic: Topic,
        bidder: &mut Bidder,
        config: &Config,
        outputs: &mut Outputs,
    ) {
        let Some(subscription) = self.topics.get_mut(&topic) else { return };
        subscription.users -= 1;
        if subscription.users > 0 {
            return;
        }
        self.topics.remove(&topic);
        match &topic {
            Topic::Name(name) => self.show(name, bidder, config, outputs),
            Topic::Prefix(_) => self.sweep.begin(),
        }
        bidder.uplinks.tell(&Request::Unsubscribe(topic));
    }

    pub fn topics(&self) -> impl Iterator<Item = Topic> {
        self.topics.iter().map(|(topic, _)| topic)
    }

    pub fn told(
        &mut self,
        session: SessionNumber,
        name: &Name,
        owner: Owner,
        bidder: &Bidder,
        config: &Config,
        outputs: &mut Outputs,
    ) {
        if !self.follows(name) {
            return;
        }
        let reports = self.reports.entry(name.clone()).or_default();
        let current = reports.owner.as_ref().map(|(tenure, _)| *tenure);
        reports.sessions.retain(|other| *other != session);
        match owner {
            Owner::Held(tenure, _) if reports.ended == Some(tenure) => {}
            Owner::Held(tenure, _) if current == Some(tenure) => reports.sessions.push(session),
            Owner::Held(tenure, profile) => {
                let is_stale = current.is_some_and(|current| current.epoch > tenure.epoch);
                if !is_stale || !reports.sessions.iter().any(|other| bidder.uplinks.is_live(*other))
                {
                    (reports.owner, reports.sessions) = (Some((tenure, profile)), vec![session]);
                    reports.ended = current.filter(|_| !is_stale).or(reports.ended);
                }
            }
            Owner::Released(tenure) => {
                reports.ended = Some(tenure);
                if current == Some(tenure) {
                    reports.sessions.clear();
                }
            }
            Owner::Unknown => {}
        }
        self.show(name, bidder, config, outputs);
    }

    pub fn synced(
        &mut self,
        session: SessionNumber,
        topic: &Topic,
        uplinks: &Uplinks,
        config: &Config,
        outputs: &mut Outputs,
    ) {
        let Some(subscription) = self.topics.get_mut(topic) else { return };
        subscription.synced.retain(|other| uplinks.has(*other));
        subscription.synced.push(session);
        if !subscription.is_complete && uplinks.suffice(&subscription.synced, config) {
            subscription.is_complete = true;
            outputs.push(Output::Complete(topic.clone(), true));
        }
    }

    /// This node's own hold, or else the highest epoch that a live session reports.
    pub fn leader(&self, name: &str, bidder: &Bidder, config: &Config) -> Option<Leader> {
        let uplinks = &bidder.uplinks;
        if let Some(own) = bidder.get(name).and_then(|candidacy| candidacy.shown(uplinks)) {
            let until = uplinks.backings.until(own.backing);
            return Some(Leader {
                profile: config.me.clone(),
                epoch: own.epoch,
                is_self: true,
                until,
            });
        }
        let reports = self.reports.get(name)?;
        // Only this process knows whether it leads, and an earlier one with its id is over.
        // Another service's guest may have the same id.
        let is_own =
            |profile: &Profile| (profile.id, &profile.name) == (config.me.id, &config.me.name);
        let (tenure, profile) = reports.owner.as_ref().filter(|(_, profile)| !is_own(profile))?;
        let live = reports.sessions.iter().filter(|session| uplinks.is_live(**session));
        let until = live.map(|session| uplinks.backings.session_until(*session)).max()?;
        Some(Leader { profile: profile.clone(), epoch: tenure.epoch, is_self: false, until })
    }

    /// Tells readers of any change in one name.
    pub fn show(&mut self, name: &Name, bidder: &Bidder, config: &Config, outputs: &mut Outputs) {
        let follows = self.follows(name);
        let leader = follows.then(|| self.leader(name, bidder, config)).flatten();
        if leader.is_none() && !self.reports.contains_key(name) {
            return;
        }
        let reports = self.reports.entry(name.clone()).or_default();
        let shown = leader.as_ref().map(|leader| (leader.profile.id, leader.epoch));
        if core::mem::replace(&mut reports.shown, shown) != shown {
            outputs.push(Output::Leader(name.clone(), leader));
            self.changes
                .iter_mut()
                .for_each(|changes| changes.push((name.clone(), shown.map(|(id, _)| id))));
        }
        reports.sessions.retain(|session| bidder.uplinks.has(*session));
        let is_needed = shown.is_some()
            || !reports.sessions.is_empty()
            || self.topics.get(&Topic::Name(name.clone())).is_some();
        if !follows || !is_needed {
            self.reports.remove(name);
        }
    }

    /// Sessions or backings have come or gone. Single names are shown anew at once, since a reader
    /// may be asking whether this node leads.
    pub fn reconsider(&mut self, bidder: &Bidder, config: &Config, outputs: &mut Outputs) {
        for topic in self.topics().collect::<Vec<_>>() {
            match topic {
                Topic::Name(name) => self.show(&name, bidder, config, outputs),
                Topic::Prefix(_) => self.sweep.begin(),
            }
        }
        self.recount = true;
    }

    /// Does a bounded part of the work that is left.
    pub fn advance(&mut self, bidder: &Bidder, config: &Config, outputs: &mut Outputs) {
        if core::mem::take(&mut self.recount) {
            for topic in self.topics().collect::<Vec<_>>() {
                let Some(subscription) = self.topics.get_mut(&topic) else { continue };
                let is_complete = bidder.uplinks.suffice(&subscription.synced, config);
                if core::mem::replace(&mut subscription.is_complete, is_complete) != is_complete {
                    outputs.push(Output::Complete(topic, is_complete));
                }
            }
        }
        for name in self.sweep.take(&self.reports) {
            self.show(&name, bidder, config, outputs);
        }
    }

    pub fn deadline(&self, at_once: Time) -> Time {
        if self.sweep.is_under_way() || self.recount { at_once } else { Time::NEVER }
    }
}
