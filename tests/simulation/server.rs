//! A ZooKeeper server as its election port shows it: one connection for each pair, dialled by the
//! larger id, and FastLeaderElection taking one notification at a time.

use std::{collections::BTreeMap, time::Duration};

use crate::protocol::{
    Connection, Input, List, Message, NodeId, Notification, Output, Rank, ServerState, Voter,
};

use crate::{
    host::{Host, Program},
    lists::profile,
    ms,
    world::World,
};

const FINAL_WAIT: Duration = ms(200);
/// `syncLimit` and `initLimit`: how long a leader and its followers wait for each other.
pub const PATIENCE: Duration = ms(4_000);
const TICK: Duration = ms(50);

pub struct Server {
    own: Rank,
    voters: List,
    pub vote: Notification,
    /// Whether a majority follows it, and it has taken up a new epoch.
    pub is_established: bool,
    connections: BTreeMap<NodeId, Connection>,
    /// The votes of this round, and those of settled servers.
    heard: BTreeMap<NodeId, Notification>,
    settled: BTreeMap<NodeId, Notification>,
    decide_at: Option<Duration>,
    /// When to send the vote again, and the pause after that.
    resend: (Duration, Duration),
    /// When the quorum port last looked right.
    in_touch: Duration,
    outputs: Vec<Output>,
}

impl Server {
    pub fn new(host: &Host, voters: List) -> Self {
        let own = Rank { epoch: host.epoch_floor, zxid: host.zxid, id: host.id };
        Self {
            own,
            voters,
            vote: Notification::new(ServerState::Looking, own, 1),
            is_established: false,
            connections: BTreeMap::new(),
            heard: BTreeMap::new(),
            settled: BTreeMap::new(),
            decide_at: None,
            resend: (Duration::ZERO, FINAL_WAIT),
            in_touch: Duration::ZERO,
            outputs: Vec::new(),
        }
    }

    fn is_looking(&self) -> bool {
        self.vote.state == ServerState::Looking
    }

    fn tell(&mut self, peer: NodeId) {
        match self.connections.get(&peer) {
            Some(connection) => {
                self.outputs.push(Output::Send(*connection, Message::Vote(self.vote)))
            }
            None if peer != self.own.id && self.voters.contains(peer) => self
                .outputs
                .push(Output::Dial(Voter { profile: profile(peer), endpoint: "".into() }, None)),
            None => {}
        }
    }

    fn propose(&mut self, candidate: Rank, round: i64) {
        (self.vote, self.decide_at) =
            (Notification::new(ServerState::Looking, candidate, round), None);
        self.heard.retain(|_, vote| vote.round == round);
        self.voters.clone().ids().iter().for_each(|voter| self.tell(*voter));
    }

    fn settle(&mut self, now: Duration, candidate: Rank, round: i64) {
        let state =
            if candidate.id == self.own.id { ServerState::Leading } else { ServerState::Following };
        (self.vote, self.decide_at, self.in_touch) =
            (Notification::new(state, candidate, round), None, now);
        self.settled.clear();
    }

    fn opened(&mut self, connection: Connection) {
        let peer = connection.peer;
        if connection.dialled && peer > self.own.id {
            return self.outputs.push(Output::Close(connection));
        }
        self.outputs.extend(self.connections.remove(&peer).map(Output::Close));
        if !connection.dialled && peer < self.own.id {
            self.outputs.push(Output::Close(connection));
        } else {
            self.connections.insert(peer, connection);
        }
        if self.voters.contains(peer) {
            self.tell(peer);
        }
    }

