//! Tells the operator what happened: one log line for each event, and counters.

use std::{collections::HashSet, fmt::Display, time::Duration};

use prometheus_client::metrics::{counter::Counter, family::Family, histogram::Histogram};

use crate::{
    clock,
    protocol::{Cause, EndCause, Epoch, Event, History, Leader, NodeId, Now, Time, View},
};

/// The crate's `exponential_buckets` would load the maths library, which is 6% of an idle node.
pub fn histogram(first: f64, factor: u32, buckets: u32) -> Histogram {
    Histogram::new((0..buckets).map(|place| first * f64::from(factor.pow(place))))
}

/// Each kind of refusal of each peer is logged once in this time, and only so many in all.
const QUIET: Duration = Duration::from_secs(60);
const MOST_REFUSALS: usize = 32;
/// Epochs that are further ahead of the wall clock would fall if the state files were lost.
const FAR_AHEAD: Duration = Duration::from_secs(60);

/// What the actor counts. A clone shares the values.
#[derive(Clone, Debug)]
pub struct Counters {
    pub leader_changes: Counter,
    pub endings: Family<[(&'static str, &'static str); 1], Counter>,
    pub election_seconds: Histogram,
    pub refusals: Family<[(&'static str, &'static str); 1], Counter>,
    pub write_seconds: Histogram,
    pub write_failures: Counter,
}

impl Counters {
    fn endings(&self, cause: EndCause) -> Counter {
        self.endings.get_or_create_owned(&[("cause", cause.words().0)])
    }

    fn refusals(&self, cause: Cause) -> Counter {
        self.refusals.get_or_create_owned(&[("reason", cause.label())])
    }
}

#[derive(Debug)]
pub(super) struct Reporter {
    pub counters: Counters,
    /// The last leader that was named.
    last: Option<Leader>,
    leaderless_since: Option<Time>,
    explained: bool,
    /// The highest epoch that was compared with the clock, and whether it was far ahead.
    compared: (Epoch, bool),
    logged_refusals: HashSet<(Option<NodeId>, Cause)>,
    quiet_until: Time,
}

impl Reporter {
    pub fn new(now: Time) -> Self {
        let counters = Counters {
            leader_changes: Counter::default(),
            endings: Family::default(),
            election_seconds: histogram(0.001, 4, 8),
            refusals: Family::default(),
            write_seconds: histogram(0.000_25, 4, 8),
            write_failures: Counter::default(),
        };
        // So that each series exists from the start.
        Cause::ALL.into_iter().for_each(|cause| drop(counters.refusals(cause)));
        EndCause::ALL.into_iter().for_each(|cause| drop(counters.endings(cause)));
        Self {
            counters,
            last: None,
            leaderless_since: Some(now),
            explained: false,
            compared: (0, false),
            logged_refusals: HashSet::new(),
            quiet_until: now,
        }
    }

    pub fn event(&mut self, now: Time, event: Event) {
        match event {
            Event::Linked(peer) => {
                self.logged_refusals.retain(|(id, _)| *id != Some(peer.id));
                tracing::info!(peer = peer.id, name = peer.name, "linked");
            }
            Event::Unlinked(peer, reason) => {
                tracing::warn!(peer = peer.id, name = peer.name, reason, "not linked");
            }
            Event::GuestGone(peer, reason) => {
                tracing::info!(peer = peer.id, name = peer.name, reason, "not linked");
            }
            Event::Refused(peer, cause, reason) => {
                self.refused(now, Some(peer), peer, cause, &reason)
            }
            Event::ClockOutvoted(ahead) => tracing::warn!(
                ahead_seconds = ahead / 1000,
                "this node's wall clock disagrees with the other voters', so epochs follow theirs"
            ),
            Event::Reached(stage) => tracing::info!(stage = stage.word(), "changing the voters"),
            Event::Retired => {
                tracing::info!("no longer a voter: this node is a guest now, and may be stopped")
            }
            Event::Staying => tracing::warn!(
                "staying until leave_timeout, or until the other voters have a majority without this one"
            ),
            Event::Rare(rare) => tracing::debug!("{}", rare.words()),
            Event::SlowDisk => tracing::warn!(
                "the disk takes over half a lease to flush the state file, which holds up elections; \
                 use a faster one for data_dir, or a longer lease"
            ),
        }
    }

