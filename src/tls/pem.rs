//! Reads PEM files, and builds a client's configuration from them.

use std::{fmt, path::Path, sync::Arc};

use rustls::{
    ClientConfig, RootCertStore,
    client::Resumption,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::explain::{KEYS, explain};
use crate::text;

pub(super) fn about<E: fmt::Display>(path: &Path) -> impl Fn(E) -> String {
    move |error| format!("{}: {error}", path.display())
}

pub(super) fn read(path: &Path) -> Result<String, String> {
    // PEM is ASCII, whatever the comments around it are.
    let bytes = text::read_bytes(path).map_err(|error| about(path)(text::root_cause(&error)))?;
    Ok(String::from_utf8_lossy(&bytes).replace('\u{feff}', ""))
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is small and simple to build"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(super) fn certificates(path: &Path, pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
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

pub(super) fn private_key(path: &Path, pem: &str) -> Result<PrivateKeyDer<'static>, String> {
    let key =
        PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok().filter(|_| !pem.contains("ENCRYPTED"));
    let key = key.ok_or_else(|| about(path)("holds no unencrypted PEM private key; `openssl pkey -in FILE` decrypts or converts one"))?;
    match provider().key_provider.load_private_key(key.clone_key()) {
        Ok(_) => Ok(key),
        Err(_) => Err(about(path)(format!("this kind or size of key is not supported; {KEYS}"))),
    }
}

pub(super) fn root_store(path: &Path, pem: &str) -> Result<Arc<RootCertStore>, String> {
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

pub(super) type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

pub(super) fn client(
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

/// Whether a certificate has exactly this DNS name, in which letter case means nothing.
pub(super) fn carries(certificate: &CertificateDer<'_>, name: &str) -> bool {
    names(certificate).iter().any(|carried| carried.eq_ignore_ascii_case(name))
}

/// The DNS names in a certificate.
pub(super) fn names(certificate: &CertificateDer<'_>) -> Vec<String> {
    let parsed = webpki::EndEntityCert::try_from(certificate);
    parsed.iter().flat_map(|parsed| parsed.valid_dns_names().map(str::to_owned)).collect()
}
