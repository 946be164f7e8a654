//! Polls the application's health URL, and tells the node when the verdict changes.

use std::time::Duration;

use tokio_stream::StreamExt;

use crate::{
    node::Handle,
    probe::{self, Pace, Probe},
};

const TIMEOUT: Duration = Duration::from_secs(1);

pub async fn check_for_ever(probe: Probe, node: Handle) {
    let mut verdicts = probe::verdicts(Pace::every(probe::INTERVAL), || probe.check(TIMEOUT));
    while let Some(verdict) = verdicts.next().await {
        node.set_well(verdict.is_ok()).await;
        match verdict {
            Ok(()) => tracing::info!("the application is well"),
            Err(problem) => {
                tracing::warn!(problem, "the application is not well, so this node may not lead")
            }
        }
    }
}
