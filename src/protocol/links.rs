//! Links to other electd nodes: pings, echoes, and what each peer last said.

use core::{net::IpAddr, time::Duration};
use std::{collections::BTreeMap, sync::Arc};

use super::{
    Config, Connection, Echo, Epoch, Hello, Message, NodeId, Notification, Ping, Profile, Rank,
    Standing, Tenure, Time,
    admission::dial_serial,
    io::Outputs,
    time::{as_floor, beat},
};

/// A leader that this node names until the given time.
#[derive(Clone, Debug)]
pub(super) struct Known {
    pub tenure: Tenure,
    pub profile: Arc<Profile>,
    pub until: Time,
}

#[derive(Debug)]
pub(super) struct Link {
    pub connection: Connection,
    pub dial_serial: u64,
    pub address: IpAddr,
    pub profile: Arc<Profile>,
    pub incarnation: u64,
    /// The smaller of the two nodes' settings.
    pub lease: Duration,
    /// A lease after the last ping that came back.
    live_until: Time,
    /// A connect alone proves nothing: proxies accept for dead pods.
    live: bool,
    next_ping: Time,
    /// The peer's last stamp, and when it arrived.
    heard: Option<(Time, Time)>,
    /// Set once an echo has returned.
    pub round_trip: Option<Duration>,
    pub standing: Option<Standing>,
    pub accepted: Epoch,
    /// The peer's wall clock, and when that reading arrived.
    wall: Option<(i64, Time)>,
    /// The leader that the peer follows.
    pub leader: Option<Known>,
    pub vote: Option<Notification>,
    /// The last vote sent on this connection.
    pub told: Option<Notification>,
    /// It was the leader, fell silent, and has not pinged since.
    pub given_up: bool,
}

impl Link {
    pub fn is_live(&self) -> bool {
        self.live
    }

    /// Its rank, if it is eligible.
    pub fn candidacy(&self) -> Option<Rank> {
        let standing = self.standing.filter(|standing| standing.obstacle.is_none())?;
        let rank = Rank { epoch: standing.epoch, zxid: standing.zxid, id: self.profile.id };
        (self.is_live() && !self.given_up).then_some(rank)
    }

    /// What the peer's wall clock shows by now, as a floor for epochs.
    pub fn wall(&self, now: Time) -> Option<i64> {
        let (wall, at) = self.wall?;
        Some(as_floor(wall.saturating_add(now.since(at).as_millis() as i64)))
    }

    pub fn tenure(&self, epoch: Epoch) -> Tenure {
        Tenure { id: self.profile.id, incarnation: self.incarnation, epoch }
    }

    /// The connection outlasts its liveness, so that a leader that hears nothing can still get its
    /// release out when its lease lapses.
    fn closes_at(&self) -> Time {
        self.live_until + beat(self.lease) * 2
    }

    fn due(&self) -> Time {
        self.next_ping.min(if self.live { self.live_until } else { self.closes_at() })
    }
}

/// The parts of a ping whose change the peers should hear of at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct News {
    pub standing: Standing,
    pub leader: Option<Tenure>,
}

#[derive(Debug)]
pub(super) struct Links {
    voters: BTreeMap<NodeId, Link>,
    guests: BTreeMap<NodeId, Link>,
    /// No link needs attention before this, so that one ping does not cost a pass over all guests.
    due: Time,
    announced: Option<News>,
    addresses: Arc<[(NodeId, IpAddr)]>,
    /// A voter was reached at an address that the peers have not been told.
    moved: bool,
}

impl Links {
    pub fn new() -> Self {
        Self {
            voters: BTreeMap::new(),
            guests: BTreeMap::new(),
            due: Time::NEVER,
            announced: None,
            addresses: Arc::new([]),
            moved: false,
        }
    }

    pub fn voters(&self) -> impl Iterator<Item = &Link> + Clone {
        self.voters.values()
    }

    pub fn voters_mut(&mut self) -> impl Iterator<Item = &mut Link> {
        self.voters.values_mut()
    }

    pub fn guests(&self) -> impl ExactSizeIterator<Item = &Link> {
        self.guests.values()
    }

    pub fn all(&self) -> impl Iterator<Item = &Link> {
        self.voters().chain(self.guests())
    }

    pub fn get(&self, id: NodeId) -> Option<&Link> {
        self.voters.get(&id).or_else(|| self.guests.get(&id))
    }

    pub fn get_mut(&mut self, id: NodeId) -> Option<&mut Link> {
        self.voters.get_mut(&id).or_else(|| self.guests.get_mut(&id))
    }

    pub fn on(&self, connection: Connection) -> Option<&Link> {
        self.get(connection.peer).filter(|link| link.connection == connection)
    }

    pub fn shortest_lease(&self, own: Duration) -> Duration {
        self.voters().map(|link| link.lease).fold(own, Duration::min)
    }

