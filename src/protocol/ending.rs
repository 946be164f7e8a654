//! Why a leadership ended. It is only ever shown to people; no rule depends on it.

use core::time::Duration;
use std::sync::Arc;

use super::{Epoch, Obstacle, Time};

/// Bytes in [`Ending::detail`], and in who forced an election.
pub const DETAIL: usize = 512;

/// The kinds of [`Ending`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "`words` has a sentence for each")]
pub enum EndCause {
    Forced,
    Shutdown,
    Cordoned,
    Unwell,
    #[default]
    Resigned,
    ApplicationLost,
    Rebalanced,
    MajorityLost,
    LeaderLost,
}

impl EndCause {
    /// In the order of their numbers on the wire.
    pub const ALL: [Self; 9] = [
        Self::Forced,
        Self::Shutdown,
        Self::Cordoned,
        Self::Unwell,
        Self::Resigned,
        Self::ApplicationLost,
        Self::Rebalanced,
        Self::MajorityLost,
        Self::LeaderLost,
    ];

    /// Its label in the API, the log and the metrics, and what it means.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Forced => ("forced", "an election was forced"),
            Self::Shutdown => ("shutdown", "its node was shut down"),
            Self::Cordoned => ("cordoned", "its node was cordoned"),
            Self::Unwell => ("unwell", "its application failed the health check"),
            Self::Resigned => ("resigned", "its application let go"),
            Self::ApplicationLost => ("application_lost", "its application died or fell silent"),
            Self::Rebalanced => ("rebalanced", "its group moved the shard"),
            Self::MajorityLost => ("majority_lost", "it stopped hearing a majority of the voters"),
            Self::LeaderLost => ("leader_lost", "this node did not hear why"),
        }
    }
}

/// Why one leadership ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    /// The leadership.
    pub epoch: Epoch,
    /// The kind of reason.
    pub cause: EndCause,
    /// For a person to read, if there is more to say than the kind.
    pub detail: Option<Arc<str>>,
    /// The leader itself said so. Otherwise a voter has only seen it go.
    pub is_first_hand: bool,
}

/// What a node knows of itself as one of its leaderships ends.
#[derive(Clone, Copy, Debug)]
pub(super) struct Circumstances {
    /// Why it may lead nothing at all.
    pub absence: Option<Obstacle>,
    /// It has just taken no step for this long.
    pub held_up: Option<Duration>,
}

impl Circumstances {
    /// `left` is what remains of a `lease`. An application stops before that runs out, and must not
    /// be blamed for it.
    pub fn ending(
        self,
        epoch: Epoch,
        (left, lease): (Duration, Duration),
        obstacle: Option<Obstacle>,
        otherwise: EndCause,
    ) -> Ending {
        let is_lapsing = left < lease / 2;
        let cause = match self.absence.or(obstacle) {
            _ if is_lapsing && self.held_up.is_some() => return self.lapse(epoch),
            Some(Obstacle::ShuttingDown) => EndCause::Shutdown,
            Some(Obstacle::Cordoned) => EndCause::Cordoned,
            Some(Obstacle::Unwell) => EndCause::Unwell,
            _ if is_lapsing => return self.lapse(epoch),
            _ => otherwise,
        };
        Ending { epoch, cause, detail: None, is_first_hand: true }
    }

    /// Its lease has run out.
    pub fn lapse(self, epoch: Epoch) -> Ending {
        let detail =
            self.held_up.map(|pause| format!("its node was frozen for {pause:.1?}").into());
        let cause = if detail.is_some() { EndCause::LeaderLost } else { EndCause::MajorityLost };
        Ending { epoch, cause, detail, is_first_hand: true }
    }
}

/// Notices when a node was frozen, or starved: it otherwise takes a step every beat.
#[derive(Debug, Default)]
pub(super) struct Pauses(Option<(Duration, Time)>);

impl Pauses {
    pub fn note_step(&mut self, last: Time, now: Time, lease: Duration) {
        self.0.take_if(|(_, forget_at)| now >= *forget_at);
        if now.since(last) > lease / 2 {
            self.0 = Some((now.since(last), now + lease));
        }
    }

    pub fn recent(&self) -> Option<Duration> {
        self.0.map(|(pause, _)| pause)
    }
}

impl Ending {
    pub(super) fn forced(epoch: Epoch, by: &str) -> Self {
        let detail = Some(by).filter(|by| !by.is_empty()).map(Arc::from);
        Self { epoch, cause: EndCause::Forced, detail, is_first_hand: true }
    }

    /// A voter's promise to the leader has run out.
    pub(super) fn silence(epoch: Epoch, is_connected: bool) -> Self {
        let detail = if is_connected {
            "its node stopped answering: frozen, cut off, or its machine is down"
        } else {
            "its node's connection closed without a handover, as when it is killed"
        };
        Self {
            epoch,
            cause: EndCause::LeaderLost,
            detail: Some(detail.into()),
            is_first_hand: false,
        }
    }

    /// For a person to read.
    pub fn detail(&self) -> &str {
        self.detail.as_deref().unwrap_or(self.cause.words().1)
    }
}
