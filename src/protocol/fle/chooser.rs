//! Who should lead, while nobody does (rules 1 to 5). A voter runs the rounds, and a guest waits
//! for the voters' word.

use core::time::Duration;

use super::{Ballot, Rounds, peers::Peers};
use crate::protocol::{
    Config, NodeId, Notification, Rank, Rare, ServerState, Time, io::Outputs, time::beat,
};

/// ZooKeeper's final wait. It shrinks with leases under a second, to stay two beats.
const FINAL_WAIT: Duration = Duration::from_millis(200);

/// What the votes say about this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It should claim.
    Chosen,
    /// It may go on with a claim that it has begun.
    Favoured,
    PassedOver,
}

/// Who could be chosen.
pub struct Field<'a> {
    pub config: &'a Config,
    pub peers: &'a Peers,
    /// This node's rank, if it is eligible.
    pub own: Option<Rank>,
}

impl Field<'_> {
    pub fn eligible_rank(&self, id: NodeId) -> Option<Rank> {
        if id == self.config.me.id { self.own } else { self.peers.get(id)?.eligible_rank() }
    }

    /// The best of this voter and its guests.
    fn best(&self) -> Rank {
        let guest = self.peers.eligible_guests().last().copied();
        guest.max(self.own).unwrap_or(Rank::abstention(self.config.me.id))
    }
}

#[derive(Debug)]
pub struct Chooser {
    lease: Duration,
    rounds: Rounds,
    /// How many candidates this voter had to choose from at the last step.
    contenders: usize,
    /// The guest that this voter's last vote named.
    nominee: Option<NodeId>,
    /// Since when a majority's votes have named this guest.
    named_since: Option<Time>,
}

impl Chooser {
    pub fn new(now: Time, config: &Config) -> Self {
        let rounds = Rounds::new(config.me.id, now);
        Self { lease: config.lease, rounds, contenders: 0, nominee: None, named_since: None }
    }

    pub fn vote(&self) -> Notification {
        self.rounds.notification()
    }

    fn final_wait(&self) -> Duration {
        FINAL_WAIT.min(beat(self.lease) * 2)
    }

    /// When a decision that has produced no leader is thrown away.
    fn gives_up_at(&self) -> Option<Time> {
        self.rounds.decided_at().map(|decided| decided + self.lease * 2)
    }

    /// There is a leader or a successor, so nothing to choose.
    pub fn settle(&mut self, leader: Rank) {
        self.rounds.settle(leader);
        self.named_since = None;
    }

    pub fn link_dropped(&mut self, now: Time, peer: NodeId, field: &Field) {
        if !self.rounds.is_settled() && self.rounds.proposal().id == peer {
            self.rounds.open_round(now, field.best());
        }
    }

    /// A voter's step. `is_first` says that it has never seen a leader.
    pub fn look(
        &mut self,
        now: Time,
        field: &Field,
        is_starting: bool,
        is_first: bool,
        outputs: &mut Outputs,
    ) -> Outcome {
        let Field { config, peers, own } = field;
        // Holding back while starting lets the best node win a common start. But where the others
        // can elect already, a starting voter that is the best must not keep them waiting.
        let granting = peers.voters().filter(|peer| peer.standing.is_some_and(|s| s.granting));
        let may_decide = !is_starting || config.voters.suffice(granting.map(|peer| peer.id()));

        let answering = peers.voters().filter(|peer| peer.is_live && !peer.given_up);
        let ballots: Vec<Ballot> = answering.map(|peer| (peer.id(), peer.vote)).collect();
        let is_orphaned = self.rounds.is_orphaned(&ballots);
        let is_unanswered = self.gives_up_at().is_some_and(|at| now >= at);
        if is_orphaned || is_unanswered {
            outputs.note(if is_orphaned { Rare::VoteOrphaned } else { Rare::DecisionUnanswered });
        }
        let has_changed = self.choice_changed(now, field, is_first && !may_decide);
        if self.rounds.is_settled() || has_changed || is_orphaned || is_unanswered {
            self.rounds.open_round(now, field.best());
        }
        self.rounds.hear(now, &ballots, field.best());
        if may_decide {
            self.rounds.tally(now, &ballots, &config.voters, self.final_wait());
        }
        if self.rounds.proposal().id != config.me.id || own.is_none() {
            Outcome::PassedOver
        } else if may_decide && self.rounds.decided_at().is_some() {
            Outcome::Chosen
        } else {
            Outcome::Favoured
        }
    }

    /// Progress alone opens a round only once a lease, or a busy application would starve the
    /// election. While the very first election `is_held_back` anyway, it always does.
    fn choice_changed(&mut self, now: Time, field: &Field, is_held_back: bool) -> bool {
        let contenders = field.peers.eligible_guests().len() + usize::from(field.own.is_some());
        let field_changed = core::mem::replace(&mut self.contenders, contenders) != contenders;
        let (best, choice) = (field.best(), self.rounds.choice());
        let stands = field.eligible_rank(choice.id).is_some_and(|rank| rank.epoch == choice.epoch);
        best != choice
            && (!stands
                || best.epoch != choice.epoch
                || field_changed && best.id != choice.id
                || now >= self.rounds.opened() + self.lease
                || is_held_back)
    }

    /// A guest's step. It claims when a voter has decided for it. Voters that cannot hear each
    /// other never decide, so a majority that keeps naming it will do as well.
    pub fn await_nomination(&mut self, now: Time, field: &Field) -> Outcome {
        let names_me = |vote: &Notification| {
            field
                .own
                .is_some_and(|own| (own.id, own.epoch) == (vote.candidate.id, vote.candidate.epoch))
        };
        let mut votes =
            field.peers.voters().filter_map(|peer| Some((peer.id(), peer.vote.filter(names_me)?)));
        let is_named = field.config.voters.suffice(votes.clone().map(|(id, _)| id));
        self.named_since = is_named.then(|| self.named_since.unwrap_or(now));
        let has_waited = self.named_since.is_some_and(|since| now >= since + self.final_wait());
        if has_waited || votes.any(|(_, vote)| !vote.is_looking()) {
            Outcome::Chosen
        } else if is_named {
            Outcome::Favoured
        } else {
            Outcome::PassedOver
        }
    }

    /// Every linked voter always has this voter's latest vote, which stands in for re-sends and
    /// for replies to laggards. A guest is sent only the votes that name it, and their withdrawal.
    pub fn send_votes(&mut self, config: &Config, peers: &mut Peers, outputs: &mut Outputs) {
        let vote = self.vote();
        peers.tell_voters(vote, outputs);
        let is_guest = |id: &NodeId| *id != config.me.id && !peers.is_voter(*id);
        let nominee = Some(vote.candidate.id).filter(|id| vote.is_looking() && is_guest(id));
        let mut tell = |id: NodeId, vote| peers.change(id, |peer| peer.tell(vote, outputs));
        if let Some(last) =
            core::mem::replace(&mut self.nominee, nominee).filter(|id| Some(*id) != nominee)
        {
            tell(
                last,
                Notification::new(ServerState::Looking, Rank::abstention(config.me.id), vote.round),
            );
        }
        if let Some(nominee) = nominee {
            let decided = self.rounds.decided_at().map(|_| ServerState::Following);
            tell(nominee, Notification { state: decided.unwrap_or(vote.state), ..vote });
        }
    }

    pub fn deadline(&self, now: Time) -> Time {
        let named = self.named_since.map(|since| since + self.final_wait());
        let timers = [Some(self.rounds.deadline()), self.gives_up_at(), named];
        timers.into_iter().flatten().filter(|at| *at > now).min().unwrap_or(Time::NEVER)
    }
}