    fn received(&mut self, now: Duration, sender: NodeId, vote: Notification) {
        let is_looking = vote.state == ServerState::Looking;
        let is_behind = is_looking && (!self.is_looking() || vote.round < self.vote.round);
        if is_behind || !self.voters.contains(sender) {
            return self.tell(sender);
        }
        if !self.is_looking() || !self.voters.contains(vote.candidate.id) {
            return;
        }
        let majority = self.voters.majority();
        if !is_looking {
            self.settled.insert(sender, vote);
            let agreeing =
                self.settled.values().filter(|other| other.candidate.id == vote.candidate.id);
            let leads = self
                .settled
                .get(&vote.candidate.id)
                .is_some_and(|own| own.state == ServerState::Leading);
            if leads && agreeing.count() >= majority {
                return self.settle(now, vote.candidate, vote.round);
            }
        } else if vote.round > self.vote.round {
            self.propose(vote.candidate.max(self.own), vote.round);
        } else if vote.candidate > self.vote.candidate {
            self.propose(vote.candidate, vote.round);
        }
        if vote.round == self.vote.round {
            self.heard.insert(sender, vote);
            if self.heard.values().filter(|other| other.candidate == self.vote.candidate).count()
                + 1
                >= majority
            {
                self.decide_at.get_or_insert(now + FINAL_WAIT);
            }
        }
    }

    fn tick(&mut self, now: Duration) {
        if self.decide_at.is_some_and(|at| now >= at) {
            self.settle(now, self.vote.candidate, self.vote.round);
        } else if self.is_looking() && now >= self.resend.0 {
            self.resend = (now + self.resend.1, (self.resend.1 * 2).min(PATIENCE));
            self.voters.clone().ids().iter().for_each(|voter| self.tell(*voter));
        } else if !self.is_looking() && now >= self.in_touch + PATIENCE {
            (self.is_established, self.resend) = (false, (now + FINAL_WAIT, FINAL_WAIT));
            self.propose(self.own, self.vote.round + 1);
        }
    }
}

impl World {
    pub fn server(&self, id: NodeId) -> Option<&Server> {
        match &self.host(id).process.as_ref()?.program {
            Program::ZooKeeper(server) => Some(server),
            Program::Electd(..) => None,
        }
    }

    /// The quorum port, which electd never sees: the epoch under which `id` is in touch with its
    /// leader, or with a majority of followers.
    fn quorum_epoch(&self, id: NodeId) -> Option<i64> {
        let reach = |other: NodeId| {
            self.server(other)
                .filter(|_| self.host(other).is_running() && self.connected(id, other))
        };
        let server = self.server(id).filter(|server| !server.is_looking())?;
        if server.vote.state == ServerState::Following {
            return reach(server.vote.candidate.id)
                .filter(|leader| leader.is_established)
                .map(|leader| leader.own.epoch);
        }
        let followers = self
            .ids()
            .filter_map(reach)
            .filter(|other| !other.is_looking() && other.vote.candidate.id == id);
        let epochs: Vec<_> = followers.map(|follower| follower.own.epoch).collect();
        let epoch = if server.is_established { server.own.epoch } else { epochs.iter().max()? + 1 };
        (epochs.len() >= self.majority()).then_some(epoch)
    }

    /// One step of a server.
    pub fn serve(&mut self, id: NodeId, input: Input) {
        let (now, epoch, host) =
            (self.now, self.quorum_epoch(id), &mut self.hosts[id as usize - 1]);
        let process = host.process.as_mut().unwrap();
        let Program::ZooKeeper(server) = &mut process.program else { unreachable!() };
        if let Some(epoch) = epoch {
            (server.own.epoch, server.vote.candidate.epoch, host.epoch_floor) =
                (epoch, epoch, epoch);
            (server.in_touch, server.is_established) =
                (now, server.vote.state == ServerState::Leading);
        }
        match input {
            Input::Tick => {
                process.wake = now + TICK;
                server.tick(now);
            }
            Input::Opened(connection, ..) => server.opened(connection),
            Input::Closed(connection, _) => {
                server.connections.retain(|_, open| *open != connection)
            }
            Input::Received(connection, Message::Vote(vote)) => {
                server.received(now, connection.peer, vote)
            }
            _ => {}
        }
        if server.vote.state == ServerState::Leading {
            self.checker.said_leading[id as usize] = Some(now);
        }
        let outputs = std::mem::take(&mut server.outputs);
        self.carry_out_all(id, outputs);
    }

    /// An electd node names a server only on that server's own word, given within a second.
    pub fn check_named_server(&self, id: NodeId, server: NodeId) {
        let said = self.checker.said_leading[server as usize];
        assert!(
            said.is_some_and(|at| self.now <= at + ms(1_000)),
            "{id} names {server}, which last led at {said:?}"
        );
    }
}
