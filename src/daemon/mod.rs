//! Wires the modules together, and shuts them down in order.
//!
//! Three threads each run a small runtime, so that no load on one can hold up the next: the public
//! listeners, the application's own listener, and the election with its peers.

mod app_health;

use std::{
    io,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use prometheus_client::metrics::counter::Counter;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};
use tokio_util::sync::CancellationToken;

use crate::{
    api::{self, Exposure, Lifelines, Metrics, Scope},
    kubernetes::Labeller,
    limits::Budget,
    listener::{Address, Bound, Listener},
    node::{Actor, Handle},
    os, peer,
    protocol::{self, ANY_VOTER, Declared, Stored, Voters},
    settings::{self, Invalid, Mistakes, Settings},
    store::{self, Opener, Store},
    tls::Tls,
};

/// How long open calls get to end once the election has.
const GRACE: Duration = Duration::from_millis(200);
const MEMORY_REST: Duration = Duration::from_secs(10);

/// A node that has all that it needs, and has not yet said a word to anyone.
pub struct Daemon {
    settings: Settings,
    budget: Budget,
    tls: Option<Tls>,
    labeller: Option<Labeller>,
    store: Option<(Store, Option<Stored>)>,
    peer: Option<Bound>,
    grpc: Bound,
    grpc_public: Option<Bound>,
    http: Option<Bound>,
}

/// Runs `work` on this thread. A look-up that hangs does not keep it from returning.
pub fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    Ok(outcome)
}

/// Catches SIGTERM and SIGINT from now on, and resolves at the first.
pub fn termination() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    thread::Builder::new().name(name.to_owned()).spawn(work)
}

/// A start that ends with its settings also names the ports that it could not have had.
pub fn all_mistakes(Invalid { mut mistakes, listeners }: Invalid) -> Mistakes {
    for (key, address) in
        listeners.iter().filter(|(_, address)| !matches!(address, Address::Unix(_)))
    {
        mistakes.check(key, Bound::new(address));
    }
    mistakes
}

/// Whether a certificate that is limited to `service` fits the settings.
fn check_guest(settings: &Settings, service: &str) -> Result<(), String> {
    let Settings { election, ensemble, .. } = settings;
    if settings.peer_listen.is_some() {
        Err(format!("is a guest's of {service}, and a voter's must carry {ensemble}"))
    } else if election == ensemble || !protocol::covers(service, election) {
        Err(format!("covers only the elections {service} and {service}/..., not {election}"))
    } else {
        Ok(())
    }
}

fn declared(settings: &Settings) -> Arc<Declared> {
    let entry = |voter: &settings::Voter| protocol::Voter {
        profile: Arc::new(voter.profile.clone()),
        endpoint: voter.endpoints[0].to_string().into(),
    };
    let [voters, previous] =
        [&settings.voters, &settings.previous_voters].map(|list| list.iter().map(entry).collect());
    Arc::new(Declared { voters, previous })
}

impl Daemon {
    /// Takes the ports, files and locks. Reports all that cannot be had, not just the first.
    pub fn prepare(settings: Settings) -> Result<Self, Mistakes> {
        let mut mistakes = Mistakes::default();
        let mut bind = |key, address: Option<&Address>| mistakes.check(key, Bound::new(address?));
        let peer = bind("peer_listen", settings.peer_listen.as_ref());
        let grpc = bind("grpc", Some(&settings.grpc));
        let grpc_public = bind("grpc_public", settings.grpc_public.as_ref());
        let http = bind("http", settings.http.as_ref());

        let budget = Budget::share(
            os::allow_many_files(),
            (settings.voters.len() + settings.previous_voters.len()).max(3),
            settings.grpc_public.is_some(),
        );
        let budget = mistakes.check("open files", budget);
        let tls = settings
            .tls
            .clone()
            .and_then(|files| mistakes.check("TLS", Tls::start(files, &settings.ensemble)));
        mistakes.check(
            "tls_cert",
            tls.as_ref()
                .and_then(Tls::service)
                .map_or(Ok(()), |service| check_guest(&settings, &service)),
        );
        let labeller = (settings.leader_label.clone()).and_then(|label| {
            mistakes.check("leader_label", Labeller::in_cluster(label, &settings.me.name))
        });
        let opener = Opener {
            ensemble: settings.ensemble.clone(),
            declared: declared(&settings),
            id: settings.me.id,
        };
        let store = match opener.declared.names(opener.id) {
            true => Store::open(&settings.data_dir, opener).map(Some),
            false => store::check_guest(&settings.data_dir, &opener).map(|()| None),
        };
        let store = mistakes.check("data_dir", store).flatten();
        match (grpc, budget) {
            (Some(grpc), Some(budget)) if mistakes.is_empty() => {
                Ok(Self { settings, budget, tls, labeller, store, peer, grpc, grpc_public, http })
            }
            _ => Err(mistakes),
        }
    }

