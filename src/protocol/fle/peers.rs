//! What each linked node last said about the ensemble's election.

use core::time::Duration;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::protocol::{
    Connection, Epoch, Message, NodeId, Notification, Profile, Rank, Standing, Status, Tenure,
    Time,
    io::{Contact, Outputs},
};

/// A leader that this node names until the given time.
#[derive(Clone, Debug)]
pub struct Known {
    pub tenure: Tenure,
    pub profile: Arc<Profile>,
    pub until: Time,
}

#[derive(Debug)]
pub struct Peer {
    pub contact: Contact,
    pub is_live: bool,
    pub standing: Option<Standing>,
    pub accepted: Epoch,
    /// The leader that it follows.
    pub leader: Option<Known>,
    pub vote: Option<Notification>,
    /// The last vote sent on this connection.
    pub told: Option<Notification>,
    /// It was the leader, fell silent, and has not pinged since.
    pub given_up: bool,
}

impl Peer {
    pub fn id(&self) -> NodeId {
        self.contact.profile.id
    }

    pub fn eligible_rank(&self) -> Option<Rank> {
        let standing = self.standing.filter(|_| self.is_live && !self.given_up)?;
        standing.eligible_rank(self.id())
    }

    pub fn tenure(&self, epoch: Epoch) -> Tenure {
        Tenure { id: self.id(), incarnation: self.contact.incarnation, epoch }
    }

    pub fn tell(&mut self, vote: Notification, outputs: &mut Outputs) {
        if self.told.replace(vote) != Some(vote) {
            outputs.send(self.contact.connection, Message::Vote(vote));
        }
    }

    pub fn pinged(&mut self, status: &Status, is_live: bool, sent: Option<Time>) {
        (self.is_live, self.given_up) = (is_live, false);
        (self.standing, self.accepted) = (Some(status.standing), status.accepted);
        self.leader = status.leader.as_ref().zip(sent).map(|(sighting, sent)| Known {
            tenure: sighting.tenure,
            profile: sighting.profile.clone(),
            until: sent + self.contact.lease.saturating_sub(sighting.silence),
        });
    }
}

#[derive(Debug, Default)]
pub struct Peers {
    voters: BTreeMap<NodeId, Peer>,
    guests: BTreeMap<NodeId, Peer>,
    /// Kept in order, so that a step costs no pass over all guests.
    eligible_guests: BTreeSet<Rank>,
    /// Rises whenever a peer's liveness or standing changes.
    version: u64,
}

impl Peers {
    pub fn voters(&self) -> impl Iterator<Item = &Peer> + Clone {
        self.voters.values()
    }

    pub fn is_voter(&self, id: NodeId) -> bool {
        self.voters.contains_key(&id)
    }

    pub fn all(&self) -> impl Iterator<Item = &Peer> {
        self.voters().chain(self.guests.values())
    }

    pub fn get(&self, id: NodeId) -> Option<&Peer> {
        self.voters.get(&id).or_else(|| self.guests.get(&id))
    }

    pub fn on(&self, connection: Connection) -> Option<&Peer> {
        self.get(connection.peer).filter(|peer| peer.contact.connection == connection)
    }

    pub fn eligible_guests(&self) -> &BTreeSet<Rank> {
        &self.eligible_guests
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn shortest_lease(&self, own: Duration) -> Duration {
        self.voters().map(|peer| peer.contact.lease).fold(own, Duration::min)
    }

    pub fn link(&mut self, contact: Contact) {
        let (id, is_voter) = (contact.profile.id, contact.is_voter);
        let is_same =
            |old: &Contact| (old.incarnation, old.is_voter) == (contact.incarnation, is_voter);
        if self.get(id).is_some_and(|peer| is_same(&peer.contact)) {
            // Votes start afresh: the last ones on the old connection may have been lost.
            return self
                .change(id, |peer| (peer.contact, peer.vote, peer.told) = (contact, None, None));
        }
        self.unlink(id);
        let peer = Peer {
            contact,
            is_live: false,
            standing: None,
            accepted: 0,
            leader: None,
            vote: None,
            told: None,
            given_up: false,
        };
        if is_voter { &mut self.voters } else { &mut self.guests }.insert(id, peer);
    }

    /// Every linked voter always has this voter's latest vote.
    pub fn tell_voters(&mut self, vote: Notification, outputs: &mut Outputs) {
        self.voters.values_mut().for_each(|peer| peer.tell(vote, outputs));
    }

    pub fn unlink(&mut self, id: NodeId) {
        self.change(id, |peer| peer.is_live = false);
        self.voters.remove(&id);
        self.guests.remove(&id);
    }

    pub fn change(&mut self, id: NodeId, change: impl FnOnce(&mut Peer)) {
        let is_guest = !self.voters.contains_key(&id);
        let peers = if is_guest { &mut self.guests } else { &mut self.voters };
        let Some(peer) = peers.get_mut(&id) else { return };
        let (rank, shown) = (peer.eligible_rank(), (peer.is_live, peer.standing));
        change(peer);
        self.version += u64::from(shown != (peer.is_live, peer.standing));
        if is_guest && rank != peer.eligible_rank() {
            rank.map(|rank| self.eligible_guests.remove(&rank));
            self.eligible_guests.extend(peer.eligible_rank());
        }
    }
}
