//! Who the voters are. `list` has the only tests of "enough voters" and "until when", and `change`
//! the rules for going from one list to another.
//!
//! A node's settings say where it begins. From then on, each voter says which lists it is under.

mod change;
mod list;

use std::{collections::BTreeMap, sync::Arc};

pub use change::{Declared, Epochs, Filed, Stage, Unfit};
pub(super) use change::{Tally, Word};
pub(super) use list::until;
pub use list::{Label, List};

/// Every voter links to every other, so a list stays short.
pub const MAX_VOTERS: usize = 15;
/// How many voters a node dials or remembers, however many lists it hears of.
const MAX_KNOWN: usize = 4 * MAX_VOTERS;

/// A node's id; ZooKeeper's `sid`.
pub type NodeId = i64;

/// Stands for whichever voter answers at the address that a guest was given to begin with.
pub const ANY_VOTER: NodeId = NodeId::MIN;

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

/// One entry of a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Voter {
    /// As it is shown until it introduces itself.
    pub profile: Arc<Profile>,
    /// Its `host:port`. Empty if only a release that does not tell has named it.
    pub endpoint: Arc<str>,
}

/// What a node says of the voters in its hello.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stance {
    /// Its settings.
    pub declared: Arc<Declared>,
    /// Its pings tell of any later one.
    pub stage: Stage,
    /// Whether it votes.
    pub votes: bool,
}

impl Stance {
    /// Whether voter `id`, whose stance this is, has yet to finish a change, or to leave after one.
    pub(super) fn is_changing(&self, id: NodeId) -> bool {
        let Declared { voters, previous } = &*self.declared;
        !previous.is_empty()
            && (self.stage != Stage::InForce || voters.iter().all(|voter| voter.profile.id != id))
    }
}

#[derive(Clone, Debug)]
struct Heard {
    stance: Stance,
    label: Label,
    is_linked: bool,
}

/// The voters, as one node knows them.
#[derive(Clone, Debug)]
pub struct Voters {
    own: Stance,
    /// A voter's own. On a guest, the last that it heard.
    label: Label,
    /// The linked voters, and those lost since too few are. The latest is last.
    heard: Vec<(NodeId, Heard)>,
    /// The last word of a node that it dialled, but could not link to.
    hearsay: Option<Stance>,
    /// Those to link to, by id.
    roll: BTreeMap<NodeId, Voter>,
    /// All are under the same one list.
    is_uniform: bool,
}

impl Voters {
    /// For node `me`, before it has heard anybody.
    pub fn new(me: NodeId, declared: Arc<Declared>) -> Self {
        let own = Stance { votes: declared.names(me), stage: declared.blank_stage(), declared };
        let mut voters = Self {
            own,
            label: Label::default(),
            heard: Vec::new(),
            hearsay: None,
            roll: BTreeMap::new(),
            is_uniform: true,
        };
        voters.review(me);
        voters
    }

    /// What this node says of itself.
    pub fn own(&self) -> &Stance {
        &self.own
    }

    /// The lists that this node is under, or on a guest has last heard of.
    pub fn own_label(&self) -> &Label {
        &self.label
    }

    /// Those to link to, by ascending id.
    pub fn iter(&self) -> impl Iterator<Item = &Voter> {
        self.roll.values()
    }

    /// Whether `id` is one of those. A linked node's own word counts for more.
    pub fn contains(&self, id: NodeId) -> bool {
        self.roll.contains_key(&id)
    }

    pub(super) fn get(&self, id: NodeId) -> Option<&Arc<Profile>> {
        self.roll.get(&id).map(|voter| &voter.profile)
    }

    /// What each linked voter says of itself.
    pub(super) fn linked(&self) -> impl Iterator<Item = (NodeId, &Stance)> {
        self.heard
            .iter()
            .filter(|(_, heard)| heard.is_linked)
            .map(|(id, heard)| (*id, &heard.stance))
    }

    /// The linked voters that name another address for themselves than this node has for them.
    pub(super) fn moved(&self) -> impl Iterator<Item = &Voter> {
        let own = self.linked().filter_map(|(id, stance)| stance.declared.entry(id));
        own.filter(|own| {
            !own.endpoint.is_empty()
                && self
                    .roll
                    .get(&own.profile.id)
                    .is_some_and(|known| known.endpoint != own.endpoint)
        })
    }

