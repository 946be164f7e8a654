//! Turns connections into links, routes their messages, and cleans up after them.

use core::net::IpAddr;

use super::Election;
use crate::protocol::{
    Cause, Connection, Event, Failure, Hello, Message, NodeId, Notification, Output, Ping,
    admission::{self, Pending},
    zookeeper::MAX_OUTSIDERS,
};

impl Election {
    pub(super) fn opened(&mut self, connection: Connection, address: IpAddr) {
        let now = self.time();
        self.admission.open(self.now, &self.config, connection, address, &mut self.outputs);
        if connection.dialled || connection.peer > self.config.me.id {
            self.dialer.opened(now, connection.peer);
        }
    }

    pub(super) fn received(&mut self, connection: Connection, message: Message) {
        let believable = message.highest_counter() <= self.now.horizon();
        if self.links.on(connection).is_some() {
            if believable {
                self.received_on_link(connection, message);
            }
        } else if let Some(pending) = self.admission.take(connection) {
            // The first frame tells electd from ZooKeeper.
            let outcome = match message {
                Message::Hello(hello) => self.admit(connection, pending, &hello),
                Message::Vote(vote) if believable => self.admit_plain(connection, vote),
                Message::Vote(_) => {
                    Err(Failure::refused(Cause::Malformed, "its round or epoch is absurd"))
                }
                _ => Err(Failure::refused(Cause::Malformed, "it did not begin with a hello")),
            };
            if let Err(failure) = outcome {
                self.outputs.push(Output::Close(connection));
                self.failed(connection.peer, connection.dialled, failure);
            }
        } else if let Message::Vote(vote) = message
            && believable
            && self.zookeeper.connection(connection.peer) == Some(connection)
        {
            self.zookeeper.received(self.time(), &self.config, connection.peer, vote);
        }
    }

    fn received_on_link(&mut self, connection: Connection, message: Message) {
        let sender = connection.peer;
        let from_voter = self.config.is_voter(sender);
        match message {
            Message::Ping(ping) => self.pinged(sender, from_voter, &ping),
            Message::Vote(vote) if from_voter => self.voted(sender, vote),
            Message::Claim(claim) => self.claimed(sender, claim),
            Message::Grant(grant) if from_voter => self.granted(sender, grant),
            Message::Refusal(refusal) if from_voter => self.refused(refusal),
            Message::Release(release) if from_voter || release.tenure.id == sender => {
                self.released(release);
            }
            Message::StepDown(request) => self.step_down(Some(connection), request),
            Message::Declined(declined) if from_voter => {
                self.outputs.push(Output::Declined(declined))
            }
            Message::Goodbye(reason) => {
                let reason = format!("it refuses this node: {reason}");
                self.close(connection, Failure::refused(Cause::ByPeer, reason));
            }
            _ => {}
        }
    }

    fn pinged(&mut self, sender: NodeId, from_voter: bool, ping: &Ping) {
        let now = self.time();
        let Some(link) = self.links.get(sender) else { return };
        let (before, new) = ((link.is_live(), link.standing), link.round_trip.is_none());
        self.links.pinged(now, sender, ping);
        if let Some(link) = self.links.get(sender) {
            self.members_version += u64::from(before != (link.is_live(), link.standing));
            if new && link.round_trip.is_some() {
                self.outputs.push(Output::Event(Event::Linked(link.profile.clone())));
                self.dialer.proved(sender);
            }
        }
        if from_voter {
            for (id, address) in ping.addresses.iter() {
                self.dialer.hint(now, *id, *address);
            }
            if let Some(leader) = &ping.leader {
                self.note_established(leader.tenure);
            }
        }
        self.note_peer_epoch(ping.standing.epoch);
    }

    fn admit(
        &mut self,
        connection: Connection,
        pending: Pending,
        hello: &Hello,
    ) -> Result<(), Failure> {
        let (now, peer) = (self.time(), connection.peer);
        if !pending.greeted {
            admission::greet(self.now, &self.config, connection, &mut self.outputs);
        }
        let checked = admission::check(&self.config, connection, hello);
        if let Some(grantor) = self.grantor.as_mut().filter(|_| self.config.is_voter(peer)) {
            match checked.as_ref().map_err(|failure| failure.refusal) {
                Ok(()) => grantor.note_peer_lease(hello.lease),
                Err(Some(Cause::Voters)) => grantor.note_other_list(now, hello.lease),
                Err(_) => {}
            }
        }
        checked?;

        let limit = self.config.max_guests;
        let wanted = match self.links.get(peer) {
            Some(link) => admission::replaces(&self.config, link, connection, hello),
            None if !self.config.is_voter(peer) && self.links.guests().len() >= limit => Err(
                Failure::refused(Cause::Limit, format!("the limit of {limit} guests is reached")),
            ),
            None => Ok(true),
        };
        // The peer cannot know these reasons by itself.
        let goodbye = |failure: &Failure| Message::Goodbye(failure.reason.clone());
        if !wanted.inspect_err(|failure| self.outputs.send(connection, goodbye(failure)))? {
            self.outputs.push(Output::Close(connection));
            return Ok(());
        }

        if let Some(old) = self.links.get(peer).map(|link| link.connection) {
            self.outputs.push(Output::Close(old));
        }
        self.drop_plain(peer);
        self.links.insert(now, &self.config, connection, pending.address, hello);
        self.dialer.linked(&hello.sender);
        self.members_version += 1;
        if let Some(claimant) = &mut self.claimant {
            claimant.hurry();
        }
        Ok(())
    }

