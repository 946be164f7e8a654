//! The ensemble's election: FastLeaderElection chooses, and the winner claims a lease.
//!
//! [`Election`] changes its `role` on what the `peers` say, and on what the `chooser` makes of
//! their votes. A wrong choice can cost a leader or an election, but never safety. The order in
//! which a leader lets go does matter; `lease` says why.

mod chooser;
mod hearing;
mod peers;
mod role;
mod rounds;

use core::time::Duration;
use std::sync::Arc;

pub(super) use peers::{Known, Peer, Peers};
pub(super) use rounds::{Ballot, Rounds};

use self::{
    chooser::{Chooser, Field, Outcome},
    role::{Basis, Role},
};
use super::{
    Config, EndCause, Ending, Epoch, Message, NodeId, Note, Notification, Now, Obstacle, Output,
    Rank, Rare, Release, Sighting, Standing, Status, StepDown, Successor, Tenure, Time,
    ending::Circumstances,
    io::{Audience, Outputs},
    lease::{Grantor, Tenures, Verdict},
    offer::{Progress, Wish},
};

/// The rank epoch of a leader that let go: below every other candidate, above an abstention.
const YIELDING: Epoch = -1;

/// Who forces an election under a leader whose epoch is too low.
const OUTDATED: &str = "by electd, since a peer has seen a later epoch";

/// What the node lends to the election for one step.
pub(super) struct Step<'a> {
    pub now: Now,
    pub config: &'a Config,
    /// `None` on a guest.
    pub grantor: &'a mut Option<Grantor>,
    pub outputs: &'a mut Outputs,
    /// Why this node should not lead, whatever its links.
    pub obstacle: Option<Obstacle>,
    pub progress: Progress,
    pub is_catching_up: bool,
    pub circumstances: Circumstances,
}

/// This node's own leadership.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lead {
    pub epoch: Epoch,
    pub until: Time,
    /// Set while a handover is waiting.
    pub drain_until: Option<Time>,
    pub shortest_lease: Duration,
}

/// How a node knows that a leadership is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Evidence {
    /// Its release, or a later leader. No late message changes that.
    Final,
    /// Its leader's vote, which names no tenure. That may be from before it won, on a slow
    /// connection that has replaced a newer one. So its next claim outweighs it, and after a
    /// lease the other voters' word does.
    Vote { until: Time },
}

#[derive(Debug)]
pub(super) struct Election {
    role: Role,
    peers: Peers,
    chooser: Chooser,
    tenures: Tenures,
    /// The last established epoch that this node saw.
    established: Epoch,
    /// The last leadership that it takes to be over.
    ended: Option<(Tenure, Evidence)>,
    /// Why the last one ended, until when that is news, and whether pings pass it on.
    ending: Option<(Arc<Ending>, Time, bool)>,
    /// This node let go, and nobody has led since.
    yielding: bool,
    /// A peer has seen a later epoch than the leader's, which must be told.
    leader_is_outdated: bool,
    /// The standing and the leader that the last pings told of.
    announced: Option<(Standing, Option<Tenure>)>,
    /// The leader has missed some beats. If it goes on, resting guests must hear before they give it up.
    leader_is_late: bool,
}

/// What it knows.
impl Election {
    pub fn new(now: Time, config: &Config, established: Epoch) -> Self {
        Self {
            role: Role::Looking,
            peers: Peers::default(),
            chooser: Chooser::new(now, config),
            tenures: Tenures::new(config.me.id, config.incarnation),
            established,
            ended: None,
            ending: None,
            yielding: false,
            leader_is_outdated: false,
            announced: None,
            leader_is_late: false,
        }
    }

    pub fn vote(&self) -> Notification {
        self.chooser.vote()
    }

    pub fn peers(&self) -> &Peers {
        &self.peers
    }

    /// Whether this node leads or tries to.
    pub fn has_tenure(&self) -> bool {
        self.role.claimant().is_some()
    }

