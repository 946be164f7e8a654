//! What a certificate from the CA makes of its owner.

use std::sync::Arc;

use rustls::pki_types::CertificateDer;

use super::pem;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It carries the ensemble's name.
    Member,
    /// It carries `SERVICE.guest.ENSEMBLE`, and may use only that service's elections.
    Guest(Arc<str>),
}

/// The name in the certificate of a service's guests.
pub fn guest_name(service: &str, ensemble: &str) -> String {
    format!("{service}.guest.{ensemble}")
}

impl Standing {
    /// `None` also if it names several services, since a link has one.
    pub(super) fn of(certificate: &CertificateDer<'_>, ensemble: &str) -> Option<Self> {
        if pem::carries(certificate, ensemble) {
            return Some(Self::Member);
        }
        let (suffix, names) = (guest_name("", ensemble), pem::names(certificate));
        let mut services = names.iter().filter_map(|name| {
            let (service, rest) = name.split_at_checked(name.len().checked_sub(suffix.len())?)?;
            (rest.eq_ignore_ascii_case(&suffix) && !service.contains('*')).then_some(service)
        });
        services
            .next()
            .filter(|_| services.next().is_none())
            .map(|service| Self::Guest(service.into()))
    }

    pub fn service(self) -> Option<Arc<str>> {
        match self {
            Self::Member => None,
            Self::Guest(service) => Some(service),
        }
    }
}
