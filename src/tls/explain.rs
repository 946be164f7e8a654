//! TLS errors in plain words, each with the way out. rustls shows most of them as Rust values.

use std::{error::Error, io};

use rustls::{AlertDescription, CertificateError, InconsistentKeys, pki_types::UnixTime};

use crate::text;

pub(super) const KEYS: &str =
    "use ECDSA on P-256 or P-384, Ed25519, or RSA of 2,048 to 4,096 bits; `electd certs` makes one";

/// The innermost cause of an error that may have come from TLS.
pub fn explain(error: &(dyn Error + 'static)) -> String {
    let mut causes = std::iter::successors(Some(error), |error| (*error).source());
    let found = causes.find_map(|cause| match cause.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref()?.downcast_ref(),
        None => cause.downcast_ref(),
    });
    found.map_or_else(|| text::root_cause(error), in_words)
}

fn in_words(error: &rustls::Error) -> String {
    match error {
        rustls::Error::InvalidCertificate(problem) => format!("the certificate {}", certificate(problem)),
        rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => {
            "the key is not the first certificate's; the node's own certificate goes before any CA's".to_owned()
        }
        rustls::Error::AlertReceived(alert) => match alert {
            AlertDescription::UnknownCA => "it does not trust the CA of this side's certificate",
            AlertDescription::CertificateExpired => "by its clock, this side's certificate is not in date",
            AlertDescription::CertificateRequired => "it wants a certificate",
            AlertDescription::HandshakeFailure | AlertDescription::ProtocolVersion => {
                "the two sides share no TLS version, cipher or kind of key"
            }
            _ => "it refuses this side's certificate or handshake; its own log says why",
        }
        .to_owned(),
        rustls::Error::PeerIncompatible(_) => {
            format!("the two sides share no TLS version, cipher or kind of key; {KEYS}")
        }
        rustls::Error::InvalidMessage(_) => "it does not speak TLS".to_owned(),
        other => text::root_cause(other),
    }
}

fn date(time: &UnixTime) -> String {
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(time.as_secs());
    humantime::format_rfc3339_seconds(time).to_string()
}

/// To follow "the certificate".
fn certificate(problem: &CertificateError) -> String {
    use CertificateError::*;
    match problem {
        ExpiredContext { not_after, .. } => {
            return format!("or one in its chain expired at {}; issue a new one", date(not_after));
        }
        NotValidYetContext { not_before, .. } => {
            return format!("is not valid until {}; check this machine's clock", date(not_before));
        }
        NotValidForNameContext { expected, .. } => {
            return format!("does not carry the name \"{}\"", expected.to_str());
        }
        UnsupportedSignatureAlgorithmContext { .. }
        | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            return format!(
                "is signed with a hash or a CA key that is not supported; sign it with SHA-256 or \
                 SHA-384, and for the CA's key {KEYS}"
            );
        }
        BadSignature => {
            return format!(
                "does not bear the signature of the CA of that name; either it is from another CA, \
                 or the CA's key is too short: {KEYS}"
            );
        }
        Expired | NotValidYet => "ends before it begins; issue a new one",
        UnknownIssuer => {
            "is not from a trusted CA; give its CA as the CA file, and put any intermediate ones \
             after the certificate in its own file"
        }
        InvalidPurpose | InvalidPurposeContext { .. } => {
            "is not for both clients and servers; issue it with extendedKeyUsage=serverAuth,clientAuth"
        }
        Other(other) => other.0.downcast_ref().map_or(MALFORMED, chain),
        _ => MALFORMED,
    }
    .to_owned()
}

const MALFORMED: &str =
    "has a form that is not supported; issue a plain X.509 version 3 one, as `electd certs` does";

fn chain(problem: &webpki::Error) -> &'static str {
    use webpki::Error::*;
    match problem {
        CaUsedAsEndEntity => {
            "is marked as a CA's, as `openssl req -x509` does by default; issue it with \
             basicConstraints=CA:FALSE, or use `electd certs`"
        }
        EndEntityUsedAsCa => {
            "is signed by one that is not a CA; issue that with basicConstraints=CA:TRUE"
        }
        UnsupportedCriticalExtension => {
            "has a critical extension that is not supported; issue it without, or not as critical"
        }
        NameConstraintViolation | UnsupportedNameType | MalformedNameConstraint => {
            "does not meet its CA's name constraints, of which only DNS names and IP addresses are \
             supported; use another name or another CA"
        }
        PathLenConstraintViolated | MaximumPathDepthExceeded => {
            "has more CAs in its chain than are allowed; issue it nearer to the root"
        }
        _ => MALFORMED,
    }
}
