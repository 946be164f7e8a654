//! A replica that follows each leader, and campaigns while it is fit to lead.

use std::time::Duration;

use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::{ASK_AGAIN, Backoff, Facts, Failure, READING, Supervisor, variables};
use crate::{
    client::{Campaign, Guard},
    proto::Node,
};

/// How soon a failed reading is tried again.
const REREAD: Duration = Duration::from_millis(200);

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
        let wait = tokio::select! {
            wait = self.wait_before_following(leader, following) => wait,
            () = self.replica.until(&is_outdated) => return,
        };
        if let Some(wait) = wait {
            following.due = Some(Instant::now() + wait);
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

    /// Following may discard what only this replica has. Gives when to ask again, unless it may now.
    async fn wait_before_following(
        &self,
        leader: &Node,
        following: &Following,
    ) -> Option<Duration> {
        self.hooks.progress.as_ref()?;
        let Ok(members) = self.client.members().await else { return Some(REREAD) };
        let listed =
            members.iter().find(|one| one.node.as_ref().is_some_and(|node| node.id == leader.id));
        let (own, theirs) = (self.progress, listed.map(|leader| leader.zxid));
        if own.is_some_and(|own| own <= theirs.unwrap_or(0)) {
            return None;
        }
        // A winner that is behind hands over within this.
        if following.since.elapsed() < self.hooks.settle + self.hooks.progress_timeout * 2 {
            return Some(ASK_AGAIN * 2);
        }
        if theirs != Some(0) {
            tracing::warn!(
                own,
                leader = theirs,
                "following a leader that may lack some of this replica's data"
            );
            return None;
        }
        if let (Some(own), Some(me)) = (own, self.facts().me) {
            tracing::warn!(
                own,
                "the leader is empty, and this replica is not: asking it to hand over"
            );
            self.client.reelect(Some(&me.id.to_string()), Some(following.epoch)).await.ok();
        }
        Some(READING)
    }
}