    fn election_config(&self) -> io::Result<protocol::Config> {
        let settings = &self.settings;
        Ok(protocol::Config {
            ensemble: settings.ensemble.as_str().into(),
            election: settings.election.as_str().into(),
            service: self.tls.as_ref().and_then(Tls::service),
            me: Arc::new(settings.me.clone()),
            incarnation: getrandom::u64()?,
            voters: Voters::new(settings.me.id, declared(settings)),
            lease: settings.lease,
            drain_timeout: settings.drain_timeout,
            leave_timeout: settings.leave_timeout,
            epoch_floor: settings.epoch_floor,
            candidacy: settings.candidate,
            zxid: settings.zxid,
            well: settings.app_health_url.is_none(),
            zookeeper: settings.zookeeper,
            by_name: settings
                .voters
                .iter()
                .map(|voter| &voter.endpoints[0])
                .chain(&settings.entrance)
                .any(|endpoint| endpoint.label().is_some()),
            max_guests: self.budget.guests,
        })
    }

    fn peer_config(&self) -> peer::Config {
        let settings = &self.settings;
        peer::Config {
            id: settings.me.id,
            may_leave_machine: settings.may_leave_machine,
            voters: (settings.previous_voters.iter().chain(&settings.voters))
                .map(|voter| (voter.profile.id, voter.endpoints.clone()))
                .chain(settings.entrance.clone().map(|entrance| (ANY_VOTER, vec![entrance])))
                .collect(),
            remembered: self
                .store
                .as_ref()
                .map(|(store, _)| store.addresses().clone())
                .unwrap_or_default(),
            // Five dials may overlap, and one starts every two beats.
            patience: if settings.zookeeper {
                Duration::from_secs(2)
            } else {
                settings.lease * 9 / 10
            },
            one_connection_per_dial: settings.zookeeper,
            tls: self.tls.clone(),
        }
    }

    fn announce(&self) {
        let settings = &self.settings;
        let address = |bound: &Option<Bound>| bound.as_ref().map(|bound| bound.address.to_string());
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            election = settings.election,
            ensemble = (settings.ensemble != settings.election).then_some(&settings.ensemble),
            id = settings.me.id,
            name = settings.me.name,
            kind = if self.peer.is_some() { "voter" } else { "guest" },
            peer_listen = address(&self.peer),
            grpc = self.grpc.address.to_string(),
            grpc_public = address(&self.grpc_public),
            http = address(&self.http),
            tls = self.tls.is_some(),
            "started"
        );
        settings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    }

    /// Where its application reaches it.
    pub fn grpc(&self) -> &Bound {
        &self.grpc
    }

    /// Serves until it is `terminated`, hands over, and returns.
    pub async fn run(self, terminated: impl Future<Output = ()>) -> io::Result<()> {
        self.announce();
        let (peer_config, stored) =
            (self.peer_config(), self.store.as_ref().and_then(|(_, stored)| *stored));
        let (actor, node, peer_port, store_port) = Actor::new(self.election_config()?, stored);
        let (budget, metrics) = (self.budget, Arc::new(Metrics::new(self.tls.clone())));
        let stop = CancellationToken::new();

        match self.store {
            Some((store, _)) => drop(spawn("store", move || store.serve(store_port))?),
            None => drop(store_port),
        }

        let dropped = metrics.dropped("peer_listen");
        let mut election = on_thread("election", async move {
            let listener = self
                .peer
                .map(|bound| Listener::new(bound, budget.peer, budget.peer_handshakes, dropped));
            let peers = peer::serve(peer_config, listener.transpose()?, peer_port);
            // As the runtime's main future, each of its turns would cost a system call.
            Ok(tokio::join!(tokio::spawn(actor.run()), peers).0?)
        })?;
        let has_tls = self.tls.is_some();
        let tls = self.tls.filter(|_| self.settings.grpc_public_tls);
        let public = Public {
            node: node.clone(),
            metrics: metrics.clone(),
            budget,
            has_tls,
            stop: stop.clone(),
        };
        let public = on_thread("public", public.serve(self.grpc_public, tls, self.http))?;

        let lifelines =
            self.grpc.door().is_none().then(|| serve_lifelines(&node, budget)).flatten();
        let listener = api_listener(self.grpc, budget.grpc, metrics.dropped("grpc"))?;
        let local = tokio::spawn(api::serve_grpc(
            listener,
            Exposure::Local(lifelines),
            node.clone(),
            metrics,
            stop.clone(),
        ));
        tokio::spawn(return_free_memory());
        if let Some(url) = self.settings.app_health_url {
            tokio::spawn(app_health::check_for_ever(url, node.clone()));
        }
        if let Some(labeller) = self.labeller {
            tokio::spawn(labeller.run(node.clone()));
        }

        let handover = async {
            terminated.await;
            tracing::info!("shutting down");
            node.shut_down().await;
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = &mut election => outcome.map_err(|_| io::Error::other("the election's thread died"))?,
            never = handover => never,
        };
        stop.cancel();
        tokio::time::timeout(GRACE, async { tokio::join!(local, public) }).await.ok();
        outcome
    }
}

