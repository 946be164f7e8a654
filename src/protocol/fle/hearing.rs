//! What the election makes of what its peers say.

use super::{
    Election, Evidence, Known, OUTDATED, Peer, Step,
    chooser::Field,
    role::{Basis, Role},
};
use crate::protocol::{
    Claim, Connection, EndCause, Ending, Epoch, Grant, Message, NodeId, Notification, Rare,
    Refusal, Release, StepDown, Successor, Tenure, io::Report,
};

impl Election {
    pub fn hear(&mut self, connection: Connection, report: &Report, step: &mut Step) {
        let (sender, now) = (connection.peer, step.now.monotonic);
        let from_voter = self.peers.on(connection).is_some_and(|peer| peer.contact.is_voter);
        match report {
            Report::Linked(contact) if contact.service.is_none() => {
                self.peers.link(contact.clone());
                self.role.claimant_mut().into_iter().for_each(|claimant| claimant.hurry());
            }
            _ if self.peers.on(connection).is_none() => {}
            Report::Silent | Report::Unlinked => {
                self.peers.change(sender, |peer| peer.is_live = false);
                if matches!(report, Report::Unlinked) {
                    self.peers.unlink(sender);
                }
                let field =
                    Field { config: step.config, peers: &self.peers, own: self.own_rank(step) };
                self.chooser.link_dropped(now, sender, &field);
            }
            Report::Pinged { status, is_live, sent, .. } => {
                self.peers.change(sender, |peer| peer.pinged(status, *is_live, *sent));
                if let Some(leader) = status.leader.as_ref().filter(|_| from_voter) {
                    self.note_established(leader.tenure, step);
                }
                // Another voter's guess is no news while this one hears the leader.
                let heard = self.first_hand(now, step.config).map(|(known, _)| known.tenure.epoch);
                let ended =
                    status.ended.as_deref().filter(|ending| ending.epoch <= self.established);
                if let Some(ending) =
                    ended.filter(|one| one.is_first_hand || Some(one.epoch) != heard)
                {
                    self.note_ending(ending.clone(), false, step);
                }
                self.note_peer_epoch(status.standing.epoch, step);
            }
            Report::Received(message) => match *message {
                Message::Vote(vote) if from_voter && vote.round > 0 => {
                    self.voted(sender, vote, step)
                }
                Message::Claim(claim) => self.claimed(sender, claim, step),
                Message::Grant(grant) if from_voter => self.granted(sender, grant, step),
                Message::Refusal(refusal) if from_voter => self.refused(refusal, step),
                Message::Release(release) if from_voter || release.tenure.id == sender => {
                    self.released(release, step);
                }
                _ => {}
            },
            _ => {}
        }
    }

    fn voted(&mut self, sender: NodeId, vote: Notification, step: &mut Step) {
        self.peers.change(sender, |peer| peer.vote = Some(vote));
        // A leader looks again only when its leadership is over. The promise to it stays.
        if vote.is_looking()
            && matches!(&self.role, Role::Following { leader, .. } if leader.tenure.id == sender)
        {
            self.stop_following(
                Evidence::Vote { until: step.now.monotonic + step.config.lease },
                step,
            );
        }
    }

    fn stop_following(&mut self, evidence: Evidence, step: &mut Step) {
        if let Role::Following { leader, .. } = &self.role {
            self.ended = Some((leader.tenure, evidence));
            self.role.become_looking(None, &self.peers, step);
        }
    }

    fn claimed(&mut self, sender: NodeId, claim: Claim, step: &mut Step) {
        let (Some(peer), Some(grantor)) = (self.peers.get(sender), &mut *step.grantor) else {
            return;
        };
        let (now, tenure, lease) =
            (step.now.monotonic, peer.tenure(claim.epoch), peer.contact.lease);
        self.ended.take_if(|(ended, how)| {
            claim.established && *ended == tenure && *how != Evidence::Final
        });
        // A release that another voter passed on can overtake the last claims.
        if self.has_ended(tenure) {
            return step.outputs.note(Rare::ClaimAfterRelease);
        }
        grantor.claim(now, tenure, claim, lease);
        if claim.established && claim.epoch >= self.established {
            let leader =
                Known { tenure, profile: peer.contact.profile.clone(), until: now + lease };
            self.note_established(tenure, step);
            if self.role.gives_way() {
                self.role.become_following(leader, &self.peers, step);
            }
        }
    }

    pub(super) fn granted(&mut self, voter: NodeId, grant: Grant, step: &mut Step) {
        if let Some(claimant) = self.role.claimant_mut() {
            claimant.granted(step.now.monotonic, voter, grant, step.config.voters.label(voter));
        }
        if let Some(tenure) = self.role.become_leading() {
            self.note_established(tenure, step);
        }
    }

