//! With `--voters`, a command is its own guest of the ensemble, and needs no sidecar.

use std::{collections::BTreeMap, io, path::PathBuf};

use clap::Args;
use tokio::sync::oneshot;

use super::{Failure, Target};
use crate::{
    client::Client,
    daemon::{Daemon, all_mistakes},
    listener::Address,
    settings::{Settings, Sources, as_guest_id},
};

/// These come from no variable, since those may be meant for a sidecar.
#[derive(Debug, Args)]
#[command(next_help_heading = "Without a sidecar")]
#[group(id = "guest", requires = "voters")]
pub(super) struct Options {
    /// Link to these voters, as 1=host:3888,2=host:3888,3=host:3888. The --tls flags are then for them
    #[arg(long, value_name = "LIST")]
    voters: Vec<String>,
    /// How others see this node [default: the host name]
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// Where others can reach the program
    #[arg(long, value_name = "TEXT")]
    address: Option<String>,
    /// How long a lost leader holds up the next; no more than the voters' counts [default: 1s]
    #[arg(long, value_name = "DURATION")]
    lease: Option<String>,
    /// How long the program may take to stop [default: 10s]
    #[arg(long, value_name = "DURATION")]
    drain_timeout: Option<String>,
    /// Allow voters beyond loopback without TLS
    #[arg(long)]
    allow_plaintext: bool,
    /// Also serve other commands, such as status and cordon, on loopback or unix:PATH
    #[arg(long, value_name = "ADDRESS")]
    grpc: Option<String>,
    /// Serve probes, metrics and plain answers
    #[arg(long, value_name = "ADDRESS")]
    http: Option<String>,
    /// In Kubernetes, keep this label on the leader's pod
    #[arg(long, value_name = "KEY=VALUE")]
    leader_label: Option<String>,
}

impl Options {
    pub fn is_given(&self) -> bool {
        !self.voters.is_empty()
    }

    /// Runs `work` with a client of the sidecar, or of a node that lives as long as `work` does.
    pub async fn with_client<T>(
        self,
        target: &Target,
        work: impl AsyncFnOnce(Client) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        if !self.is_given() {
            return work(target.client()?.with_lifeline()).await;
        }
        let daemon = Daemon::prepare(self.settings(target)?)?;
        let client = match daemon.grpc().door() {
            Some(door) => Client::through(door),
            None => Client::new(&daemon.grpc().address.to_string())?,
        };
        let (working, done) = oneshot::channel::<()>();
        let work = async {
            let _working = working;
            Ok(work(client).await)
        };
        tokio::try_join!(daemon.run(async { _ = done.await }), work)?.1
    }

    fn settings(self, target: &Target) -> Result<Settings, Failure> {
        // Many may run on one host at once.
        let id = as_guest_id(getrandom::u64().map_err(io::Error::from)?);
        let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let is_private = self.grpc.is_none();
        let flags = [
            ("voters", Some(self.voters.join(","))),
            ("id", Some(id.to_string())),
            ("candidate", Some("campaign".to_owned())),
            ("election", target.election.clone()),
            ("ensemble", target.ensemble.clone()),
            ("tls_ca", path(&target.tls_ca)),
            ("tls_cert", path(&target.tls_cert)),
            ("tls_key", path(&target.tls_key)),
            ("name", self.name),
            ("address", self.address),
            ("lease", self.lease),
            ("drain_timeout", self.drain_timeout),
            ("allow_plaintext", Some(self.allow_plaintext.to_string())),
            ("grpc", self.grpc),
            ("http", self.http.or(Some("off".to_owned()))),
            ("leader_label", self.leader_label),
        ];
        let flags =
            flags.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
        let mut settings =
            Settings::load(&Sources { flags, variables: BTreeMap::new() }).map_err(all_mistakes)?;
        if is_private {
            settings.grpc = Address::Inside;
        }
        Ok(settings)
    }
}
