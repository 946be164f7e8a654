//! Dials, hellos and liveness. It reports links that come and go, and what arrives on them, and
//! knows nothing of leaders.

mod admission;
mod dialer;
mod link;
mod links;

use core::{net::IpAddr, time::Duration};
use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

pub use dialer::HINT_LIFE;
pub(super) use link::Link;

use self::{
    admission::{Admission, Pending},
    dialer::Dialer,
    links::Links,
};
use super::{
    ANY_VOTER, Cause, Config, Connection, Event, Failure, Hello, Message, Name, NodeId,
    Notification, Now, Output, Ping, Profile, Rare, Stance, Status, Time,
    io::{Audience, Contact, Outputs, Report},
    voters::News,
};

/// ZooKeeper's non-voters are only answered, and need not be many.
const MAX_OBSERVERS: usize = 32;

#[derive(Debug)]
pub(super) struct Mesh {
    config: Arc<Config>,
    admission: Admission,
    dialer: Dialer,
    links: Links,
    /// The peers that speak only ZooKeeper's protocol.
    zookeepers: BTreeMap<NodeId, Connection>,
    reports: VecDeque<(Connection, Report)>,
    /// Rises whenever a link or the reason for its absence changes.
    version: u64,
}

impl Mesh {
    pub fn new(now: Time, config: Arc<Config>) -> Self {
        Self {
            admission: Admission::default(),
            dialer: Dialer::new(now, &config),
            links: Links::new(),
            zookeepers: BTreeMap::new(),
            reports: VecDeque::new(),
            version: 0,
            config,
        }
    }

    /// With the voters as it has come to know them.
    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub fn learn(&mut self, now: Time, news: News) {
        let config = Arc::make_mut(&mut self.config);
        config.voters.learn(config.me.id, news);
        self.dialer.aim(now, config, |id| {
            self.links.get(id, None).is_some() || self.zookeepers.contains_key(&id)
        });
        self.version += 1;
    }

    /// This voter links anew, as a guest.
    pub fn retire(&mut self, now: Time, outputs: &mut Outputs) {
        self.learn(now, News::Retired);
        for connection in self.links.connections().into_iter().chain(self.admission.connections()) {
            outputs.push(Output::Close(connection));
            self.admission.take(connection);
            self.unlink(now, connection);
        }
    }

    pub fn next_report(&mut self) -> Option<(Connection, Report)> {
        self.reports.pop_front()
    }

    fn report(&mut self, connection: Connection, report: Report) {
        self.reports.push_back((connection, report));
    }

    pub fn link_on(&self, connection: Connection) -> Option<&Link> {
        self.links.on(connection)
    }

    pub fn links(&self) -> impl Iterator<Item = &Link> {
        self.links.all()
    }

    /// Each unlinked voter, and why.
    pub fn absent(&self) -> impl Iterator<Item = (&Arc<Profile>, &str)> {
        self.dialer.absent()
    }

