//! A client for electd's gRPC API.
//!
//! To do work that must never run twice, use [`Client::campaign`]. To know who leads, use
//! [`Client::state`] or [`Client::watch`]. Those are about the node's own election, unless
//! [`Client::election`] names another. For very many, use [`Client::campaign_many`] and
//! [`Client::watch_elections`].
//!
//! ```no_run
//! # async fn example() -> Result<(), electd::client::Error> {
//! let client = electd::client::Client::new("127.0.0.1:4041")?;
//! let state = client.state().await?;
//! println!("{:?} leads epoch {}", state.leader, state.epoch);
//! # Ok(()) }
//! ```

mod alarm;
mod campaign;
mod guard;
mod heartbeats;
mod lifeline;
mod many;
mod shards;
mod watch;

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use hyper_util::rt::TokioIo;
use tokio::net::{TcpStream, UnixStream};
use tonic::{
    Code, Status,
    transport::{Channel, Endpoint},
};

pub use campaign::Campaign;
pub use guard::{Guard, Shard, StopCause};
pub use many::Campaigns;
pub use watch::{Listing, Update};

use crate::{
    proto::{
        Change, CordonRequest, CurrentVoteRequest, ForceReelectionRequest, ListChangesRequest,
        ListMembersRequest, ListMembersResponse, Member, ReportProgressRequest, State,
        election_service_client::ElectionServiceClient,
    },
    text, tls,
    transport::{Door, Stream, unix_path},
};

/// How long a connect, or a call that needs no other node, may take.
const PATIENCE: Duration = Duration::from_secs(3);

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The endpoint, the TLS files or an argument is wrong.
    #[error("{0}")]
    Setup(String),
    /// No node answered.
    #[error("cannot reach electd at {endpoint}: {cause}")]
    Unreachable {
        /// As it was given.
        endpoint: String,
        /// What went wrong.
        cause: String,
    },
    /// The node answered with an error.
    #[error("{message}")]
    Refused {
        /// The gRPC status code.
        code: Code,
        /// The node's explanation.
        message: String,
    },
}

impl Error {
    /// Whether a campaign would only be refused again.
    fn is_final(&self) -> bool {
        use Code::{
            FailedPrecondition, InvalidArgument, PermissionDenied, ResourceExhausted, Unimplemented,
        };
        matches!(
            self,
            Self::Refused {
                code: FailedPrecondition
                    | InvalidArgument
                    | PermissionDenied
                    | ResourceExhausted
                    | Unimplemented,
                ..
            }
        )
    }
}

/// How to reach a `grpc_public` listener that has `grpc_public_tls`.
#[derive(Clone, Debug)]
pub struct TlsOptions {
    /// The ensemble's name, which the node's certificate must carry.
    pub election: String,
    /// The CAs to trust.
    pub ca: PathBuf,
    /// A certificate and its key: for forcing an election, cordoning, and reading other elections.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// A connection to one node. It connects on first use, and again when needed. Clones share it.
#[derive(Clone, Debug)]
pub struct Client {
    endpoint: Arc<str>,
    route: Arc<Route>,
    channel: Channel,
    /// Empty for the node's own.
    election: Arc<str>,
    wants_lifeline: bool,
}

/// `what` is an election or a group.
fn checked_name(what: &str, name: &str) -> Result<Arc<str>, Error> {
    text::check_name(name)
        .map_err(|problem| Error::Setup(format!("the {what}'s name {problem}")))?;
    Ok(name.into())
}

#[derive(Debug)]
struct Route {
    settings: Endpoint,
    tls: Option<TlsOptions>,
    /// Set if the node is in this process.
    door: Option<Door>,
}

async fn connect(endpoint: &str, route: &Route) -> io::Result<TokioIo<Stream>> {
    let mut stream: Stream = match (&route.door, unix_path(endpoint)) {
        (Some(door), _) => {
            let (ours, theirs) = tokio::io::duplex(64 * 1024);
            door.send(Box::new(theirs)).map_err(|_| io::ErrorKind::ConnectionRefused)?;
            Box::new(ours)
        }
        (None, Some(path)) => Box::new(UnixStream::connect(path).await?),
        (None, None) => {
            let stream = TcpStream::connect(endpoint).await?;
            stream.set_nodelay(true)?;
            Box::new(stream)
        }
    };
    if let Some(options) = &route.tls {
        // Read anew each time, so that a client outlives a rotation.
        stream = tls::connect(options.load().map_err(io::Error::other)?, &options.election, stream)
            .await?;
    }
    Ok(TokioIo::new(stream))
}

impl TlsOptions {
    fn load(&self) -> Result<Arc<rustls::ClientConfig>, String> {
        tls::server_name(&self.election)?;
        tls::client_config(
            &self.ca,
            self.identity.as_ref().map(|(cert, key)| (cert.as_path(), key.as_path())),
        )
    }
}

impl Client {
    /// `endpoint` is `host:port` or `unix:PATH`. Must be called on a tokio runtime.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() {
    /// use electd::client::Client;
    ///
    /// assert!(Client::new("unix:/run/electd.sock").is_ok());
    /// assert!(Client::new("no port").is_err());
    /// # }
    /// ```
    pub fn new(endpoint: &str) -> Result<Self, Error> {
        if endpoint.starts_with("https://") {
            return Err(Error::Setup(
                "an https:// endpoint needs a CA to trust (--tls-ca)".to_owned(),
            ));
        }
        Self::build(endpoint.trim_start_matches("http://"), None)
    }