    pub fn refused(
        &mut self,
        now: Time,
        id: Option<NodeId>,
        peer: impl Display,
        cause: Cause,
        reason: &str,
    ) {
        self.counters.refusals(cause).inc();
        if now >= self.quiet_until {
            self.quiet_until = now + QUIET;
            self.logged_refusals.clear();
        }
        if self.logged_refusals.len() < MOST_REFUSALS && self.logged_refusals.insert((id, cause)) {
            tracing::warn!(%peer, cause = cause.label(), reason, "connection refused");
        }
    }

    fn compare_with_clock(&mut self, view: &View) {
        let (epoch, lead) = (view.highest_epoch, view.epoch_lead(clock::wall()));
        let (_, was_ahead) = std::mem::replace(&mut self.compared, (epoch, lead > FAR_AHEAD));
        if lead > FAR_AHEAD && !was_ahead {
            tracing::warn!(
                ahead_seconds = lead.as_secs(),
                "epochs are far ahead of this node's wall clock; if the clock is right, \
                 set epoch_floor above the latest epoch before deleting any state file"
            );
        }
    }

    pub fn state(&mut self, clocks: Now, view: &View, history: &History, lease: Duration) {
        let now = clocks.monotonic;
        if view.highest_epoch != self.compared.0 {
            self.compare_with_clock(view);
        }
        let Some(leader) = &view.leader else {
            if self.leaderless_since.is_none()
                && self.last.as_ref().is_some_and(|last| last.is_self)
            {
                // A lapse that readers saw first has no cause yet.
                let ending = history.latest(clocks).and_then(|change| change.ending);
                let ending = ending.filter(|ending| ending.is_first_hand);
                tracing::info!(
                    epoch = self.last.as_ref().map(|last| last.epoch),
                    cause = ending.as_ref().map(|ending| ending.cause.words().0),
                    detail = ending.as_ref().map(|ending| ending.detail()),
                    "no longer leading"
                );
            }
            let since = *self.leaderless_since.get_or_insert(now);
            // An ordinary election is over before this, and needs no explanation.
            if now >= since + lease * 2 && !std::mem::replace(&mut self.explained, true) {
                tracing::warn!(reason = view.reason, "no leader");
            }
            return;
        };
        let (since, explained) =
            (self.leaderless_since.take(), std::mem::take(&mut self.explained));
        let is_new = self
            .last
            .as_ref()
            .is_none_or(|last| (last.profile.id, last.epoch) != (leader.profile.id, leader.epoch));
        let change = is_new.then(|| history.latest(clocks)).flatten();
        let ending = change.as_ref().and_then(|change| change.ending.as_ref());
        let (cause, detail) =
            ending.map(|ending| (ending.cause.words().0, ending.detail())).unzip();
        let gap_seconds =
            ending.and(change.as_ref()).map(|change| change.gap.as_micros() as f64 / 1e6);
        if is_new {
            ending.inspect(|ending| _ = self.counters.endings(ending.cause).inc());
            self.last = Some(leader.clone());
            self.counters.leader_changes.inc();
            self.counters.election_seconds.observe(now.since(since.unwrap_or(now)).as_secs_f64());
        }
        if is_new && leader.is_self {
            tracing::info!(epoch = leader.epoch, cause, detail, gap_seconds, "leading");
        } else if is_new || explained {
            tracing::info!(
                leader = leader.profile.id,
                name = leader.profile.name,
                epoch = leader.epoch,
                cause,
                detail,
                gap_seconds,
                "following"
            );
        }
    }
}
