//! Makes a link of a connection whose first frame has arrived, or refuses it.

use core::time::Duration;

use super::{
    Link, Mesh,
    admission::{self, Pending},
};
use crate::protocol::{
    ANY_VOTER, Cause, Connection, Event, Failure, Hello, Message, Name, NodeId, Notification, Now,
    Output, Rare, Stance, Time,
    io::{Contact, Outputs, Report},
    voters::News,
};

/// ZooKeeper's non-voters are only answered, and need not be many.
const MAX_OBSERVERS: usize = 32;

impl Mesh {
    pub(super) fn admit(
        &mut self,
        now: Now,
        connection: Connection,
        pending: Pending,
        hello: &Hello,
        outputs: &mut Outputs,
    ) -> Result<(), Failure> {
        if !pending.greeted {
            admission::greet(now, &self.config, connection, outputs);
        }
        let (peer, stance) =
            (connection.peer, admission::stance_of(hello, pending.service.is_some()));
        let (checked, own) = (
            admission::check(&self.config, connection, hello, &stance),
            self.config.voters.own().clone(),
        );
        let is_ours =
            checked.as_ref().map_or_else(|why| why.refusal == Some(Cause::Voters), |()| true);
        if is_ours && stance.votes && self.config.voters.contains(peer) {
            let names_other_voters =
                own.declared.names(peer) && !own.declared.overlaps(&stance.declared);
            self.report(connection, Report::Greeted { lease: hello.lease, names_other_voters });
        }
        let is_inquiry = peer == ANY_VOTER || hello.receiver == ANY_VOTER;
        let is_useless = !own.votes && !stance.votes;
        if is_ours
            && connection.dialled
            && !own.votes
            && (is_inquiry || is_useless || checked.is_err())
        {
            self.learn(now.monotonic, News::Hearsay(stance.clone()));
        }
        checked?;
        if is_inquiry {
            outputs.push(Output::Close(connection));
            return Ok(());
        } else if is_useless {
            return Err(Failure::lost("it is no voter"));
        }

        let wanted = match self.links.get(peer, pending.service.as_ref()) {
            Some(link) => admission::replaces(&self.config, link, connection, hello)
                .inspect_err(|_| outputs.note(Rare::SecondProcessRefused)),
            None => Ok(true),
        };
        let wanted = wanted.and_then(|wanted| {
            self.check_room(pending.service.as_ref(), hello, stance.votes).map(|()| wanted)
        });
        // The peer cannot know these reasons by itself.
        let goodbye = |failure: &Failure| Message::Goodbye(failure.reason.clone());
        if wanted.inspect_err(|failure| outputs.send(connection, goodbye(failure)))? {
            self.link(now.monotonic, connection, pending, (hello, stance), outputs);
        } else {
            outputs.push(Output::Close(connection));
        }
        Ok(())
    }

    /// One service may have half of the guests. A shorter lease means more pings, and counts for more.
    fn check_room(
        &self,
        service: Option<&Name>,
        hello: &Hello,
        is_voter: bool,
    ) -> Result<(), Failure> {
        let (limit, id) = (self.config.max_guests, hello.sender.id);
        let weight =
            |lease: Duration| self.config.lease.as_millis().div_ceil(lease.as_millis()) as usize;
        let others = service
            .iter()
            .flat_map(|service| self.links.of_service(service))
            .filter(|link| link.contact.profile.id != id);
        let share =
            others.map(|link| weight(link.contact.lease)).sum::<usize>() + weight(hello.lease);
        let is_new = !is_voter && self.links.get(id, service).is_none();
        let reason = match service {
            _ if is_new && self.links.guests() >= limit => {
                format!("the limit of {limit} guests is reached")
            }
            Some(service) if share > limit.div_ceil(2) => {
                format!("the limit of {} guests of {service} is reached", limit.div_ceil(2))
            }
            _ => return Ok(()),
        };
        Err(Failure::refused(Cause::Limit, reason))
    }

