//! A replica that follows each leader, and campaigns while it is fit to lead.

use std::time::Duration;

use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::{Backoff, Facts, Failure, READING, Supervisor, variables};
use crate::{
    client::{Campaign, Guard},
    proto::Node,
};

/// How soon a failed reading is tried again, and the leader's progress is asked for again.
const REREAD: Duration = Duration::from_millis(200);
const ASK_AGAIN: Duration = Duration::from_millis(20);

/// What is left to do about one leadership of another node.
struct Following {
    epoch: i64,
    since: Instant,
    /// `None` once `--follow` has succeeded.
    due: Option<Instant>,
    backoff: Backoff,
}

impl Supervisor<'_> {
    /// Waits to win, though it does not campaign before a `pause`. `None` if the program's life ends first.
    pub(super) async fn stand_by(
        &mut self,
        pause: Duration,
    ) -> Result<Option<(Campaign, Guard)>, Failure> {
        let (replica, has_progress) = (self.replica, self.hooks.progress.is_some());
        let (may_bid_at, mut read_at) = (Instant::now() + pause, Instant::now());
        let (mut bid, mut following) = (JoinSet::new(), None::<Following>);
        self.progress = None;
        loop {
            let (facts, now) = (self.facts(), Instant::now());
            if facts.is_over() {
                return Ok(None);
            }
            let is_fit =
                facts.is_well && facts.me.is_some() && self.progress.is_some() == has_progress;
            if !is_fit || now < may_bid_at {
                bid = JoinSet::new();
            } else if bid.is_empty() {
                let mut campaign = self.client.campaign_until_stopped();
                bid.spawn(async move { campaign.won().await.map(|guard| (campaign, guard)) });
            }
            let leader = facts.leader.as_ref().filter(|_| facts.leader != facts.me);
            if leader.is_some() && following.as_ref().is_none_or(|last| last.epoch != facts.epoch) {
                // The winner is waiting to hear whether this replica is further.
                read_at = now;
                following = Some(Following {
                    epoch: facts.epoch,
                    since: now,
                    due: Some(now),
                    backoff: Backoff::RESTART,
                });
            }
            let follow_at = following.as_ref().and_then(|one| one.due).filter(|_| leader.is_some());
            let due = [
                has_progress.then_some(read_at),
                follow_at,
                Some(may_bid_at).filter(|at| *at > now),
            ];
            let next = due.into_iter().flatten().min();
            tokio::select! {
                biased;
                Some(Ok(won)) = bid.join_next() => return Ok(Some(won?)),
                () = replica.until(|new| *new != facts) => continue,
                () = std::future::ready(()), if next.is_some_and(|next| next <= now) => {}
                () = sleep_until(next.unwrap_or(now + READING)) => continue,
            }
            let is_outdated = |new: &Facts| new.is_over() || new.epoch != facts.epoch;
            if has_progress && now >= read_at {
                self.read_progress(replica.until(is_outdated)).await;
                read_at = Instant::now() + if self.progress.is_some() { READING } else { REREAD };
            } else if let (Some(leader), Some(following)) = (leader, &mut following) {
                self.follow(leader, following, is_outdated).await;
            }
        }
    }

    async fn follow(
        &self,
        leader: &Node,
        following: &mut Following,
        is_outdated: impl Fn(&Facts) -> bool,
    ) {
        let (epoch, name) = (following.epoch, &leader.name);
        // A winner that is behind hands over within this, and must not be copied meanwhile.
        let is_settled =
            following.since.elapsed() > self.hooks.settle + self.hooks.progress_timeout * 4;
        let may_follow = self.hooks.progress.is_none()
            || is_settled
            || tokio::select! {
                is_behind = self.is_behind(leader) => is_behind,
                () = self.replica.until(&is_outdated) => false,
            };
        if !may_follow {
            following.due = Some(Instant::now() + ASK_AGAIN);
            return;
        }
        let interrupted = self.replica.until(&is_outdated);
        following.due = match self
            .run_hook(&self.hooks.follow, &variables(epoch, leader), None, interrupted)
            .await
        {
            Ok(()) => {
                tracing::info!(epoch, name, "the program follows the leader");
                None
            }
            Err(problem) => {
                let pause = following.backoff.next(Duration::ZERO);
                tracing::warn!(
                    epoch,
                    problem,
                    ?pause,
                    "--follow failed; trying again after a pause"
                );
                Some(Instant::now() + pause)
            }
        };
    }

    /// Whether this replica is known to have nothing that the leader lacks.
    async fn is_behind(&self, leader: &Node) -> bool {
        let Some(own) = self.progress else { return false };
        let members = self.client.members().await.unwrap_or_default();
        let listed =
            members.iter().find(|one| one.node.as_ref().is_some_and(|node| node.id == leader.id));
        own <= listed.map_or(0, |leader| leader.zxid)
    }
}
