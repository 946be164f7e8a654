//! Passes the lease on to the application, as grants that no delay can stretch.

use core::time::Duration;

use super::{Epoch, Output, Time, io::Outputs, time::beat};

/// Tells one `Campaign` call from another.
pub type StreamId = u64;

/// What the application sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heartbeat {
    /// Rises with each heartbeat, from 1.
    pub sequence: u64,
    /// All work under this epoch has stopped; 0 for none.
    pub stopped_epoch: Epoch,
    /// The application itself ends its work when a drain is over, so grants go on until it has.
    pub enforces_drain: bool,
}

/// What the application is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer {
    /// The last heartbeat received.
    pub sequence: u64,
    /// The epoch that it holds; 0 for none.
    pub epoch: Epoch,
    /// It may work until this long after it sent heartbeat `sequence`.
    pub valid_for: Duration,
    /// A handover is waiting.
    pub stop_requested: bool,
    /// How often to send heartbeats.
    pub heartbeat_interval: Duration,
    /// How long it may take to stop.
    pub drain_timeout: Duration,
}

/// Why a campaign's stream is ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CampaignError {
    /// The node's candidacy is not `campaign`.
    #[error("this node takes no campaigns; start it with --candidate campaign")]
    NotEnabled,
    /// Another stream is open and beating.
    #[error(
        "another campaign is open on this node; close it first, or run one sidecar per application"
    )]
    Taken,
    /// The stream was silent for a lease, and another took its place.
    #[error("this campaign sent no heartbeat for a lease, and a new one replaced it")]
    Replaced,
    /// A sequence number did not rise.
    #[error("sequence must rise with each heartbeat, from 1")]
    Sequence,
}

#[derive(Debug)]
struct Stream {
    id: StreamId,
    sequence: u64,
    /// When the last heartbeat arrived, or the stream opened.
    heard: Time,
    enforces_drain: bool,
    answered: Option<Answer>,
}

/// The time that the application may be counting on.
#[derive(Clone, Copy, Debug)]
struct Granted {
    stream: StreamId,
    epoch: Epoch,
    until: Time,
}

/// What the node can offer: its leadership, and whether that is to end.
#[derive(Clone, Copy, Debug)]
pub(super) struct Offer {
    pub epoch: Epoch,
    pub until: Time,
    /// Set while a handover is waiting.
    pub drain_until: Option<Time>,
    pub shortest_lease: Duration,
}

/// The most that an application may count on a clock that NTP slows. chrony does so by up to a
/// twelfth by default, and Linux allows a little over a tenth.
fn on_slewed_clock(duration: Duration) -> Duration {
    duration - duration / 9
}

#[derive(Debug)]
pub(super) struct Campaign {
    lease: Duration,
    drain_timeout: Duration,
    stream: Option<Stream>,
    granted: Option<Granted>,
    /// The last epoch that the application stopped, or let lapse. It is never granted again.
    spent: Option<Epoch>,
}

impl Campaign {
    pub fn new(lease: Duration, drain_timeout: Duration) -> Self {
        Self { lease, drain_timeout, stream: None, granted: None, spent: None }
    }

    pub fn open(&mut self, now: Time, id: StreamId, outputs: &mut Outputs) {
        if let Some(stream) = &self.stream {
            if now < stream.heard + self.lease {
                return outputs.push(Output::EndCampaign(id, CampaignError::Taken));
            }
            outputs.push(Output::EndCampaign(stream.id, CampaignError::Replaced));
        }
        self.stream =
            Some(Stream { id, sequence: 0, heard: now, enforces_drain: false, answered: None });
    }

    /// A grant outlives its stream: a cancelled call looks the same, and the work may go on.
    pub fn close(&mut self, id: StreamId) {
        self.stream.take_if(|stream| stream.id == id);
    }

    pub fn heartbeat(&mut self, now: Time, id: StreamId, beat: Heartbeat, outputs: &mut Outputs) {
        let Some(stream) = self.stream.as_mut().filter(|stream| stream.id == id) else { return };
        if beat.sequence <= stream.sequence {
            self.stream = None;
            return outputs.push(Output::EndCampaign(id, CampaignError::Sequence));
        }
        stream.sequence = beat.sequence;
        stream.heard = now;
        stream.enforces_drain = beat.enforces_drain;
        self.end_grant_if(|granted| granted.stream == id && granted.epoch == beat.stopped_epoch);
    }

    pub fn expire(&mut self, now: Time) {
        self.end_grant_if(|granted| now >= granted.until);
    }

    fn end_grant_if(&mut self, ended: impl FnOnce(&mut Granted) -> bool) {
        if let Some(granted) = self.granted.take_if(ended) {
            self.spent = Some(granted.epoch);
        }
    }

    pub fn is_beating(&self, now: Time) -> bool {
        self.stream.as_ref().is_some_and(|s| s.sequence > 0 && now < s.heard + self.lease)
    }

    /// Whether the application may be working. If so, the lease must not be released.
    pub fn is_granted(&self) -> bool {
        self.granted.is_some()
    }

    pub fn has_spent(&self, epoch: Epoch) -> bool {
        self.spent == Some(epoch)
    }

    /// Answers a new heartbeat, and tells the application at once when it gains, must stop or loses.
    pub fn answer(&mut self, now: Time, offer: Option<Offer>, outputs: &mut Outputs) {
        let Some(stream) = self.stream.as_mut().filter(|stream| stream.sequence > 0) else {
            return;
        };
        let heartbeat_interval = beat(offer.map_or(self.lease, |offer| offer.shortest_lease));
        // A drain that is shorter than the last grant cannot take that grant back.
        let promised = self.granted.map_or(now, |granted| granted.until);
        let drained = offer.and_then(|offer| offer.drain_until).filter(|_| !stream.enforces_drain);
        let longest = (stream.heard + self.lease).min(drained.unwrap_or(Time::NEVER));
        let offer = offer
            .map(|offer| Offer { until: offer.until.min(longest).max(promised), ..offer })
            .filter(|offer| now < offer.until && self.spent != Some(offer.epoch))
            .filter(|_| self.granted.is_none_or(|granted| granted.stream == stream.id));
        let answer = Answer {
            sequence: stream.sequence,
            epoch: offer.map_or(0, |offer| offer.epoch),
            valid_for: offer
                .map_or(Duration::ZERO, |offer| on_slewed_clock(offer.until.since(stream.heard))),
            stop_requested: offer.is_some_and(|offer| offer.drain_until.is_some()),
            heartbeat_interval,
            drain_timeout: self.drain_timeout,
        };
        if stream
            .answered
            .is_some_and(|last| Answer { valid_for: answer.valid_for, ..last } == answer)
        {
            return;
        }
        stream.answered = Some(answer);
        if let Some(Offer { epoch, until, .. }) = offer {
            self.granted = Some(Granted { stream: stream.id, epoch, until });
        }
        outputs.push(Output::Answer(stream.id, answer));
    }

    pub fn deadline(&self, now: Time) -> Time {
        let silent = self.stream.as_ref().map(|s| s.heard + self.lease).filter(|at| *at > now);
        let lapses = self.granted.map(|granted| granted.until);
        silent.into_iter().chain(lapses).min().unwrap_or(Time::NEVER)
    }
}