    /// As of the last pings.
    pub fn announced_standing(&self) -> Option<Standing> {
        self.announced.map(|(standing, _)| standing)
    }

    pub fn lead(&self, config: &Config) -> Option<Lead> {
        let Role::Leading { claimant, handover } = &self.role else { return None };
        Some(Lead {
            epoch: claimant.tenure.epoch,
            until: claimant.expires(),
            drain_until: handover.as_ref().map(|handover| handover.drain_until),
            shortest_lease: claimant.shortest_lease(self.peers.shortest_lease(config.lease)),
        })
    }

    /// The leader that this node is or follows, and when it was last heard from.
    pub fn first_hand(&self, now: Time, config: &Config) -> Option<(Known, Time)> {
        match &self.role {
            Role::Leading { claimant, .. } => {
                let (tenure, until) = (claimant.tenure, claimant.expires());
                Some((Known { tenure, profile: config.me.clone(), until }, now))
            }
            Role::Following { leader, heard } => Some((leader.clone(), *heard)),
            _ => None,
        }
    }

    /// The leader to name: at first hand, or else one that a linked voter follows.
    pub fn leader(&self, now: Time, config: &Config) -> Option<Known> {
        if matches!(&self.role, Role::Leading { handover: Some(handover), .. } if handover.is_hidden)
        {
            return None;
        }
        self.first_hand(now, config).map(|(known, _)| known).or_else(|| {
            let heard = self.peers.voters().filter_map(|peer| peer.leader.as_ref());
            heard
                .filter(|known| known.until > now && known.tenure.epoch >= self.established)
                .filter(|known| known.tenure.id != config.me.id && !self.has_ended(known.tenure))
                .max_by_key(|known| known.until)
                .cloned()
        })
    }

    fn has_ended(&self, tenure: Tenure) -> bool {
        self.ended.is_some_and(|(ended, _)| ended == tenure)
    }

    /// The voters with a live link, this node included.
    pub fn live_voters(&self, config: &Config) -> impl Iterator<Item = NodeId> {
        self.peers.voters().filter(|peer| peer.is_live).map(Peer::id).chain(config.own_vote())
    }

    /// The highest epoch that this node has accepted or seen lead.
    pub fn accepted(&self, grantor: Option<&Grantor>) -> Epoch {
        grantor.map_or(self.established, Grantor::accepted)
    }

    fn standing(&self, step: &Step) -> Standing {
        let reaches_majority = step.config.voters.suffice(self.live_voters(step.config));
        Standing {
            epoch: if self.yielding { YIELDING } else { self.established },
            zxid: step.progress.zxid,
            read_in: step.progress.read_in,
            obstacle: step.obstacle.or((!reaches_majority).then_some(Obstacle::NoMajority)),
            granting: step.grantor.as_ref().is_some_and(Grantor::can_grant),
            is_catching_up: step.is_catching_up,
            disk: step.grantor.as_ref().map(Grantor::disk).unwrap_or_default(),
        }
    }

    fn own_rank(&self, step: &Step) -> Option<Rank> {
        self.standing(step).eligible_rank(step.config.me.id)
    }

    fn eligible_rank(&self, id: NodeId, step: &Step) -> Option<Rank> {
        Field { config: step.config, peers: &self.peers, own: self.own_rank(step) }
            .eligible_rank(id)
    }

