//! The application's hold on one epoch, kept by its own timer.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, OnceLock},
    task::Poll,
    time::Duration,
};

use tokio::sync::{mpsc, watch};
use tokio_stream::Stream;

use super::{lifeline::Lifeline, many::Order};
use crate::clock;

/// Why the work should wind up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopCause {
    /// A handover is waiting.
    Handover,
    /// The call to the node has ended.
    NodeGone,
    /// The node is silent, or no longer leads.
    NoGrants,
}

/// A grant, on [`clock::uptime`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Term {
    /// When the sidecar may let another application start.
    pub ends: Duration,
    /// One heartbeat interval: the time that is set aside for stopping.
    pub margin: Duration,
    pub drain_timeout: Duration,
    /// Set by a handover. The last grant may reach further, since none is ever taken back.
    pub drain_ends: Duration,
    pub stop: Option<StopCause>,
    /// An `Alarm` will wake its guards at [`Self::warning`].
    pub has_alarm: bool,
}

impl Term {
    pub fn deadline(&self) -> Duration {
        self.ends.saturating_sub(self.margin).min(self.drain_ends)
    }

    /// Grants have stopped coming if this is reached, so there is still time to stop in good order.
    pub fn warning(&self) -> Duration {
        if self.stop.is_some() { Duration::ZERO } else { self.ends.saturating_sub(self.margin * 3) }
    }

    /// A guard that anyone may have seen invalid never becomes valid again.
    pub fn extend(&mut self, granted: &Self) {
        if clock::uptime() < self.deadline() {
            self.ends = self.ends.max(granted.ends);
            // Grants shrink when a voter with a shorter lease joins.
            self.margin = self.margin.min(granted.margin);
        }
    }

    pub fn request_stop(&mut self, cause: StopCause) {
        self.stop.get_or_insert(cause);
        if cause == StopCause::Handover {
            self.drain_ends = self.drain_ends.min(clock::uptime() + self.drain_timeout);
        }
    }
}

/// The terms that bound one guard.
#[derive(Clone, Debug)]
pub(super) struct Terms {
    pub own: watch::Receiver<Term>,
    /// Where one heartbeat extends many guards, the term that they share. Their own then only limits it.
    pub shared: Option<watch::Receiver<Term>>,
}

impl Terms {
    /// The one in force, and the time. The clock is read under the locks under which grants are extended.
    fn now(&self) -> (Term, Duration) {
        let (shared, own) = (self.shared.as_ref().map(watch::Receiver::borrow), self.own.borrow());
        let term = shared.as_deref().map_or(*own, |shared| Term {
            ends: own.ends.min(shared.ends),
            // A later margin must not move the deadline of a guard that is extended no more.
            margin: if own.ends == Duration::MAX { shared.margin } else { own.margin },
            stop: own.stop.or(shared.stop),
            has_alarm: shared.has_alarm && own.stop.is_none(),
            ..*own
        });
        (term, clock::uptime())
    }

    /// Waits for ever once nothing can change any more.
    async fn changed(&mut self) {
        let shared = async { self.shared.as_mut()?.changed().await.ok() };
        tokio::select! {
            Ok(()) = self.own.changed() => {}
            Some(()) = shared => {}
            else => std::future::pending().await,
        }
    }
}

/// One of a group's shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// From 0, and below `count`.
    pub index: u32,
    /// The count in use, which is the smallest that any member asks for.
    pub count: u32,
}

/// The exclusive right to work under one epoch. Drop it once the work has stopped: that resigns,
/// and the next application starts within milliseconds.
#[derive(Debug)]
pub struct Guard {
    pub(super) election: Arc<str>,
    pub(super) epoch: i64,
    pub(super) shard: Option<Shard>,
    pub(super) terms: Terms,
    /// Where a campaign with many guards hears of this one's end.
    pub(super) orders: Option<mpsc::UnboundedSender<Order>>,
    pub(crate) lifeline: Lifeline,
    /// Where a campaign for one name finds the request's `cause`.
    pub(super) cause: Option<Arc<OnceLock<&'static str>>>,
}

impl Drop for Guard {
    fn drop(&mut self) {
        let (term, now) = self.terms.now();
        if term.stop != Some(StopCause::Handover) && now >= term.warning() {
            // Its heartbeats were late, unless the node knows better.
            self.blame_work(true);
        }
        if let Some(orders) = &self.orders {
            orders.send(Order::Stopped(self.election.clone(), self.epoch)).ok();
        }
    }
}

impl Guard {
    /// Set if it was won as part of a group.
    pub fn shard(&self) -> Option<Shard> {
        self.shard
    }

    /// The election's name.
    pub fn election(&self) -> &str {
        &self.election
    }

    /// The fencing token. Send it with every write, to a store that rejects lower ones.
    pub fn epoch(&self) -> i64 {
        self.epoch
    }

    /// Whether work may go on at this instant. Once false, it stays so.
    pub fn is_valid(&self) -> bool {
        let (term, now) = self.terms.now();
        now < term.deadline()
    }

    /// Resolves when the work should wind up: a handover is waiting, or grants have stopped coming.
    pub async fn stop_requested(&self) {
        self.reach(Term::warning).await;
    }

    /// Why [`Self::stop_requested`] has resolved.
    pub fn stop_cause(&self) -> StopCause {
        self.terms.now().0.stop.unwrap_or(StopCause::NoGrants)
    }

    /// How long the work may take to wind up for a handover.
    pub fn drain_timeout(&self) -> Duration {
        self.terms.own.borrow().drain_timeout
    }

    /// Has the history say that the work has crashed, or else that it was not well.
    pub(crate) fn blame_work(&self, has_crashed: bool) {
        let cause = if has_crashed { "application_lost" } else { "unwell" };
        self.cause.iter().for_each(|slot| _ = slot.set(cause));
    }

    pub(crate) fn has_drained(&self) -> bool {
        clock::uptime() >= self.terms.own.borrow().drain_ends
    }

    /// Resolves when the work must stop at once: one heartbeat interval before the grant ends, or
    /// when a handover has waited for [`Self::drain_timeout`].
    pub async fn lost(&self) {
        self.reach(Term::deadline).await;
    }

    /// Runs `work` until it ends, or drops it when the right is lost. It is never polled after
    /// that, not even first thing after a freeze; but nothing can interrupt it between two awaits.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut lost) = (pin!(work), pin!(self.lost()));
        poll_fn(|context| {
            if lost.as_mut().poll(context).is_ready() || !self.is_valid() {
                return Poll::Ready(None);
            }
            work.as_mut().poll(context).map(Some)
        })
        .await
    }

    /// The instant of [`Self::lost`] with the margin after it, and again each time that it moves.
    pub(crate) fn deadlines(&self) -> impl Stream<Item = (Duration, Duration)> + Unpin + use<> {
        let mut terms = self.terms.clone();
        Box::pin(async_stream::stream! {
            loop {
                let (term, _) = terms.now();
                yield (term.deadline(), term.margin);
                terms.changed().await;
            }
        })
    }

    async fn reach(&self, instant: fn(&Term) -> Duration) {
        let mut terms = self.terms.clone();
        loop {
            let (term, now) = terms.now();
            if now >= instant(&term) {
                return;
            }
            tokio::select! {
                () = clock::sleep_until(instant(&term)), if !term.has_alarm => {}
                () = terms.changed() => {}
            }
        }
    }
}
