//! Who should lead: runs FastLeaderElection among electd voters, and starts the winner's claim.

use core::time::Duration;

use super::Election;
use crate::protocol::{
    Message, NodeId, Notification, Rank, ServerState, Time, fle::Ballot, links::Link, time::beat,
};

/// ZooKeeper's final wait. It shrinks with leases under a second, to stay two beats.
const FINAL_WAIT: Duration = Duration::from_millis(200);

impl Election {
    fn final_wait(&self) -> Duration {
        FINAL_WAIT.min(beat(self.config.lease) * 2)
    }

    /// This node's rank, if it is eligible.
    pub(super) fn candidacy(&self) -> Option<Rank> {
        let standing = self.standing();
        let rank = Rank { epoch: standing.epoch, zxid: standing.zxid, id: self.config.me.id };
        standing.obstacle.is_none().then_some(rank)
    }

    /// The rank of this node or a linked one, if it is eligible.
    pub(super) fn candidacy_of(&self, id: NodeId) -> Option<Rank> {
        if id == self.config.me.id { self.candidacy() } else { self.links.get(id)?.candidacy() }
    }

    /// The best of this voter and its guests, and how many of them are eligible.
    fn best_candidate(&self) -> (Rank, usize) {
        let eligible = self.links.guests().filter_map(Link::candidacy).chain(self.candidacy());
        let none = (Rank::abstention(self.config.me.id), 0);
        eligible.fold(none, |(best, count), rank| (best.max(rank), count + 1))
    }

    pub(super) fn voted(&mut self, sender: NodeId, vote: Notification) {
        if vote.round <= 0 {
            return;
        }
        if let Some(link) = self.links.get_mut(sender) {
            link.vote = Some(vote);
        }
        // A leader looks again only when its leadership is over. The promise to it stays.
        if let Some((leader, _)) =
            self.following.take_if(|(leader, _)| leader.tenure.id == sender && vote.is_looking())
        {
            self.ended = Some(leader.tenure);
        }
    }

    pub(super) fn link_dropped(&mut self, peer: NodeId) {
        if !self.fle.is_settled() && self.fle.proposal().id == peer {
            self.fle.open_round(self.time(), self.best_candidate().0);
        }
    }

    pub(super) fn choose(&mut self) {
        let now = self.time();
        if self.appointed.is_some_and(|(id, until)| now >= until || self.candidacy_of(id).is_none())
        {
            self.appointed = None;
        }
        if let Some((leader, _)) = self.first_hand() {
            let (id, epoch) = (leader.tenure.id, leader.tenure.epoch);
            let zxid = self.candidacy_of(id).map_or(0, |rank| rank.zxid);
            self.fle.settle(Rank { epoch, zxid, id });
        } else if let Some(successor) = self.appointed.and_then(|(id, _)| self.candidacy_of(id)) {
            self.fle.settle(successor);
        } else if self.grantor.is_some() {
            return self.look();
        } else {
            return self.await_nomination();
        }
        self.named_since = None;
    }

    fn look(&mut self) {
        let (now, me) = (self.time(), self.config.me.id);
        let (best, contenders) = self.best_candidate();
        let answering = self.links.voters().filter(|link| link.is_live() && !link.given_up);
        let ballots: Vec<Ballot> = answering.map(|link| (link.profile.id, link.vote)).collect();
        let field_changed = core::mem::replace(&mut self.contenders, contenders) != contenders;
        let unanswered = self.fle.decided_at().is_some_and(|at| now >= self.gives_up_on(at));
        if self.fle.is_settled()
            || self.choice_changed(best, field_changed)
            || self.fle.is_orphaned(&ballots)
            || unanswered
        {
            self.fle.open_round(now, best);
        }
        self.fle.hear(now, &ballots, best);
        let may_decide = self.may_decide();
        if may_decide {
            self.fle.tally(now, &ballots, self.config.majority(), self.final_wait());
        }

        let mine = self.fle.proposal().id == me && self.candidacy().is_some();
        match &self.claimant {
            Some(_) if !mine => self.release(None),
            None if mine && self.fle.decided_at().is_some() && may_decide => self.start_claim(),
            _ => {}
        }
    }

