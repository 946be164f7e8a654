//! The channels between the actor and the modules that do its I/O.

use std::{
    net::{IpAddr, SocketAddr},
    sync::{Arc, Mutex, MutexGuard, mpsc as blocking},
    time::Duration,
};

use tokio::sync::{Notify, OwnedSemaphorePermit, mpsc};

use super::Counters;
use crate::{
    protocol::{Connection, Failure, Message, Name, NodeId, SendQueue, Stored, Voter},
    sync::lock,
};

#[derive(Debug)]
pub enum PeerEvent {
    /// A connection's handshake is done. The actor sends on it through the outbox. The name is the
    /// service that its certificate is limited to.
    Opened(Connection, IpAddr, Option<Name>, Arc<Outbox>),
    /// A connection was turned away before it had an id.
    Stranger(SocketAddr, Failure),
    /// With its place in the queue, if its sender's are limited.
    Received(Connection, Message, Option<OwnedSemaphorePermit>),
    Closed(Connection, Failure),
    DialFailed(NodeId, Failure),
}

#[derive(Clone, Debug)]
pub struct DialRequest {
    pub voter: Voter,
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
    messages: SendQueue,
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
        lock(&self.queue)
    }

    /// Returns false if the peer is too far behind.
    pub(super) fn push(&self, message: Message) -> bool {
        let has_room = self.queue().messages.push(message);
        self.filled.notify_one();
        has_room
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
                if std::iter::from_fn(|| queue.messages.pop()).map(|message| take(&message)).count()
                    > 0
                {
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
    pub(super) written: mpsc::UnboundedSender<bool>,
    pub(super) counters: Arc<Counters>,
}

impl StorePort {
    /// `None` once the actor has ended.
    pub fn next_job(&self) -> Option<StoreJob> {
        self.jobs.recv().ok()
    }

    pub fn written(&self, succeeded: bool, took: Duration) {
        self.written.send(succeeded).ok();
        self.counters.write_failures.inc_by(u64::from(!succeeded));
        self.counters.write_seconds.observe(took.as_secs_f64());
    }
}
