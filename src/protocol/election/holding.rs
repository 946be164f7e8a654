//! Holding the lease: carries claims and grants between the claimant, the grantor and the links.

use super::Election;
use crate::protocol::{
    Claim, Disk, Epoch, Event, Grant, Message, NodeId, Output, Refusal, Tenure, Time,
    claimant::Claimant,
    grantor::{Grantor, Verdict},
    links::Known,
};

impl Election {
    /// This node's own leadership, while it holds the lease.
    pub(super) fn leading(&self) -> Option<(Tenure, Time)> {
        let claimant = self.claimant.as_ref()?;
        Some((claimant.tenure, claimant.leads_until()?))
    }

    /// The leader that this node is or follows, and when it was last heard from.
    pub(super) fn first_hand(&self) -> Option<(Known, Time)> {
        match self.leading() {
            Some((tenure, until)) => {
                Some((Known { tenure, profile: self.config.me.clone(), until }, self.time()))
            }
            None => self.following.clone(),
        }
    }

    /// The leader that a linked voter follows.
    pub(super) fn hearsay(&self) -> Option<&Known> {
        let heard = self.links.voters().filter_map(|link| link.leader.as_ref());
        heard
            .filter(|known| known.until > self.time() && known.tenure.epoch >= self.established)
            .filter(|known| {
                known.tenure.id != self.config.me.id && Some(known.tenure) != self.ended
            })
            .max_by_key(|known| known.until)
    }

    pub(super) fn expire_leadership(&mut self) {
        let now = self.time();
        self.campaign.expire(now);
        if let Some(grantor) = &mut self.grantor {
            let before = grantor.disk();
            grantor.expire(self.now);
            if (before, grantor.disk()) == (Disk::Well, Disk::Slow) {
                self.outputs.push(Output::Event(Event::SlowDisk));
            }
        }
        if self.claimant.as_ref().is_some_and(|claimant| now >= claimant.expires()) {
            self.release(None);
        }
        if let Some((leader, _)) = self.following.take_if(|(leader, _)| now >= leader.until)
            && let Some(link) = self.links.get_mut(leader.tenure.id)
        {
            link.given_up = link.incarnation == leader.tenure.incarnation;
        }
    }

    pub(super) fn start_claim(&mut self) {
        let known = self.links.all().map(|link| link.accepted).fold(self.accepted(), Epoch::max);
        self.tried = self.tried.max(known).saturating_add(1);
        let (id, incarnation) = (self.config.me.id, self.config.incarnation);
        let tenure = Tenure { id, incarnation, epoch: self.tried };
        self.claimant = Some(Claimant::new(self.time(), tenure, self.config.lease));
    }

    /// Sends the claim that is due, answers those that can be, and writes what they wait for.
    pub(super) fn claim_and_grant(&mut self) {
        let now = self.time();
        loop {
            self.send_claim();
            self.set_floor();
            let Some(verdict) = self.grantor.as_mut().and_then(|g| g.next_verdict(now)) else {
                break;
            };
            let (tenure, message) = match verdict {
                Verdict::Grant(grant) => (grant.tenure, Message::Grant(grant)),
                Verdict::Refusal(refusal) => (refusal.tenure, Message::Refusal(refusal)),
            };
            match verdict {
                _ if tenure.id != self.config.me.id => {
                    if let Some(link) = self.links.get(tenure.id) {
                        self.outputs.send(link.connection, message);
                    }
                }
                Verdict::Grant(grant) => {
                    self.granted(tenure.id, grant);
                    // The vote that this step sends must not say LOOKING after it has come to lead.
                    self.choose();
                }
                Verdict::Refusal(refusal) => self.refused(refusal),
            }
        }
        let flush = self.shutting_down;
        if let Some(stored) = self.grantor.as_mut().and_then(|g| g.next_write(now, flush)) {
            self.outputs.push(Output::Store(stored));
        }
    }

