//! The server list of a ZooKeeper configuration. Nothing else in it is used, and `myid` never is:
//! a sidecar that shares the folder would impersonate the live server.

use std::path::{Path, PathBuf};

use java_properties::{LineContent, PropertiesIter};

use super::{
    values,
    voters::{self, Voter},
};
use crate::{
    peer::Endpoint,
    text::{self, root_cause},
};

/// With any of these on, the servers would hang up on this node without a word.
const SECURED: [(&str, &str); 4] = [
    ("sslquorum", "ZooKeeper's quorum TLS"),
    ("quorum.auth.enablesasl", "SASL"),
    ("quorum.auth.learnerrequiresasl", "SASL"),
    ("quorum.auth.serverrequiresasl", "SASL"),
];

/// The participants. Observers have no vote, and are left out.
pub(super) fn read(path: &Path) -> Result<Vec<Voter>, String> {
    let mut servers = Servers::default();
    servers.read(path)?;
    if let Some(dynamic) = servers.dynamic.take() {
        if servers.lines > 0 {
            return Err(format!(
                "{}: has both server lines and a dynamicConfigFile",
                path.display()
            ));
        }
        // ZooKeeper takes a relative path from where it was started, which is not known here.
        servers.read(&path.with_file_name("").join(dynamic))?;
    }
    forget_local_addresses(&mut servers.voters);
    voters::checked(servers.voters).map_err(|error| format!("{}: {error}", path.display()))
}

/// The file is written from one server's point of view. An address of "this machine" is good to
/// dial from its sidecar, but not to hand out, unless the whole ensemble is on loopback.
fn forget_local_addresses(voters: &mut [Voter]) {
    let on_loopback = voters.iter().all(|voter| voter.endpoints[0].is_loopback());
    let local = voters.iter().filter(|voter| voter.endpoints[0].is_this_machine()).count();
    for voter in voters.iter_mut().filter(|_| !on_loopback) {
        if voter.profile.address.parse().is_ok_and(|client: Endpoint| client.is_this_machine()) {
            voter.profile.address.clear();
        }
        if voter.endpoints[0].is_this_machine() {
            voter.profile.name = format!("server-{}", voter.profile.id);
            voter.is_beside = local == 1 && voter.profile.address.is_empty();
        }
    }
}

#[derive(Default)]
struct Servers {
    voters: Vec<Voter>,
    lines: usize,
    dynamic: Option<PathBuf>,
}

impl Servers {
    fn read(&mut self, path: &Path) -> Result<(), String> {
        let file = path.display();
        let bytes =
            text::read_bytes(path).map_err(|error| format!("{file}: {}", root_cause(&error)))?;
        for line in PropertiesIter::new(&bytes[..]) {
            let line = line.map_err(|error| format!("{file}: {error}"))?;
            if let LineContent::KVPair(key, value) = line.content() {
                let number = line.line_number();
                self.take(key, value.trim())
                    .map_err(|error| format!("{file}, line {number}: {key}: {error}"))?;
            }
        }
        Ok(())
    }

    fn take(&mut self, key: &str, value: &str) -> Result<(), String> {
        let key = key.trim().to_lowercase();
        if let Some((_, what)) = SECURED.iter().find(|(secured, _)| *secured == key)
            && value.eq_ignore_ascii_case("true")
        {
            return Err(format!(
                "the servers want {what} on their election port, which electd does not speak"
            ));
        }
        match key.split_once('.') {
            Some(("group" | "weight", _)) => {
                return Err("groups and weights are not supported; electd counts a plain majority"
                    .to_owned());
            }
            Some(("server", id)) => {
                self.lines += 1;
                self.voters.extend(server(values::id(id)?, value)?);
            }
            None if key == "dynamicconfigfile" && !value.is_empty() => {
                self.dynamic = Some(value.into())
            }
            _ => {}
        }
        Ok(())
    }
}

/// `host:quorumPort:electionPort[:role][|...][;[host:]clientPort]`
fn server(id: i64, line: &str) -> Result<Option<Voter>, String> {
    let mut parts = line.split(';').map(str::trim);
    let (mut endpoints, mut observer) = (Vec::<Endpoint>::new(), None);
    for address in parts.next().unwrap_or_default().split('|').map(str::trim) {
        let shape = || {
            format!(
                "\"{address}\" is not host:port:port, with :participant or :observer or neither"
            )
        };
        let (rest, last) = address.rsplit_once(':').ok_or_else(shape)?;
        let role = values::one_of(last.trim(), &[("participant", false), ("observer", true)]).ok();
        if role.is_some_and(|role| observer.replace(role).is_some_and(|earlier| earlier != role)) {
            return Err("its addresses disagree on its role".to_owned());
        }
        let (quorum, election) =
            if role.is_some() { rest } else { address }.rsplit_once(':').ok_or_else(shape)?;
        let port = election.trim().parse().ok().filter(|port| *port != 0).ok_or_else(shape)?;
        endpoints.push(Endpoint { port, ..quorum.parse().map_err(|_| shape())? });
    }
    if observer == Some(true) {
        return Ok(None);
    }
    // Its client port is where its application can be reached.
    let client = match parts.next().filter(|client| !client.is_empty()) {
        None => String::new(),
        Some(client) => {
            let given: Endpoint = if client.contains(':') {
                client.parse()?
            } else {
                format!("0.0.0.0:{client}").parse()?
            };
            if given.is_wildcard() {
                Endpoint { port: given.port, ..endpoints[0].clone() }
            } else {
                given
            }
            .to_string()
        }
    };
    Ok(Some(Voter::new(id, endpoints, client)))
}
