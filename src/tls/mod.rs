//! Mutual TLS. A member is whoever has a certificate from the CA with the election's exact name.

#[cfg(feature = "daemon")]
mod credentials;
mod explain;
#[cfg(feature = "daemon")]
pub mod issue;
#[cfg(feature = "daemon")]
mod node;
mod pem;

use std::{io, sync::Arc};

use rustls::{ClientConfig, CommonState, pki_types::ServerName};
use tokio_rustls::TlsConnector;

#[cfg(feature = "daemon")]
pub use self::{
    credentials::{Expiry, Files},
    node::Tls,
    pem::{provider, roots},
};
pub use self::{explain::explain, pem::client_config};
use crate::transport::Stream;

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
    if certificate.is_some_and(|certificate| pem::carries(certificate, election)) {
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
