//! One named election, as one voter sees it: bids, claims, its vote and its promise (rules N3, N5).

use smallvec::SmallVec;

use super::sessions::{Session, SessionId, Sessions};
use crate::protocol::{
    Bid, Ending, Epoch, Name, NodeId, Notice, Owner, Rare, Tenure, Time,
    io::Outputs,
    lease::{Objection, Promise, Seat},
};

/// What the voter can grant at present.
pub struct Limits {
    /// New epochs may be above the first, up to the second. `None` until it has heard the clocks.
    pub epochs: Option<(Epoch, Epoch)>,
    /// The highest epoch for a guest with a limited certificate.
    pub allowance: Epoch,
    /// False just after its start, so that the best bid wins and not the fastest.
    pub votes: bool,
}

/// What the rest of the voter has to do about a contest.
#[derive(Default)]
pub struct Effects {
    /// Judge it again when the [`Limits`] have changed.
    pub awaits_limits: bool,
    /// Judge it again when the allowance has reached this epoch.
    pub awaits_allowance: Option<Epoch>,
    /// An epoch that the ceiling should leave room above.
    pub reserve: Epoch,
    /// For those who follow the name.
    pub news: Option<Owner>,
    /// Why the owner is gone, if that is the news.
    pub ending: Option<Ending>,
    /// Sessions that may have no part in it any more.
    pub departed: Vec<SessionId>,
}

#[derive(Clone, Copy, Debug)]
struct Claim {
    session: SessionId,
    tenure: Tenure,
    established: bool,
}

/// What most contests do without.
#[derive(Debug, Default)]
struct Turmoil {
    /// Each stands until it is answered or released, or its connection closes.
    claims: Vec<Claim>,
    /// The successor that the last leader named, and until when it goes before all others.
    appointed: Option<(NodeId, Time)>,
}

#[derive(Debug)]
pub struct Contest {
    /// Its promise lasts as long as a session.
    seat: Seat<SessionId>,
    /// Most names have one bidder, and there may be a million of them.
    bids: SmallVec<[(SessionId, Bid); 1]>,
    named: Option<SessionId>,
    /// The service whose limit it counts against.
    pub payer: Option<Name>,
    turmoil: Option<Box<Turmoil>>,
}

impl Contest {
    pub fn new(accepted: Epoch, payer: Option<Name>) -> Self {
        Self { seat: Seat::new(accepted), bids: SmallVec::new(), named: None, payer, turmoil: None }
    }

    pub fn accepted(&self) -> Epoch {
        self.seat.accepted()
    }

    pub fn bids(&self) -> &[(SessionId, Bid)] {
        &self.bids
    }

    fn claims(&self) -> &[Claim] {
        self.turmoil.as_ref().map_or(&[], |turmoil| &turmoil.claims)
    }

    pub fn is_idle(&self) -> bool {
        self.seat.promise().is_none() && self.bids.is_empty() && self.claims().is_empty()
    }

    pub fn involves(&self, session: SessionId) -> bool {
        self.seat.promise().is_some_and(|promise| promise.term == session)
            || self.bids.iter().any(|(bidder, _)| *bidder == session)
            || self.claims().iter().any(|claim| claim.session == session)
    }

    /// The established tenure that it has promised to, and in which session.
    pub fn holder(&self) -> Option<(Tenure, SessionId)> {
        let promise = self.seat.promise().filter(|promise| promise.established)?;
        Some((promise.tenure, promise.term))
    }

    pub fn owner(&self, sessions: &Sessions) -> Option<Owner> {
        let (tenure, session) = self.holder().filter(|(_, session)| sessions.lasts(*session))?;
        Some(Owner::Held(tenure, sessions.get(session)?.contact.profile.clone()))
    }

    /// Gives the bid that it replaces.
    pub fn bid(
        &mut self,
        session: SessionId,
        bid: Bid,
        sessions: &Sessions,
        effects: &mut Effects,
    ) -> Option<Bid> {
        if let Some((_, old)) = self.bids.iter_mut().find(|(bidder, _)| *bidder == session) {
            return Some(core::mem::replace(old, bid));
        }
        // A node that reconnects may bid before its void bid is swept, and the list never shrinks.
        if self.bids.len() == self.bids.capacity() {
            self.bids.retain(|(bidder, _)| {
                let stands = sessions.get(*bidder).is_some_and(Session::is_open);
                effects.departed.extend((!stands).then_some(*bidder));
                stands
            });
        }
        self.bids.push((session, bid));
        None
    }