    /// What to say in pings, and who must hear it at once. A guest has no use for a voter's
    /// standing, and there may be a thousand of them.
    pub fn announce(&mut self, is_resting: bool, step: &Step) -> (Status, Audience) {
        let (now, standing) = (step.now.monotonic, self.standing(step));
        let leader = self.first_hand(now, step.config).filter(|_| step.config.votes()).map(
            |(known, heard)| Sighting {
                tenure: known.tenure,
                profile: known.profile,
                silence: now.since(heard),
            },
        );
        let allowance = step.grantor.as_ref().map_or(0, |grantor| grantor.allowance(step.now));
        let tenure = leader.as_ref().map(|leader| leader.tenure);
        let is_late = leader.as_ref().is_some_and(|leader| leader.silence > step.config.lease / 3);
        let has_resumed = core::mem::replace(&mut self.leader_is_late, is_late) && !is_late;
        let audience = match self.announced.replace((standing, tenure)) {
            _ if has_resumed => Audience::All,
            Some(before) if before == (standing, tenure) => Audience::Nobody,
            Some((_, before)) if before == tenure => Audience::Voters,
            _ => Audience::All,
        };
        let accepted = self.accepted(step.grantor.as_ref());
        let stored_lease = step.grantor.as_ref().and_then(Grantor::stored_lease);
        let ended = self.ending.as_ref().filter(|(_, until, passes_on)| *passes_on && now < *until);
        let ended = ended.map(|(ending, ..)| ending.clone());
        let named_epoch =
            step.grantor.as_ref().and_then(Grantor::epochs).map(|epochs| epochs.named);
        let stage = step.config.voters.own().stage;
        (
            Status {
                standing,
                accepted,
                leader,
                allowance,
                stored_lease,
                stage,
                named_epoch,
                is_resting,
                ended,
            },
            audience,
        )
    }

    /// Why its own leadership would end now.
    fn own_ending(&self, otherwise: EndCause, step: &Step) -> Option<Ending> {
        let Lead { epoch, until, shortest_lease, .. } = self.lead(step.config)?;
        let left = (until.since(step.now.monotonic), shortest_lease);
        Some(step.circumstances.ending(epoch, left, step.obstacle, otherwise))
    }

    /// The leader's own word replaces a guess. Pings pass it on for a few leases, and the leader's do
    /// at once. They pass on a guess only if it is this node's `own`.
    fn note_ending(&mut self, ending: Ending, is_own: bool, step: &mut Step) {
        let order = |ending: &Ending| (ending.epoch, ending.is_first_hand);
        let now = step.now.monotonic;
        let is_news = self.ending.as_ref().is_none_or(|(known, until, _)| {
            let may_guess_again = !known.is_first_hand && (is_own || now >= *until);
            order(known) < order(&ending) || order(known) == order(&ending) && may_guess_again
        });
        if is_news {
            self.announced.take_if(|_| self.role.claimant().is_some());
            step.outputs
                .push(Output::Note(step.config.ensemble.clone(), Note::Heard(ending.clone())));
            let passes_on = is_own || ending.is_first_hand;
            self.ending = Some((Arc::new(ending), now + step.config.lease * 3, passes_on));
        }
    }

    pub fn deadline(&self, now: Time, config: &Config) -> Time {
        let claims = self.role.claimant().map(|claimant| {
            claimant.next_claim_at(self.peers.shortest_lease(config.lease)).min(claimant.expires())
        });
        let leader = self.leader(now, config).map(|leader| leader.until);
        let timers = [claims, leader, self.role.appointment().map(|(_, until)| until)];
        timers.into_iter().flatten().fold(self.chooser.deadline(now), Time::min)
    }
}

/// What it does of its own accord.
impl Election {
    pub fn expire(&mut self, step: &mut Step) {
        let now = step.now.monotonic;
        self.ended.take_if(|(_, how)| matches!(*how, Evidence::Vote { until } if now >= until));
        let (rare, ending) = match &self.role {
            Role::Claiming { claimant, .. } if now >= claimant.expires() => {
                (Rare::ClaimTimedOut, None)
            }
            Role::Leading { claimant, .. } if now >= claimant.expires() => {
                (Rare::LeaseLapsed, Some(step.circumstances.lapse(claimant.tenure.epoch)))
            }
            Role::Following { leader: Known { tenure, until, .. }, .. } if now >= *until => {
                self.peers
                    .change(tenure.id, |peer| peer.given_up = peer.tenure(tenure.epoch) == *tenure);
                let is_connected = self.peers.get(tenure.id).is_some_and(|peer| peer.given_up);
                (Rare::LeaderFellSilent, Some(Ending::silence(tenure.epoch, is_connected)))
            }
            _ => return,
        };
        step.outputs.note(rare);
        ending.into_iter().for_each(|ending| self.note_ending(ending, true, step));
        self.role.become_looking(None, &self.peers, step);
    }

