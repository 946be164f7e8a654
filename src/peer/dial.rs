//! Reaching one voter: by a fresh look-up, and at once by every address that may still be good.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use tokio::{
    net::{TcpStream, lookup_host},
    sync::{Semaphore, watch},
    task::JoinSet,
    time::{Instant, timeout},
};

use super::{Endpoint, Shared, connection};
use crate::{
    node::PeerEvent,
    protocol::{Failure, HINT_LIFE, NodeId},
    text::root_cause,
};

/// How many addresses of one name are tried.
const ADDRESSES: usize = 4;

/// What the last look-up gave. A failure keeps the last good addresses.
#[derive(Clone, Debug, Default)]
struct Resolved {
    addresses: Vec<SocketAddr>,
    error: Option<String>,
}

pub(super) struct Target {
    id: NodeId,
    shared: Arc<Shared>,
    started: Instant,
    resolved: watch::Sender<Resolved>,
    /// A look-up cannot be cancelled, so only one runs at a time.
    looking_up: Arc<Semaphore>,
    /// Bounds the descriptors that dials to a silent voter can hold.
    connecting: Arc<Semaphore>,
}

impl Target {
    pub fn new(id: NodeId, shared: &Arc<Shared>) -> Self {
        Self {
            id,
            shared: shared.clone(),
            started: Instant::now(),
            resolved: watch::Sender::default(),
            looking_up: Arc::new(Semaphore::new(1)),
            connecting: Arc::new(Semaphore::new(5)),
        }
    }

    /// Tries the address in the settings, and also the one that the voters have `learned` it by.
    pub fn dial(&mut self, learned: &str, hint: Option<IpAddr>) {
        let Ok(permit) = self.connecting.clone().try_acquire_owned() else { return };
        let config = &self.shared.config;
        let mut endpoints = config.voters.get(&self.id).cloned().unwrap_or_default();
        let is_allowed = |learned: &Endpoint| config.may_leave_machine || learned.is_this_machine();
        let learned = learned.parse().ok().filter(|learned| !endpoints.contains(learned));
        endpoints.extend(learned.filter(is_allowed));
        if endpoints.is_empty() {
            let failure = Failure::lost(
                "no address of it is known, or only one beyond loopback, which needs TLS or allow_plaintext",
            );
            return drop(self.shared.events.try_send(PeerEvent::DialFailed(self.id, failure)));
        }
        let mut addresses = self.resolved.borrow().addresses.clone();
        if let Some(endpoint) =
            endpoints.last().filter(|_| !config.one_connection_per_dial || endpoints.len() == 1)
            && endpoint.label().is_some()
        {
            let remembered =
                config.remembered.get(&self.id).filter(|_| self.started.elapsed() < HINT_LIFE);
            let hint = hint.or(remembered.copied());
            addresses.extend(hint.map(|ip| SocketAddr::new(ip, endpoint.port)));
        }
        let lookup = self.resolved.subscribe();
        if let Ok(permit) = self.looking_up.clone().try_acquire_owned() {
            let resolved = self.resolved.clone();
            tokio::spawn(async move {
                look_up(&endpoints, &resolved).await;
                drop(permit);
            });
        }
        let (shared, id) = (self.shared.clone(), self.id);
        tokio::spawn(async move {
            let patience = shared.config.patience;
            let mut dial = Dial { shared, id, tried: Vec::new(), connected: false, reason: None };
            timeout(patience, dial.run(addresses, lookup)).await.ok();
            drop(permit);
            if !dial.connected {
                let silent = if dial.tried.is_empty() {
                    "the DNS look-up hangs"
                } else {
                    "connect timed out"
                };
                let failure = Failure::lost(dial.reason.as_deref().unwrap_or(silent));
                dial.shared.events.send(PeerEvent::DialFailed(id, failure)).await.ok();
            }
        });
    }
}

async fn look_up(endpoints: &[Endpoint], resolved: &watch::Sender<Resolved>) {
    let (mut addresses, mut error) = (Vec::new(), None);
    for endpoint in endpoints {
        let host = endpoint.dialled_host();
        match lookup_host((host, endpoint.port)).await {
            Ok(found) => addresses.extend(found.take(ADDRESSES)),
            Err(_) => error = Some(format!("cannot resolve {host}")),
        }
    }
    resolved.send_modify(|resolved| {
        resolved.error = error;
        if !addresses.is_empty() {
            resolved.addresses = addresses;
        }
    });
}

/// One attempt, at several addresses. A stale one may accept too, so by default each that connects
/// is handed to the actor, whose hello check finds the right one.
struct Dial {
    shared: Arc<Shared>,
    id: NodeId,
    tried: Vec<SocketAddr>,
    connected: bool,
    reason: Option<String>,
}

impl Dial {
    async fn run(&mut self, mut addresses: Vec<SocketAddr>, mut lookup: watch::Receiver<Resolved>) {
        let mut connects = JoinSet::<io::Result<(TcpStream, SocketAddr)>>::new();
        let mut looked_up = false;
        loop {
            for address in addresses.drain(..) {
                // A voter that is slow to answer may have thousands of guests waiting. If each went
                // on dialling, it would spend its time on handshakes that had been given up.
                if self.shared.handshakes().contains(&(self.id, address)) {
                    self.connected = true;
                } else if !self.tried.contains(&address) {
                    self.tried.push(address);
                    connects
                        .spawn(async move { Ok((TcpStream::connect(address).await?, address)) });
                }
            }
            tokio::select! {
                Ok(()) = lookup.changed(), if !looked_up => {
                    looked_up = true;
                    let resolved = lookup.borrow().clone();
                    addresses = resolved.addresses;
                    self.reason = resolved.error.or(self.reason.take());
                }
                Some(Ok(outcome)) = connects.join_next() => match outcome {
                    Ok((stream, address)) => {
                        self.connected = true;
                        tokio::spawn(connection::outbound(self.shared.clone(), self.id, stream, address));
                        if self.shared.config.one_connection_per_dial {
                            return;
                        }
                    }
                    Err(error) => drop(self.reason.get_or_insert(root_cause(&error))),
                },
                else => return,
            }
        }
    }
}