    /// A leader has its majority already, and needs no answer from the rest.
    pub(super) fn refused(&mut self, refusal: Refusal, step: &mut Step) {
        match &self.role {
            Role::Claiming { claimant, .. } if claimant.tenure != refusal.tenure => {}
            Role::Claiming { basis: Basis::Whim, .. } => {
                self.role.become_looking(None, &self.peers, step)
            }
            // An appointment keeps its deadline, or two rivals could outbid each other for ever.
            Role::Claiming { basis, .. } => self.claim(refusal.accepted, *basis, step),
            _ => {}
        }
    }

    pub(super) fn released(&mut self, release: Release, step: &mut Step) {
        let Release { tenure, successor } = release;
        if tenure.id == step.config.me.id {
            return;
        }
        if let Some(grantor) = step.grantor {
            grantor.release(tenure);
        }
        if self.ended == Some((tenure, Evidence::Final)) {
            return;
        }
        // Only a leader names a successor, and its release can overtake a wave that tells of it.
        if successor == Some(step.config.me.id) && !step.config.votes() {
            self.note_established(tenure, step);
        }
        if tenure.epoch == self.established {
            if self
                .leader(step.now.monotonic, step.config)
                .is_none_or(|known| known.tenure.id == tenure.id)
            {
                self.stop_following(Evidence::Final, step);
                self.ended = Some((tenure, Evidence::Final));
                let detail = Some("it let go, and its release of electd does not say why".into());
                let (epoch, cause) = (tenure.epoch, EndCause::Resigned);
                self.note_ending(Ending { epoch, cause, detail, is_first_hand: false }, true, step);
                self.appoint(release, step);
            }
        } else if successor.is_none()
            && self.role.appointment().is_some_and(|(id, _)| id == tenure.id)
        {
            step.outputs.note(Rare::SuccessorFailed);
            self.role.rest_on(Basis::Votes);
        }
    }

    pub(super) fn note_established(&mut self, tenure: Tenure, step: &mut Step) {
        if tenure.epoch <= self.established {
            return;
        }
        (self.established, self.yielding) = (tenure.epoch, false);
        if let Some(grantor) = step.grantor {
            grantor.note_established(tenure);
        }
        self.stop_following(Evidence::Final, step);
        if self.role.gives_way() {
            // The rival needs any promises that this node's claim has gathered.
            if self.has_tenure() {
                step.outputs.note(Rare::ClaimOvertaken);
            }
            self.role.become_looking(None, &self.peers, step);
        }
    }

    /// A peer has seen `epoch` lead. If state files were lost while epochs were ahead of the clocks,
    /// only that peer remembers it, and the present leader's may be lower. A new election lifts it.
    fn note_peer_epoch(&mut self, epoch: Epoch, step: &mut Step) {
        let is_news = step.grantor.as_mut().is_some_and(|grantor| grantor.raise(epoch));
        let led =
            self.first_hand(step.now.monotonic, step.config).map(|(known, _)| known.tenure.epoch);
        if let Some(led) = led.filter(|led| *led < epoch) {
            step.outputs.note(Rare::LeaderOutdated);
            let ending = Ending::forced(led, OUTDATED);
            self.leader_is_outdated = self.role.begin_handover(None, ending, step).is_none();
            // The next claimant must know of it first, and may have no link to that peer.
            self.announced.take_if(|_| is_news);
        }
    }

    /// A request goes to the leader directly, or from the node that was asked by way of one voter.
    /// A successor's name must have been looked up before the leader can act on it.
    pub fn step_down(&mut self, request: StepDown, was_asked_here: bool, step: &mut Step) {
        let leader = self.leader(step.now.monotonic, step.config);
        let Some(leader) = leader.filter(|leader| leader.tenure.epoch == request.epoch) else {
            return;
        };
        let is_self = matches!(self.role, Role::Leading { .. });
        let direct = match request.successor {
            Successor::Named(_) => None,
            _ if is_self => {
                let ending = Ending::forced(request.epoch, &request.by);
                self.role.begin_handover(request.successor.id(), ending, step);
                return;
            }
            _ => self.peers.get(leader.tenure.id),
        };
        let follows =
            |peer: &&Peer| peer.leader.as_ref().is_some_and(|l| l.tenure.epoch == request.epoch);
        if let Some(peer) =
            direct.or_else(|| self.peers.voters().find(follows).filter(|_| was_asked_here))
        {
            step.outputs.send(peer.contact.connection, Message::StepDown(request));
        }
    }
}
