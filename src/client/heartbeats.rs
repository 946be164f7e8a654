//! When each heartbeat of one call was sent, and so when the grant in an answer ends.

use std::{collections::VecDeque, time::Duration};

use super::guard::Term;
use crate::{clock, proto::duration};

pub(super) const RETRY: Duration = Duration::from_millis(100);
/// The longest `drain_timeout`. It is assumed if an answer has none, since that node ends the drain itself.
const LONGEST_DRAIN: Duration = Duration::from_secs(24 * 3600);

type Field = Option<prost_types::Duration>;

#[derive(Debug, Default)]
pub(super) struct Heartbeats {
    sequence: u64,
    /// When each heartbeat that may yet be answered was sent, up to `sequence`.
    sent: VecDeque<Duration>,
    interval: Option<Duration>,
}

impl Heartbeats {
    /// The sequence number of one that is about to be sent.
    pub fn next(&mut self) -> u64 {
        self.sequence += 1;
        self.sent.push_back(clock::uptime());
        self.sequence
    }

    pub fn unanswered(&self) -> usize {
        self.sent.len().saturating_sub(1)
    }

    pub fn next_due(&self) -> Duration {
        self.sent.back().map_or(Duration::ZERO, |last| *last + self.interval.unwrap_or(RETRY))
    }

    /// The grant that an answer with these fields makes.
    pub fn answered(
        &mut self,
        sequence: u64,
        valid_for: Field,
        interval: Field,
        drain_timeout: Field,
    ) -> Term {
        self.interval = duration(interval);
        let valid_for = duration(valid_for).unwrap_or_default();
        Term {
            ends: self
                .sent_at(sequence)
                .map_or(Duration::ZERO, |sent| sent.saturating_add(valid_for)),
            margin: self.interval.unwrap_or(RETRY),
            drain_timeout: duration(drain_timeout).unwrap_or(LONGEST_DRAIN).min(LONGEST_DRAIN),
            drain_ends: Duration::MAX,
            stop: None,
            has_alarm: false,
        }
    }

    fn sent_at(&mut self, sequence: u64) -> Option<Duration> {
        let later = usize::try_from(self.sequence.checked_sub(sequence)?).ok()?;
        self.sent.drain(..self.sent.len().checked_sub(later + 1)?);
        self.sent.front().copied()
    }
}
