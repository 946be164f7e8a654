//! This node's part in one named election: its bid, its claim and its hold (rules N2, N4, N6, N8).

use super::uplinks::Uplinks;
use crate::protocol::{
    Bid, Config, Ending, Epoch, Name, Note, Obstacle, Output, Owner, Precedence, Rare, Request,
    SessionNumber, StepDown, Time,
    ending::Circumstances,
    io::Outputs,
    offer::{BackingId, Handover, Offer, Wish},
};

/// What the bidder lends to a candidacy for one step.
pub struct Step<'a> {
    pub now: Time,
    pub config: &'a Config,
    pub uplinks: &'a mut Uplinks,
    pub outputs: &'a mut Outputs,
    /// The epoch at which the voters probably start a new name.
    pub floor: Epoch,
    pub circumstances: Circumstances,
}

impl Step<'_> {
    /// A voter has it from its own registry.
    fn note(&mut self, name: &Name, note: Note) {
        if !self.config.votes() || *name == self.config.election {
            self.outputs.push(Output::Note(name.clone(), note));
        }
    }
}

#[derive(Debug)]
enum Stage {
    Waiting,
    Claiming {
        epoch: Epoch,
        grants: Vec<SessionNumber>,
        basis: Basis,
        /// As of its beginning.
        relabellings: u64,
    },
    /// Also after its backing has lapsed, until no application works any more.
    Holding {
        epoch: Epoch,
        backing: BackingId,
        handover: Option<Box<Handover>>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Basis {
    /// The epoch went with the first bid, in the hope that the name is free.
    Try,
    Votes,
    /// See `Node::claim_on_a_whim`. It lasts until then.
    Whim(Time),
}

#[derive(Debug)]
pub struct Candidacy {
    pub wish: Wish,
    stage: Stage,
    /// What the voters were last told, and when its progress may next change while nobody leads.
    told: Option<Bid>,
    progress_due: Time,
    /// The sessions whose voters name this node.
    votes: Vec<SessionNumber>,
    /// The next claim must be above this: all that it has claimed, and all that voters have accepted.
    pub spent: Epoch,
    /// The last epoch that it saw lead, and whether that one still does.
    seen: (Epoch, bool),
    /// It has let go, and no other has led since.
    is_yielding: bool,
    /// The last leader named it, and it ranks itself first until then.
    appointed_until: Time,
}

impl Candidacy {
    pub fn new(floor: Epoch) -> Self {
        Self {
            wish: Wish::default(),
            stage: Stage::Waiting,
            told: None,
            progress_due: Time::default(),
            votes: Vec::new(),
            spent: floor,
            seen: (0, false),
            is_yielding: false,
            appointed_until: Time::default(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.wish.want.is_none() && !self.has_tenure()
    }

    pub fn has_tenure(&self) -> bool {
        !matches!(self.stage, Stage::Waiting)
    }

    pub fn is_holding(&self) -> bool {
        matches!(self.stage, Stage::Holding { .. })
    }

    /// Whether a majority's votes have made it claim.
    pub fn has_won_vote(&self) -> bool {
        matches!(self.stage, Stage::Claiming { basis: Basis::Votes, .. })
    }

    pub fn offer(&self, uplinks: &Uplinks) -> Option<Offer> {
        let Stage::Holding { epoch, backing, ref handover } = self.stage else { return None };
        uplinks.backings.grants(backing)?;
        Some(Offer {
            epoch,
            backing,
            drain_until: handover.as_ref().map(|handover| handover.drain_until),
        })
    }

    /// The same, unless readers have seen it end.
    pub fn shown(&self, uplinks: &Uplinks) -> Option<Offer> {
        let is_hidden = matches!(&self.stage, Stage::Holding { handover: Some(handover), .. } if handover.is_hidden);
        self.offer(uplinks).filter(|_| !is_hidden)
    }

    /// Its claim, to say again on a new session.
    pub fn claim_again(&self, name: &Name, uplinks: &Uplinks) -> Option<Request> {
        let (epoch, established) = match self.stage {
            Stage::Claiming { epoch, basis, .. } if basis != Basis::Try => (epoch, false),
            _ => (self.offer(uplinks)?.epoch, true),
        };
        Some(Request::Claim { name: name.clone(), epoch, established })
    }

    pub fn bid_again(&self, name: &Name) -> Option<Request> {
        Some(Request::Bid { name: name.clone(), bid: self.told?, tries: None })
    }

    pub fn voted(
        &mut self,
        name: &Name,
        session: SessionNumber,
        accepted: Epoch,
        granted: bool,
        step: &mut Step,
    ) {
        self.unvoted(session, step.uplinks);
        self.votes.push(session);
        self.spent = self.spent.max(accepted);
        if granted {
            self.granted(name, session, accepted, step);
        } else {
            self.give_up_try(name, step);
        }
    }

    pub fn unvoted(&mut self, session: SessionNumber, uplinks: &Uplinks) {
        self.votes.retain(|voted| *voted != session && uplinks.has(*voted));
    }

    /// Some voter has not granted it, so it is left to the votes.
    pub fn give_up_try(&mut self, name: &Name, step: &mut Step) {
        if matches!(self.stage, Stage::Claiming { basis: Basis::Try, .. }) {
            self.release(name, step);
        }
    }

    pub fn granted(
        &mut self,
        name: &Name,
        session: SessionNumber,
        granted: Epoch,
        step: &mut Step,
    ) {
        let backings = &mut step.uplinks.backings;
        match &mut self.stage {
            Stage::Claiming { epoch, grants, .. } if *epoch == granted => {
                backings.add_grant(grants, session);
                self.try_to_lead(name, step);
            }
            Stage::Holding { epoch, backing, .. } if *epoch == granted => {
                // A hold that has lapsed stays so, whatever comes late.
                let Some(mut grants) = backings.grants(*backing).map(<[_]>::to_vec) else { return };
                backings.add_grant(&mut grants, session);
                if let Some(new) = backings.join(step.now, &grants) {
                    backings.leave(core::mem::replace(backing, new));
                }
            }
            _ => {}
        }
    }

    fn try_to_lead(&mut self, name: &Name, step: &mut Step) {
        let Stage::Claiming { epoch, ref grants, relabellings, .. } = self.stage else { return };
        if relabellings != step.uplinks.backings.relabellings() {
            self.release(name, step);
        } else if let Some(backing) = step.uplinks.backings.join(step.now, grants) {
            self.stage = Stage::Holding { epoch, backing, handover: None };
            (self.seen, self.is_yielding, self.appointed_until) =
                ((epoch, true), false, Time::default());
            step.uplinks.tell(&Request::Claim { name: name.clone(), epoch, established: true });
            step.note(name, Note::Led(step.config.me.clone(), epoch));
        }
    }

    /// A holder has its majority already, and needs no answer from the rest.
    pub fn refused(&mut self, name: &Name, refused: Epoch, accepted: Epoch, step: &mut Step) {
        self.spent = self.spent.max(accepted);
        if matches!(self.stage, Stage::Claiming { epoch, .. } if epoch == refused) {
            self.release(name, step);
        }
    }

    pub fn note_owner(&mut self, owner: &Owner) {
        match owner {
            Owner::Held(tenure, _) if tenure.epoch > self.seen.0 => {
                (self.seen, self.is_yielding, self.appointed_until) =
                    ((tenure.epoch, true), false, Time::default());
            }
            Owner::Held(..) => {}
            Owner::Released(tenure) => self.seen.1 &= tenure.epoch < self.seen.0,
            Owner::Unknown => self.seen.1 = false,
        }
    }

    pub fn appoint(&mut self, until: Time) {
        if !self.is_holding() {
            self.appointed_until = until;
        }
    }

    /// Why its hold would end now.
    fn own_ending(&self, step: &Step) -> Option<Ending> {
        let Stage::Holding { epoch, backing, .. } = self.stage else { return None };
        let left = step.uplinks.backings.until(backing).since(step.now);
        let lease = step.uplinks.shortest_lease(step.config.lease);
        let obstacle = self.wish.want.and_then(|want| want.obstacle);
        Some(step.circumstances.ending(epoch, (left, lease), obstacle, self.wish.cause))
    }

    /// Begins to let go. Asking again changes only a successor that was left open.
    fn begin_handover(&mut self, ending: Ending, step: &Step) -> Option<&mut Handover> {
        let Stage::Holding { epoch, handover, .. } = &mut self.stage else { return None };
        let drain_until = step.now + step.config.drain_timeout;
        (*epoch == ending.epoch).then(|| {
            &mut **handover.get_or_insert_with(|| {
                Box::new(Handover { ending, successor: None, drain_until, is_hidden: false })
            })
        })
    }

    /// Returns whether it holds that epoch.
    pub fn step_down(&mut self, request: &StepDown, step: &Step) -> bool {
        let handover = self.begin_handover(Ending::forced(request.epoch, &request.by), step);
        handover.map(|begun| begun.successor = begun.successor.or(request.successor.id())).is_some()
    }

    /// The same for an epoch that readers have seen run out. It is never shown again (rule 12).
    pub fn hide(&mut self, epoch: Epoch, step: &Step) -> bool {
        let handover = self.begin_handover(step.circumstances.lapse(epoch), step);
        handover.map(|begun| begun.is_hidden = true).is_some()
    }

    pub fn claim_on_a_whim(&mut self, name: &Name, above: Epoch, step: &mut Step) {
        if !self.is_holding() {
            self.release(name, step);
            self.spent = self.spent.max(above);
            self.claim(name, Basis::Whim(step.now + step.config.lease * 2), step);
        }
    }

    fn begin_claim(&mut self, basis: Basis, step: &Step) -> Epoch {
        self.spent = self.spent.saturating_add(1);
        let relabellings = step.uplinks.backings.relabellings();
        self.stage = Stage::Claiming { epoch: self.spent, grants: Vec::new(), basis, relabellings };
        self.spent
    }

    fn claim(&mut self, name: &Name, basis: Basis, step: &mut Step) {
        let epoch = self.begin_claim(basis, step);
        step.uplinks.tell(&Request::Claim { name: name.clone(), epoch, established: false });
    }

    /// Ends the tenure for good. The caller makes sure that no application still works.
    fn release(&mut self, name: &Name, step: &mut Step) {
        let (epoch, handover) = match core::mem::replace(&mut self.stage, Stage::Waiting) {
            Stage::Waiting => return,
            Stage::Claiming { epoch, .. } => (epoch, None),
            Stage::Holding { epoch, backing, handover } => {
                step.uplinks.backings.leave(backing);
                (epoch, handover)
            }
        };
        let (successor, ending) =
            handover.map_or((None, None), |one| (one.successor, Some(one.ending)));
        ending.iter().for_each(|ending| step.note(name, Note::Ended(ending.clone())));
        step.uplinks.tell(&Request::Release { name: name.clone(), epoch, successor, ending });
    }

    /// Draws the consequences of whatever has changed. Gives when it must do so again.
    pub fn advance(&mut self, name: &Name, step: &mut Step) -> Time {
        let obstacle = self.wish.want.and_then(|want| want.obstacle);
        let obstacle = obstacle.or(step.circumstances.absence);
        let is_willing = self.wish.want.is_some() && obstacle.is_none();
        self.try_to_lead(name, step);
        if let Stage::Holding { epoch, .. } = self.stage {
            let has_lapsed = self.offer(step.uplinks).is_none();
            if (!is_willing || has_lapsed || epoch <= self.wish.let_go)
                && let Some(ending) = self.own_ending(step)
            {
                self.begin_handover(ending, step);
            }
            if matches!(self.stage, Stage::Holding { handover: Some(_), .. }) && !self.wish.may_work
            {
                if has_lapsed {
                    step.outputs.note(Rare::HoldLapsed);
                }
                (self.is_yielding, self.seen.1) = (true, false);
                // Voters must know its lowered rank before they look for the next leader.
                self.update_bid(name, obstacle, step);
                self.votes.clear();
                self.release(name, step);
            }
        }
        let next_bid = self.update_bid(name, obstacle, step);
        let may_lead = is_willing && step.uplinks.is_eligible();
        let is_named = may_lead && step.uplinks.suffice(&self.votes, step.config);
        match self.stage {
            Stage::Waiting if is_named => self.claim(name, Basis::Votes, step),
            Stage::Claiming { basis: Basis::Votes, .. } if !is_named => {
                step.outputs.note(Rare::NamedClaimOutvoted);
                self.release(name, step);
            }
            Stage::Claiming { basis: Basis::Try, .. } if !may_lead => self.release(name, step),
            Stage::Claiming { basis: Basis::Whim(until), .. } if step.now < until => {
                return next_bid.min(until);
            }
            Stage::Claiming { basis: Basis::Whim(_), .. } => {
                self.release(name, step);
                return self.advance(name, step);
            }
            _ => {}
        }
        next_bid
    }

    /// Tells the voters of a changed bid. Gives when it will change by itself.
    fn update_bid(&mut self, name: &Name, obstacle: Option<Obstacle>, step: &mut Step) -> Time {
        let Some(want) = self.wish.want else {
            if self.told.take().is_some() {
                step.uplinks.tell(&Request::Withdraw(name.clone()));
            }
            return Time::NEVER;
        };
        let is_appointed = step.now < self.appointed_until;
        let precedence = match (is_appointed, self.is_yielding && !want.is_fresh) {
            (true, _) => Precedence::First,
            (false, true) => Precedence::Last,
            (false, false) => Precedence::Usual,
        };
        let epoch = if want.zxid > 0 { self.seen.0 } else { 0 };
        let bid = Bid {
            precedence,
            epoch,
            zxid: want.zxid,
            read_in: want.read_in,
            since: want.since,
            obstacle,
        };
        let next = if is_appointed { self.appointed_until } else { Time::NEVER };
        match self.told {
            Some(told) if told == bid => return next,
            // A busy application would otherwise keep the votes from ever settling.
            Some(told) if told == Bid { zxid: told.zxid, ..bid } && !self.seen.1 => {
                if step.now < self.progress_due {
                    return next.min(self.progress_due);
                }
                self.progress_due = step.now + step.config.lease;
            }
            _ => {}
        }
        let may_try = self.told.is_none()
            && !self.has_tenure()
            && obstacle.is_none()
            && step.uplinks.is_eligible();
        let tries = may_try.then(|| {
            self.spent = self.spent.max(step.floor);
            self.begin_claim(Basis::Try, step)
        });
        self.told = Some(bid);
        step.uplinks.tell(&Request::Bid { name: name.clone(), bid, tries });
        next
    }
}
