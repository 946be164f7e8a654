//! Dials, hellos and liveness. It reports links that come and go, and what arrives on them, and
//! knows nothing of leaders.

mod admission;
mod dialer;
mod link;
mod linking;
mod links;

use core::net::IpAddr;
use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

pub use dialer::HINT_LIFE;
pub(super) use link::Link;

use self::{admission::Admission, dialer::Dialer, links::Links};
use super::{
    Cause, Config, Connection, Event, Failure, Message, Name, NodeId, Now, Output, Ping, Profile,
    Status, Time,
    io::{Audience, Contact, Outputs, Report},
    voters::News,
};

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
            links: Links::new(config.max_guests),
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
        if !connection.may_ask_for_call_back(self.config.me.id) {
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
                Message::Moved(voter) if link.contact.is_voter => self.dialer.moved(time, voter),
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
