//! Changing from one list of voters to another (rules V1 and V3 to V5).
//!
//! **Why the two lists never both elect.** A voter between lists names both, so its grants suffice
//! only with a majority of each. Nobody names the new list alone before a majority of the old has
//! committed, past its start-up wait. Those never again name the old list alone.
//!
//! **Why epochs go on rising.** That majority has seen every epoch that the old list alone granted,
//! and whoever finishes first raises its own above what those report.

use std::sync::Arc;

use super::{Label, List, NodeId, Voter};
use crate::protocol::Epoch;

/// What a node's settings say of the voters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Declared {
    /// `voters`, by ascending id. Empty on a guest that has only an address to begin with.
    pub voters: Vec<Voter>,
    /// `previous_voters`; empty if it is not set.
    pub previous: Vec<Voter>,
}

/// How far a voter has come, by its state file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// `voters` is in force, as it is where nothing changes.
    #[default]
    InForce,
    /// Its file has `previous_voters` in force. It may still go back.
    Proposed,
    /// The same for a voter whose file, if it has one, knows no list in force.
    Joining,
    /// It will take no other `voters`.
    Committed,
}

impl Stage {
    /// For a voter that has `previous_voters`.
    pub fn word(self) -> &'static str {
        match self {
            Self::Proposed | Self::Joining => "proposed",
            Self::Committed => "committed",
            Self::InForce => "finished",
        }
    }
}

/// The highest epochs that a voter may have granted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Epochs {
    /// In the ensemble's election.
    pub ensemble: Epoch,
    /// In any other.
    pub named: Epoch,
}

/// What a voter past its start-up wait says of itself, on a live link.
#[derive(Clone, Debug)]
pub struct Word {
    pub id: NodeId,
    pub declared: Arc<Declared>,
    pub stage: Stage,
    pub epochs: Epochs,
}

fn list_of(voters: &[Voter]) -> List {
    voters.iter().map(|voter| voter.profile.id).collect()
}

impl Declared {
    /// The ids of `voters`.
    pub fn list(&self) -> List {
        list_of(&self.voters)
    }

    /// The ids of `previous_voters`.
    pub fn previous_list(&self) -> Option<List> {
        (!self.previous.is_empty()).then(|| list_of(&self.previous))
    }

    /// The one in the new list, if it is in both.
    pub(super) fn entry(&self, id: NodeId) -> Option<&Voter> {
        self.voters.iter().chain(&self.previous).find(|voter| voter.profile.id == id)
    }

    /// Whether `id` is in either list, and so votes.
    pub fn names(&self, id: NodeId) -> bool {
        self.entry(id).is_some()
    }

    /// Whether two voters have a list in common, in either setting.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let theirs = other.label(Stage::Proposed);
        self.label(Stage::Proposed).lists().any(|own| theirs.lists().any(|list| list == own))
    }

    pub(super) fn label(&self, stage: Stage) -> Label {
        Label {
            list: self.list(),
            previous: self.previous_list().filter(|_| stage != Stage::InForce),
        }
    }

    /// The stage of a voter without a state file.
    pub(crate) fn blank_stage(&self) -> Stage {
        if self.previous.is_empty() { Stage::InForce } else { Stage::Joining }
    }

    /// Whether a voter between lists may let a rollout move on (rule V5).
    pub(crate) fn is_ready(&self, me: NodeId, linked: &[NodeId]) -> bool {
        match self.previous_list().filter(|old| !old.contains(me)) {
            Some(old) => old.has_majority_in(linked.iter().copied()),
            None => self.list().ids().iter().all(|id| linked.contains(id)),
        }
    }
}

/// The voters that have taken each step of one change.
pub struct Tally {
    new: List,
    old: List,
    /// They have this change in their settings.
    agreeing: Vec<NodeId>,
    /// They have committed, or finished.
    bound: Vec<NodeId>,
    finished: Vec<NodeId>,
    /// The highest that any of them reports.
    pub epochs: Epochs,
}

impl Tally {
    /// `None` if `declared` is no change.
    pub fn new(declared: &Declared, words: &[Word]) -> Option<Self> {
        let (new, old) = (declared.list(), declared.previous_list()?);
        // One that has finished may have had its `previous_voters` removed.
        let same: Vec<_> = words
            .iter()
            .filter(|word| {
                word.declared.list() == new
                    && word.declared.previous_list().is_none_or(|theirs| theirs == old)
            })
            .collect();
        let those = |is_counted: fn(&Word) -> bool| {
            same.iter().filter(|word| is_counted(word)).map(|word| word.id).collect()
        };
        let highest =
            |of: fn(Epochs) -> Epoch| same.iter().map(|word| of(word.epochs)).max().unwrap_or(0);
        Some(Self {
            agreeing: those(|word| !word.declared.previous.is_empty()),
            bound: those(|word| matches!(word.stage, Stage::Committed | Stage::InForce)),
            finished: those(|word| word.stage == Stage::InForce),
            epochs: Epochs {
                ensemble: highest(|epochs| epochs.ensemble),
                named: highest(|epochs| epochs.named),
            },
            new,
            old,
        })
    }

