//! The names of elections, and ways to go through very many of them in short steps.

use core::ops::Bound;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// An election's name.
pub type Name = Arc<str>;

/// How many names one step may go through, so that no ping waits long.
pub(super) const CHUNK: usize = 512;

/// Whether a certificate for `service` covers `name`: that is `service` and `service/...`.
pub fn covers(service: &str, name: &str) -> bool {
    name.strip_prefix(service).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The election that is shard `shard` of `group`.
pub fn shard_name(group: &str, shard: u32) -> Name {
    format!("{group}/{shard}").into()
}

/// The group and the shard that `name` would be.
pub fn shard_of(name: &str) -> Option<(&str, u32)> {
    let (group, number) = name.rsplit_once('/')?;
    let is_plain = number == "0" || number.starts_with(|first| matches!(first, '1'..='9'));
    Some((group, number.parse().ok().filter(|_| is_plain)?))
}

/// What can be followed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    /// One election.
    Name(Name),
    /// Every election whose name begins so.
    Prefix(Name),
}

impl Topic {
    /// The name or the prefix.
    pub fn text(&self) -> &Name {
        let (Self::Name(text) | Self::Prefix(text)) = self;
        text
    }

    /// Whether `name` belongs to it.
    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Name(own) => **own == *name,
            Self::Prefix(prefix) => name.starts_with(&**prefix),
        }
    }
}

/// A value for each topic. Finding those that match a name does not go through the others.
#[derive(Debug)]
pub struct Topics<V> {
    names: BTreeMap<Name, V>,
    prefixes: BTreeMap<Name, V>,
    /// How many prefixes have each length.
    lengths: BTreeMap<usize, usize>,
}

impl<V> Default for Topics<V> {
    fn default() -> Self {
        Self { names: BTreeMap::new(), prefixes: BTreeMap::new(), lengths: BTreeMap::new() }
    }
}

impl<V> Topics<V> {
    /// How many topics there are.
    pub fn count(&self) -> usize {
        self.names.len() + self.prefixes.len()
    }

    /// That topic's value.
    pub fn get(&self, topic: &Topic) -> Option<&V> {
        if matches!(topic, Topic::Name(_)) { &self.names } else { &self.prefixes }.get(topic.text())
    }

    /// The same, to change.
    pub fn get_mut(&mut self, topic: &Topic) -> Option<&mut V> {
        if matches!(topic, Topic::Name(_)) { &mut self.names } else { &mut self.prefixes }
            .get_mut(topic.text())
    }

    /// The same, after adding the topic if it is new.
    pub fn get_or_insert_with(&mut self, topic: &Topic, new: impl FnOnce() -> V) -> &mut V {
        match topic {
            Topic::Name(name) => self.names.entry(name.clone()).or_insert_with(new),
            Topic::Prefix(prefix) => self.prefixes.entry(prefix.clone()).or_insert_with(|| {
                *self.lengths.entry(prefix.len()).or_default() += 1;
                new()
            }),
        }
    }

    /// Gives the value that the topic had.
    pub fn remove(&mut self, topic: &Topic) -> Option<V> {
        let Topic::Prefix(prefix) = topic else { return self.names.remove(topic.text()) };
        let removed = self.prefixes.remove(prefix)?;
        uncount(&mut self.lengths, &prefix.len());
        Some(removed)
    }

    /// The values of the topics that `name` belongs to.
    pub fn matching<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a V> {
        let prefixes =
            self.lengths.keys().filter_map(|length| self.prefixes.get(name.get(..*length)?));
        self.names.get(name).into_iter().chain(prefixes)
    }

    /// Every topic, with its value.
    pub fn iter(&self) -> impl Iterator<Item = (Topic, &V)> {
        let names = self.names.iter().map(|(name, value)| (Topic::Name(name.clone()), value));
        names.chain(
            self.prefixes.iter().map(|(prefix, value)| (Topic::Prefix(prefix.clone()), value)),
        )
    }
}

/// Takes one from a count, and drops a count of none.
pub(super) fn uncount<K: Ord>(counts: &mut BTreeMap<K, usize>, key: &K) {
    match counts.get_mut(key) {
        Some(1) => drop(counts.remove(key)),
        Some(count) => *count -= 1,
        None => {}
    }
}

/// Names in order.
pub(super) trait Sorted {
    fn from(&self, first: Bound<&str>) -> impl Iterator<Item = &Name>;
}

impl Sorted for BTreeSet<Name> {
    fn from(&self, first: Bound<&str>) -> impl Iterator<Item = &Name> {
        self.range::<str, _>((first, Bound::Unbounded))
    }
}

impl<V> Sorted for BTreeMap<Name, V> {
    fn from(&self, first: Bound<&str>) -> impl Iterator<Item = &Name> {
        self.range::<str, _>((first, Bound::Unbounded)).map(|(name, _)| name)
    }
}

/// A pass over names that may change meanwhile, a [`CHUNK`] at a time.
#[derive(Debug, Default)]
pub(super) struct Sweep {
    /// Where the pass under way goes on.
    next: Option<Bound<Name>>,
    /// Another pass follows. Starting over at once could keep the last names waiting for ever.
    again: bool,
}

impl Sweep {
    pub fn from(first: Name) -> Self {
        Self { next: Some(Bound::Included(first)), again: false }
    }

    pub fn begin(&mut self) {
        match self.next {
            None | Some(Bound::Unbounded) => self.next = Some(Bound::Unbounded),
            Some(_) => self.again = true,
        }
    }

    pub fn is_under_way(&self) -> bool {
        self.next.is_some()
    }

    pub fn take(&mut self, names: &impl Sorted) -> Vec<Name> {
        self.take_while(names, |_| true)
    }

    /// The pass ends at the first name that is not `wanted`.
    pub fn take_while(&mut self, names: &impl Sorted, wanted: impl Fn(&str) -> bool) -> Vec<Name> {
        let Some(next) = self.next.take() else { return Vec::new() };
        let names = names.from(next.as_ref().map(|name| &**name));
        let chunk: Vec<_> = names.take_while(|name| wanted(name)).take(CHUNK).cloned().collect();
        self.next = match chunk.get(CHUNK - 1) {
            Some(last) => Some(Bound::Excluded(last.clone())),
            None => core::mem::take(&mut self.again).then_some(Bound::Unbounded),
        };
        chunk
    }
}

/// Names that each wait for a number to be reached.
#[derive(Debug, Default)]
pub(super) struct Queue {
    by_name: BTreeMap<Name, i64>,
    by_number: BTreeSet<(i64, Name)>,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    /// `None` takes the name out.
    pub fn set(&mut self, name: &Name, number: Option<i64>) {
        if let Some(old) = self.by_name.remove(name) {
            self.by_number.remove(&(old, name.clone()));
        }
        self.by_name.extend(number.map(|number| (name.clone(), number)));
        self.by_number.extend(number.map(|number| (number, name.clone())));
    }

    /// A [`CHUNK`] of those whose number has been reached.
    pub fn up_to(&self, reached: i64) -> Vec<Name> {
        let due = self.by_number.iter().take_while(|(number, _)| *number <= reached);
        due.take(CHUNK).map(|(_, name)| name.clone()).collect()
    }
}