    fn admit_plain(&mut self, connection: Connection, first: Notification) -> Result<(), Failure> {
        let (me, peer) = (self.config.me.id, connection.peer);
        let voter = self.config.voter(peer).cloned();
        if peer == me || self.links.get(peer).is_some() {
            let reason = format!("id {peer} is in use by a running electd node");
            return Err(Failure::refused(Cause::Duplicate, reason));
        }
        let known = self.zookeeper.connection(peer).is_some();
        if voter.is_none() && !known && self.zookeeper.outsiders() >= MAX_OUTSIDERS {
            let reason = format!("the limit of {MAX_OUTSIDERS} ZooKeeper observers is reached");
            return Err(Failure::refused(Cause::Limit, reason));
        }
        if voter.is_some() && connection.dialled != (me > peer) {
            self.outputs.push(Output::Close(connection));
            if !connection.dialled {
                self.call_back(peer);
            }
            return Ok(());
        }
        self.drop_plain(peer);
        self.zookeeper.insert(self.time(), &self.config, connection, first);
        if let Some(voter) = voter {
            self.dialer.linked(&voter);
            self.dialer.proved(peer);
            self.members_version += 1;
            self.outputs.push(Output::Event(Event::Linked(voter)));
        }
        Ok(())
    }

    fn drop_plain(&mut self, peer: NodeId) {
        if let Some(old) = self.zookeeper.connection(peer) {
            self.outputs.push(Output::Close(old));
            self.zookeeper.remove(peer);
            self.dialer.unlinked(self.time(), peer);
            self.members_version += 1;
        }
    }

    /// A ZooKeeper server with a smaller id dials only when it has no connection to this node.
    fn call_back(&mut self, peer: NodeId) {
        self.drop_plain(peer);
        self.dialer.hurry(self.time(), peer);
    }

    pub(super) fn expire_connections(&mut self) {
        let now = self.time();
        while let Some(connection) = self.admission.take_expired(now) {
            self.outputs.push(Output::Close(connection));
            let failure = Failure::lost("connected, but it says nothing");
            self.failed(connection.peer, connection.dialled, failure);
        }
        for peer in self.links.fall_silent(now) {
            self.members_version += 1;
            self.link_dropped(peer);
        }
        for connection in self.links.expired(now).into_iter().chain(self.zookeeper.expired(now)) {
            self.close(connection, Failure::lost("it stopped answering"));
        }
    }

    fn close(&mut self, connection: Connection, failure: Failure) {
        self.outputs.push(Output::Close(connection));
        self.closed(connection, failure);
    }

    pub(super) fn closed(&mut self, connection: Connection, failure: Failure) {
        let peer = connection.peer;
        if self.admission.take(connection).is_some() {
            if !connection.dialled && peer < self.config.me.id && failure.refusal.is_none() {
                self.call_back(peer);
            }
            return self.failed(peer, connection.dialled, failure);
        }
        if self.links.on(connection).is_some() {
            let link = self.links.remove(peer);
            if let Some(guest) =
                link.filter(|link| link.round_trip.is_some() && !self.config.is_voter(peer))
            {
                let event = Event::Unlinked(guest.profile, failure.reason.clone());
                self.outputs.push(Output::Event(event));
            }
            self.link_dropped(peer);
        } else if self.zookeeper.connection(peer) == Some(connection) {
            self.zookeeper.remove(peer);
        } else {
            return;
        }
        self.dialer.unlinked(self.time(), peer);
        self.members_version += 1;
        // When both ends dial at once, the loser's close can arrive before the winner's hello.
        if failure.refusal.is_some() || !self.admission.has(peer) {
            self.failed(peer, true, failure);
        }
    }

    /// `authentic` is false for a stranger's dial, which says nothing about the voter of that id.
    pub(super) fn failed(&mut self, peer: NodeId, authentic: bool, failure: Failure) {
        if let Some(cause) = failure.refusal {
            self.outputs.push(Output::Event(Event::Refused(peer, cause, failure.reason.clone())));
        }
        if authentic {
            self.members_version += 1;
            self.dialer.failed(self.time(), peer, failure, &mut self.outputs);
        }
    }
}
