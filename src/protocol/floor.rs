//! The floor that wall clocks put under epochs, so that they rise although state files were lost.
//!
//! An epoch never comes down again, so one wrong clock must not set it. The voters' median does.

use core::time::Duration;

use super::Epoch;

/// 2026 begins. A clock that shows less was never set.
const EARLIEST: i64 = 1_767_225_600_000;

/// Whether a voter has yet to raise its accepted epoch to the clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Floor {
    /// It does not know what it once accepted, so it grants no new epoch first.
    Needed,
    /// It has a state file. That could be an old one from a backup, but it waits for no clock.
    Wanted,
    Set,
}

/// The time that the voters' clocks agree on, as an epoch. Of two that disagree, the earlier wins.
///
/// A reading from a peer is as old as its message, so this voter's own clock is the better one
/// wherever it is near the median.
pub(super) fn agreed(own: i64, others: &[i64], lease: Duration) -> Epoch {
    let mut set: Vec<_> =
        others.iter().copied().chain([own]).filter(|at| *at >= EARLIEST).collect();
    set.sort_unstable();
    let median = set.get(set.len().saturating_sub(1) / 2).copied();
    let is_far = |median: &i64| u128::from(median.abs_diff(own)) > (lease * 3).as_millis();
    median.filter(is_far).unwrap_or(own)
}