    pub(super) fn set_floor(&mut self) {
        let (now, majority) = (self.now, self.config.majority());
        let clocks = self.links.voters().filter_map(|link| link.wall(now.monotonic));
        let floor =
            self.grantor.as_mut().and_then(|grantor| grantor.set_floor(now, clocks, majority));
        if let Some(floor) = floor.filter(|floor| *floor != now.floor()) {
            self.outputs.push(Output::Event(Event::ClockOutvoted(now.floor() - floor)));
        }
    }

    fn send_claim(&mut self) {
        let now = self.time();
        let Some(claimant) = &mut self.claimant else { return };
        let shortest = self.links.shortest_lease(self.config.lease);
        let Some(claim) = claimant.next_claim(now, shortest) else { return };
        for link in self.links.voters() {
            self.outputs.send(link.connection, Message::Claim(claim));
        }
        if let Some(grantor) = &mut self.grantor {
            grantor.claim(now, claimant.tenure, claim, self.config.lease);
        }
    }

    pub(super) fn claimed(&mut self, sender: NodeId, claim: Claim) {
        let now = self.time();
        let (Some(link), Some(grantor)) = (self.links.get(sender), &mut self.grantor) else {
            return;
        };
        let tenure = link.tenure(claim.epoch);
        // A release that another voter passed on can overtake the last claims.
        if self.ended == Some(tenure) {
            return;
        }
        grantor.claim(now, tenure, claim, link.lease);
        if claim.established && claim.epoch >= self.established {
            let leader = Known { tenure, profile: link.profile.clone(), until: now + link.lease };
            self.note_established(tenure);
            self.following = Some((leader, now));
            self.appointed = None;
        }
    }

    pub(super) fn granted(&mut self, voter: NodeId, grant: Grant) {
        let now = self.time();
        if let Some(claimant) = &mut self.claimant {
            claimant.granted(now, voter, grant, self.config.majority());
        }
        if let Some((tenure, _)) = self.leading() {
            self.note_established(tenure);
            self.following = None;
            self.appointed = None;
        }
    }

    pub(super) fn refused(&mut self, refusal: Refusal) {
        let Some(claimant) = self.claimant.as_ref().filter(|c| c.tenure == refusal.tenure) else {
            return;
        };
        // A leader has its majority already, and needs no answer from the rest.
        if claimant.leads_until().is_none() {
            self.tried = self.tried.max(refusal.accepted);
            // An appointment carries over with its deadline, or two rivals could outbid each other for ever.
            let appointed = self.appointed.filter(|(id, _)| *id == self.config.me.id);
            self.release(appointed.map(|(id, _)| id));
            self.appointed = appointed;
            if self.claimant.is_none() {
                self.start_claim();
            }
        }
    }

    pub(super) fn note_established(&mut self, tenure: Tenure) {
        if tenure.epoch <= self.established {
            return;
        }
        self.established = tenure.epoch;
        self.yielding = false;
        self.appointed = None;
        if let Some(grantor) = &mut self.grantor {
            grantor.note_established(tenure);
        }
        if let Some((leader, _)) = self.following.take() {
            self.ended = Some(leader.tenure);
        }
        // A rival has won, and needs the promises that this node's claim has gathered.
        if self.claimant.as_ref().is_some_and(|claimant| claimant.leads_until().is_none()) {
            self.release(None);
        }
    }

    pub(super) fn holding_deadline(&self) -> Time {
        let claims = self.claimant.as_ref().map(|claimant| {
            let shortest = self.links.shortest_lease(self.config.lease);
            claimant.next_claim_at(shortest).min(claimant.expires())
        });
        let leader = self.following.as_ref().map(|(known, _)| known).or_else(|| self.hearsay());
        let timers =
            [claims, self.grantor.as_ref().map(Grantor::deadline), leader.map(|l| l.until)];
        timers.into_iter().flatten().min().unwrap_or(Time::NEVER)
    }
}
