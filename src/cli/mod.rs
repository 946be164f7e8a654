//! The commands.

mod certs;
mod demo;
mod list;
mod query;
#[cfg(target_os = "linux")]
mod run;
mod serve;

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{Args, CommandFactory, Parser};

use crate::{
    client::{self, Client, TlsOptions},
    daemon::block_on,
    settings::Mistakes,
    text,
};

/// Elects one leader among an application's replicas, with no outside store.
#[derive(Debug, Parser)]
#[command(name = "electd", version)]
#[command(
    after_help = "Exit codes: 0 done, 1 failed or refused, 2 bad usage or settings, 3 no leader, 4 node unreachable, 75 not won in time."
)]
enum Command {
    /// Run a node
    Serve(serve::Flags),
    #[command(flatten)]
    Query(query::Query),
    /// Run a program only while this node leads
    #[cfg(target_os = "linux")]
    Run(run::Options),
    /// Run a program on every replica, and make it the primary on the one that leads
    #[cfg(target_os = "linux")]
    Supervise(run::supervise::Options),
    /// Write a CA and a member's certificate, or a certificate for one service's guests
    Certs(certs::Options),
    /// Copy this program to a file, as an init container does for another container to run it
    Install { file: PathBuf },
    /// Start three nodes, and show an election, a failover, a handover, a lock and shards
    Demo(demo::Options),
    /// Print a script that completes electd's commands in a shell
    Completions { shell: clap_complete::Shell },

    /// The parent of the program of `run`
    #[command(hide = true)]
    #[cfg(target_os = "linux")]
    Keeper(run::keeper::Options),
}

/// Why a command ended badly. Each has its exit code.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    NoLeader(String),
    #[error("{0}")]
    Unreachable(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

const NO_LEADER: u8 = 3;

impl From<client::Error> for Failure {
    fn from(error: client::Error) -> Self {
        let kind = match error {
            client::Error::Setup(_) => Self::Usage,
            client::Error::Unreachable { .. } => Self::Unreachable,
            client::Error::Refused { code: tonic::Code::Unavailable, .. } => Self::NoLeader,
            client::Error::Refused { .. } => Self::Failed,
        };
        kind(error.to_string())
    }
}

impl From<Mistakes> for Failure {
    fn from(mistakes: Mistakes) -> Self {
        Self::Usage(mistakes.to_string())
    }
}

fn about(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::Failed(format!("{}: {}", path.display(), text::root_cause(&error)))
}

/// How a client command reaches its node.
#[derive(Debug, Args)]
struct Target {
    /// The node's gRPC address: host:port or unix:PATH
    #[arg(long, env = "ELECTD_ENDPOINT", default_value = "127.0.0.1:4041")]
    endpoint: String,
    /// Use TLS, and trust these CAs
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// A certificate, needed over TLS to force an election, to cordon, and to read other elections
    #[arg(long, value_name = "FILE", requires_all = ["tls_ca", "tls_key"])]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The election [default: the node's own]
    #[arg(long, value_name = "NAME", env = "ELECTD_ELECTION")]
    election: Option<String>,
    /// The name that the node's certificate must carry [default: the election's]
    #[arg(long, value_name = "NAME", env = "ELECTD_ENSEMBLE")]
    ensemble: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Target {
    fn client(&self) -> Result<Client, client::Error> {
        let ensemble = self.ensemble.as_deref().or(self.election.as_deref()).unwrap_or("default");
        let client = match self.tls_ca.clone() {
            Some(ca) => {
                let identity = self.tls_cert.clone().zip(self.tls_key.clone());
                Client::with_tls(
                    &self.endpoint,
                    TlsOptions { election: ensemble.to_owned(), ca, identity },
                )
            }
            None => Client::new(&self.endpoint),
        }?;
        self.election.as_ref().map_or(Ok(client.clone()), |name| client.election(name))
    }
}

fn execute(command: Command) -> Result<ExitCode, Failure> {
    match command {
        Command::Serve(flags) => serve::serve(flags),
        Command::Query(query) => block_on(query.ask())?,
        #[cfg(target_os = "linux")]
        Command::Run(options) => block_on(run::run(options))?,
        #[cfg(target_os = "linux")]
        Command::Supervise(options) => block_on(run::supervise::supervise(options))?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "electd", &mut script);
            Ok(io::stdout().write_all(&script).map(|()| ExitCode::SUCCESS)?)
        }
        Command::Certs(options) => certs::issue(&options),
        Command::Install { file } => {
            let copied = std::env::current_exe().and_then(|own| std::fs::copy(own, &file));
            copied.map(|_| ExitCode::SUCCESS).map_err(about(&file))
        }
        Command::Demo(options) => block_on(demo::show(options))?,
        #[cfg(target_os = "linux")]
        Command::Keeper(options) => Ok(run::keeper::keep(&options)?),
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    execute(Command::parse()).unwrap_or_else(|failure| {
        let code = match &failure {
            // The reader has seen enough, as in `electd watch | head`.
            Failure::Io(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return ExitCode::SUCCESS;
            }
            Failure::Failed(_) | Failure::Io(_) => 1,
            Failure::Usage(_) => 2,
            Failure::NoLeader(_) => NO_LEADER,
            Failure::Unreachable(_) => 4,
        };
        let lines: Vec<_> = failure.to_string().lines().map(text::printable).collect();
        // With nowhere to say it, the exit code still does.
        writeln!(io::stderr(), "electd: {}", lines.join("\n")).ok();
        code.into()
    })
}
