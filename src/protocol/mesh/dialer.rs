//! The voters that are not linked: when to dial each, where else to try, and why it failed.

use core::{net::IpAddr, time::Duration};
use std::sync::Arc;

use crate::protocol::{
    ANY_VOTER, Cause, Config, Event, Failure, NodeId, Output, Profile, Time, Voter, io::Outputs,
    time::beat,
};

/// Each dial by a smaller id makes a ZooKeeper server drop its connection and call back.
const ZOOKEEPER_RETRY: Duration = Duration::from_millis(500);

/// An address besides DNS need only outlast a DNS cache. After that it may be another pod's.
pub const HINT_LIFE: Duration = Duration::from_secs(60);

#[derive(Debug)]
struct Target {
    /// As it last introduced itself.
    profile: Arc<Profile>,
    endpoint: Arc<str>,
    /// Where it has moved to, by another voter's word. Dials take turns with the two.
    moved: Option<(Arc<str>, bool)>,
    linked: bool,
    next_dial: Time,
    last_dial: Option<Time>,
    /// Where another voter reached it, and until when that is worth trying.
    hint: Option<(IpAddr, Time)>,
    reason: Option<String>,
    refuses_until: Time,
    /// Whether this absence has been logged.
    reported: bool,
}

#[derive(Debug)]
pub struct Dialer {
    targets: Vec<Target>,
    retry: Duration,
}

impl Dialer {
    pub fn new(now: Time, config: &Config) -> Self {
        let retry = if config.zookeeper { ZOOKEEPER_RETRY } else { beat(config.lease) * 2 };
        let mut dialer = Self { targets: Vec::new(), retry };
        dialer.aim(now, config, |_| false);
        dialer
    }

    /// Takes the voters as they are now known.
    pub fn aim(&mut self, now: Time, config: &Config, is_linked: impl Fn(NodeId) -> bool) {
        let (voters, me) = (&config.voters, config.me.id);
        let any = (voters.own().declared.voters.is_empty() && !voters.is_current(me)).then(|| {
            let profile = Profile {
                id: ANY_VOTER,
                name: "the address in `voters`".to_owned(),
                address: String::new(),
            };
            Voter { profile: Arc::new(profile), endpoint: Arc::default() }
        });
        let mut before = core::mem::take(&mut self.targets);
        for Voter { profile, endpoint } in
            voters.iter().cloned().chain(any).filter(|voter| voter.profile.id != me)
        {
            let known = before.extract_if(.., |target| target.profile.id == profile.id).next();
            self.targets.push(match known {
                Some(known) => Target { endpoint, ..known },
                None => Target {
                    linked: is_linked(profile.id),
                    profile,
                    endpoint,
                    moved: None,
                    next_dial: now,
                    last_dial: None,
                    hint: None,
                    reason: None,
                    refuses_until: now,
                    reported: false,
                },
            });
        }
    }

    fn target(&mut self, id: NodeId) -> Option<&mut Target> {
        self.targets.iter_mut().find(|target| target.profile.id == id)
    }

    /// Gives a new connection time to become a link.
    pub fn opened(&mut self, now: Time, id: NodeId) {
        let retry = self.retry;
        if let Some(target) = self.target(id) {
            target.next_dial = now + retry;
        }
    }

    pub fn linked(&mut self, profile: &Arc<Profile>) {
        if let Some(target) = self.target(profile.id) {
            target.profile = profile.clone();
            target.linked = true;
            target.refuses_until = Time::default();
        }
    }

    /// The link has proved itself, so its loss will be news.
    pub fn proved(&mut self, id: NodeId) {
        if let Some(target) = self.target(id) {
            target.reported = false;
        }
    }

    pub fn unlinked(&mut self, now: Time, id: NodeId) {
        if let Some(target) = self.target(id) {
            target.linked = false;
        }
        self.hurry(now, id);
    }

    /// Dials as soon as the rate allows.
    pub fn hurry(&mut self, now: Time, id: NodeId) {
        let retry = self.retry.min(ZOOKEEPER_RETRY);
        if let Some(target) = self.target(id) {
            target.next_dial = target.last_dial.map_or(now, |last| last + retry);
        }
    }

    pub fn failed(&mut self, now: Time, id: NodeId, failure: Failure, outputs: &mut Outputs) {
        let retry = self.retry;
        let Some(target) = self.target(id).filter(|target| !target.linked) else { return };
        // Whoever answers at a reused address is not the voter, so it cannot speak for it.
        if failure.refusal.is_some_and(|cause| cause != Cause::WrongNode) {
            target.refuses_until = now + retry * 5;
        } else if now < target.refuses_until {
            // The refusal is the better explanation.
            return;
        }
        if !target.reported && failure.refusal.is_none() {
            let event = Event::Unlinked(target.profile.clone(), failure.reason.clone());
            outputs.push(Output::Event(event));
            target.reported = true;
        }
        target.reason = Some(failure.reason);
    }

    /// Another voter reaches `id` at `address`.
    pub fn hint(&mut self, now: Time, id: NodeId, address: IpAddr) {
        let Some(target) = self.target(id) else { return };
        if target.hint.replace((address, now + HINT_LIFE)).is_none_or(|(last, _)| last != address) {
            // Two voters may disagree for good, which must not turn each ping into a dial.
            if target.last_dial.is_none_or(|last| now.since(last) > Duration::from_millis(10)) {
                target.next_dial = now;
            }
        }
    }

    pub fn moved(&mut self, now: Time, voter: Voter) {
        if let Some(target) = self.target(voter.profile.id) {
            target.moved = Some((voter.endpoint, true));
        }
        self.hurry(now, voter.profile.id);
    }

    pub fn dial(&mut self, now: Time, outputs: &mut Outputs) {
        for target in self.targets.iter_mut().filter(|t| !t.linked && now >= t.next_dial) {
            target.last_dial = Some(now);
            target.next_dial = now + self.retry;
            let moved = target.moved.as_mut().and_then(|(endpoint, is_next)| {
                *is_next = !*is_next;
                (!*is_next).then(|| endpoint.clone())
            });
            let endpoint = moved.unwrap_or_else(|| target.endpoint.clone());
            let hint = target.hint.filter(|(_, until)| now < *until).map(|(address, _)| address);
            outputs.push(Output::Dial(Voter { profile: target.profile.clone(), endpoint }, hint));
        }
    }

    pub fn is_refused(&self, now: Time) -> bool {
        self.targets.iter().any(|target| now < target.refuses_until)
    }

    /// Each unlinked voter, and why.
    pub fn absent(&self) -> impl Iterator<Item = (&Arc<Profile>, &str)> {
        let absent = self.targets.iter().filter(|target| !target.linked);
        absent.map(|target| (&target.profile, target.reason.as_deref().unwrap_or("connecting")))
    }

    pub fn deadline(&self) -> Time {
        let absent = self.targets.iter().filter(|target| !target.linked);
        absent.map(|target| target.next_dial).min().unwrap_or(Time::NEVER)
    }
}
