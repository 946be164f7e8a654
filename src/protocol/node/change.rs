//! A node's part in a change of voters: it gathers what they say, and acts as `voters` decides.

use std::collections::BTreeMap;

use super::Node;
use crate::protocol::{
    Connection, Epochs, Event, List, NodeId, Output, Stage, Stance, Status, Time,
    fle::Election,
    io::Report,
    lease::Grantor,
    names::Names,
    voters::{News, Tally, Word},
};

/// A change of voters, as one node sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VoterChange {
    /// The new list.
    pub voters: List,
    /// The old one.
    pub previous: List,
    /// This node's, or that of a linked voter which is between lists.
    pub stage: Stage,
    /// What it waits for, for a person to read.
    pub awaited: String,
}

#[derive(Debug, Default)]
pub struct Hearing {
    /// From each voter that is past its start-up wait, while its link is live.
    epochs: BTreeMap<NodeId, Epochs>,
    /// When this voter, which the new list has no place for, becomes a guest.
    pub retires_at: Option<Time>,
}

impl Hearing {
    /// `connection` is a linked voter's.
    pub fn hear(&mut self, connection: Connection, report: &Report) {
        match report {
            Report::Pinged {
                status: Status { accepted, named_epoch: Some(named), .. },
                is_live: true,
                ..
            } => self.epochs.insert(connection.peer, Epochs { ensemble: *accepted, named: *named }),
            Report::Linked(_) | Report::Pinged { .. } | Report::Silent => {
                self.epochs.remove(&connection.peer)
            }
            _ => None,
        };
    }

    pub fn keep(&mut self, is_linked: impl Fn(NodeId) -> bool) {
        self.epochs.retain(|id, _| is_linked(*id));
    }
}

impl Node {
    /// The one that this voter has in its settings, or that a linked voter is in the middle of.
    pub fn voter_change(&self) -> Option<VoterChange> {
        let voters = &self.config.voters;
        let own = Some(voters.own()).filter(|own| own.declared.names(self.config.me.id));
        let all = own.into_iter().chain(voters.linked().map(|(_, stance)| stance));
        let stance = all
            .filter(|one| !one.declared.previous.is_empty())
            .min_by_key(|one| one.stage == Stage::InForce)?;
        Some(VoterChange {
            voters: stance.declared.list(),
            previous: stance.declared.previous_list()?,
            stage: stance.stage,
            awaited: Tally::new(&stance.declared, &self.words(Some(Epochs::default())))?
                .awaited(stance.stage),
        })
    }

    /// Of this voter and the linked ones. `otherwise` stands in for the epochs of those that do not count yet.
    fn words(&self, otherwise: Option<Epochs>) -> Vec<Word> {
        let (voters, me) = (&self.config.voters, self.config.me.id);
        let own = self.grantor.as_ref().map(|grantor| (me, voters.own(), grantor.epochs()));
        let others =
            voters.linked().map(|(id, stance)| (id, stance, self.hearing.epochs.get(&id).copied()));
        let word = |(id, stance, epochs): (_, &Stance, Option<_>)| {
            Some(Word {
                id,
                declared: stance.declared.clone(),
                stage: stance.stage,
                epochs: epochs.or(otherwise)?,
            })
        };
        own.into_iter().chain(others).filter_map(word).collect()
    }

    /// Whether a change is held up until this voter has a floor, as a claim could be. Another
    /// voter's is too, since that counts only those that know their epochs.
    pub(super) fn change_awaits_floor(&self) -> bool {
        let (voters, me) = (&self.config.voters, self.config.me.id);
        self.grantor.as_ref().is_some_and(|grantor| grantor.lacks_floor())
            && voters
                .linked()
                .chain([(me, voters.own())])
                .any(|(id, stance)| stance.is_changing(id))
            && voters.is_current(me)
    }

    /// Takes over what `mesh` has learned of the voters.
    pub(super) fn adopt_voters(&mut self) {
        if !std::sync::Arc::ptr_eq(&self.config, self.mesh.config()) {
            self.config = self.mesh.config().clone();
            let voters = &self.config.voters;
            self.hearing.keep(|id| voters.linked().any(|(linked, _)| linked == id));
        }
    }

    /// Its grants name other lists only once that is on disk.
    pub(super) fn adopt_stored_stage(&mut self) -> Option<Stage> {
        let stored = self
            .grantor
            .as_ref()?
            .stored_stage()
            .filter(|stage| *stage != self.config.voters.own().stage)?;
        self.mesh.learn(self.now.monotonic, News::Stage(self.config.me.id, stored));
        self.adopt_voters();
        self.in_names(Names::review_own_vote);
        Some(stored)
    }

    pub(super) fn advance_change(&mut self) {
        if let Some(stage) = self.adopt_stored_stage() {
            self.outputs.push(Output::Event(Event::Reached(stage)));
        }
        let (now, own) = (self.now.monotonic, self.config.voters.own());
        if !own.is_changing(self.config.me.id)
            || self.grantor.as_ref().and_then(Grantor::epochs).is_none()
        {
            self.hearing.retires_at = None;
            return;
        }
        let (tally, grantor) =
            (Tally::new(&own.declared, &self.words(None)), self.grantor.as_mut());
        let (Some(tally), Some(grantor)) = (tally, grantor) else { return };
        if tally.may_finish() {
            grantor.finish(self.now, tally.epochs);
        } else if tally.may_commit() {
            grantor.commit();
        }
        if own.stage == Stage::InForce && tally.is_finished() {
            self.hearing.retires_at.get_or_insert(now + self.config.lease);
        }
        if self.hearing.retires_at.take_if(|at| now >= *at).is_some() {
            self.grantor = None;
            self.mesh.retire(now, &mut self.outputs);
            self.route_reports();
            self.in_names(Names::review_own_vote);
            self.in_election(Election::retire);
            self.outputs.push(Output::Event(Event::Retired));
        }
    }
}