    /// Makes `connection` the link to its peer.
    fn link(
        &mut self,
        now: Time,
        connection: Connection,
        Pending { address, service, .. }: Pending,
        (hello, stance): (&Hello, Stance),
        outputs: &mut Outputs,
    ) {
        let old =
            self.links.get(connection.peer, service.as_ref()).map(|old| old.contact.connection);
        let contact = Contact {
            connection,
            profile: hello.sender.clone(),
            incarnation: hello.incarnation,
            lease: self.config.lease.min(hello.lease),
            understands: hello.understands,
            is_voter: stance.votes,
            service,
        };
        let dial_serial = admission::dial_serial(connection, hello);
        let mut link = Link::new(now, contact.clone(), dial_serial, address);
        if let Some(old) = old.and_then(|old| self.links.remove(old)) {
            outputs.push(Output::Close(old.contact.connection));
            self.report(old.contact.connection, Report::Superseded);
            if old.contact.is_voter && !stance.votes {
                self.learn(now, News::Unlinked(connection.peer));
            }
            if old.contact.incarnation == hello.incarnation {
                link.succeed(&old);
                outputs.note(Rare::ConnectionSwapped);
            } else {
                outputs.note(Rare::ProcessReplaced);
            }
        }
        if contact.service.is_none() {
            self.drop_zookeeper(now, connection.peer, outputs);
        }
        let (is_voter, is_member) = (stance.votes, contact.service.is_none());
        if is_voter {
            self.learn(now, News::Linked(connection.peer, stance));
        }
        if is_member {
            self.dialer.linked(&hello.sender);
        }
        self.version += 1;
        self.report(connection, Report::Linked(contact));
        if is_voter {
            self.links.add_voter(now, link, self.config.votes());
            self.reports.extend(hello.wall.map(|wall| (connection, Report::Clock(wall))));
        } else {
            self.links.add_guest(now, link);
        }
        // A voter that has moved dials the other voters, but no guest.
        let moved = self.config.voters.moved().filter(|_| self.config.votes());
        for voter in moved.filter(|voter| !is_voter || voter.profile.id == connection.peer) {
            let guests =
                self.links.all().map(|link| &link.contact).filter(|contact| !contact.is_voter);
            for guest in guests.filter(|guest| is_voter || guest.connection == connection) {
                outputs.send(guest.connection, Message::Moved(voter.clone()));
            }
        }
    }

    pub(super) fn admit_zookeeper(
        &mut self,
        now: Time,
        connection: Connection,
        first: Notification,
        outputs: &mut Outputs,
    ) -> Result<(), Failure> {
        let (me, peer) = (self.config.me.id, connection.peer);
        let voter = self.config.voters.get(peer).cloned();
        if peer == me || self.links.get(peer, None).is_some() {
            let reason = format!("id {peer} is in use by a running electd node");
            return Err(Failure::refused(Cause::Duplicate, reason));
        }
        let others =
            self.zookeepers.keys().filter(|id| **id != peer && !self.config.voters.contains(**id));
        if voter.is_none() && others.count() >= MAX_OBSERVERS {
            let reason = format!("the limit of {MAX_OBSERVERS} ZooKeeper observers is reached");
            return Err(Failure::refused(Cause::Limit, reason));
        }
        if voter.is_some() && connection.dialled != (me > peer) {
            outputs.push(Output::Close(connection));
            if !connection.dialled {
                self.call_back(now, peer, outputs);
            }
            return Ok(());
        }
        self.drop_zookeeper(now, peer, outputs);
        self.zookeepers.insert(peer, connection);
        self.report(connection, Report::ZooKeeperLinked(first));
        if let Some(voter) = voter {
            self.dialer.linked(&voter);
            self.dialer.proved(peer);
            self.version += 1;
            outputs.push(Output::Event(Event::Linked(voter)));
        }
        Ok(())
    }

    fn drop_zookeeper(&mut self, now: Time, peer: NodeId, outputs: &mut Outputs) {
        if let Some(old) = self.zookeepers.remove(&peer) {
            outputs.push(Output::Close(old));
            self.report(old, Report::ZooKeeperUnlinked);
            self.dialer.unlinked(now, peer);
            self.version += 1;
        }
    }

    /// A ZooKeeper server with a smaller id dials only when it has no connection to this node.
    pub(super) fn call_back(&mut self, now: Time, peer: NodeId, outputs: &mut Outputs) {
        self.drop_zookeeper(now, peer, outputs);
        self.dialer.hurry(now, peer);
    }
}
