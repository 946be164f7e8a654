//! A node's end of TLS, with credentials that follow their files.

use std::{io, sync::Arc, time::Duration};

use prometheus_client::metrics::counter::Counter;
use rustls::CommonState;
use tokio::{runtime, sync::watch};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::{Expiry, Files, NotAMember, Standing, connect, credentials::Credentials};
use crate::transport::Stream;

/// The files are polled, since Kubernetes swaps a symbolic link to change them.
const POLL: Duration = Duration::from_secs(1);

/// A node's current credentials. Each new connection uses the latest; open ones are not disturbed.
#[derive(Clone, Debug)]
pub struct Tls {
    files: Arc<Files>,
    ensemble: Arc<str>,
    current: watch::Sender<Arc<Credentials>>,
    /// Anyone can make a listener sign a handshake, so that happens on a thread of its own.
    worker: runtime::Handle,
    pub reload_failures: Counter,
}

impl Tls {
    /// Loads the files, and from then on picks up their changes.
    pub fn start(files: Files, ensemble: &str) -> Result<Self, String> {
        let credentials = Credentials::new(&files, files.read()?, ensemble)?;
        let no_thread = |error: io::Error| format!("cannot start a thread: {error}");
        let worker =
            runtime::Builder::new_current_thread().enable_time().build().map_err(no_thread)?;
        let tls = Self {
            worker: worker.handle().clone(),
            files: Arc::new(files),
            ensemble: ensemble.into(),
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

    /// Set if this node's certificate covers only one service's names.
    pub fn service(&self) -> Option<Arc<str>> {
        self.current().standing.clone().service()
    }

    /// Chain validation on a server checks no name at all.
    fn standing(&self, session: &CommonState) -> Option<Standing> {
        Standing::of(session.peer_certificates()?.first()?, &self.ensemble)
    }

    pub async fn connect_to_member(&self, stream: Stream) -> io::Result<Stream> {
        connect(self.current().client.clone(), &self.ensemble, stream).await
    }

    /// Waits until each handshake that can go on has had its turn.
    pub async fn caught_up(&self) {
        self.worker.spawn(async {}).await.ok();
    }

    pub async fn accept_peer(&self, stream: Stream) -> io::Result<(Stream, Standing)> {
        let acceptor = TlsAcceptor::from(self.current().members_only.clone());
        let stream = AbortOnDropHandle::new(self.worker.spawn(acceptor.accept(stream))).await??;
        let stranger = || io::Error::other(NotAMember(self.ensemble.to_string()));
        let standing = self.standing(stream.get_ref().1).ok_or_else(stranger)?;
        Ok((Box::new(stream), standing))
    }

    /// Accepts a gRPC client with or without a certificate.
    pub async fn accept_anyone(&self, stream: Stream) -> io::Result<(Stream, Option<Standing>)> {
        let stream = TlsAcceptor::from(self.current().anyone.clone()).accept(stream).await?;
        let standing = self.standing(stream.get_ref().1);
        Ok((Box::new(stream), standing))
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
            let credentials = Credentials::new(&self.files, contents, &self.ensemble)?;
            // Peers would take the same process for another, and it would never be told.
            if credentials.standing != self.current().standing {
                return Err(
                    "the new certificate covers other elections, which takes a restart".to_owned()
                );
            }
            self.current.send_replace(Arc::new(credentials));
            tracing::info!("loaded the changed TLS files");
        }
        Ok(())
    }
}