    /// As [`Self::new`], over TLS.
    pub fn with_tls(endpoint: &str, options: TlsOptions) -> Result<Self, Error> {
        options.load().map_err(Error::Setup)?;
        Self::build(endpoint.trim_start_matches("https://"), Some(options))
    }

    pub(crate) fn through(door: Door) -> Self {
        let route = Route {
            settings: Endpoint::from_static("http://localhost"),
            tls: None,
            door: Some(door),
        };
        Self::connect_lazily("this process".into(), Arc::new(route))
    }

    fn build(endpoint: &str, tls: Option<TlsOptions>) -> Result<Self, Error> {
        let endpoint: Arc<str> = endpoint.trim_end_matches('/').into();
        let wrong = || {
            Error::Setup(format!(
                "\"{}\" is not host:port or unix:PATH",
                text::printable(&endpoint)
            ))
        };
        let authority = if unix_path(&endpoint).is_some() { "localhost:0" } else { &endpoint };
        let settings = Endpoint::from_shared(format!("http://{authority}")).map_err(|_| wrong())?;
        settings.uri().port().ok_or_else(wrong)?;
        // The pings replace a connection whose far end has vanished.
        let settings = (settings.connect_timeout(PATIENCE))
            .http2_keep_alive_interval(PATIENCE)
            .keep_alive_timeout(PATIENCE);
        Ok(Self::connect_lazily(endpoint, Arc::new(Route { settings, tls, door: None })))
    }

    fn on_new_connection(&self) -> Self {
        let Self { channel, .. } = Self::connect_lazily(self.endpoint.clone(), self.route.clone());
        Self { channel, ..self.clone() }
    }

    /// A client on the same connection, whose calls are about the election `name`.
    pub fn election(&self, name: &str) -> Result<Self, Error> {
        Ok(Self { election: checked_name("election", name)?, ..self.clone() })
    }

    /// A node that is too old to know the field answers for its own election. Only its certificate
    /// can show that to be the one that was meant.
    fn check_repeated(&self, answered: &str) -> Result<(), Error> {
        let is_certified =
            self.route.tls.as_ref().is_some_and(|tls| *tls.election == *self.election);
        if self.election.is_empty() || *self.election == *answered || is_certified {
            return Ok(());
        }
        let message = format!(
            "this node is too old to be asked about \"{}\" by name; upgrade it, or name no election to mean its own",
            self.election
        );
        Err(Error::Refused { code: Code::Unimplemented, message })
    }

    /// The same, before a call that would change the wrong election.
    async fn check_node(&self) -> Result<(), Error> {
        if self.election.is_empty() {
            return Ok(());
        }
        let own = Self { election: Arc::default(), ..self.clone() }.state().await?.election;
        if own.is_empty() { self.check_repeated("") } else { Ok(()) }
    }

    fn connect_lazily(endpoint: Arc<str>, route: Arc<Route>) -> Self {
        let (target, way) = (endpoint.clone(), route.clone());
        let connector = tower::service_fn(move |_| {
            let (target, way) = (target.clone(), way.clone());
            async move { connect(&target, &way).await }
        });
        Self {
            channel: route.settings.connect_with_connector_lazy(connector),
            endpoint,
            route,
            election: Arc::default(),
            wants_lifeline: false,
        }
    }

    /// The generated client, on this connection.
    pub fn raw(&self) -> ElectionServiceClient<Channel> {
        ElectionServiceClient::new(self.channel.clone())
    }

    /// This connection, for other generated clients such as the health service's.
    pub fn channel(&self) -> Channel {
        self.channel.clone()
    }

