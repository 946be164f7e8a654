//! The connection manager: accepts, dials, and carries frames. Which connections to make and to
//! keep is the state machine's decision.
//!
//! Each dial and each connection is a task of its own, so none delays another or the actor.

mod connection;
mod dial;
mod endpoint;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    sync::{Arc, Mutex, MutexGuard, atomic::AtomicU64},
    time::Duration,
};

use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::TaskTracker;

pub use endpoint::Endpoint;

use crate::{
    listener::Listener,
    node::{DialRequest, PeerEvent, PeerPort},
    protocol::{Name, NodeId},
    sync::lock,
    tls::Tls,
    wire::Handshake,
};

#[derive(Debug)]
pub struct Config {
    pub id: NodeId,
    /// The addresses in the settings, this node's included. Only ZooKeeper servers have several.
    pub voters: BTreeMap<NodeId, Vec<Endpoint>>,
    /// Where voters were last reached, before this process started.
    pub remembered: BTreeMap<NodeId, IpAddr>,
    /// How long a look-up or a connect may take.
    pub patience: Duration,
    /// A ZooKeeper server drops a connection when a second arrives, so one dial must make only one.
    pub one_connection_per_dial: bool,
    pub tls: Option<Tls>,
    /// Whether it may dial an address beyond loopback that a voter has named.
    pub may_leave_machine: bool,
}

/// What the manager's tasks share.
#[derive(Debug)]
struct Shared {
    config: Config,
    handshake: Handshake,
    events: mpsc::Sender<PeerEvent>,
    serials: AtomicU64,
    connections: TaskTracker,
    shares: Mutex<BTreeMap<Name, Arc<Semaphore>>>,
    /// The dials that have connected, and wait for TLS.
    handshakes: Mutex<BTreeSet<(NodeId, SocketAddr)>>,
}

impl Shared {
    fn handshakes(&self) -> MutexGuard<'_, BTreeSet<(NodeId, SocketAddr)>> {
        lock(&self.handshakes)
    }

    /// The few places in the actor's queue that all guests of one service share, so that however
    /// fast they send, nobody else's ping waits long.
    fn share(&self, service: &Name) -> Arc<Semaphore> {
        let mut shares = lock(&self.shares);
        shares.entry(service.clone()).or_insert_with(|| Arc::new(Semaphore::new(8))).clone()
    }
}

/// Serves the actor until it ends, then gives its last messages time to leave.
pub async fn serve(config: Config, listener: Option<Listener>, mut port: PeerPort) {
    // A guest has no address. ZooKeeper wants one all the same, and never dials a wildcard.
    let own = config.voters.get(&config.id).and_then(|endpoints| endpoints.first());
    let address = Some(own.map_or_else(|| "0.0.0.0:3888".to_owned(), Endpoint::to_string));
    let shared = Arc::new(Shared {
        handshake: Handshake { id: config.id, address },
        config,
        events: port.events,
        serials: AtomicU64::new(1),
        connections: TaskTracker::new(),
        shares: Mutex::default(),
        handshakes: Mutex::default(),
    });
    let accepting = listener.map(|listener| tokio::spawn(accept(listener, shared.clone())));
    let mut targets = BTreeMap::new();
    while let Some(DialRequest { voter, hint }) = port.dials.recv().await {
        let id = voter.profile.id;
        targets
            .entry(id)
            .or_insert_with(|| dial::Target::new(id, &shared))
            .dial(&voter.endpoint, hint);
    }
    if let Some(accepting) = accepting {
        accepting.abort();
    }
    shared.connections.close();
    tokio::time::timeout(connection::LINGER, shared.connections.wait()).await.ok();
}

async fn accept(mut listener: Listener, shared: Arc<Shared>) {
    loop {
        // Or a crowd of guests would push each other's handshakes out before any was through.
        if let Some(tls) = &shared.config.tls {
            tls.caught_up().await;
        }
        let accepted = listener.accept().await;
        tokio::spawn(connection::inbound(shared.clone(), accepted));
    }
}
