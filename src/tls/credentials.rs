//! A node's own files, checked as its peers would check them.

use std::{fmt, path::PathBuf, sync::Arc};

use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    pki_types::{CertificateDer, UnixTime},
    server::{NoServerSessionStorage, WebPkiClientVerifier, danger::ClientCertVerifier},
};
use x509_parser::parse_x509_certificate;

use super::{
    Standing, explain, guest_name,
    pem::{Identity, about, certificates, client, names, private_key, provider, read, root_store},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Files {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub ca: PathBuf,
}

#[derive(PartialEq, Eq)]
pub(super) struct Contents {
    cert: String,
    key: String,
    ca: String,
}

impl Files {
    pub(super) fn read(&self) -> Result<Contents, String> {
        Ok(Contents { cert: read(&self.cert)?, key: read(&self.key)?, ca: read(&self.ca)? })
    }
}

/// When certificates expire, in seconds since 1970.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expiry {
    /// Of the first to expire among the node's own and its intermediate ones.
    pub member: i64,
    /// Of the trusted CA that they lead to.
    pub ca: i64,
}

pub(super) struct Credentials {
    pub contents: Contents,
    pub expiry: Expiry,
    pub standing: Standing,
    pub client: Arc<ClientConfig>,
    pub members_only: Arc<ServerConfig>,
    pub anyone: Arc<ServerConfig>,
}

/// Keeps the key out of any log.
impl fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.expiry.fmt(formatter)
    }
}

fn not_after(certificate: &CertificateDer<'_>) -> i64 {
    parse_x509_certificate(certificate)
        .map_or(0, |(_, parsed)| parsed.validity().not_after.timestamp())
}

/// When the trusted CA that vouches for `chain` expires. If several do, the last.
fn issuer_expiry(chain: &[CertificateDer<'_>], trusted: Vec<CertificateDer<'static>>) -> i64 {
    let vouches = |ca: &CertificateDer<'static>| {
        let mut alone = RootCertStore::empty();
        alone.add_parsable_certificates([ca.clone()]);
        let verifier =
            WebPkiClientVerifier::builder_with_provider(Arc::new(alone), provider()).build();
        verifier.is_ok_and(|verifier| {
            verifier.verify_client_cert(&chain[0], &chain[1..], UnixTime::now()).is_ok()
        })
    };
    trusted.into_iter().filter(vouches).map(|ca| not_after(&ca)).max().unwrap_or(0)
}

fn server(
    verifier: Arc<dyn ClientCertVerifier>,
    (chain, key): Identity,
) -> Result<ServerConfig, rustls::Error> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key)?;
    // A resumed session would skip the checks of expiry and of the CA.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

impl Credentials {
    /// Refuses files with which the other members would refuse this node.
    pub fn new(files: &Files, contents: Contents, ensemble: &str) -> Result<Self, String> {
        let roots = root_store(&files.ca, &contents.ca)?;
        let chain = certificates(&files.cert, &contents.cert)?;
        let key = private_key(&files.key, &contents.key)?;
        let (own, intermediates) = (&chain[0], &chain[1..]);

        // One that cannot be parsed has no names, and its reason comes below.
        let standing = Standing::of(own, ensemble);
        if webpki::EndEntityCert::try_from(own).is_ok() && standing.is_none() {
            let found = Some(names(own).join(", ")).filter(|names| !names.is_empty());
            return Err(about(&files.cert)(format!(
                "its first certificate carries {}, not the ensemble's name; issue it with \
                 subjectAltName=DNS:{ensemble}, or for one service DNS:NAME.guest.{ensemble}, and put it before any CA's. If it is a guest's already, set `ensemble`",
                found.as_deref().unwrap_or("no DNS name")
            )));
        }
        let clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider());
        let members = clients.clone().build().map_err(about(&files.ca))?;
        let anyone = clients.allow_unauthenticated().build().map_err(about(&files.ca))?;
        let servers = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider());
        let servers = servers.build().map_err(about(&files.ca))?;
        let standing = standing.unwrap_or(Standing::Member);
        let name = standing
            .clone()
            .service()
            .map_or(ensemble.to_owned(), |service| guest_name(&service, ensemble));
        let (name, now) = (super::server_name(&name)?, UnixTime::now());
        (members.verify_client_cert(own, intermediates, now))
            .and_then(|_| servers.verify_server_cert(own, intermediates, &name, &[], now))
            .map_err(|error| {
                about(&files.cert)(format!(
                    "is not valid under {}: {}",
                    files.ca.display(),
                    explain(&error)
                ))
            })?;

        let identity = || (chain.clone(), key.clone_key());
        let mismatch = |error| {
            about(&files.key)(format!("does not fit {}: {}", files.cert.display(), explain(&error)))
        };
        let mut anyone = server(anyone, identity()).map_err(mismatch)?;
        anyone.alpn_protocols = vec![b"h2".to_vec()];
        let ca = issuer_expiry(&chain, certificates(&files.ca, &contents.ca)?);
        Ok(Self {
            expiry: Expiry { member: chain.iter().map(not_after).min().unwrap_or(0), ca },
            client: Arc::new(client(roots, Some(identity())).map_err(mismatch)?),
            members_only: Arc::new(server(members, identity()).map_err(mismatch)?),
            anyone: Arc::new(anyone),
            standing,
            contents,
        })
    }
}
