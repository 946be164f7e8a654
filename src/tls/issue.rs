//! Makes a CA and a member's certificate.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, Error, ExtendedKeyUsagePurpose,
    IsCa, Issuer, KeyPair, KeyUsagePurpose,
};

/// A certificate and its private key, as PEM.
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

fn parameters(
    common_name: String,
    names: Vec<String>,
    lifetime: Duration,
) -> Result<CertificateParams, Error> {
    let mut parameters = CertificateParams::new(names)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    // Valid at once on a machine whose clock is behind.
    parameters.not_before = (SystemTime::now() - Duration::from_secs(3600)).into();
    parameters.not_after = (SystemTime::now() + lifetime).into();
    Ok(parameters)
}

pub fn authority(lifetime: Duration) -> Result<Pair, Error> {
    // Some TLS libraries try only the first CA of a name, and a rotation trusts two at once.
    let mut parameters =
        parameters(format!("electd CA {}", crate::clock::wall()), Vec::new(), lifetime)?;
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let key = KeyPair::generate()?;
    Ok(Pair { certificate: parameters.self_signed(&key)?.pem(), key: key.serialize_pem() })
}

pub fn member(authority: &Pair, names: Vec<String>, lifetime: Duration) -> Result<Pair, Error> {
    let issuer =
        Issuer::from_ca_cert_pem(&authority.certificate, KeyPair::from_pem(&authority.key)?)?;
    let mut parameters = parameters("electd member".to_owned(), names, lifetime)?;
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    parameters.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    parameters.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    Ok(Pair { certificate: parameters.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
}
