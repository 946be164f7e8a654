//! Every link, and which of them need attention.

use core::{net::IpAddr, time::Duration};
use std::{collections::BTreeMap, sync::Arc};

use super::{HINT_LIFE, link::Link};
use crate::protocol::{
    Connection, MAX_VOTERS, Message, Name, NodeId, Now, Output, Ping, Status, Time,
    io::{Audience, Outputs},
};

/// News goes to the guests in at most so many waves, so that it holds up no election among the voters.
const WAVES: usize = 32;
const WAVE_PAUSE: Duration = Duration::from_millis(1);
/// All but the first wait this long, in which a handover is usually over.
const HEAD_START: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub struct Links {
    voters: BTreeMap<NodeId, Link>,
    guests: BTreeMap<NodeId, Link>,
    /// The services' guests, whose certificates are limited to one service's names.
    tenants: BTreeMap<Connection, Link>,
    /// No link needs attention before this, so that one ping does not cost a pass over all guests.
    due: Time,
    /// Guests whose ping is answered in this step, for the same reason.
    owed: Vec<Connection>,
    /// Where this voter reaches the others. Empty on a guest.
    addresses: Arc<[(NodeId, IpAddr)]>,
    /// A voter was reached at an address that neither the peers nor the disk have been told.
    moved: bool,
    remember_at: Time,
    /// The guests in one wave.
    wave: usize,
}

impl Links {
    pub fn new(max_guests: usize) -> Self {
        Self {
            wave: max_guests.div_ceil(WAVES).max(1),
            voters: BTreeMap::new(),
            guests: BTreeMap::new(),
            tenants: BTreeMap::new(),
            due: Time::NEVER,
            owed: Vec::new(),
            addresses: Arc::new([]),
            moved: false,
            remember_at: Time::default(),
        }
    }

    pub fn guests(&self) -> usize {
        self.guests.len() + self.tenants.len()
    }

    pub fn all(&self) -> impl Iterator<Item = &Link> {
        self.voters.values().chain(self.guests.values()).chain(self.tenants.values())
    }

    /// The links of the guests whose certificates are for `service`.
    pub fn of_service(&self, service: &Name) -> impl Iterator<Item = &Link> {
        self.tenants.values().filter(move |link| link.contact.service.as_ref() == Some(service))
    }

    /// Each service has ids of its own, so none can take another's.
    pub fn get(&self, id: NodeId, service: Option<&Name>) -> Option<&Link> {
        match service {
            None => self.voters.get(&id).or_else(|| self.guests.get(&id)),
            Some(service) => self.of_service(service).find(|link| link.contact.profile.id == id),
        }
    }

    pub fn on(&self, connection: Connection) -> Option<&Link> {
        let member =
            self.get(connection.peer, None).filter(|link| link.contact.connection == connection);
        member.or_else(|| self.tenants.get(&connection))
    }

    pub fn add_guest(&mut self, now: Time, link: Link) {
        self.due = now;
        match link.contact.service {
            None => self.guests.insert(link.contact.profile.id, link),
            Some(_) => self.tenants.insert(link.contact.connection, link),
        };
    }

    pub fn add_voter(&mut self, now: Time, link: Link, pass_address_on: bool) {
        let (id, address) = (link.contact.profile.id, link.address);
        self.due = now;
        self.voters.insert(id, link);
        if pass_address_on {
            self.moved |= !self.addresses.contains(&(id, address));
            let all = self.voters.iter().map(|(id, link)| (*id, link.address));
            self.addresses = all.take(MAX_VOTERS).collect();
        }
    }

    pub fn connections(&self) -> Vec<Connection> {
        self.all().map(|link| link.contact.connection).collect()
    }

