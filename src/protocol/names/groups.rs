//! The groups of shards on one voter: it tells each member who the eligible ones are (rule S1).

use std::collections::{BTreeMap, BTreeSet};

use super::sessions::{SessionId, Sessions};
use crate::protocol::{Denial, NODE_GROUPS, Name, NodeId, Notice, name::CHUNK, shard_of};

#[derive(Clone, Copy, Debug)]
struct Seat {
    id: NodeId,
    /// The count that it asks for; 0 once it has left.
    shards: u32,
    /// What the members were last told of it; 0 for "no member".
    told: u32,
    /// It has yet to be told of the others.
    is_new: bool,
}

#[derive(Debug, Default)]
pub struct Groups {
    seats: BTreeMap<Name, BTreeMap<SessionId, Seat>>,
    by_session: BTreeMap<SessionId, BTreeSet<Name>>,
    /// Changes are told a few at a time, so one that is soon undone costs the members nothing.
    untold: BTreeSet<(SessionId, Name)>,
}

impl Groups {
    pub fn has_shard(&self, name: &str) -> bool {
        shard_of(name).is_some_and(|(group, _)| self.seats.contains_key(group))
    }

    /// Each member's session and count.
    pub fn members(&self, group: &str) -> impl Iterator<Item = (SessionId, u32)> {
        let seats = self.seats.get(group).into_iter().flatten();
        seats.map(|(session, seat)| (*session, seat.shards)).filter(|(_, shards)| *shards > 0)
    }

    /// A count of 0 leaves the group.
    pub fn join(&mut self, id: SessionId, group: Name, shards: u32, sessions: &mut Sessions) {
        let Some(session) = sessions.get(id) else { return };
        let (node, may_use) = (session.contact.profile.id, session.may_use(&group));
        if let Some(seat) = self.seats.get_mut(&group).and_then(|seats| seats.get_mut(&id)) {
            (seat.is_new, seat.shards) = (seat.is_new || seat.shards == 0, shards);
        } else if shards == 0 {
            return;
        } else if !may_use {
            return sessions.tell(id, Notice::Denied(group, Denial::Forbidden));
        } else if self.by_session.get(&id).is_some_and(|own| own.len() >= NODE_GROUPS * 2)
            || !sessions.charge(id, false)
        {
            return sessions.tell(id, Notice::Denied(group, Denial::Full));
        } else {
            self.seats
                .entry(group.clone())
                .or_default()
                .insert(id, Seat { id: node, shards, told: 0, is_new: true });
            self.by_session.entry(id).or_default().insert(group.clone());
        }
        self.untold.insert((id, group));
    }

    /// The session's eligibility has changed, or it has closed.
    pub fn reconsider(&mut self, id: SessionId) {
        self.untold.extend(
            self.by_session.get(&id).into_iter().flatten().map(|group| (id, group.clone())),
        );
    }

    pub fn has_untold(&self) -> bool {
        !self.untold.is_empty()
    }

    pub fn involves(&self, id: SessionId) -> bool {
        self.by_session.contains_key(&id)
    }

    /// Does a bounded part of the work that is left.
    pub fn advance(&mut self, sessions: &mut Sessions) {
        let mut budget = CHUNK * 4;
        while budget > 0
            && let Some((id, group)) = self.untold.pop_first()
        {
            budget = budget.saturating_sub(self.tell(id, group, sessions) + 1);
        }
    }

    /// Gives how many members the group has.
    fn tell(&mut self, id: SessionId, group: Name, sessions: &mut Sessions) -> usize {
        let Some(seats) = self.seats.get_mut(&group) else { return 0 };
        let Some((seat, session)) = seats.remove(&id).zip(sessions.get(id)) else { return 0 };
        let (stays, told) =
            (session.is_open() && seat.shards > 0, if session.may_win() { seat.shards } else { 0 });
        let notice = |id, shards| Notice::Member { group: group.clone(), id, shards };
        // Its own entry comes last, and so shows that its list is whole.
        if stays && seat.is_new {
            sessions.tell(id, Notice::MembersFollow(group.clone()));
            seats
                .values()
                .filter(|other| other.told > 0)
                .for_each(|other| sessions.tell(id, notice(other.id, other.told)));
        }
        if told != seat.told {
            seats
                .iter()
                .filter(|(_, other)| !other.is_new)
                .for_each(|(other, _)| sessions.tell(*other, notice(seat.id, told)));
        }
        let size = seats.len();
        if stays {
            sessions.tell(id, notice(seat.id, told));
            seats.insert(id, Seat { told, is_new: false, ..seat });
            return size;
        }
        sessions.refund(id);
        if size == 0 {
            self.seats.remove(&group);
        }
        if self.by_session.get_mut(&id).is_some_and(|own| own.remove(&group) && own.is_empty()) {
            self.by_session.remove(&id);
        }
        size
    }
}