    fn unreachable(&self, cause: String) -> Error {
        Error::Unreachable { endpoint: text::printable(&self.endpoint), cause }
    }

    fn error(&self, status: Status) -> Error {
        // Only a status that was made on this side has a cause.
        match std::error::Error::source(&status) {
            Some(cause) => self.unreachable(tls::explain(cause)),
            None => {
                Error::Refused { code: status.code(), message: text::printable(status.message()) }
            }
        }
    }

    async fn within<T>(
        &self,
        patience: Duration,
        call: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Error> {
        match tokio::time::timeout(patience, call).await {
            Ok(outcome) => outcome.map_err(|status| self.error(status)),
            Err(_) => Err(self.unreachable(format!("no answer within {patience:?}"))),
        }
    }

    /// The node's view, true at the moment of its answer.
    pub async fn state(&self) -> Result<State, Error> {
        let request = CurrentVoteRequest { election: self.election.to_string() };
        let state = self
            .within(PATIENCE, self.raw().current_vote(request))
            .await?
            .into_inner()
            .state
            .unwrap_or_default();
        self.check_repeated(&state.election).map(|()| state)
    }

    /// Every voter and guest that the node knows; for a named election, the voters and its bidders.
    pub async fn members(&self) -> Result<Vec<Member>, Error> {
        Ok(self.roster().await?.members)
    }

    /// The same, with any change of voters.
    pub async fn roster(&self) -> Result<ListMembersResponse, Error> {
        let request = ListMembersRequest { election: self.election.to_string() };
        let answer = self.within(PATIENCE, self.raw().list_members(request)).await?.into_inner();
        self.check_repeated(&answer.election).map(|()| answer)
    }

    /// Tells how up to date the application is. The next election prefers the furthest.
    pub async fn report_progress(&self, zxid: i64) -> Result<(), Error> {
        self.report_reading(zxid, 0).await
    }

    /// The same, with the request's `read_in`.
    pub(crate) async fn report_reading(&self, zxid: i64, read_in: i64) -> Result<(), Error> {
        self.check_node().await?;
        self.within(
            PATIENCE,
            self.raw().report_progress(ReportProgressRequest {
                zxid,
                read_in,
                election: self.election.to_string(),
            }),
        )
        .await
        .map(drop)
    }

    /// The last changes of leader that the node saw, oldest first, and why each happened.
    pub async fn history(&self) -> Result<Vec<Change>, Error> {
        let request = ListChangesRequest { election: self.election.to_string() };
        let answer = self.within(PATIENCE, self.raw().list_changes(request)).await?.into_inner();
        self.check_repeated(&answer.election).map(|()| answer.changes)
    }

    /// Has the node hand over all that it leads and win nothing, or with `false` ends that. Returns
    /// once it leads nothing.
    pub async fn cordon(&self, cordoned: bool) -> Result<(), Error> {
        self.send_cordon(CordonRequest { cordoned, leaving: false }).await
    }

    /// A cordon of a node that is about to be stopped, which voters with a `leave_timeout` take into account.
    pub async fn cordon_to_leave(&self) -> Result<(), Error> {
        self.send_cordon(CordonRequest { cordoned: true, leaving: true }).await
    }

    async fn send_cordon(&self, request: CordonRequest) -> Result<(), Error> {
        self.raw().cordon(request).await.map(drop).map_err(|status| self.error(status))
    }

    /// Ends the present leadership, and returns the state once there is a new one. With `if_epoch`
    /// it acts only if that epoch still leads, which makes a retry safe.
    pub async fn reelect(
        &self,
        successor: Option<&str>,
        if_epoch: Option<i64>,
    ) -> Result<State, Error> {
        // On the wire these mean "anyone" and "whichever", and a caller who meant that gives `None`.
        if successor.is_some_and(|name| name.trim().is_empty()) {
            return Err(Error::Setup("the successor is empty; give a node's name or id, or leave it out to let any node lead".to_owned()));
        }
        if if_epoch == Some(0) {
            return Err(Error::Setup("0 is not an epoch, so nothing was changed".to_owned()));
        }
        let successor = successor.unwrap_or_default().to_owned();
        self.check_node().await?;
        let request = ForceReelectionRequest {
            successor,
            if_epoch: if_epoch.unwrap_or(0),
            election: self.election.to_string(),
        };
        let answer =
            self.raw().force_reelection(request).await.map_err(|status| self.error(status))?;
        let state = answer.into_inner().state.unwrap_or_default();
        self.check_repeated(&state.election).map(|()| state)
    }
}