    pub fn may_commit(&self) -> bool {
        self.new.ids().iter().all(|id| self.agreeing.contains(id))
            && self.old.has_majority_in(self.agreeing.clone())
    }

    pub fn may_finish(&self) -> bool {
        self.old.has_majority_in(self.bound.clone()) || self.is_finished()
    }

    /// The new list can do without the old.
    pub fn is_finished(&self) -> bool {
        self.new.has_majority_in(self.finished.clone())
    }

    /// For a person to read.
    pub fn awaited(&self, stage: Stage) -> String {
        let lacking = |list: &List, among: &[NodeId]| -> List {
            list.ids().iter().copied().filter(|id| !among.contains(id)).collect()
        };
        let more = |among: &[NodeId]| {
            let rest = lacking(&self.old, among);
            format!(
                "{} more of {rest:?}",
                self.old.majority() + rest.ids().len() - self.old.ids().len()
            )
        };
        let absent = lacking(&self.new, &self.agreeing);
        match stage {
            Stage::InForce => String::new(),
            _ if self.may_finish() || stage != Stage::Committed && self.may_commit() => {
                "the voters' start-up waits and disks".to_owned()
            }
            Stage::Committed => format!(
                "{} to commit, which each does once it hears all of the new list",
                more(&self.bound)
            ),
            _ if absent.ids().is_empty() => {
                format!("{} to run with the new settings", more(&self.agreeing))
            }
            _ => format!("{absent:?} to run with the new settings, and be linked"),
        }
    }
}

/// What a state file says of the lists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filed {
    /// The list in force, or else the one that it is changing to.
    pub list: List,
    /// In that case: a digest of the list that it is changing from, and whether it has committed.
    pub change: Option<(u64, bool)>,
}

/// Why a voter does not start with its settings (rule V4).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unfit {
    /// The file's list is in neither setting.
    #[error(
        "was written for the voters {0:?}, not {1:?}; correct `voters`, or, to change the list or to change back, put the old one in \
         `previous_voters`, as \"Changing the voters\" describes. Delete the file only if the other voters have since finished a change \
         to a list that these settings name"
    )]
    OtherList(List, List),
    /// It was begun in the middle of a change, and the settings are not that change's.
    #[error(
        "was begun during a change to the voters {0:?}, and does not know which list is in force; give it that change's `voters` and \
         `previous_voters` until it has finished. Or, if `electd status` on the other voters shows which list is in force, delete it, \
         and start with that list alone"
    )]
    Unsure(List),
    /// It has committed, and the settings have lost the list that it is from.
    #[error(
        "is in the middle of a change to the voters {0:?}; keep `previous_voters` as it was until `electd status` says that this has finished"
    )]
    Unfinished(List),
    /// The settings go back, or elsewhere, too late.
    #[error(
        "has committed to the voters {0:?}; finish that change, with that list in `voters` and the one before it in `previous_voters`, and then change again"
    )]
    Committed(List),
}

impl Filed {
    /// What a voter with these settings writes at `stage`.
    pub fn new(declared: &Declared, stage: Stage) -> Self {
        match (declared.previous_list(), stage) {
            (None, _) | (_, Stage::InForce) => Self { list: declared.list(), change: None },
            (Some(old), Stage::Proposed) => Self { list: old, change: None },
            (Some(old), _) => Self {
                list: declared.list(),
                change: Some((old.digest(), stage == Stage::Committed)),
            },
        }
    }

    /// Whether it makes `id` a voter, whatever the settings say.
    pub fn binds(&self, id: NodeId) -> bool {
        self.change.map_or(self.list.contains(id), |(_, is_committed)| is_committed)
    }

    /// The stage at which a voter starts with this file and these settings.
    pub fn stage_under(&self, declared: &Declared) -> Result<Stage, Unfit> {
        let (new, old, own) = (declared.list(), declared.previous_list(), self.list.clone());
        let Some((from, is_committed)) = self.change else {
            return match () {
                () if own == new => Ok(Stage::InForce),
                () if Some(&own) == old.as_ref() => Ok(Stage::Proposed),
                () => Err(Unfit::OtherList(own, new)),
            };
        };
        let is_from_same = old.as_ref().is_some_and(|old| old.digest() == from);
        match () {
            () if is_committed && own != new => Err(Unfit::Committed(own)),
            () if is_committed && is_from_same => Ok(Stage::Committed),
            () if is_committed => Err(Unfit::Unfinished(own)),
            // Neither list may come to count alone on this voter's word.
            () if is_from_same || new.digest() == from && old.is_some() => Ok(Stage::Joining),
            () => Err(Unfit::Unsure(own)),
        }
    }
}