    /// The bidder forgets this voter's vote by itself.
    pub fn withdraw(&mut self, session: SessionId) {
        self.bids.retain(|(bidder, _)| *bidder != session);
    }

    pub fn claim(&mut self, session: SessionId, tenure: Tenure, established: bool) {
        let claims = &mut self.turmoil.get_or_insert_default().claims;
        claims.retain(|claim| claim.session != session);
        claims.push(Claim { session, tenure, established });
        claims.sort_by_key(|claim| core::cmp::Reverse((claim.established, claim.tenure.epoch)));
    }

    /// Its connection has ended.
    pub fn void(&mut self, session: SessionId) {
        self.withdraw(session);
        self.turmoil
            .iter_mut()
            .for_each(|turmoil| turmoil.claims.retain(|claim| claim.session != session));
    }

    pub fn release(
        &mut self,
        session: SessionId,
        tenure: Tenure,
        sessions: &Sessions,
        effects: &mut Effects,
    ) {
        if let Some(turmoil) = &mut self.turmoil {
            turmoil.claims.retain(|claim| (claim.session, claim.tenure) != (session, tenure));
        }
        if self.is_own(session, sessions)
            && let Some(promise) = self.seat.release(tenure)
        {
            effects.departed.push(promise.term);
            effects.news = promise.established.then_some(Owner::Released(tenure));
        }
    }

    /// Whether any promise is to the process of `session`. A tenure alone does not show that, since
    /// a guest with a limited certificate may say any id.
    fn is_own(&self, session: SessionId, sessions: &Sessions) -> bool {
        self.seat.promise().filter(|promise| promise.term != session).is_none_or(|promise| {
            let both = sessions.get(promise.term).zip(sessions.get(session));
            both.is_some_and(|(promised, asking)| promised.is_of(&asking.contact))
        })
    }

    pub fn appoint(&mut self, successor: NodeId, until: Time) {
        self.turmoil.get_or_insert_default().appointed = Some((successor, until));
    }

    /// Answers the claims that can be answered, and tells the bidders of any change of vote.
    /// `tried` is a bid that has just come with an epoch.
    #[expect(clippy::too_many_arguments, reason = "a contest owns nothing but itself")]
    pub fn judge(
        &mut self,
        now: Time,
        name: &Name,
        tried: Option<(SessionId, Tenure)>,
        limits: &Limits,
        sessions: &mut Sessions,
        effects: &mut Effects,
        outputs: &mut Outputs,
    ) {
        if let Some(promise) = self.seat.promise().filter(|promise| !sessions.lasts(promise.term)) {
            self.seat.expire(|_| true);
            effects.departed.push(promise.term);
            effects.news = promise.established.then_some(Owner::Unknown);
            let was_cut = sessions.get(promise.term).is_some_and(|session| session.was_cut);
            effects.ending =
                promise.established.then(|| Ending::silence(promise.tenure.epoch, !was_cut));
        }
        self.seat.raise(limits.epochs.map_or(0, |(floor, _)| floor));
        let mut turmoil = self.turmoil.take();
        if let Some(Turmoil { claims, appointed }) = turmoil.as_deref_mut() {
            claims.retain(|claim| !self.answer(name, *claim, limits, sessions, effects, outputs));
            appointed.take_if(|(_, until)| now >= *until || self.holder().is_some());
        }
        self.turmoil =
            turmoil.filter(|turmoil| !turmoil.claims.is_empty() || turmoil.appointed.is_some());

        let best = self.best(limits, sessions, effects);
        let last = core::mem::replace(&mut self.named, best);
        if let Some(last) = last.filter(|last| Some(*last) != best) {
            sessions.tell(last, Notice::Unvote(name.clone()));
        }
        if let Some(best) =
            best.filter(|best| Some(*best) != last || tried.is_some_and(|(s, _)| s == *best))
        {
            let tried = tried.filter(|(session, _)| *session == best && self.claims().is_empty());
            let claim =
                tried.map(|(session, tenure)| Claim { session, tenure, established: false });
            let granted =
                claim.is_some_and(|claim| self.grant(claim, limits, sessions, effects) == Ok(true));
            sessions.tell(
                best,
                Notice::Vote { name: name.clone(), accepted: self.accepted(), granted },
            );
        }
    }

