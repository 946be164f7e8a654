//! A list of voters, and the only tests of "enough voters" and "until when" (rule V2).
//!
//! Both take the ids of voters, not a count, so nobody can be counted twice or in error.

use core::{cmp::Reverse, fmt};
use std::sync::Arc;

use smallvec::SmallVec;

use super::{MAX_VOTERS, NodeId};
use crate::protocol::Time;

/// Voters' ids, ascending. Lists are compared by those alone.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct List(Arc<[NodeId]>);

impl fmt::Debug for List {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl FromIterator<NodeId> for List {
    /// Takes [`MAX_VOTERS`] at most.
    fn from_iter<T: IntoIterator<Item = NodeId>>(ids: T) -> Self {
        let mut ids: Vec<_> = ids.into_iter().collect();
        ids.sort_unstable();
        ids.dedup();
        assert!(ids.len() <= MAX_VOTERS);
        Self(ids.into())
    }
}

impl List {
    /// Ascending.
    pub fn ids(&self) -> &[NodeId] {
        &self.0
    }

    /// Whether `id` is in it.
    pub fn contains(&self, id: NodeId) -> bool {
        self.0.contains(&id)
    }

    /// How many are enough, for people to read. It never depends on how many can be reached.
    pub fn majority(&self) -> usize {
        self.0.len() / 2 + 1
    }

    /// Whether `ids` include a majority. Any two such sets share a voter.
    pub(super) fn has_majority_in(&self, ids: impl IntoIterator<Item = NodeId>) -> bool {
        let places = ids.into_iter().filter_map(|id| self.0.iter().position(|own| *own == id));
        let set = places.fold(0_u16, |set, place| set | 1 << place);
        set.count_ones() as usize >= self.majority()
    }

    /// Stands for the list where there is no room for it: FNV-1a.
    pub fn digest(&self) -> u64 {
        let bytes = self.0.iter().flat_map(|id| id.to_be_bytes());
        bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        })
    }
}

/// The lists that a voter is under, and so that its grants name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Label {
    /// The one in its `voters` setting.
    pub list: List,
    /// Set while it is between lists.
    pub previous: Option<List>,
}

impl Label {
    /// One or two.
    pub fn lists(&self) -> impl Iterator<Item = &List> {
        [&self.list].into_iter().chain(&self.previous)
    }
}

/// Whether some of these voters hold a majority of every list that any of those is under.
pub(super) fn suffice<'a>(voters: impl IntoIterator<Item = (NodeId, &'a Label)>) -> bool {
    let mut left: SmallVec<[_; 8]> = voters.into_iter().collect();
    // A voter that names a list without a majority is in no such set. Those that remain are one.
    while let Some(place) = left.iter().position(|(_, label)| {
        label.lists().any(|list| !list.has_majority_in(left.iter().map(|(id, _)| *id)))
    }) {
        left.swap_remove(place);
    }
    !left.is_empty()
}

/// Given until when each voter counts, the instant from which too few do.
pub fn until<'a>(ends: impl IntoIterator<Item = (NodeId, &'a Label, Time)>) -> Option<Time> {
    let mut ends: SmallVec<[_; 8]> = ends.into_iter().collect();
    ends.sort_unstable_by_key(|(.., end)| Reverse(*end));
    let are_enough =
        |last: &usize| suffice(ends[..=*last].iter().map(|(id, label, _)| (*id, *label)));
    (0..ends.len()).find(are_enough).map(|last| ends[last].2)
}
