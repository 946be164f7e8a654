//! Polls the application's health URL, and tells the node when the verdict changes.

use std::time::Duration;

use tokio::time::{MissedTickBehavior, timeout};

use crate::{node::Handle, probe::Probe};

const INTERVAL: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(1);
/// So that one slow answer causes no handover.
const FAILURES_TO_FALL: u32 = 3;
/// So that an application that flaps does not keep winning.
const PASSES_TO_RISE: u32 = 6;

pub async fn check_for_ever(probe: Probe, node: Handle) {
    let mut interval = tokio::time::interval(INTERVAL);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    // An application that has yet to fall needs to pass only once.
    let (mut well, mut needed, mut streak, mut explained) = (false, 1, 0, false);
    loop {
        interval.tick().await;
        let problem = match timeout(TIMEOUT, probe.check()).await {
            Ok(verdict) => verdict.err(),
            Err(_) => Some(format!("no answer within {TIMEOUT:?}")),
        };
        streak = if problem.is_none() == well { 0 } else { streak + 1 };
        if streak == needed {
            well = !well;
            (needed, streak, explained) =
                (if well { FAILURES_TO_FALL } else { PASSES_TO_RISE }, 0, false);
            node.set_well(well).await;
        }
        if !std::mem::replace(&mut explained, true) {
            match problem {
                None => tracing::info!("the application is well"),
                Some(problem) => tracing::warn!(
                    problem,
                    "the application is not well, so this node may not lead"
                ),
            }
        }
    }
}