    /// Returns whether the claim is done with.
    fn answer(
        &mut self,
        name: &Name,
        claim: Claim,
        limits: &Limits,
        sessions: &mut Sessions,
        effects: &mut Effects,
        outputs: &mut Outputs,
    ) -> bool {
        if !sessions.get(claim.session).is_some_and(|session| session.is_open()) {
            effects.departed.push(claim.session);
            return true;
        }
        // A holder that only says "established" in the session of its grant needs no second one.
        let is_repeated = claim.established
            && self
                .seat
                .promise()
                .is_some_and(|p| (p.tenure, p.term) == (claim.tenure, claim.session));
        let (name, epoch) = (name.clone(), claim.tenure.epoch);
        match self.grant(claim, limits, sessions, effects) {
            Ok(true) if is_repeated => {}
            Ok(true) => sessions.tell(claim.session, Notice::Grant { name, epoch }),
            Err(Objection::TooLow) => {
                outputs.note(Rare::NamedClaimRefused);
                effects.departed.push(claim.session);
                sessions.tell(
                    claim.session,
                    Notice::Refusal { name, epoch, accepted: self.accepted() },
                );
            }
            Ok(false) => {
                outputs.note(Rare::NamedClaimMetCeiling);
                return false;
            }
            Err(Objection::Promised) => return false,
        }
        true
    }

    /// `Ok(false)` if only the voter's limits stand in the way.
    fn grant(
        &mut self,
        claim: Claim,
        limits: &Limits,
        sessions: &Sessions,
        effects: &mut Effects,
    ) -> Result<bool, Objection> {
        let Claim { session, tenure, established } = claim;
        if let Some(objection) = self.seat.objection(tenure, established) {
            return Err(objection);
        } else if !self.is_own(session, sessions) {
            return Err(Objection::Promised);
        }
        let is_limited =
            sessions.get(session).is_some_and(|session| session.contact.service.is_some());
        if is_limited && tenure.epoch > limits.allowance.max(self.accepted()) {
            effects.awaits_allowance =
                effects.awaits_allowance.into_iter().chain([tenure.epoch]).min();
            effects.awaits_limits |= limits.epochs.is_none();
            return Ok(false);
        }
        effects.reserve = effects.reserve.max(tenure.epoch);
        if established {
            self.seat.note_established(tenure);
        } else if limits.epochs.is_some_and(|(_, ceiling)| tenure.epoch <= ceiling) {
            self.seat.accept(tenure);
        } else {
            effects.awaits_limits = true;
            return Ok(false);
        }
        let before = self.seat.promise();
        let was_established = before.is_some_and(|promise| promise.established);
        effects.departed.extend(before.map(|promise| promise.term).filter(|old| *old != session));
        self.seat.give(Promise {
            tenure,
            established: established || was_established,
            term: session,
        });
        if established && !was_established {
            effects.news = self.owner(sessions);
        }
        Ok(true)
    }

    /// The bidder to vote for, unless some tenure is known to lead.
    fn best(
        &self,
        limits: &Limits,
        sessions: &Sessions,
        effects: &mut Effects,
    ) -> Option<SessionId> {
        if self.holder().is_some() || self.claims().iter().any(|claim| claim.established) {
            return None;
        }
        let appointed =
            self.turmoil.as_ref().and_then(|turmoil| turmoil.appointed).map(|(id, _)| id);
        let ranks = self.bids.iter().filter(|(_, bid)| bid.obstacle.is_none()).filter_map(
            |(session, bid)| {
                let id =
                    sessions.get(*session).filter(|session| session.may_win())?.contact.profile.id;
                Some((Some(id) == appointed, bid.rank(id), *session))
            },
        );
        let (.., best) = ranks.max()?;
        let may_vote = limits.votes && limits.epochs.is_some();
        effects.awaits_limits |= !may_vote;
        may_vote.then_some(best)
    }
}
