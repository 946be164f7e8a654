//! The voter list, and the only tests of "enough voters" and "until when".
//!
//! Both take the ids of voters, not a count, so nobody can be counted twice or in error.

use std::sync::Arc;

use super::Time;

/// Every voter links to every other, so the list stays short.
pub const MAX_VOTERS: usize = 15;

/// A node's id; ZooKeeper's `sid`.
pub type NodeId = i64;

/// How others see a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    /// Its id.
    pub id: NodeId,
    /// Its name, safe to print.
    pub name: String,
    /// Where its application can be reached, if it said so.
    pub address: String,
}

/// The configured voters by ascending id, as they are shown until they introduce themselves.
#[derive(Clone, Debug)]
pub struct Voters(Vec<Arc<Profile>>);

impl FromIterator<Arc<Profile>> for Voters {
    /// Takes from 1 to [`MAX_VOTERS`] voters, each with an id of its own.
    fn from_iter<T: IntoIterator<Item = Arc<Profile>>>(voters: T) -> Self {
        let mut list: Vec<_> = voters.into_iter().collect();
        list.sort_by_key(|voter| voter.id);
        assert!((1..=MAX_VOTERS).contains(&list.len()) && list.is_sorted_by(|a, b| a.id < b.id));
        Self(list)
    }
}

impl Voters {
    /// Each voter.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Profile>> {
        self.0.iter()
    }

    /// Their ids.
    pub fn ids(&self) -> impl ExactSizeIterator<Item = NodeId> + '_ {
        self.iter().map(|voter| voter.id)
    }

    /// Whether `id` is in the list.
    pub fn contains(&self, id: NodeId) -> bool {
        self.place(id).is_some()
    }

    /// How many are enough, for people to read. It never depends on how many can be reached.
    pub fn majority(&self) -> usize {
        self.0.len() / 2 + 1
    }

    pub(super) fn get(&self, id: NodeId) -> Option<&Arc<Profile>> {
        self.place(id).map(|place| &self.0[place])
    }

    fn place(&self, id: NodeId) -> Option<usize> {
        self.ids().position(|voter| voter == id)
    }

    /// Whether `ids` include a majority. Any two such sets share a voter.
    pub(super) fn suffice(&self, ids: impl IntoIterator<Item = NodeId>) -> bool {
        let places = ids.into_iter().filter_map(|id| self.place(id));
        let set = places.fold(0_u16, |set, place| set | 1 << place);
        set.count_ones() as usize >= self.majority()
    }

    /// Given until when each voter counts, the instant from which too few do.
    pub(super) fn until(&self, ends: impl IntoIterator<Item = (NodeId, Time)>) -> Option<Time> {
        let mut latest = [None; MAX_VOTERS];
        for (id, end) in ends {
            if let Some(place) = self.place(id) {
                latest[place] = latest[place].max(Some(end));
            }
        }
        let latest = &mut latest[..self.0.len()];
        latest.sort_unstable();
        latest[latest.len() - self.majority()]
    }
}