    /// The lists that a linked voter, or this one, is under. A ZooKeeper server says none.
    pub(super) fn label(&self, id: NodeId) -> &Label {
        self.heard
            .iter()
            .find(|(other, _)| *other == id)
            .map_or(&self.label, |(_, heard)| &heard.label)
    }

    /// Whether the grants of these voters would make a leader.
    pub(super) fn suffice(&self, ids: impl IntoIterator<Item = NodeId>) -> bool {
        if self.is_uniform {
            return self.label.list.has_majority_in(ids);
        }
        list::suffice(ids.into_iter().map(|id| (id, self.label(id))))
    }

    /// Whether enough voters are linked that they know better than any setting or memory.
    pub(super) fn is_current(&self, me: NodeId) -> bool {
        self.suffice(self.linked().map(|(id, _)| id).chain(self.own.votes.then_some(me)))
    }

    pub(super) fn learn(&mut self, me: NodeId, news: News) {
        let place = |id| self.heard.iter().position(|(other, _)| *other == id);
        let heard = |stance: Stance| Heard {
            label: stance.declared.label(stance.stage),
            stance,
            is_linked: true,
        };
        match news {
            News::Linked(id, stance) => {
                let is_full = self.heard.len() >= MAX_KNOWN;
                self.heard.retain(|(other, heard)| *other != id && (heard.is_linked || !is_full));
                self.heard.push((id, heard(stance)));
            }
            News::Stage(id, stage) if id == me => self.own.stage = stage,
            News::Stage(id, stage) => {
                if let Some((_, known)) = place(id).map(|place| &mut self.heard[place]) {
                    *known = heard(Stance { stage, ..known.stance.clone() });
                }
            }
            News::Unlinked(id) => {
                place(id).into_iter().for_each(|place| self.heard[place].1.is_linked = false)
            }
            News::Hearsay(stance) => self.hearsay = Some(stance),
            News::Retired => self.own.votes = false,
        }
        self.review(me);
    }

    fn review(&mut self, me: NodeId) {
        let latest = self.heard.last().map(|(_, heard)| &heard.stance).or(self.hearsay.as_ref());
        let stance = latest.filter(|_| !self.own.votes).unwrap_or(&self.own);
        self.label = stance.declared.label(stance.stage);
        self.is_uniform = false;
        let is_current = self.is_current(me);
        if is_current {
            self.heard.retain(|(_, heard)| heard.is_linked);
            self.hearsay = None;
        }
        self.is_uniform = self.label.previous.is_none()
            && self.heard.iter().all(|(_, heard)| heard.label == self.label);

        // Of two addresses for one id, a voter takes that of its settings, and a guest the latest.
        let heard = |is_linked| {
            let those =
                self.heard.iter().rev().filter(move |(_, heard)| heard.is_linked == is_linked);
            those.map(|(_, heard)| &heard.stance)
        };
        let others = heard(true).chain(&self.hearsay).chain(heard(false));
        let (first, last) =
            (self.own.votes.then_some(&self.own), (!is_current).then_some(&self.own));
        self.roll.clear();
        for Stance { declared, stage, .. } in first.into_iter().chain(others).chain(last) {
            let previous = declared.previous.iter().filter(|_| *stage != Stage::InForce);
            for voter in declared.voters.iter().chain(previous) {
                let is_new =
                    self.roll.get(&voter.profile.id).is_none_or(|known| known.endpoint.is_empty());
                if is_new && self.roll.len() < MAX_KNOWN {
                    // Only the settings know a ZooKeeper server's name, and its clients' address.
                    let profile =
                        self.own.declared.entry(voter.profile.id).unwrap_or(voter).profile.clone();
                    self.roll.insert(profile.id, Voter { profile, ..voter.clone() });
                }
            }
        }
    }
}

/// What changes [`Voters`].
pub(super) enum News {
    /// With a voter.
    Linked(NodeId, Stance),
    Unlinked(NodeId),
    /// A linked voter's, or this one's.
    Stage(NodeId, Stage),
    Hearsay(Stance),
    /// This node is a guest from now on.
    Retired,
}