/// The allocator keeps what a burst has freed, so a node would stay at its largest size for ever.
async fn return_free_memory() {
    loop {
        tokio::time::sleep(MEMORY_REST).await;
        os::release_free_memory();
    }
}

fn serve_lifelines(node: &Handle, budget: Budget) -> Option<Arc<Lifelines>> {
    let serve = || {
        let (lifelines, serving) = Lifelines::bind(node.clone(), budget.lifelines)?;
        on_thread("lifelines", serving).map(|_| lifelines)
    };
    serve()
        .inspect_err(
            |error| tracing::warn!(%error, "no lifelines: an application that dies costs a lease"),
        )
        .ok()
}

fn api_listener(bound: Bound, limit: usize, dropped: Counter) -> io::Result<Listener> {
    Listener::new(bound.with_small_buffers()?, limit, limit, dropped)
}

/// Runs `work` on a new thread with a runtime of its own.
fn on_thread(
    name: &str,
    work: impl Future<Output = io::Result<()>> + Send + 'static,
) -> io::Result<oneshot::Receiver<io::Result<()>>> {
    let (done, outcome) = oneshot::channel();
    spawn(name, move || done.send(block_on(work).flatten()).ok())?;
    Ok(outcome)
}

/// The listeners that strangers may reach.
struct Public {
    node: Handle,
    metrics: Arc<Metrics>,
    budget: Budget,
    has_tls: bool,
    stop: CancellationToken,
}

impl Public {
    async fn serve(
        self,
        grpc: Option<Bound>,
        tls: Option<Tls>,
        http: Option<Bound>,
    ) -> io::Result<()> {
        let Self { node, metrics, budget, has_tls, stop } = self;
        // Where certificates keep services apart, going without one must not show more.
        let scope = |bound: &Bound| {
            if has_tls && !bound.address.is_local() {
                Scope::of(node.config.election.clone())
            } else {
                Scope::All
            }
        };
        if let Some(bound) = http {
            let scope = scope(&bound);
            let listener = api_listener(bound, budget.http, metrics.dropped("http"))?;
            tokio::spawn(api::serve_http(
                listener,
                scope,
                node.clone(),
                metrics.clone(),
                stop.clone(),
            ));
        }
        if let Some(bound) = grpc {
            let exposure = Exposure::Public(tls, scope(&bound));
            let listener = api_listener(bound, budget.grpc_public, metrics.dropped("grpc_public"))?;
            api::serve_grpc(listener, exposure, node, metrics, stop.clone()).await;
        }
        stop.cancelled().await;
        Ok(())
    }
}
