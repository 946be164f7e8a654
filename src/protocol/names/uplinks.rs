//! A node's sessions with the voters: one for each link, and on a voter one with itself.

use core::time::Duration;

use super::{pace::Pace, pipe::Pipe};
use crate::protocol::{
    Batch, Config, Connection, Notice, Request, SessionNumber, Time, io::Contact, lease::Backings,
    name::Sweep,
};

/// How many earlier sessions a new one asks to carry.
const CARRIED: usize = 16;

/// What a node says on a new session, in this order (rule N2).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// The voter has not answered yet.
    Asked,
    Holds,
    Bids,
    /// It waits for the voter's answers to all of that.
    CaughtUp,
    Settled,
}

#[derive(Debug)]
pub struct Uplink {
    pub number: SessionNumber,
    pub contact: Contact,
    /// For how long its last echo counted.
    pub lease: Duration,
    pub stage: Stage,
    pub sweep: Sweep,
    /// Whether its grants count at present.
    pub is_live: bool,
    pub pipe: Pipe<Request, Time>,
    pace: Pace,
}

impl Uplink {
    pub fn took(&mut self, now: Time, batch: &Batch<Notice>) {
        let has_backlog = self.pipe.queued() > 0;
        for sent in self.pipe.took(batch) {
            self.pace.acknowledged(now.since(sent), self.lease, has_backlog);
        }
    }
}

#[derive(Debug, Default)]
pub struct Uplinks {
    all: Vec<Uplink>,
    pub backings: Backings,
    last_number: SessionNumber,
    /// What the voters were last told.
    is_eligible: bool,
}

impl Uplinks {
    /// `until` is how long it counts without an echo.
    pub fn add(&mut self, contact: Contact, until: Time, config: &Config) {
        self.last_number += 1;
        let (number, voter, mut pipe) = (self.last_number, contact.profile.id, Pipe::default());
        let earlier = self.backings.earlier(voter).rev().take(CARRIED).collect();
        pipe.push(Request::Open { session: number, earlier });
        self.backings.open(number, voter, config.voters.label(voter).clone(), until);
        self.all.push(Uplink {
            number,
            lease: contact.lease,
            contact,
            stage: Stage::Asked,
            sweep: Sweep::default(),
            is_live: false,
            pipe,
            pace: Pace::new(),
        });
    }

    /// Returns whether there was one on that connection.
    pub fn remove(&mut self, connection: Connection) -> bool {
        let Some(place) =
            self.all.iter().position(|uplink| uplink.contact.connection == connection)
        else {
            return false;
        };
        self.backings.stop_renewing(self.all.remove(place).number, true);
        true
    }

    pub fn on(&mut self, connection: Connection) -> Option<&mut Uplink> {
        self.all.iter_mut().find(|uplink| uplink.contact.connection == connection)
    }

    pub fn all(&self) -> &[Uplink] {
        &self.all
    }

    /// Whether that session is still open.
    pub fn has(&self, session: SessionNumber) -> bool {
        self.all.iter().any(|uplink| uplink.number == session)
    }

    pub fn all_mut(&mut self) -> &mut [Uplink] {
        &mut self.all
    }

    pub fn live(&self) -> impl Iterator<Item = &Uplink> + Clone {
        self.all.iter().filter(|uplink| uplink.is_live)
    }

    pub fn is_live(&self, session: SessionNumber) -> bool {
        self.live().any(|uplink| uplink.number == session)
    }

    /// Whether those of `sessions` that are live are with a majority.
    pub fn suffice(&self, sessions: &[SessionNumber], config: &Config) -> bool {
        let counted = self.live().filter(|uplink| sessions.contains(&uplink.number));
        config.voters.suffice(counted.map(|uplink| uplink.contact.profile.id))
    }

    pub fn reach_majority(&self, config: &Config) -> bool {
        config.voters.suffice(self.live().map(|uplink| uplink.contact.profile.id))
    }

    pub fn is_eligible(&self) -> bool {
        self.is_eligible
    }

    pub fn shortest_lease(&self, own: Duration) -> Duration {
        self.all.iter().map(|uplink| uplink.lease).fold(own, Duration::min)
    }

    /// The voter has answered.
    pub fn opened(
        &mut self,
        connection: Connection,
        carries: &[SessionNumber],
    ) -> Option<&mut Uplink> {
        let uplink = self
            .all
            .iter_mut()
            .find(|u| u.contact.connection == connection && u.stage == Stage::Asked)?;
        uplink.stage = Stage::Holds;
        uplink.sweep.begin();
        uplink.pipe.push_urgent(Request::Eligible(self.is_eligible));
        self.backings.carry(uplink.number, carries);
        Some(uplink)
    }

    /// The voter has granted anew all that it will, so the earlier sessions may run out.
    pub fn settle(&mut self, connection: Connection) {
        if let Some(uplink) = self
            .all
            .iter_mut()
            .find(|u| u.contact.connection == connection && u.stage == Stage::CaughtUp)
        {
            uplink.stage = Stage::Settled;
            uplink.pipe.push(Request::Settled);
            self.backings.stop_renewing(uplink.number, false);
        }
    }

    /// Returns whether any session has come to count, or ceased to.
    pub fn refresh(&mut self, now: Time, is_willing: bool, config: &Config) -> bool {
        let mut changed = false;
        for uplink in &mut self.all {
            let is_live =
                uplink.stage > Stage::Asked && now < self.backings.session_until(uplink.number);
            changed |= core::mem::replace(&mut uplink.is_live, is_live) != is_live;
        }
        let is_eligible = is_willing && self.reach_majority(config);
        if core::mem::replace(&mut self.is_eligible, is_eligible) != is_eligible {
            for uplink in self.all.iter_mut().filter(|uplink| uplink.stage > Stage::Asked) {
                uplink.pipe.push_urgent(Request::Eligible(is_eligible));
            }
            changed = true;
        }
        changed
    }

    /// To every voter that has answered. The others will hear the outcome when they have.
    pub fn tell(&mut self, request: &Request) {
        for uplink in self.all.iter_mut().filter(|uplink| uplink.stage > Stage::Asked) {
            uplink.pipe.push(request.clone());
        }
    }

    /// To one of the live sessions that are `suitable`; `turn` picks which. Returns whether there was any.
    pub fn tell_one(
        &mut self,
        turn: usize,
        suitable: impl Fn(SessionNumber) -> bool,
        request: Request,
    ) -> bool {
        let mut choice: Vec<_> =
            self.all.iter_mut().filter(|u| u.is_live && suitable(u.number)).collect();
        let place = turn.checked_rem(choice.len());
        place.map(|place| choice[place].pipe.push(request)).is_some()
    }

    pub fn has_unsent(&self) -> bool {
        self.live().any(|uplink| uplink.pipe.queued() > 0)
    }

    pub fn flush(
        &mut self,
        now: Time,
        is_wanted: impl Fn(Connection) -> bool,
        mut send: impl FnMut(Connection, Batch<Request>),
    ) {
        for uplink in self.all.iter_mut().filter(|u| is_wanted(u.contact.connection)) {
            while let Some(batch) = uplink.pipe.next_batch(uplink.pace.weight(), now) {
                send(uplink.contact.connection, batch);
            }
        }
    }

    /// When the first session or backing ceases to count, unless an echo comes first.
    pub fn deadline(&self) -> Time {
        let ends = self.live().map(|uplink| self.backings.session_until(uplink.number));
        ends.fold(self.backings.deadline(), Time::min)
    }
}
