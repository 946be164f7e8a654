//! The channels between the actor and the rooms that do its I/O.

use std::{
    collections::VecDeque,
    net::{IpAddr, SocketAddr},
    sync::{Arc, Mutex, MutexGuard, mpsc as blocking},
    time::Duration,
};

use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::{Notify, mpsc};

use crate::{
    limits,
    protocol::{Connection, Failure, Input, Message, NodeId, Stored},
};

#[derive(Debug)]
pub enum PeerEvent {
    /// A connection's handshake is done. The actor sends on it through the outbox.
    Opened(Connection, IpAddr, Arc<Outbox>),
    /// A connection was turned away before it had an id.
    Stranger(SocketAddr, Failure),
    Input(Input),
}

#[derive(Clone, Copy, Debug)]
pub struct DialRequest {
    pub voter: NodeId,
    /// Where another voter reaches it.
    pub hint: Option<IpAddr>,
}

/// The connection manager's end. `dials` closes when the actor has ended.
#[derive(Debug)]
pub struct PeerPort {
    pub events: mpsc::Sender<PeerEvent>,
    pub dials: mpsc::Receiver<DialRequest>,
}

#[derive(Debug, Default)]
struct Queue {
    messages: VecDeque<Message>,
    closed: bool,
}

/// The bounded queue of one connection. Adding to it never waits.
#[derive(Debug, Default)]
pub struct Outbox {
    queue: Mutex<Queue>,
    filled: Notify,
    closing: Notify,
}

impl Outbox {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().expect("nothing panics under this lock")
    }

    /// Returns false if the peer is too far behind. A newer vote replaces an older one, and goes to
    /// the back, so that it overtakes nothing. A poll (round 0) is not a vote.
    pub(super) fn push(&self, message: Message) -> bool {
        let is_vote = |message: &Message| matches!(message, Message::Vote(vote) if vote.round > 0);
        let mut queue = self.queue();
        if is_vote(&message) {
            queue.messages.retain(|older| !is_vote(older));
        }
        queue.messages.push_back(message);
        self.filled.notify_one();
        queue.messages.len() <= limits::PEER_QUEUE
    }

    pub(super) fn close(&self) {
        self.queue().closed = true;
        self.filled.notify_one();
        self.closing.notify_one();
    }

    /// Waits for messages and passes each to `take`. Returns false once closed and empty.
    pub async fn drain(&self, mut take: impl FnMut(&Message)) -> bool {
        loop {
            {
                let mut queue = self.queue();
                if !queue.messages.is_empty() {
                    queue.messages.drain(..).for_each(|message| take(&message));
                    return true;
                }
                if queue.closed {
                    return false;
                }
            }
            self.filled.notified().await;
        }
    }

    /// Resolves when the actor is done with the connection.
    pub async fn closing(&self) {
        self.closing.notified().await;
    }
}

#[derive(Debug)]
pub enum StoreJob {
    /// Write this, then call [`StorePort::written`].
    State(Stored),
    /// Remember where the voters are.
    Addresses(Arc<[(NodeId, IpAddr)]>),
}

/// The store's end, for a thread that may block.
#[derive(Debug)]
pub struct StorePort {
    pub(super) jobs: blocking::Receiver<StoreJob>,
    pub(super) events: mpsc::Sender<PeerEvent>,
    pub(super) write_seconds: Histogram,
}

impl StorePort {
    /// `None` once the actor has ended.
    pub fn next_job(&self) -> Option<StoreJob> {
        self.jobs.recv().ok()
    }

    pub fn written(&self, succeeded: bool, took: Duration) {
        let input = if succeeded { Input::Stored } else { Input::StoreFailed };
        self.events.blocking_send(PeerEvent::Input(input)).ok();
        self.write_seconds.observe(took.as_secs_f64());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Notification, Rank, ServerState};

    #[tokio::test]
    async fn a_stalled_peer_gets_the_newest_vote_and_then_is_given_up() {
        let vote = |round| {
            Message::Vote(Notification::new(ServerState::Looking, Rank::abstention(1), round))
        };
        let outbox = Outbox::default();
        assert!((1..=10_000).all(|round| outbox.push(vote(round))));
        let mut last = None;
        assert!(outbox.drain(|message| last = Some(message.clone())).await);
        assert_eq!(last, Some(vote(10_000)));
        assert!(!(0..=limits::PEER_QUEUE).all(|_| outbox.push(Message::Goodbye(String::new()))));
    }
}
