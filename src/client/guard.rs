//! The application's hold on one epoch, kept by its own timer.

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use tokio::sync::watch;
use tokio_stream::{Stream, StreamExt, wrappers::WatchStream};

use crate::clock;

/// A grant, on the machine's monotonic clock.
#[derive(Clone, Copy, Debug)]
pub(super) struct Term {
    /// When the sidecar may let another application start.
    pub ends: Duration,
    /// One heartbeat interval: the time that is set aside for stopping.
    pub margin: Duration,
    pub stop_requested: bool,
}

impl Term {
    pub fn deadline(&self) -> Duration {
        self.ends.saturating_sub(self.margin)
    }

    /// Grants have stopped coming if this is reached, so there is still time to stop in good order.
    pub fn warning(&self) -> Duration {
        if self.stop_requested { Duration::ZERO } else { self.ends.saturating_sub(self.margin * 3) }
    }
}

/// The exclusive right to work under one epoch. Drop it once the work has stopped: that resigns,
/// and the next application starts within milliseconds.
#[derive(Debug)]
pub struct Guard {
    pub(super) epoch: i64,
    pub(super) term: watch::Receiver<Term>,
}

impl Guard {
    /// The fencing token. Send it with every write, to a store that rejects lower ones.
    pub fn epoch(&self) -> i64 {
        self.epoch
    }

    /// Whether work may go on at this instant. Once false, it stays so.
    pub fn is_valid(&self) -> bool {
        // The clock is read under the lock under which grants are extended.
        let term = self.term.borrow();
        clock::monotonic() < term.deadline()
    }

    /// Resolves when the work should wind up: a handover is waiting, or grants have stopped coming.
    pub async fn stop_requested(&self) {
        self.reach(Term::warning).await;
    }

    /// Resolves when the work must stop at once, one heartbeat interval before the grant ends.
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

    /// The instant of [`Self::lost`], and again each time that a grant extends it.
    pub(crate) fn deadlines(&self) -> impl Stream<Item = Duration> + use<> {
        WatchStream::new(self.term.clone()).map(|term| term.deadline())
    }

    async fn reach(&self, instant: fn(&Term) -> Duration) {
        let mut terms = self.term.clone();
        loop {
            let at = {
                let term = terms.borrow_and_update();
                if clock::monotonic() >= instant(&term) {
                    return;
                }
                instant(&term)
            };
            tokio::select! {
                () = clock::sleep_until(at) => {}
                Ok(()) = terms.changed() => {}
            }
        }
    }
}
