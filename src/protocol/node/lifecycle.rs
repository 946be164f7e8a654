//! When a node is ready for a rollout to move on, and when it may exit.

use core::time::Duration;

use super::Node;
use crate::protocol::{
    Candidacy, Config, Event, Obstacle, Output, Rare, Standing, Time, io::Outputs, lease::Grantor,
};

/// How long past its start-up wait a node without a majority holds back its readiness.
const READY_ALONE: Duration = Duration::from_secs(5);
/// The same where DNS may be hiding the others: clusters cache a missing pod for 30 s.
const READY_ALONE_BY_NAME: Duration = Duration::from_secs(35);
/// How long a node that has let go stays to help elect its successor.
const LINGER: Duration = Duration::from_millis(400);
/// A witness can stay for longer than a voter beside an application. So it gives one that is being
/// stopped with it time to say so.
const DEFERENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifecycle {
    Starting {
        ready_alone_at: Time,
    },
    Ready,
    /// It is shutting down, and may still lead.
    Draining,
    /// A voter that leads nothing any more, and goes on voting (rule 15).
    Staying {
        until: Time,
        /// Set while the others can do without it: when they will have for long enough.
        spared_at: Option<Time>,
    },
    Lingering {
        until: Time,
    },
    Gone,
}

impl Lifecycle {
    pub fn new(now: Time, config: &Config) -> Self {
        let alone = if config.by_name { READY_ALONE_BY_NAME } else { READY_ALONE };
        Self::Starting { ready_alone_at: now + config.lease + alone }
    }

    pub fn is_shutting_down(self) -> bool {
        !matches!(self, Self::Starting { .. } | Self::Ready)
    }

    pub fn shut_down(&mut self) {
        if !self.is_shutting_down() {
            *self = Self::Draining;
        }
    }

    /// For a starting node that can do its part.
    pub fn become_ready(&mut self, now: Time, reaches_majority: bool) {
        if matches!(*self, Self::Starting { ready_alone_at } if reaches_majority || now >= ready_alone_at)
        {
            *self = Self::Ready;
        }
    }

    /// For a node that is shutting down, and leads nothing any more.
    fn stay(&mut self, now: Time, config: &Config, holds_majority: bool, outputs: &mut Outputs) {
        // By then the others have heard of this one, and any that had decided to go has gone.
        let notice = config.lease + LINGER;
        if *self == Self::Draining {
            let deference =
                if config.candidacy == Candidacy::Never { DEFERENCE } else { Duration::ZERO };
            let timeout = if config.votes() { config.leave_timeout } else { Duration::ZERO };
            *self =
                Self::Staying { until: now + timeout, spared_at: Some(now + notice + deference) };
        }
        let Self::Staying { until, spared_at } = self else { return };
        if now >= *until || !holds_majority && now >= *spared_at.get_or_insert(now + notice) {
            *self = Self::Lingering { until: now + LINGER };
        } else if holds_majority && spared_at.take().is_some() {
            outputs.push(Output::Event(Event::Staying));
        }
    }

    fn leave(&mut self, now: Time, is_needed: bool, outputs: &mut Outputs) {
        if matches!(*self, Self::Lingering { until } if now >= until || !is_needed) {
            if is_needed {
                outputs.note(Rare::LeftBeforeSuccessor);
            }
            *self = Self::Gone;
            outputs.push(Output::Exit);
        }
    }

    pub fn deadline(self, now: Time) -> Time {
        match self {
            Self::Starting { ready_alone_at: at } | Self::Lingering { until: at } if at > now => at,
            Self::Staying { until, spared_at } => [Some(until), spared_at]
                .into_iter()
                .flatten()
                .filter(|at| *at > now)
                .fold(Time::NEVER, Time::min),
            _ => Time::NEVER,
        }
    }
}

impl Node {
    pub(super) fn become_ready(&mut self) {
        let (now, survey, voters) = (self.now.monotonic, self.survey(), &self.config.voters);
        let can_take_part = !self.is_ready()
            && self.grantor.as_ref().is_none_or(Grantor::can_grant)
            && self.names.has_answered_holders()
            && !self.mesh.is_refused(now);
        if !can_take_part {
            return;
        }
        if self.config.votes() && voters.own_label().previous.is_some() {
            let linked: Vec<_> = survey.linked_voters().collect();
            if voters.own().declared.is_ready(self.config.me.id, &linked) {
                self.lifecycle.become_ready(now, true);
            }
            return;
        }
        let reaches_majority = voters.suffice(survey.linked_voters());
        if !(reaches_majority && self.config.is_named() && !survey.voters_understand_names()) {
            self.lifecycle.become_ready(now, reaches_majority);
        }
    }

    pub(super) fn leave(&mut self) {
        if !self.has_tenure() {
            let survey = self.survey();
            let is_needed = survey.leader().is_none() && survey.expects_leader()
                || self.grantor.as_ref().is_some_and(Grantor::is_writing)
                || self.names.has_unsent();
            let (now, holds_majority) = (self.now.monotonic, self.holds_majority());
            self.lifecycle.stay(now, &self.config, holds_majority, &mut self.outputs);
            self.lifecycle.leave(now, is_needed, &mut self.outputs);
        }
    }

    /// Whether this voter's going would end a majority that waiting could save. Of those that are
    /// shutting down, each counts on the ones with larger ids, so that they go in turn.
    fn holds_majority(&self) -> bool {
        let (voters, me) = (&self.config.voters, self.config.me.id);
        let peers = self.election.peers().voters().filter(|peer| peer.is_live);
        let peers = peers.filter_map(|peer| Some((peer.id(), peer.standing?)));
        let is_leaving = |standing: Standing| standing.obstacle == Some(Obstacle::ShuttingDown);
        let remaining = peers.clone().filter(|(id, standing)| {
            standing.granting && !standing.is_catching_up && (*id > me || !is_leaving(*standing))
        });
        self.grantor.as_ref().is_some_and(Grantor::can_grant)
            && !peers.clone().all(|(_, standing)| is_leaving(standing))
            && voters.suffice(self.election.live_voters(&self.config))
            && voters.suffice(voters.iter().map(|voter| voter.profile.id).filter(|id| *id != me))
            && !voters.suffice(remaining.map(|(id, _)| id))
    }
}
