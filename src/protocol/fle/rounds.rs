//! FastLeaderElection: rounds, the vote order, the quorum and the final wait.
//!
//! ZooKeeper reacts to each notification in turn. Here each peer's last vote is kept, and the
//! outcome is a function of those (rule 3), so the order of their arrival cannot matter.

use core::time::Duration;

use crate::protocol::{NodeId, Notification, Rank, ServerState, Time, Voters};

/// A linked voter, and its last vote if it has sent one.
pub type Ballot = (NodeId, Option<Notification>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Looking,
    /// A majority agrees, and a better vote has until then to arrive.
    FinalWait {
        until: Time,
    },
    /// The proposal has won. A better vote or a later round can still overturn that.
    Decided {
        at: Time,
    },
    /// A leader is known; votes no longer matter.
    Settled,
}

#[derive(Debug)]
pub struct Rounds {
    me: NodeId,
    round: i64,
    opened: Time,
    /// This voter's own vote as the round opened.
    choice: Rank,
    proposal: Rank,
    /// The voter from which the proposal was adopted.
    source: Option<NodeId>,
    phase: Phase,
}

impl Rounds {
    pub fn new(me: NodeId, now: Time) -> Self {
        let choice = Rank::abstention(me);
        let phase = Phase::Looking;
        Self { me, round: 1, opened: now, choice, proposal: choice, source: None, phase }
    }

    pub fn round(&self) -> i64 {
        self.round
    }

    pub fn opened(&self) -> Time {
        self.opened
    }

    pub fn choice(&self) -> Rank {
        self.choice
    }

    pub fn proposal(&self) -> Rank {
        self.proposal
    }

    pub fn is_settled(&self) -> bool {
        self.phase == Phase::Settled
    }

    pub fn decided_at(&self) -> Option<Time> {
        match self.phase {
            Phase::Decided { at } => Some(at),
            _ => None,
        }
    }

    pub fn deadline(&self) -> Time {
        match self.phase {
            Phase::FinalWait { until } => until,
            _ => Time::NEVER,
        }
    }

    /// Forgets every vote so far, which is the only way to take one back.
    pub fn open_round(&mut self, now: Time, choice: Rank) {
        self.enter(now, self.round.saturating_add(1), choice);
    }

    fn enter(&mut self, now: Time, round: i64, choice: Rank) {
        *self = Self { round, choice, proposal: choice, ..Self::new(self.me, now) };
    }

    /// Joins the latest round that anyone is in, and adopts that round's best vote.
    pub fn hear(&mut self, now: Time, ballots: &[Ballot], choice: Rank) {
        let looking = ballots
            .iter()
            .filter_map(|(sender, vote)| Some((*sender, vote.filter(Notification::is_looking)?)));
        let latest = looking.clone().map(|(_, vote)| vote.round).max();
        if let Some(round) = latest.filter(|round| *round > self.round) {
            self.enter(now, round, choice);
        }
        for (sender, vote) in looking {
            let better = !vote.candidate.is_abstention() && vote.candidate > self.proposal;
            if vote.round == self.round && better {
                self.proposal = vote.candidate;
                self.source = Some(sender);
                self.phase = Phase::Looking;
            }
        }
    }

    /// Whether the voter that the proposal came from has gone or stopped looking. Nobody would
    /// then pass on that the candidate has dropped out, and the vote for it would live on.
    pub fn is_orphaned(&self, ballots: &[Ballot]) -> bool {
        self.source.is_some_and(|source| {
            !ballots.iter().any(|(id, vote)| *id == source && vote.is_some_and(|v| v.is_looking()))
        })
    }

    /// Decides once a majority has agreed for `final_wait`, or at once if nobody is left to hear.
    pub fn tally(&mut self, now: Time, ballots: &[Ballot], voters: &Voters, final_wait: Duration) {
        let agrees =
            |vote: Notification| vote.round == self.round && vote.candidate == self.proposal;
        let agreeing =
            ballots.iter().filter(|(_, vote)| vote.is_some_and(agrees)).map(|(id, _)| *id);
        let is_majority = voters.suffice(agreeing.clone().chain([self.me]));
        self.phase = match self.phase {
            Phase::Settled | Phase::Decided { .. } => return,
            _ if self.proposal.is_abstention() || !is_majority => Phase::Looking,
            _ if agreeing.count() == ballots.len() => Phase::Decided { at: now },
            Phase::Looking => Phase::FinalWait { until: now + final_wait },
            Phase::FinalWait { until } if now >= until => Phase::Decided { at: now },
            waiting @ Phase::FinalWait { .. } => waiting,
        };
    }

    /// Takes `leader` as the outcome. As in ZooKeeper, its zxid stays as voted.
    pub fn settle(&mut self, leader: Rank) {
        let voted = self.proposal.id == leader.id && !self.proposal.is_abstention();
        let zxid = if voted { self.proposal.zxid } else { leader.zxid };
        self.proposal = Rank { zxid, ..leader };
        self.source = None;
        self.phase = Phase::Settled;
    }

    /// The vote to send. Like ZooKeeper, it does not announce a mere decision.
    pub fn notification(&self) -> Notification {
        let state = match self.phase {
            Phase::Settled if self.proposal.id == self.me => ServerState::Leading,
            Phase::Settled => ServerState::Following,
            _ => ServerState::Looking,
        };
        Notification::new(state, self.proposal, self.round)
    }

    /// Whether the sender of `vote` is behind, and should be sent ours.
    pub fn owes_reply(&self, vote: &Notification) -> bool {
        vote.is_looking() && (self.is_settled() || vote.round < self.round)
    }
}
