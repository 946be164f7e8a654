//! Letting go: step-down requests, the application's drain, releases and successors.

use std::sync::Arc;

use super::Election;
use crate::protocol::{
    Connection, Decline, Declined, Epoch, Message, NodeId, Output, Profile, Release, StepDown,
    Successor, Time, campaign::Offer,
};

/// This leadership is to end, as soon as the application has stopped.
#[derive(Clone, Copy, Debug)]
pub(super) struct Handover {
    successor: Option<NodeId>,
    /// No grant reaches past this.
    drain_until: Time,
}

impl Election {
    fn begin_handover(&mut self, successor: Option<NodeId>) {
        let drain_until = self.time() + self.config.drain_timeout;
        let handover = self.handover.get_or_insert(Handover { successor, drain_until });
        handover.successor = handover.successor.or(successor);
    }

    pub(super) fn hand_over(&mut self) {
        let Some(claimant) = &self.claimant else { return };
        if claimant.leads_until().is_none() {
            if self.candidacy().is_none() {
                self.release(None);
            }
            return;
        }
        if self.obstacle_to_holding().is_some() || self.campaign.has_spent(claimant.tenure.epoch) {
            self.begin_handover(None);
        }
        if let Some(handover) = self.handover.filter(|_| !self.campaign.is_granted()) {
            self.yielding = true;
            // Voters must know a guest's lowered rank before they look for the next leader.
            self.ping();
            self.release(handover.successor);
        }
    }

    /// A peer has seen `epoch` lead. If state files were lost while epochs were ahead of the clocks,
    /// only that peer remembers it, and the present leader's may be lower. A new election lifts it.
    pub(super) fn note_peer_epoch(&mut self, epoch: Epoch) {
        let is_news = self.grantor.as_mut().is_some_and(|grantor| grantor.raise(epoch));
        if let Some((leader, _)) = self.first_hand().filter(|(known, _)| known.tenure.epoch < epoch)
        {
            if is_news {
                // The next claim must know of it, and the claimant may have no link to that peer.
                self.links.announce_again();
                self.ping();
            }
            self.step_down(
                None,
                StepDown { epoch: leader.tenure.epoch, successor: Successor::Any },
            );
        }
    }

    pub(super) fn answer_campaign(&mut self) {
        let offer = self.claimant.as_ref().and_then(|claimant| {
            Some(Offer {
                epoch: claimant.tenure.epoch,
                until: claimant.leads_until()?,
                drain_until: self.handover.map(|handover| handover.drain_until),
                shortest_lease: claimant
                    .shortest_lease(self.links.shortest_lease(self.config.lease)),
            })
        });
        self.campaign.answer(self.time(), offer, &mut self.outputs);
    }

    /// Ends this node's tenure for good. The caller makes sure that no application still works.
    pub(super) fn release(&mut self, successor: Option<NodeId>) {
        let Some(claimant) = self.claimant.take() else { return };
        self.handover = None;
        self.appointed = None;
        let release = Release { tenure: claimant.tenure, successor };
        for link in self.links.voters() {
            self.outputs.send(link.connection, Message::Release(release));
        }
        if let Some(grantor) = &mut self.grantor {
            grantor.release(release.tenure);
        }
        if let Some(successor) = successor {
            self.appoint(release, successor);
        }
    }

    pub(super) fn released(&mut self, release: Release) {
        let Release { tenure, successor } = release;
        if tenure.id == self.config.me.id {
            return;
        }
        if let Some(grantor) = &mut self.grantor {
            grantor.release(tenure);
        }
        if tenure.epoch == self.established && self.ended != Some(tenure) {
            let named = self.leader().is_none_or(|leader| leader.profile.id == tenure.id);
            if named {
                self.following = None;
                self.ended = Some(tenure);
                if let Some(successor) = successor {
                    self.appoint(release, successor);
                }
            }
        } else if successor.is_none() && self.ended != Some(tenure) {
            // The successor itself has given up.
            self.appointed.take_if(|(id, _)| *id == tenure.id);
        }
    }

    fn appoint(&mut self, release: Release, successor: NodeId) {
        if self.candidacy_of(successor).is_none() {
            return;
        }
        self.appointed = Some((successor, self.time() + self.config.lease));
        if successor == self.config.me.id {
            if self.claimant.is_none() {
                self.start_claim();
            }
        } else if let Some(link) = self.links.get(successor) {
            // The old leader may have no link to it. To a voter, it has just sent this itself.
            let sent = release.tenure.id == self.config.me.id && self.config.is_voter(successor);
            if !sent && release.tenure.id != successor {
                self.outputs.send(link.connection, Message::Release(release));
            }
        }
    }

    /// A request goes to the leader directly or by way of one voter, and a voter looks up its
    /// successor, since only voters know every member.
    pub(super) fn step_down(&mut self, from: Option<Connection>, mut request: StepDown) {
        let Some(leader) = self.leader().filter(|leader| leader.epoch == request.epoch) else {
            return;
        };
        if let (Successor::Named(name), true) = (&request.successor, self.grantor.is_some()) {
            match (self.find_successor(name), from) {
                (Ok(id), _) => request.successor = Successor::Checked(id),
                (Err(declined), Some(from)) => {
                    return self.outputs.send(from, Message::Declined(declined));
                }
                (Err(declined), None) => return self.outputs.push(Output::Declined(declined)),
            }
        }
        let route = match request.successor {
            Successor::Any if leader.is_self => return self.begin_handover(None),
            Successor::Checked(id) if leader.is_self => return self.begin_handover(Some(id)),
            Successor::Named(_) => None,
            _ => self.links.get(leader.profile.id),
        };
        let follower = || {
            let mut voters = self.links.voters().filter(|_| from.is_none());
            voters
                .find(|link| link.leader.as_ref().is_some_and(|l| l.tenure.epoch == request.epoch))
        };
        if let Some(link) = route.or_else(follower) {
            self.outputs.send(link.connection, Message::StepDown(request));
        }
    }

    fn find_successor(&self, typed: &str) -> Result<NodeId, Declined> {
        let members = self.members();
        let matching = |test: &dyn Fn(&Arc<Profile>) -> bool| -> Vec<_> {
            members.iter().filter(|member| test(&member.profile)).collect()
        };
        let mut found = matching(&|profile| profile.name == typed);
        if found.is_empty() {
            found = matching(&|profile| typed.parse() == Ok(profile.id));
        }
        let (cause, detail) = match found[..] {
            [member] if member.eligible => return Ok(member.profile.id),
            [member] => (Decline::Ineligible, format!("cannot lead now: {}", member.reason)),
            [] => (Decline::Unknown, "is not a member; `electd status` lists them".to_owned()),
            _ => (Decline::Ambiguous, "is the name of several members; give an id".to_owned()),
        };
        Err(Declined { successor: typed.to_owned(), cause, detail })
    }
}
