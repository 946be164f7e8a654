//! Mutual TLS. A member is whoever has a certificate from the CA with the election's exact name.

mod credentials;
mod explain;
pub mod issue;

use std::{io, sync::Arc, time::Duration};

use prometheus_client::metrics::counter::Counter;
use rustls::{ClientConfig, CommonState, pki_types::ServerName};
use tokio::{runtime, sync::watch};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tokio_util::task::AbortOnDropHandle;

use credentials::{Credentials, carries};
pub use credentials::{Expiry, Files, client_config, provider, roots};
pub use explain::explain;

use crate::listener::Stream;

/// The files are polled, since Kubernetes swaps a symbolic link to change them.
const POLL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error("the certificate does not carry this election's name, \"{0}\"")]
struct NotAMember(String);

/// Whether an error is TLS turning a peer down, as opposed to the connection failing.
pub fn is_refusal(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>() || inner.is::<NotAMember>())
}

/// A certificate can carry only a name that is valid in DNS.
pub fn server_name(election: &str) -> Result<ServerName<'static>, String> {
    match ServerName::try_from(election.to_owned()) {
        Ok(name @ ServerName::DnsName(_)) => Ok(name),
        _ => Err(format!(
            "\"{election}\" cannot stand in a certificate; use letters, digits, dots and dashes"
        )),
    }
}

/// Chain validation accepts wildcards, and on a server checks no name at all. This does neither.
fn check_member(session: &CommonState, election: &str) -> io::Result<()> {
    let certificate = session.peer_certificates().and_then(<[_]>::first);
    if certificate.is_some_and(|certificate| carries(certificate, election)) {
        Ok(())
    } else {
        Err(io::Error::other(NotAMember(election.to_owned())))
    }
}

/// Starts TLS towards a node of `election`.
pub async fn connect(
    config: Arc<ClientConfig>,
    election: &str,
    stream: Stream,
) -> io::Result<Stream> {
    let name = server_name(election).map_err(io::Error::other)?;
    let stream = TlsConnector::from(config).connect(name, stream).await?;
    check_member(stream.get_ref().1, election)?;
    Ok(Box::new(stream))
}

/// A node's current credentials. Each new connection uses the latest; open ones are not disturbed.
#[derive(Clone, Debug)]
pub struct Tls {
    files: Arc<Files>,
    election: Arc<str>,
    current: watch::Sender<Arc<Credentials>>,
    /// Anyone can make a listener sign a handshake, so that happens on a thread of its own.
    worker: runtime::Handle,
    pub reload_failures: Counter,
}

impl Tls {
    /// Loads the files, and from then on picks up their changes.
    pub fn start(files: Files, election: &str) -> Result<Self, String> {
        let credentials = Credentials::new(&files, files.read()?, election)?;
        let no_thread = |error: io::Error| format!("cannot start a thread: {error}");
        let worker =
            runtime::Builder::new_current_thread().enable_time().build().map_err(no_thread)?;
        let tls = Self {
            worker: worker.handle().clone(),
            files: Arc::new(files),
            election: election.into(),
            current: watch::Sender::new(Arc::new(credentials)),
            reload_failures: Counter::default(),
        };
        let reloading = tls.clone();
        let thread = std::thread::Builder::new().name("tls".to_owned());
        thread.spawn(move || worker.block_on(reloading.keep_reloading())).map_err(no_thread)?;
        Ok(tls)
    }

    fn current(&self) -> Arc<Credentials> {
        self.current.borrow().clone()
    }

    pub fn expiry(&self) -> Expiry {
        self.current().expiry
    }

    pub async fn connect_to_member(&self, stream: Stream) -> io::Result<Stream> {
        connect(self.current().client.clone(), &self.election, stream).await
    }

    pub async fn accept_member(&self, stream: Stream) -> io::Result<Stream> {
        let acceptor = TlsAcceptor::from(self.current().members_only.clone());
        let stream = AbortOnDropHandle::new(self.worker.spawn(acceptor.accept(stream))).await??;
        check_member(stream.get_ref().1, &self.election)?;
        Ok(Box::new(stream))
    }

    /// Accepts a gRPC client with or without a certificate, and says whether it is a member.
    pub async fn accept_anyone(&self, stream: Stream) -> io::Result<(Stream, bool)> {
        let stream = TlsAcceptor::from(self.current().anyone.clone()).accept(stream).await?;
        let member = check_member(stream.get_ref().1, &self.election).is_ok();
        Ok((Box::new(stream), member))
    }

    async fn keep_reloading(&self) {
        let mut last_error = None;
        loop {
            tokio::time::sleep(POLL).await;
            let error = self.reload().err();
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                self.reload_failures.inc();
                tracing::error!(error, "cannot use the changed TLS files; keeping the old ones");
            }
            last_error = error;
        }
    }

    fn reload(&self) -> Result<(), String> {
        let contents = self.files.read()?;
        if contents != self.current().contents {
            self.current.send_replace(Arc::new(Credentials::new(
                &self.files,
                contents,
                &self.election,
            )?));
            tracing::info!("loaded the changed TLS files");
        }
        Ok(())
    }
}
