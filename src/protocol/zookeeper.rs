//! Peers that speak only ZooKeeper's protocol: voting beside them, and observing them.
//!
//! They grant no lease, so this is an election apart, in which this node only ever abstains or
//! repeats their votes. No electd candidate or epoch enters it.

use core::time::Duration;
use std::collections::BTreeMap;

use super::{
    Config, Connection, Message, NodeId, Notification, Rank, ServerState, Time,
    fle::{Ballot, Rounds},
    io::Outputs,
};

/// A server pushes nothing, so this is how late an observer learns of a change.
const OBSERVER_POLL: Duration = Duration::from_millis(50);
/// A voter's poll costs the server a log line, and one within 200 ms restarts its final wait.
const VOTER_POLL: Duration = Duration::from_millis(400);
/// How long a reply counts, from when it was asked for.
const FRESH: Duration = Duration::from_secs(1);
/// A firewall can drop an idle connection without a word, and ZooKeeper would never notice.
const SILENT: Duration = Duration::from_secs(5);
/// ZooKeeper answers whatever a non-voter sends, so replies are paced to rule out a storm.
const REPLY_GAP: Duration = Duration::from_millis(10);
const FIRST_RESEND: Duration = Duration::from_millis(250);

#[derive(Debug)]
struct Peer {
    connection: Connection,
    heard: Time,
    vote: Option<Notification>,
    /// `vote` is the server's present state until then.
    fresh_until: Time,
    round_trip: Option<Duration>,
    /// When the unanswered poll was sent.
    asked: Option<Time>,
    next_poll: Time,
    told: Option<Notification>,
    last_told: Time,
    resend_after: Duration,
    reply_at: Option<Time>,
}

#[derive(Debug)]
pub(super) struct ZooKeeper {
    rounds: Rounds,
    servers: BTreeMap<NodeId, Peer>,
    outsiders: BTreeMap<NodeId, Peer>,
    /// The leader that a majority's fresh replies name, and until when they do.
    leader: Option<(Rank, Time)>,
}

impl ZooKeeper {
    pub fn new(now: Time, me: NodeId) -> Self {
        let (servers, outsiders) = Default::default();
        Self { rounds: Rounds::new(me, now), servers, outsiders, leader: None }
    }

    pub fn leader(&self) -> Option<(Rank, Time)> {
        self.leader
    }

    pub fn vote(&self) -> Notification {
        self.rounds.notification()
    }

    /// Each linked server, with its round trip.
    pub fn servers(&self) -> impl ExactSizeIterator<Item = (NodeId, Option<Duration>)> {
        self.servers.iter().map(|(id, peer)| (*id, peer.round_trip))
    }

    pub fn remove(&mut self, id: NodeId) {
        self.servers.remove(&id);
        self.outsiders.remove(&id);
    }

    /// Links a peer by its first frame, which may be the replay of an old one: it may be answered
    /// or counted in its round, but is never fresh.
    pub fn insert(
        &mut self,
        now: Time,
        config: &Config,
        connection: Connection,
        first: Notification,
    ) {
        let peer = Peer {
            connection,
            heard: now,
            vote: None,
            fresh_until: now,
            round_trip: None,
            asked: None,
            next_poll: if first.is_looking() && config.votes() { now + VOTER_POLL } else { now },
            told: None,
            last_told: Time::default(),
            resend_after: FIRST_RESEND,
            reply_at: None,
        };
        let peers = if config.voters.contains(connection.peer) {
            &mut self.servers
        } else {
            &mut self.outsiders
        };
        peers.insert(connection.peer, peer);
        self.received(now, config, connection.peer, first);
    }

    pub fn received(&mut self, now: Time, config: &Config, sender: NodeId, vote: Notification) {
        if let Some(outsider) = self.outsiders.get_mut(&sender) {
            outsider.heard = now;
            if vote.is_looking() {
                outsider.reply_at = Some(outsider.last_told + REPLY_GAP);
            }
        }
        let Some(server) = self.servers.get_mut(&sender) else { return };
        server.heard = now;
        if let Some(asked) = server.asked.take() {
            server.fresh_until = asked + FRESH;
            server.round_trip = Some(now.since(asked));
            server.next_poll = asked + if config.votes() { VOTER_POLL } else { OBSERVER_POLL };
        }
        let resend = vote.is_looking() && now >= server.last_told + server.resend_after;
        if config.votes() && (self.rounds.owes_reply(&vote) || resend) {
            server.reply_at = Some(server.last_told + REPLY_GAP);
        }
        if vote.round == 0 && vote.is_looking() {
            return;
        }
        let names = vote.candidate.id;
        // A zxid of -1 is a server without a database.
        let counts = config.voters.contains(names)
            && names != config.me.id
            && vote.state != ServerState::Observing
            && !(vote.is_looking() && vote.candidate.zxid == -1);
        server.vote = counts.then_some(vote);
    }