    /// This voter has become a guest, which hears of a leader only from the voters.
    pub fn retire(&mut self, step: &mut Step) {
        if matches!(self.role, Role::Following { .. }) {
            self.role.become_looking(None, &self.peers, step);
        }
        self.chooser = Chooser::new(step.now.monotonic, step.config);
    }

    /// Readers have seen `epoch` run out, so it must never be shown again (rule 12).
    pub fn hide(&mut self, epoch: Epoch, step: &mut Step) -> bool {
        let leads = self.lead(step.config).is_some_and(|lead| lead.epoch == epoch);
        if leads
            && let Some(handover) =
                self.role.begin_handover(None, step.circumstances.lapse(epoch), step)
        {
            handover.is_hidden = true;
        }
        leads
    }

    /// Begins a handover if one is called for. Returns whether it can be finished now, and has then
    /// lowered this node's rank, which the voters must hear before [`Self::let_go`].
    pub fn prepare_to_let_go(&mut self, wish: Wish, step: &mut Step) -> bool {
        let is_spent = self.role.claimant().is_some_and(|own| own.tenure.epoch <= wish.let_go);
        if (step.obstacle.is_some() || is_spent)
            && let Some(ending) = self.own_ending(wish.cause, step)
        {
            self.role.begin_handover(None, ending, step);
        }
        let Role::Leading { handover: Some(handover), .. } = &self.role else { return false };
        if !wish.may_work {
            self.yielding = true;
            self.note_ending(handover.ending.clone(), true, step);
        }
        !wish.may_work
    }

    pub fn let_go(&mut self, step: &mut Step) {
        if let Role::Leading { claimant, handover: Some(handover) } = &self.role {
            let release = Release { tenure: claimant.tenure, successor: handover.successor };
            self.role.become_looking(release.successor, &self.peers, step);
            self.appoint(release, step);
        }
    }

    fn appoint(&mut self, release: Release, step: &mut Step) {
        let is_fit = |id: &NodeId| self.role.gives_way() && self.eligible_rank(*id, step).is_some();
        let Some(successor) = release.successor.filter(is_fit) else { return };
        let (me, until) = (step.config.me.id, step.now.monotonic + step.config.lease);
        if successor == me && self.has_tenure() {
            return self.role.rest_on(Basis::Appointment(until));
        } else if successor == me {
            return self.claim(0, Basis::Appointment(until), step);
        }
        self.role.become_awaiting(successor, until, &self.peers, step);
        // The old leader may have no link to it. To a voter, it has just sent this itself.
        let was_sent = release.tenure.id == me && self.peers.is_voter(successor);
        if let Some(peer) =
            self.peers.get(successor).filter(|_| !was_sent && release.tenure.id != successor)
        {
            step.outputs.send(peer.contact.connection, Message::Release(release));
        }
    }

    /// Claims an epoch above `refused`, and above every one that it has heard of.
    fn claim(&mut self, refused: Epoch, basis: Basis, step: &mut Step) {
        let own = self.accepted(step.grantor.as_ref()).max(refused);
        let tenure = self
            .tenures
            .next_above(self.peers.all().map(|peer| peer.accepted).fold(own, Epoch::max));
        self.role.become_claiming(tenure, basis, &self.peers, step);
    }

