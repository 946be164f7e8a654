//! New connections: the hello, its checks, and which of two connections to a peer stays.

use core::{net::IpAddr, time::Duration};
use std::{collections::BTreeMap, sync::Arc};

use super::link::Link;
use crate::protocol::{
    ANY_VOTER, Abilities, Cause, Config, Connection, Declared, Failure, Hello, LEASE_RANGE,
    Message, Name, NodeId, Notification, Now, Profile, Stage, Stance, Time, Voter, Voters,
    io::Outputs,
};

/// A connection that has not yet shown whether it is electd's or ZooKeeper's.
#[derive(Clone, Debug)]
pub struct Pending {
    pub service: Option<Name>,
    pub address: IpAddr,
    expires: Time,
    pub greeted: bool,
}

/// A ZooKeeper server reads handshakes one at a time, and logs warnings for each that we abandon.
const ZOOKEEPER_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct Admission {
    pending: BTreeMap<Connection, Pending>,
}

impl Admission {
    pub fn open(
        &mut self,
        now: Now,
        config: &Config,
        connection: Connection,
        (address, service): (IpAddr, Option<Name>),
        outputs: &mut Outputs,
    ) {
        let greeted = !connection.may_ask_for_call_back(config.me.id);
        if greeted {
            greet(now, config, connection, outputs);
            outputs.send(connection, Message::Vote(Notification::poll(config.me.id)));
        }
        let patience = if config.zookeeper { ZOOKEEPER_PATIENCE } else { config.lease };
        self.pending.insert(
            connection,
            Pending { service, address, expires: now.monotonic + patience, greeted },
        );
    }

    pub fn take(&mut self, connection: Connection) -> Option<Pending> {
        self.pending.remove(&connection)
    }

    pub fn connections(&self) -> Vec<Connection> {
        self.pending.keys().copied().collect()
    }

    pub fn has(&self, peer: NodeId) -> bool {
        self.pending.keys().any(|connection| connection.peer == peer)
    }

    pub fn take_expired(&mut self, now: Time) -> Option<Connection> {
        let (connection, _) = self.pending.extract_if(.., |_, p| now >= p.expires).next()?;
        Some(connection)
    }

    pub fn deadline(&self) -> Time {
        self.pending.values().map(|pending| pending.expires).min().unwrap_or(Time::NEVER)
    }
}

pub fn greet(now: Now, config: &Config, connection: Connection, outputs: &mut Outputs) {
    let hello = Hello {
        ensemble: config.ensemble.to_string(),
        voters: config.voters.own_label().list.ids().to_vec(),
        sender: config.me.clone(),
        receiver: connection.peer,
        incarnation: config.incarnation,
        lease: config.lease,
        serial: connection.serial,
        wall: Some(now.wall),
        understands: Abilities { names: true },
        stance: Some(config.voters.own().clone()),
    };
    outputs.send(connection, Message::Hello(Box::new(hello)));
}

/// An older release says only its one list. A service's guest is no voter, whatever it says.
pub fn stance_of(hello: &Hello, is_limited: bool) -> Stance {
    let stance = hello.stance.clone().unwrap_or_else(|| {
        let voter = |id: &NodeId| {
            let profile = Profile { id: *id, name: format!("voter {id}"), address: String::new() };
            Voter { profile: Arc::new(profile), endpoint: Arc::default() }
        };
        let declared =
            Declared { voters: hello.voters.iter().map(voter).collect(), previous: Vec::new() };
        Stance {
            votes: declared.names(hello.sender.id),
            stage: Stage::InForce,
            declared: Arc::new(declared),
        }
    });
    Stance { votes: stance.votes && !is_limited, ..stance }
}

/// Why this node and the sender of a hello may not be linked for their lists, if they may not.
fn conflict(voters: &Voters, hello: &Hello, theirs: &Stance) -> Option<String> {
    let (own, label) = (voters.own(), voters.own_label());
    let is_old = hello.stance.is_none();
    // It would count this voter's grants towards its own list alone.
    if is_old && own.votes && label.previous.is_some() {
        return Some(
            "its release knows of no change of voters; upgrade every node first".to_owned(),
        );
    }
    let fits = match is_old {
        true => theirs.declared.list() == label.list,
        false => !(own.votes && theirs.votes) || own.declared.overlaps(&theirs.declared),
    };
    (!fits).then(|| {
        let (theirs, ours) = (theirs.declared.list(), &label.list);
        format!("its voters are {theirs:?}, this node's are {ours:?}; to change the list, put the old one in previous_voters")
    })
}

/// Both ends make these checks, so both can show the reason.
pub fn check(
    config: &Config,
    connection: Connection,
    hello: &Hello,
    stance: &Stance,
) -> Result<(), Failure> {
    let (me, sender) = (config.me.id, hello.sender.id);
    let (cause, reason) = if *hello.ensemble != *config.ensemble {
        let (theirs, ours) = (&hello.ensemble, &config.ensemble);
        (Cause::Election, format!("it is in ensemble \"{theirs}\", this node in \"{ours}\""))
    } else if sender != connection.peer && connection.peer != ANY_VOTER {
        (Cause::WrongNode, format!("node {sender} answered in place of {}", connection.peer))
    } else if hello.receiver != me && hello.receiver != ANY_VOTER {
        (Cause::WrongNode, format!("it meant to reach node {}, not {me}", hello.receiver))
    } else if !LEASE_RANGE.contains(&hello.lease) {
        (Cause::Malformed, format!("its lease of {:?} is outside {LEASE_RANGE:?}", hello.lease))
    } else if let Some(conflict) = conflict(&config.voters, hello, stance) {
        (Cause::Voters, conflict)
    } else if sender == me {
        (Cause::Duplicate, format!("it has this node's own id, {me}"))
    } else {
        return Ok(());
    };
    Err(Failure::refused(cause, reason))
}

/// The number that the dialling end gave a connection, which both ends therefore know.
pub fn dial_serial(connection: Connection, hello: &Hello) -> u64 {
    if connection.dialled { connection.serial } else { hello.serial }
}

/// Whether `connection` takes the place of `link`. Both ends reach the same verdict: the larger
/// id's dial wins, and of two dials from one end, the newer.
pub fn replaces(
    config: &Config,
    link: &Link,
    connection: Connection,
    hello: &Hello,
) -> Result<bool, Failure> {
    if link.contact.incarnation != hello.incarnation {
        return if link.is_live() {
            let (id, name) = (connection.peer, &link.contact.profile.name);
            let reason = format!("id {id} is in use by another running process, named {name}");
            Err(Failure::refused(Cause::Duplicate, reason))
        } else {
            Ok(true)
        };
    }
    Ok(if connection.dialled == link.contact.connection.dialled {
        dial_serial(connection, hello) > link.dial_serial
    } else {
        connection.dialled == (config.me.id > connection.peer)
    })
}