    /// Holding back while starting lets the best node win a common start. But where the others can
    /// elect already, a starting voter that is the best must not keep them waiting.
    fn may_decide(&self) -> bool {
        let granting = |link: &&Link| link.standing.is_some_and(|standing| standing.granting);
        !self.is_starting()
            || self.links.voters().filter(granting).count() >= self.config.majority()
    }

    /// When a decision that has produced no leader is thrown away.
    fn gives_up_on(&self, decided: Time) -> Time {
        decided + self.config.lease * 2
    }

    /// Progress alone opens a round only once a lease, or a busy application would starve the
    /// election. While the very first election cannot be decided anyway, it always does.
    fn choice_changed(&self, best: Rank, field_changed: bool) -> bool {
        let choice = self.fle.choice();
        if best == choice {
            return false;
        }
        let stands = self.candidacy_of(choice.id).is_some_and(|rank| rank.epoch == choice.epoch);
        let stale = self.time() >= self.fle.opened() + self.config.lease;
        let first = self.established == 0 && !self.may_decide();
        !stands
            || best.epoch != choice.epoch
            || field_changed && best.id != choice.id
            || stale
            || first
    }

    /// A guest claims when a voter has decided for it. Voters that cannot hear each other never
    /// decide, so a majority that keeps naming it will do as well.
    fn await_nomination(&mut self) {
        let now = self.time();
        let rank = self.candidacy();
        let votes = self.links.voters().filter_map(|link| link.vote).filter(|vote| {
            rank.is_some_and(|rank| {
                (rank.id, rank.epoch) == (vote.candidate.id, vote.candidate.epoch)
            })
        });
        let (count, decided) = votes
            .fold((0, false), |(count, decided), vote| (count + 1, decided || !vote.is_looking()));
        let named = count >= self.config.majority();
        self.named_since = named.then(|| self.named_since.unwrap_or(now));
        let waited = self.named_since.is_some_and(|since| now >= since + self.final_wait());
        match &self.claimant {
            Some(_) if !decided && !named => self.release(None),
            None if decided || waited => self.start_claim(),
            _ => {}
        }
    }

    /// Every linked voter always has this voter's latest vote, which stands in for re-sends and
    /// for replies to laggards. A guest is sent only the votes that name it, and their withdrawal.
    pub(super) fn send_votes(&mut self) {
        if self.grantor.is_none() {
            return;
        }
        let vote = self.fle.notification();
        let mut tell = |link: &mut Link, vote: Notification| {
            if link.told.replace(vote) != Some(vote) {
                self.outputs.send(link.connection, Message::Vote(vote));
            }
        };
        self.links.voters_mut().for_each(|link| tell(link, vote));

        let nominee =
            Some(vote.candidate.id).filter(|id| vote.is_looking() && !self.config.is_voter(*id));
        let last = core::mem::replace(&mut self.nominee, nominee).filter(|id| Some(*id) != nominee);
        if let Some(link) = last.and_then(|id| self.links.get_mut(id)) {
            let candidate = Rank::abstention(self.config.me.id);
            tell(link, Notification::new(ServerState::Looking, candidate, vote.round));
        }
        if let Some(link) = nominee.and_then(|id| self.links.get_mut(id)) {
            let decided = self.fle.decided_at().map(|_| ServerState::Following);
            tell(link, Notification { state: decided.unwrap_or(vote.state), ..vote });
        }
    }

    pub(super) fn choosing_deadline(&self) -> Time {
        let timers = [
            Some(self.fle.deadline()),
            self.fle.decided_at().map(|at| self.gives_up_on(at)),
            self.named_since.map(|since| since + self.final_wait()),
            self.appointed.map(|(_, until)| until),
        ];
        timers.into_iter().flatten().filter(|at| *at > self.time()).min().unwrap_or(Time::NEVER)
    }
}
