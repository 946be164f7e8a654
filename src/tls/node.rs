//! A node's end of TLS, with credentials that follow their files.

use std::{io, sync::Arc, time::Duration};

use prometheus_client::metrics::counter::Counter;
use tokio::{runtime, sync::watch};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::{Expiry, Files, check_member, connect, credentials::Credentials};
use crate::transport::Stream;

/// The files are polled, since Kubernetes swaps a symbolic link to change them.
const POLL: Duration = Duration::from_secs(1);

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
