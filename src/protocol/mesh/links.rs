//! Every link, and which of them need attention.

use core::net::IpAddr;
use std::{collections::BTreeMap, sync::Arc};

use super::{HINT_LIFE, link::Link};
use crate::protocol::{
    Connection, Message, NodeId, Now, Output, Ping, Status, Time,
    io::{Audience, Outputs},
};

#[derive(Debug)]
pub struct Links {
    voters: BTreeMap<NodeId, Link>,
    guests: BTreeMap<NodeId, Link>,
    /// No link needs attention before this, so that one ping does not cost a pass over all guests.
    due: Time,
    /// Where this voter reaches the others. Empty on a guest.
    addresses: Arc<[(NodeId, IpAddr)]>,
    /// A voter was reached at an address that neither the peers nor the disk have been told.
    moved: bool,
    remember_at: Time,
}

impl Links {
    pub fn new() -> Self {
        Self {
            voters: BTreeMap::new(),
            guests: BTreeMap::new(),
            due: Time::NEVER,
            addresses: Arc::new([]),
            moved: false,
            remember_at: Time::default(),
        }
    }

    pub fn guests(&self) -> usize {
        self.guests.len()
    }

    pub fn all(&self) -> impl Iterator<Item = &Link> {
        self.voters.values().chain(self.guests.values())
    }

    pub fn get(&self, id: NodeId) -> Option<&Link> {
        self.voters.get(&id).or_else(|| self.guests.get(&id))
    }

    pub fn on(&self, connection: Connection) -> Option<&Link> {
        self.get(connection.peer).filter(|link| link.contact.connection == connection)
    }

    pub fn add_guest(&mut self, now: Time, link: Link) {
        self.due = now;
        self.guests.insert(link.contact.profile.id, link);
    }

    pub fn add_voter(&mut self, now: Time, link: Link, pass_address_on: bool) {
        let (id, address) = (link.contact.profile.id, link.address);
        self.due = now;
        self.voters.insert(id, link);
        if pass_address_on {
            self.moved |= !self.addresses.contains(&(id, address));
            self.addresses = self.voters.iter().map(|(id, link)| (*id, link.address)).collect();
        }
    }

    pub fn remove(&mut self, id: NodeId) -> Option<Link> {
        if self.addresses.iter().any(|(voter, _)| *voter == id) {
            self.addresses =
                self.addresses.iter().copied().filter(|(voter, _)| *voter != id).collect();
        }
        self.voters.remove(&id).or_else(|| self.guests.remove(&id))
    }

    /// Ends the liveness of links whose echoes have stopped, and names them.
    pub fn fall_silent(&mut self, now: Time) -> Vec<Connection> {
        let links = self.voters.values_mut().chain(self.guests.values_mut());
        let links = links.take_while(|_| now >= self.due);
        links.filter_map(|link| link.fall_silent(now).then_some(link.contact.connection)).collect()
    }

    pub fn expired(&self, now: Time) -> Vec<Connection> {
        let links = self.all().take_while(|_| now >= self.due);
        links.filter(|link| now >= link.closes_at()).map(|link| link.contact.connection).collect()
    }

    /// Gives the link, and what [`Link::pinged`] gives.
    pub fn pinged(&mut self, now: Time, id: NodeId, ping: &Ping) -> Option<(&Link, Option<Time>)> {
        let link = self.voters.get_mut(&id).or_else(|| self.guests.get_mut(&id))?;
        let sent = link.pinged(now, ping);
        self.due = self.due.min(link.deadline());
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
        if audience == Audience::Nobody && !scan_guests {
            return;
        }
        let mut due = if scan_guests { Time::NEVER } else { self.due };
        let voters = self.voters.values_mut().map(|link| (link, Audience::Voters));
        let guests = self.guests.values_mut().take_while(|_| scan_guests);
        for (link, circle) in voters.chain(guests.map(|link| (link, Audience::All))) {
            if audience >= circle || link.is_ping_due(now) {
                let ping = Ping {
                    stamp: now,
                    echo: link.ping(now),
                    status: status.clone(),
                    addresses: self.addresses.clone(),
                    wall: Some(wall),
                };
                outputs.send(link.contact.connection, Message::Ping(ping));
            }
            due = due.min(link.deadline());
        }
        self.due = due;
    }

    pub fn deadline(&self) -> Time {
        self.due
    }
}