    /// Makes `connection` the link to its peer. One that only changes connection stays live.
    pub fn insert(
        &mut self,
        now: Time,
        config: &Config,
        connection: Connection,
        address: IpAddr,
        hello: &Hello,
    ) {
        let lease = config.lease.min(hello.lease);
        let mut link = Link {
            connection,
            dial_serial: dial_serial(connection, hello),
            address,
            profile: hello.sender.clone(),
            incarnation: hello.incarnation,
            lease,
            live_until: now + lease,
            live: false,
            next_ping: now,
            heard: None,
            round_trip: None,
            standing: None,
            accepted: 0,
            wall: hello.wall.map(|wall| (wall, now)),
            leader: None,
            vote: None,
            told: None,
            given_up: false,
        };
        if let Some(old) =
            self.remove(connection.peer).filter(|l| l.incarnation == link.incarnation)
        {
            // Votes start afresh: the last ones on the old connection may have been lost.
            let Link { dial_serial, next_ping, .. } = link;
            link = Link {
                connection,
                dial_serial,
                address,
                next_ping,
                heard: None,
                vote: None,
                told: None,
                ..old
            };
        }
        self.due = now;
        if config.is_voter(connection.peer) {
            self.voters.insert(connection.peer, link);
            if config.votes() {
                self.moved = !self.addresses.contains(&(connection.peer, address));
                self.addresses =
                    self.voters().map(|link| (link.profile.id, link.address)).collect();
            }
        } else {
            self.guests.insert(connection.peer, link);
        }
    }

    pub fn remove(&mut self, id: NodeId) -> Option<Link> {
        if self.addresses.iter().any(|(voter, _)| *voter == id) {
            self.addresses =
                self.addresses.iter().copied().filter(|(voter, _)| *voter != id).collect();
        }
        self.voters.remove(&id).or_else(|| self.guests.remove(&id))
    }

    /// Ends the liveness of links whose echoes have stopped, and names their peers.
    pub fn fall_silent(&mut self, now: Time) -> Vec<NodeId> {
        if now < self.due {
            return Vec::new();
        }
        let links = self.voters.values_mut().chain(self.guests.values_mut());
        let silent = links.filter(|link| link.live && now >= link.live_until);
        silent
            .map(|link| {
                link.live = false;
                link.profile.id
            })
            .collect()
    }

    pub fn expired(&self, now: Time) -> Vec<Connection> {
        if now < self.due {
            return Vec::new();
        }
        self.all().filter(|link| now >= link.closes_at()).map(|link| link.connection).collect()
    }

    pub fn pinged(&mut self, now: Time, id: NodeId, ping: &Ping) {
        let Some(link) = self.get_mut(id) else { return };
        if link.heard.is_none() {
            // Its link is not live until this comes back.
            link.next_ping = now;
        }
        link.heard = Some((ping.stamp, now));
        link.standing = Some(ping.standing);
        link.accepted = ping.accepted;
        link.wall = ping.wall.map(|wall| (wall, now));
        link.given_up = false;
        link.leader = None;
        if let Some(Echo { stamp, held }) = ping.echo.filter(|echo| echo.stamp <= now) {
            // The earliest that the ping can have been sent, however long it lay in a buffer.
            let sent = (stamp + held).min(now);
            link.live_until = link.live_until.max(stamp + link.lease);
            link.live = now < link.live_until;
            link.round_trip = Some(now.since(sent));
            link.leader = ping.leader.as_ref().map(|sighting| Known {
                tenure: sighting.tenure,
                profile: sighting.profile.clone(),
                until: sent + link.lease.saturating_sub(sighting.silence),
            });
        }
        self.due = link.due().min(self.due);
    }

    /// Pings each link whose beat has come, or that has news to hear. A guest has no use for a
    /// voter's standing, and there may be a thousand of them.
    pub fn ping(&mut self, now: Time, news: News, ping: impl Fn() -> Ping, outputs: &mut Outputs) {
        let before = self.announced.replace(news);
        let moved = core::mem::take(&mut self.moved);
        let tell_voters = moved || before != Some(news);
        let tell_guests = moved || before.is_none_or(|before| before.leader != news.leader);
        let scan_guests = tell_guests || now >= self.due;
        if !tell_voters && !scan_guests {
            return;
        }
        let mut due = if scan_guests { Time::NEVER } else { self.due };
        let voters = self.voters.values_mut().map(|link| (link, tell_voters));
        let guests = self.guests.values_mut().take_while(|_| scan_guests);
        for (link, tell) in voters.chain(guests.map(|link| (link, tell_guests))) {
            if tell || now >= link.next_ping {
                let echo = link.heard.map(|(stamp, at)| Echo { stamp, held: now.since(at) });
                outputs.send(link.connection, Message::Ping(Ping { echo, ..ping() }));
                link.next_ping = now.next_beat(beat(link.lease));
            }
            due = due.min(link.due());
        }
        self.due = due;
    }

    /// Has the next [`Self::ping`] reach every link.
    pub fn announce_again(&mut self) {
        self.announced = None;
    }

    /// Where this voter reaches the others.
    pub fn addresses(&self) -> Arc<[(NodeId, IpAddr)]> {
        self.addresses.clone()
    }

    pub fn deadline(&self) -> Time {
        self.due
    }
}
