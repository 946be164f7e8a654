//! Mutual TLS. A member is whoever has a certificate from the CA with the ensemble's exact name.

#[cfg(feature = "daemon")]
mod credentials;
mod explain;
#[cfg(feature = "daemon")]
pub mod issue;
#[cfg(feature = "daemon")]
mod node;
mod pem;
#[cfg(feature = "daemon")]
mod standing;

use std::{io, sync::Arc};

use rustls::{ClientConfig, CommonState, pki_types::ServerName};
use tokio_rustls::TlsConnector;

#[cfg(feature = "daemon")]
pub use self::{
    credentials::{Expiry, Files},
    node::Tls,
    pem::{provider, roots},
    standing::{Standing, guest_name},
};
pub use self::{explain::explain, pem::client_config};
use crate::transport::Stream;

#[derive(Debug, thiserror::Error)]
#[error("the certificate does not carry this ensemble's name, \"{0}\"")]
struct NotAMember(String);

/// Whether an error is TLS turning a peer down, as opposed to the connection failing.
pub fn is_refusal(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>() || inner.is::<NotAMember>())
}

/// A certificate can carry only a name that is valid in DNS.
pub fn server_name(ensemble: &str) -> Result<ServerName<'static>, String> {
    match ServerName::try_from(ensemble.to_owned()) {
        Ok(name @ ServerName::DnsName(_)) => Ok(name),
        _ => Err(format!(
            "\"{ensemble}\" cannot stand in a certificate; use letters, digits, dots and dashes"
        )),
    }
}

/// Chain validation accepts wildcards. This wants the exact name.
fn check_member(session: &CommonState, ensemble: &str) -> io::Result<()> {
    let certificate = session.peer_certificates().and_then(<[_]>::first);
    if certificate.is_some_and(|certificate| pem::carries(certificate, ensemble)) {
        Ok(())
    } else {
        Err(io::Error::other(NotAMember(ensemble.to_owned())))
    }
}

/// Starts TLS towards a node of `ensemble`.
pub async fn connect(
    config: Arc<ClientConfig>,
    ensemble: &str,
    stream: Stream,
) -> io::Result<Stream> {
    let name = server_name(ensemble).map_err(io::Error::other)?;
    let stream = TlsConnector::from(config).connect(name, stream).await?;
    check_member(stream.get_ref().1, ensemble)?;
    Ok(Box::new(stream))
}
