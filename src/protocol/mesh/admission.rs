//! New connections: the hello, its checks, and which of two connections to a peer stays.

use core::{net::IpAddr, time::Duration};
use std::collections::BTreeMap;

use super::link::Link;
use crate::protocol::{
    Abilities, Cause, Config, Connection, Failure, Hello, LEASE_RANGE, Message, Name, NodeId,
    Notification, Now, Time, io::Outputs,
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
        // A ZooKeeper server with a smaller id only wants to be called back, and hangs up.
        let greeted = connection.dialled || connection.peer > config.me.id;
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
        voters: config.voters.ids().collect(),
        sender: config.me.clone(),
        receiver: connection.peer,
        incarnation: config.incarnation,
        lease: config.lease,
        serial: connection.serial,
        wall: Some(now.wall),
        understands: Abilities { names: true },
    };
    outputs.send(connection, Message::Hello(Box::new(hello)));
}

/// Both ends make these checks, so both can show the reason.
pub fn check(config: &Config, connection: Connection, hello: &Hello) -> Result<(), Failure> {
    let (me, sender) = (config.me.id, hello.sender.id);
    let (cause, reason) = if *hello.ensemble != *config.ensemble {
        let (theirs, ours) = (&hello.ensemble, &config.ensemble);
        (Cause::Election, format!("it is in ensemble \"{theirs}\", this node in \"{ours}\""))
    } else if sender != connection.peer {
        (Cause::WrongNode, format!("node {sender} answered in place of {}", connection.peer))
    } else if hello.receiver != me {
        (Cause::WrongNode, format!("it meant to reach node {}, not {me}", hello.receiver))
    } else if !LEASE_RANGE.contains(&hello.lease) {
        (Cause::Malformed, format!("its lease of {:?} is outside {LEASE_RANGE:?}", hello.lease))
    } else if !config.voters.ids().eq(hello.voters.iter().copied()) {
        let (theirs, ours) = (&hello.voters, config.voters.ids().collect::<Vec<_>>());
        let advice = "the voter list cannot change while nodes run";
        (Cause::Voters, format!("its voters are {theirs:?}, this node's are {ours:?}; {advice}"))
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
