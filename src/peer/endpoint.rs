//! A voter's configured `host:port`.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr},
    str::FromStr,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// A name in lower case, or an IP address without brackets.
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    pub fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.ip().is_some_and(|ip| ip.to_canonical().is_loopback())
    }

    /// ZooKeeper's way for a server to name itself.
    pub fn is_wildcard(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_unspecified())
    }

    /// Whether it means another machine to whoever reads it on another machine.
    pub fn is_this_machine(&self) -> bool {
        self.is_loopback() || self.is_wildcard()
    }

    /// The host to connect to.
    pub fn dialled_host(&self) -> &str {
        match self.ip() {
            Some(IpAddr::V4(_)) if self.is_wildcard() => "127.0.0.1",
            Some(IpAddr::V6(_)) if self.is_wildcard() => "::1",
            _ => &self.host,
        }
    }

    /// The first label of a name that DNS has to resolve: `web-0` of `web-0.web.ns.svc`.
    pub fn label(&self) -> Option<&str> {
        self.host.split('.').next().filter(|_| self.ip().is_none() && !self.is_loopback())
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, port) = text.rsplit_once(':').ok_or(format!("\"{text}\" is not host:port"))?;
        let port = port.trim().parse().ok().filter(|port| *port != 0);
        let port = port.ok_or(format!("\"{text}\" does not end in a port from 1 to 65535"))?;
        let host = host.trim();
        let is_name = |name: &str| {
            (1..=crate::limits::NAME).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        };
        match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).map(Ipv6Addr::from_str)
        {
            Some(Ok(ip)) => Ok(Self { host: ip.to_string(), port }),
            None if is_name(host) => Ok(Self { host: host.to_ascii_lowercase(), port }),
            _ => Err(format!("\"{text}\" is not host:port; IPv6 takes brackets, as in [::1]:3888")),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(formatter, "[{host}]:{port}")
        } else {
            write!(formatter, "{host}:{port}")
        }
    }
}