    /// Whether a voter has lately turned this node down.
    pub fn is_refused(&self, now: Time) -> bool {
        self.dialer.is_refused(now)
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn deadline(&self) -> Time {
        self.admission.deadline().min(self.dialer.deadline()).min(self.links.deadline())
    }

    pub fn ping(&mut self, now: Now, status: &Status, audience: Audience, outputs: &mut Outputs) {
        self.links.ping(now, status, audience, outputs);
    }

    pub fn dial(&mut self, now: Time, outputs: &mut Outputs) {
        self.dialer.dial(now, outputs);
    }

    pub fn opened(
        &mut self,
        now: Now,
        connection: Connection,
        address: IpAddr,
        service: Option<Name>,
        outputs: &mut Outputs,
    ) {
        if let Some(service) =
            service.as_ref().filter(|_| self.config.voters.contains(connection.peer))
        {
            let reason =
                format!("its certificate is a guest's of {service}, and its id is a voter's");
            outputs.push(Output::Close(connection));
            return outputs.push(Output::Event(Event::Refused(
                connection.peer,
                Cause::Tls,
                reason,
            )));
        }
        self.admission.open(now, &self.config, connection, (address, service), outputs);
        if connection.dialled || connection.peer > self.config.me.id {
            self.dialer.opened(now.monotonic, connection.peer);
        }
    }

    pub fn received(
        &mut self,
        now: Now,
        connection: Connection,
        message: Message,
        outputs: &mut Outputs,
    ) {
        let (time, believable) = (now.monotonic, message.is_believable(now));
        if let Some(link) = self.links.on(connection) {
            match message {
                // A session cannot skip a batch.
                Message::Requests(_) | Message::Notices(_) if !believable => {
                    let failure = Failure::refused(Cause::Malformed, "it named an absurd epoch");
                    self.close(time, connection, failure, outputs);
                }
                _ if !believable => {}
                Message::Ping(ping) => {
                    let is_first = link.round_trip.is_none() && link.contact.service.is_none();
                    self.pinged(time, connection, ping, is_first, outputs);
                }
                Message::Goodbye(reason) => {
                    let reason = format!("it refuses this node: {reason}");
                    self.close(time, connection, Failure::refused(Cause::ByPeer, reason), outputs);
                }
                message => self.report(connection, Report::Received(message)),
            }
        } else if let Some(pending) = self.admission.take(connection) {
            // The first frame tells electd from ZooKeeper.
            let outcome = match message {
                Message::Hello(hello) => self.admit(now, connection, pending, &hello, outputs),
                Message::Vote(vote) if believable && pending.service.is_none() => {
                    self.admit_zookeeper(time, connection, vote, outputs)
                }
                Message::Vote(_) if !believable => {
                    Err(Failure::refused(Cause::Malformed, "its round or epoch is absurd"))
                }
                _ => Err(Failure::refused(Cause::Malformed, "it did not begin with a hello")),
            };
            if let Err(failure) = outcome {
                outputs.push(Output::Close(connection));
                self.failed(time, connection.peer, connection.dialled, failure, outputs);
            }
        } else if let Message::Vote(vote) = message
            && believable
            && self.zookeepers.get(&connection.peer) == Some(&connection)
        {
            self.report(connection, Report::ZooKeeperVoted(vote));
        }
    }

    fn pinged(
        &mut self,
        now: Time,
        connection: Connection,
        ping: Ping,
        is_first: bool,
        outputs: &mut Outputs,
    ) {
        let Some((link, sent)) = self.links.pinged(now, connection, &ping) else { return };
        let (is_live, is_voter) = (link.is_live(), link.contact.is_voter);
        if is_first && sent.is_some() {
            outputs.push(Output::Event(Event::Linked(link.contact.profile.clone())));
            self.dialer.proved(connection.peer);
        }
        if is_voter {
            let stage = ping.status.stage;
            if self
                .config
                .voters
                .linked()
                .any(|(id, known)| id == connection.peer && known.stage != stage)
            {
                self.learn(now, News::Stage(connection.peer, stage));
            }
            ping.addresses.iter().for_each(|(id, address)| self.dialer.hint(now, *id, *address));
            self.reports.extend(ping.wall.map(|wall| (connection, Report::Clock(wall))));
        }
        let echoed = sent.and(ping.echo).map(|echo| echo.stamp);
        self.report(connection, Report::Pinged { status: ping.status, is_live, echoed, sent });
    }

    fn admit(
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
    }

    fn admit_zookeeper(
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
    fn call_back(&mut self, now: Time, peer: NodeId, outputs: &mut Outputs) {
        self.drop_zookeeper(now, peer, outputs);
        self.dialer.hurry(now, peer);
    }

    pub fn expire(&mut self, now: Time, outputs: &mut Outputs) {
        while let Some(connection) = self.admission.take_expired(now) {
            outputs.push(Output::Close(connection));
            let failure = Failure::lost("connected, but it says nothing");
            self.failed(now, connection.peer, connection.dialled, failure, outputs);
        }
        for connection in self.links.fall_silent(now) {
            self.version += 1;
            self.report(connection, Report::Silent);
        }
        for connection in self.links.expired(now) {
            self.give_up(now, connection, outputs);
        }
    }

    /// Closes a connection on which the peer has been silent for too long.
    pub fn give_up(&mut self, now: Time, connection: Connection, outputs: &mut Outputs) {
        self.close(now, connection, Failure::lost("it stopped answering"), outputs);
    }

    fn close(
        &mut self,
        now: Time,
        connection: Connection,
        failure: Failure,
        outputs: &mut Outputs,
    ) {
        outputs.push(Output::Close(connection));
        self.closed(now, connection, failure, outputs);
    }

    pub fn closed(
        &mut self,
        now: Time,
        connection: Connection,
        failure: Failure,
        outputs: &mut Outputs,
    ) {
        let peer = connection.peer;
        if let Some(pending) = self.admission.take(connection) {
            if pending.service.is_none()
                && !connection.dialled
                && peer < self.config.me.id
                && failure.refusal.is_none()
            {
                self.call_back(now, peer, outputs);
            }
            return self.failed(now, peer, connection.dialled, failure, outputs);
        }
        if let Some(link) = self.unlink(now, connection) {
            let Contact { profile, is_voter, service, .. } = link.contact;
            if link.round_trip.is_some() && !is_voter && service.is_none() {
                outputs.push(Output::Event(Event::GuestGone(profile, failure.reason.clone())));
            }
        } else if self.zookeepers.get(&peer) == Some(&connection) {
            self.zookeepers.remove(&peer);
            self.report(connection, Report::ZooKeeperUnlinked);
            self.dialer.unlinked(now, peer);
            self.version += 1;
        } else {
            return;
        }
        // When both ends dial at once, the loser's close can arrive before the winner's hello.
        if failure.refusal.is_some() || !self.admission.has(peer) {
            self.failed(now, peer, true, failure, outputs);
        }
    }

    fn unlink(&mut self, now: Time, connection: Connection) -> Option<Link> {
        self.links.on(connection)?;
        let link = self.links.remove(connection)?;
        self.report(connection, Report::Unlinked);
        self.version += 1;
        if link.contact.service.is_none() {
            self.dialer.unlinked(now, connection.peer);
        }
        if link.contact.is_voter {
            self.learn(now, News::Unlinked(connection.peer));
        }
        Some(link)
    }

    /// `authentic` is false for a stranger's dial, which says nothing about the voter of that id.
    pub fn failed(
        &mut self,
        now: Time,
        peer: NodeId,
        authentic: bool,
        failure: Failure,
        outputs: &mut Outputs,
    ) {
        if let Some(cause) = failure.refusal {
            outputs.push(Output::Event(Event::Refused(peer, cause, failure.reason.clone())));
        }
        if authentic {
            self.version += 1;
            self.dialer.failed(now, peer, failure, outputs);
        }
    }
}