    pub fn expired(&self, now: Time) -> Vec<Connection> {
        let peers = self.servers.values().chain(self.outsiders.values());
        peers.filter(|peer| now >= peer.heard + SILENT).map(|peer| peer.connection).collect()
    }

    /// `electd` is the settled vote of an electd ensemble. While electd nodes have a majority of
    /// their own, `take_part` is false, and this node only abstains.
    pub fn advance(
        &mut self,
        now: Time,
        config: &Config,
        take_part: bool,
        electd: Option<Notification>,
        outputs: &mut Outputs,
    ) {
        if self.servers.is_empty() && self.outsiders.is_empty() && self.leader.is_none() {
            return;
        }
        let abstention = Rank::abstention(config.me.id);
        self.leader = self.find_leader(now, config).filter(|_| take_part);
        let ballots: Vec<Ballot> = self.servers.iter().map(|(id, peer)| (*id, peer.vote)).collect();
        if let Some((leader, _)) = self.leader {
            self.rounds.settle(leader);
        } else if config.votes() {
            let proposal = self.rounds.proposal();
            let unlinked = !proposal.is_abstention() && self.servers.is_empty();
            if self.rounds.is_settled() || unlinked {
                self.rounds.open_round(now, abstention);
            }
            self.rounds.hear(now, &ballots, abstention);
        } else {
            self.rounds = Rounds::new(config.me.id, now);
        }

        let mut vote = self.rounds.notification();
        if !take_part {
            vote.candidate = abstention;
        }
        for server in self.servers.values_mut() {
            let changed = config.votes() && vote.is_looking() && server.told != Some(vote);
            if changed || server.reply_at.is_some_and(|at| now >= at) {
                let longer = (server.resend_after * 2).min(config.lease).max(FIRST_RESEND);
                server.resend_after = if changed { FIRST_RESEND } else { longer };
                server.tell(now, vote, outputs);
            }
            if now >= server.next_poll {
                // One poll at a time, so that a late reply is not taken for the next one's.
                server.asked = Some(now);
                server.next_poll = now + FRESH;
                outputs.send(server.connection, Message::Vote(Notification::poll(config.me.id)));
            }
        }
        for outsider in self.outsiders.values_mut() {
            if outsider.reply_at.is_some_and(|at| now >= at) {
                outsider.tell(now, electd.unwrap_or(vote), outputs);
            }
        }
    }

    /// Joins a settled ensemble: the leader itself says LEADING, and a majority agrees.
    fn find_leader(&self, now: Time, config: &Config) -> Option<(Rank, Time)> {
        let fresh = self.servers.iter().filter(|(_, server)| now < server.fresh_until);
        let votes: Vec<_> = fresh.filter_map(|(id, server)| Some((*id, server.vote?))).collect();
        let leading = votes
            .iter()
            .filter(|(id, vote)| vote.state == ServerState::Leading && vote.candidate.id == *id);
        leading
            .filter_map(|(id, leading)| {
                let elected = self.rounds.is_settled() || self.rounds.round() == leading.round;
                let own = config.own_vote().filter(|_| elected && self.rounds.proposal().id == *id);
                let agreeing =
                    votes.iter().filter(|(_, v)| !v.is_looking() && v.candidate.id == *id);
                let until = agreeing.clone().map(|(id, _)| self.servers[id].fresh_until).min()?;
                if config.voters.suffice(settled_on(&votes, leading).chain(own)) {
                    return Some((leading.candidate, until));
                }
                // The servers take up their new epoch one by one, and the leader has not changed.
                let (same, _) = self.leader.filter(|(rank, _)| rank.id == *id)?;
                config
                    .voters
                    .suffice(agreeing.map(|(id, _)| *id).chain(own))
                    .then_some((same, until))
            })
            .max()
    }

    pub fn deadline(&self) -> Time {
        let polls = self.servers.values().map(|server| server.next_poll);
        let peers = self.servers.values().chain(self.outsiders.values());
        let timers =
            peers.map(|peer| peer.reply_at.unwrap_or(Time::NEVER).min(peer.heard + SILENT));
        polls.chain(timers).chain(self.leader.map(|(_, until)| until)).min().unwrap_or(Time::NEVER)
    }
}

impl Peer {
    fn tell(&mut self, now: Time, vote: Notification, outputs: &mut Outputs) {
        self.told = Some(vote);
        self.last_told = now;
        self.reply_at = None;
        outputs.send(self.connection, Message::Vote(vote));
    }
}

/// The voters that are settled on the leadership that `leading` announces. Zxids and rounds may
/// differ, and format version 0 keeps the epoch from before the election.
fn settled_on(
    votes: &[(NodeId, Notification)],
    leading: &Notification,
) -> impl Iterator<Item = NodeId> {
    let matches = |vote: &Notification| {
        matches!(vote.state, ServerState::Following | ServerState::Leading)
            && vote.candidate.id == leading.candidate.id
            && (vote.candidate.epoch == leading.candidate.epoch || vote.legacy != leading.legacy)
    };
    votes.iter().filter(move |(_, vote)| matches(vote)).map(|(id, _)| *id)
}