    pub fn claim_on_a_whim(&mut self, above: Epoch, step: &mut Step) {
        if !matches!(self.role, Role::Leading { .. }) {
            self.role.become_claiming(
                self.tenures.next_above(above),
                Basis::Whim,
                &self.peers,
                step,
            );
        }
    }

    /// Chooses, sends the claim that is due, and answers those that can be.
    pub fn advance(&mut self, step: &mut Step) {
        self.choose(step);
        loop {
            self.send_claim(step);
            let verdict = step
                .grantor
                .as_mut()
                .and_then(|g| g.next_verdict(step.now, step.config, step.outputs));
            let me = step.config.me.id;
            let (claimant, message) = match verdict {
                None => return,
                Some(Verdict::Grant(grant)) if grant.tenure.id == me => {
                    self.granted(me, grant, step);
                    // The vote that this step sends must not say LOOKING after it has come to lead.
                    self.choose(step);
                    continue;
                }
                Some(Verdict::Refusal(refusal)) if refusal.tenure.id == me => {
                    self.refused(refusal, step);
                    continue;
                }
                Some(Verdict::Grant(grant)) => (grant.tenure.id, Message::Grant(grant)),
                Some(Verdict::Refusal(refusal)) => (refusal.tenure.id, Message::Refusal(refusal)),
            };
            if let Some(peer) = self.peers.get(claimant) {
                step.outputs.send(peer.contact.connection, message);
            }
        }
    }

    fn choose(&mut self, step: &mut Step) {
        let now = step.now.monotonic;
        if let Some((leader, _)) = self.first_hand(now, step.config) {
            let Tenure { id, epoch, .. } = leader.tenure;
            let zxid = self.eligible_rank(id, step).map_or(0, |rank| rank.zxid);
            return self.chooser.settle(Rank { epoch, zxid, id });
        }
        if let Some((id, until)) = self.role.appointment() {
            if let Some(successor) = self.eligible_rank(id, step).filter(|_| now < until) {
                return self.chooser.settle(successor);
            }
            step.outputs.note(Rare::SuccessorFailed);
            self.role.rest_on(Basis::Votes);
        }
        let field = Field { config: step.config, peers: &self.peers, own: self.own_rank(step) };
        let outcome = match step.grantor.as_ref().map(Grantor::is_starting) {
            Some(is_starting) => {
                self.chooser.look(now, &field, is_starting, self.established == 0, step.outputs)
            }
            None => self.chooser.await_nomination(now, &field),
        };
        match (&self.role, outcome) {
            (Role::Looking, Outcome::Chosen) => self.claim(0, Basis::Votes, step),
            (Role::Claiming { basis: Basis::Votes, .. }, Outcome::PassedOver) => {
                step.outputs.note(Rare::ClaimOutvoted);
                self.role.become_looking(None, &self.peers, step);
            }
            _ => {}
        }
    }

    fn send_claim(&mut self, step: &mut Step) {
        let (now, lease) = (step.now.monotonic, step.config.lease);
        let Some(claimant) = self.role.claimant_mut() else { return };
        let Some(claim) = claimant.next_claim(now, self.peers.shortest_lease(lease)) else {
            return;
        };
        for voter in self.peers.voters() {
            step.outputs.send(voter.contact.connection, Message::Claim(claim));
        }
        if let Some(grantor) = step.grantor {
            grantor.claim(now, claimant.tenure, claim, lease);
        }
    }

    /// Sends what must follow this step's pings.
    pub fn send_votes(&mut self, step: &mut Step) {
        if core::mem::take(&mut self.leader_is_outdated)
            && let Role::Following { leader, .. } = &self.role
        {
            self.step_down(
                StepDown {
                    epoch: leader.tenure.epoch,
                    successor: Successor::Any,
                    by: OUTDATED.to_owned(),
                },
                true,
                step,
            );
        }
        if step.config.votes() {
            self.chooser.send_votes(step.config, &mut self.peers, step.outputs);
        }
    }
}
