//! The holder's side of the lease for named elections (rule N6).
//!
//! A voter's promise lasts as long as the session in which it was given, and each ping extends that
//! session. So a grant counts from the last ping that was echoed on that session's own connection.
//! Names that were granted in the same sessions share one *backing*, and are renewed all at once.

use core::time::Duration;
use std::collections::BTreeMap;

use super::claimant::counts_until;
use crate::protocol::{Label, NodeId, SessionNumber, Time, offer::BackingId, voters};

#[derive(Clone, Debug)]
struct Term {
    voter: NodeId,
    label: Label,
    until: Time,
    /// The session whose echoes extend it: itself, or a later one for as long as the voter has
    /// agreed to that. `None` while it only runs out.
    renewed_by: Option<SessionNumber>,
}

#[derive(Debug)]
struct Backing {
    /// Ascending.
    sessions: Vec<SessionNumber>,
    until: Time,
    holds: usize,
    /// It is never renewed or joined again, even if its sessions go on.
    has_lapsed: bool,
}

#[derive(Debug, Default)]
pub struct Backings {
    terms: BTreeMap<SessionNumber, Term>,
    backings: BTreeMap<BackingId, Backing>,
    last_id: BackingId,
    relabellings: u64,
}

impl Backings {
    /// `until` is [`Time::NEVER`] for a voter's session with itself.
    pub fn open(&mut self, session: SessionNumber, voter: NodeId, label: Label, until: Time) {
        self.terms.insert(session, Term { voter, label, until, renewed_by: Some(session) });
    }

    /// The voter is under these lists now, and so are the grants that `by`'s echoes extend (rule V2).
    pub fn relabel(&mut self, by: SessionNumber, label: &Label) {
        let stale = self
            .terms
            .values_mut()
            .filter(|term| term.renewed_by == Some(by) && term.label != *label);
        self.relabellings += stale.map(|term| term.label = label.clone()).count() as u64;
    }

    /// A claim must not come to lead once this has risen. Its grants may be from before their voter
    /// raised its epochs above the old list's, and would now count without that list.
    pub fn relabellings(&self) -> u64 {
        self.relabellings
    }

    /// A voter's session with itself has ended.
    pub fn forget(&mut self, session: SessionNumber) {
        self.terms.remove(&session);
    }

    /// Its connection has ended, or it carries nothing any more.
    pub fn stop_renewing(&mut self, by: SessionNumber, itself_too: bool) {
        for (session, term) in &mut self.terms {
            term.renewed_by.take_if(|renewer| *renewer == by && (itself_too || *session != by));
        }
    }

    /// The sessions with `voter` whose grants may still count.
    pub fn earlier(&self, voter: NodeId) -> impl DoubleEndedIterator<Item = SessionNumber> {
        let left = self
            .terms
            .iter()
            .filter(move |(_, term)| term.voter == voter && term.renewed_by.is_none());
        left.map(|(session, _)| *session)
    }

    /// The voter has said that those sessions still live, and that `by`'s pings extend them.
    pub fn carry(&mut self, by: SessionNumber, sessions: &[SessionNumber]) {
        let Some(carrier) = self.terms.get(&by).cloned() else { return };
        let carried = self
            .terms
            .iter_mut()
            .filter(|(session, term)| sessions.contains(session) && term.voter == carrier.voter);
        carried.for_each(|(_, term)| term.renewed_by = Some(by));
        self.relabel(by, &carrier.label);
        self.renew(by, carrier.until);
    }

    /// The voter has echoed the ping that was `sent` on this session's connection.
    pub fn echoed(&mut self, session: SessionNumber, sent: Time, lease: Duration) {
        self.renew(session, counts_until(sent, lease));
    }

    fn renew(&mut self, by: SessionNumber, until: Time) {
        for term in self.terms.values_mut().filter(|term| term.renewed_by == Some(by)) {
            term.until = term.until.max(until);
        }
        for backing in self.backings.values_mut().filter(|backing| !backing.has_lapsed) {
            backing.until = backing.until.max(end_of(&self.terms, &backing.sessions));
        }
    }

    /// Until when grants in this session count.
    pub fn session_until(&self, session: SessionNumber) -> Time {
        self.terms.get(&session).map_or(Time::default(), |term| term.until)
    }

    /// Adds a grant to those of one tenure. The voter has moved its promise to this session, so it
    /// takes the place of any earlier one of that voter.
    pub fn add_grant(&self, grants: &mut Vec<SessionNumber>, session: SessionNumber) {
        let voter = |session: &SessionNumber| self.terms.get(session).map(|term| term.voter);
        grants.retain(|earlier| voter(earlier).is_some_and(|other| Some(other) != voter(&session)));
        grants.insert(grants.partition_point(|earlier| *earlier < session), session);
    }

    /// A backing for one more name, if these grants are enough now.
    pub fn join(&mut self, now: Time, grants: &[SessionNumber]) -> Option<BackingId> {
        let mut known = self.backings.iter_mut();
        if let Some((id, backing)) = known.find(|(_, b)| !b.has_lapsed && b.sessions == grants) {
            backing.holds += 1;
            return Some(*id);
        }
        let until = Some(end_of(&self.terms, grants)).filter(|until| now < *until)?;
        // From 1, since 0 is the ensemble's.
        self.last_id += 1;
        self.backings.insert(
            self.last_id,
            Backing { sessions: grants.to_vec(), until, holds: 1, has_lapsed: false },
        );
        Some(self.last_id)
    }

    pub fn leave(&mut self, id: BackingId) {
        if let Some(backing) = self.backings.get_mut(&id) {
            backing.holds -= 1;
            if backing.holds == 0 {
                self.backings.remove(&id);
            }
        }
    }

    /// The grants that make up a backing, unless it has lapsed.
    pub fn grants(&self, id: BackingId) -> Option<&[SessionNumber]> {
        self.backings
            .get(&id)
            .filter(|backing| !backing.has_lapsed)
            .map(|backing| &backing.sessions[..])
    }

    pub fn until(&self, id: BackingId) -> Time {
        self.backings.get(&id).map_or(Time::default(), |backing| backing.until)
    }

    /// Must come before any echo is counted. Returns whether a backing has just lapsed.
    pub fn expire(&mut self, now: Time) -> bool {
        self.terms.retain(|_, term| term.renewed_by.is_some() || now < term.until);
        let due = self
            .backings
            .values_mut()
            .filter(|backing| !backing.has_lapsed && now >= backing.until);
        due.map(|backing| backing.has_lapsed = true).count() > 0
    }

    pub fn deadline(&self) -> Time {
        let running = self.backings.values().filter(|backing| !backing.has_lapsed);
        running.map(|backing| backing.until).min().unwrap_or(Time::NEVER)
    }
}

fn end_of(terms: &BTreeMap<SessionNumber, Term>, grants: &[SessionNumber]) -> Time {
    let ends = grants.iter().filter_map(|session| terms.get(session));
    voters::until(ends.map(|term| (term.voter, &term.label, term.until))).unwrap_or_default()
}