    /// `connection` must be a link's.
    pub fn remove(&mut self, connection: Connection) -> Option<Link> {
        if let Some(tenant) = self.tenants.remove(&connection) {
            return Some(tenant);
        }
        let id = connection.peer;
        if self.addresses.iter().any(|(voter, _)| *voter == id) {
            self.addresses =
                self.addresses.iter().copied().filter(|(voter, _)| *voter != id).collect();
        }
        self.voters.remove(&id).or_else(|| self.guests.remove(&id))
    }

    /// Ends the liveness of links whose echoes have stopped, and names them.
    pub fn fall_silent(&mut self, now: Time) -> Vec<Connection> {
        let links = self
            .voters
            .values_mut()
            .chain(self.guests.values_mut())
            .chain(self.tenants.values_mut());
        let links = links.take_while(|_| now >= self.due);
        links.filter_map(|link| link.fall_silent(now).then_some(link.contact.connection)).collect()
    }

    pub fn expired(&self, now: Time) -> Vec<Connection> {
        let links = self.all().take_while(|_| now >= self.due);
        links.filter(|link| now >= link.closes_at()).map(|link| link.contact.connection).collect()
    }

    /// Gives the link, and what [`Link::pinged`] gives.
    pub fn pinged(
        &mut self,
        now: Time,
        connection: Connection,
        ping: &Ping,
    ) -> Option<(&Link, Option<Time>)> {
        let mut voter = self
            .voters
            .get_mut(&connection.peer)
            .filter(|link| link.contact.connection == connection);
        voter.iter_mut().for_each(|voter| voter.stored_lease = ping.status.stored_lease);
        let link = self.tenants.get_mut(&connection).or(voter);
        let link = link.or_else(|| self.guests.get_mut(&connection.peer))?;
        let sent = link.pinged(now, ping);
        if !link.contact.is_voter && link.is_ping_due(now) {
            self.owed.push(connection);
        } else {
            self.due = self.due.min(link.deadline());
        }
        Some((link, sent))
    }

    /// Pings `audience`, and each link whose beat has come.
    pub fn ping(&mut self, now: Now, status: &Status, audience: Audience, outputs: &mut Outputs) {
        let Now { monotonic: now, wall } = now;
        let moved = core::mem::take(&mut self.moved);
        if moved || !self.addresses.is_empty() && now >= self.remember_at {
            self.remember_at = now + HINT_LIFE / 2;
            outputs.push(Output::Remember(self.addresses.clone()));
        }
        let audience = if moved { Audience::All } else { audience };
        let scan_guests = audience == Audience::All || now >= self.due;
        if audience == Audience::All {
            let told =
                self.guests.values_mut().chain(self.tenants.values_mut().take_while(|_| moved));
            for (place, guest) in told.enumerate() {
                guest.ping_by(match place / self.wave {
                    0 => now,
                    wave => now + HEAD_START + WAVE_PAUSE * wave as u32,
                });
            }
        }
        let mut due = if scan_guests { Time::NEVER } else { self.due };
        let mut attend = |link: &mut Link| {
            if link.is_ping_due(now) {
                let ping = Ping {
                    stamp: now,
                    echo: link.ping(now, status),
                    status: if link.contact.service.is_none() {
                        status.clone()
                    } else {
                        status.blank()
                    },
                    addresses: self.addresses.clone(),
                    wall: Some(wall),
                };
                outputs.send(link.contact.connection, Message::Ping(ping));
            }
            due = due.min(link.deadline());
        };
        for voter in self.voters.values_mut() {
            voter.wake(now, status.is_resting);
            if audience >= Audience::Voters {
                voter.ping_by(now);
            }
            attend(voter);
        }
        for connection in self.owed.drain(..) {
            let link = self.tenants.get_mut(&connection);
            link.or_else(|| self.guests.get_mut(&connection.peer)).map(&mut attend);
        }
        if scan_guests {
            self.guests.values_mut().chain(self.tenants.values_mut()).for_each(attend);
        }
        self.due = due;
    }

    pub fn deadline(&self) -> Time {
        self.due
    }
}
