//! The application's end of a lifeline. The call and each of its guards keep it open.

use std::{
    io::{self, Write},
    os::fd::OwnedFd,
    sync::Arc,
};

use tokio::net::UnixStream;

use super::Client;
use crate::proto;

pub(super) type Lifeline = Option<Arc<OwnedFd>>;

impl Client {
    /// A client whose campaigns end the moment this process dies, and not a lease later. Ask for it
    /// only if no work can outlive the process, as a child process or a remote job would.
    #[must_use]
    pub fn with_lifeline(self) -> Self {
        Self { wants_lifeline: true, ..self }
    }

    /// Attaches the lifeline that an answer offers. Going without one costs only speed.
    pub(super) async fn attach(&self, offer: Option<proto::Lifeline>, lifeline: &mut Lifeline) {
        if let Some(offer) = offer.filter(|_| self.wants_lifeline && lifeline.is_none()) {
            match connect(offer).await {
                Ok(socket) => *lifeline = Some(Arc::new(socket)),
                Err(error) => tracing::info!(%error, "no lifeline: a crash will cost a lease"),
            }
        }
    }
}

async fn connect(proto::Lifeline { socket, token }: proto::Lifeline) -> io::Result<OwnedFd> {
    // The token comes last, since a failure after it would close a lifeline that counts.
    let mut socket = UnixStream::connect(format!("\0{socket}")).await?.into_std()?;
    socket.write_all(&token)?;
    Ok(socket.into())
}
