//! Reads and checks the PEM files, and builds rustls's configurations from them.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    client::{Resumption, WebPkiServerVerifier, danger::ServerCertVerifier},
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::{NoServerSessionStorage, WebPkiClientVerifier, danger::ClientCertVerifier},
};
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

use super::explain::{KEYS, explain};
use crate::text;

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

fn about<E: fmt::Display>(path: &Path) -> impl Fn(E) -> String {
    move |error| format!("{}: {error}", path.display())
}

fn read(path: &Path) -> Result<String, String> {
    // PEM is ASCII, whatever the comments around it are.
    let bytes = text::read_bytes(path).map_err(|error| about(path)(text::root_cause(&error)))?;
    Ok(String::from_utf8_lossy(&bytes).replace('\u{feff}', ""))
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

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is small and simple to build"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn certificates(path: &Path, pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let found =
        found.map_err(|_| about(path)("a PEM certificate in it is cut short or damaged"))?;
    if found.is_empty() {
        Err(about(path)(
            "holds no PEM certificate; `openssl x509 -in FILE` converts one from another form",
        ))
    } else {
        Ok(found)
    }
}

fn private_key(path: &Path, pem: &str) -> Result<PrivateKeyDer<'static>, String> {
    let key =
        PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok().filter(|_| !pem.contains("ENCRYPTED"));
    let key = key.ok_or_else(|| about(path)("holds no unencrypted PEM private key; `openssl pkey -in FILE` decrypts or converts one"))?;
    match provider().key_provider.load_private_key(key.clone_key()) {
        Ok(_) => Ok(key),
        Err(_) => Err(about(path)(format!("this kind or size of key is not supported; {KEYS}"))),
    }
}

fn root_store(path: &Path, pem: &str) -> Result<Arc<RootCertStore>, String> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path, pem)? {
        roots.add(certificate).map_err(|error| about(path)(explain(&error)))?;
    }
    Ok(Arc::new(roots))
}

/// The CAs in a file.
pub fn roots(path: &Path) -> Result<Arc<RootCertStore>, String> {
    root_store(path, &read(path)?)
}

/// Whether a certificate has exactly this DNS name, in which letter case means nothing.
pub(super) fn carries(certificate: &CertificateDer<'_>, name: &str) -> bool {
    names(certificate).iter().any(|carried| carried.eq_ignore_ascii_case(name))
}

/// The DNS names in a certificate.
fn names(certificate: &CertificateDer<'_>) -> Vec<String> {
    let Ok((_, parsed)) = parse_x509_certificate(certificate) else { return Vec::new() };
    let extension = parsed.subject_alternative_name().ok().flatten();
    let names = extension.iter().flat_map(|extension| &extension.value.general_names);
    names
        .filter_map(|name| {
            if let GeneralName::DNSName(name) = name { Some(name.to_string()) } else { None }
        })
        .collect()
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

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

fn client(
    roots: Arc<RootCertStore>,
    identity: Option<Identity>,
) -> Result<ClientConfig, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let mut config = match identity {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key)?,
        None => builder.with_no_client_auth(),
    };
    config.resumption = Resumption::disabled();
    Ok(config)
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

/// For a gRPC client that trusts `ca`, and may show a certificate and its key.
pub fn client_config(
    ca: &Path,
    identity: Option<(&Path, &Path)>,
) -> Result<Arc<ClientConfig>, String> {
    let load = |(cert, key)| {
        Ok::<_, String>((certificates(cert, &read(cert)?)?, private_key(key, &read(key)?)?))
    };
    let mut config =
        client(roots(ca)?, identity.map(load).transpose()?).map_err(|error| explain(&error))?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config))
}

impl Credentials {
    /// Refuses files with which the other members would refuse this node.
    pub fn new(files: &Files, contents: Contents, election: &str) -> Result<Self, String> {
        let roots = root_store(&files.ca, &contents.ca)?;
        let chain = certificates(&files.cert, &contents.cert)?;
        let key = private_key(&files.key, &contents.key)?;
        let (own, intermediates) = (&chain[0], &chain[1..]);

        if !carries(own, election) {
            let found = Some(names(own).join(", ")).filter(|names| !names.is_empty());
            return Err(about(&files.cert)(format!(
                "its first certificate carries {}, not the election's name; issue it with \
                 subjectAltName=DNS:{election}, and put it before any CA's",
                found.as_deref().unwrap_or("no DNS name")
            )));
        }
        let clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider());
        let members = clients.clone().build().map_err(about(&files.ca))?;
        let anyone = clients.allow_unauthenticated().build().map_err(about(&files.ca))?;
        let servers = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider());
        let servers = servers.build().map_err(about(&files.ca))?;
        let (name, now) = (super::server_name(election)?, UnixTime::now());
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
            contents,
        })
    }
}
