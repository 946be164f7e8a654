//! A voter's sessions (rule N1). Each is its side of one connection, lasts for a lease after the
//! last ping on that, and outlives it.

use core::num::NonZeroU64;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::pipe::{BATCH_WEIGHT, Pipe};
use crate::protocol::{
    Batch, Connection, Epoch, Name, Notice, Owner, SessionNumber, Tenure, Time, Topic,
    config::{SERVICE_NAMES, VOTER_NAMES},
    covers,
    io::Contact,
    name::{CHUNK, Sweep},
};

/// A voter's own number for a session. None is used twice.
pub type SessionId = NonZeroU64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// The voter is starting, and has not answered yet.
    Asked,
    /// The node is saying what it holds and wants.
    CatchingUp,
    Settled,
    /// Its bids and claims are void, and its promises go on.
    Closed,
    /// It has run out. It is kept until its names have been gone through.
    Ended,
}

#[derive(Debug)]
pub struct Session {
    pub contact: Contact,
    pub stage: Stage,
    number: SessionNumber,
    until: Time,
    /// The earlier sessions that its pings extend, by the node's numbers.
    carries: Vec<(SessionNumber, SessionId)>,
    pub is_live: bool,
    /// Its connection closed before it ran out.
    pub was_cut: bool,
    pub is_eligible: bool,
    /// Those in which it has a bid, a claim or a promise.
    pub names: BTreeSet<Name>,
    pub topics: BTreeSet<Topic>,
    /// The topics whose owners it has yet to be told.
    pub scans: VecDeque<(Topic, Sweep)>,
    pub sweep: Sweep,
    pipe: Pipe<Notice>,
    /// The latest word on owners that did not fit in the pipe, and whether it knew of one before.
    /// However fast those change, its votes and grants do not wait for them.
    owners: BTreeMap<Name, (Owner, bool)>,
}

impl Session {
    pub fn is_open(&self) -> bool {
        matches!(self.stage, Stage::CatchingUp | Stage::Settled)
    }

    /// Whether it has to run out. One that has promised nothing keeps its link as long as `mesh` does.
    fn has_term(&self) -> bool {
        self.stage == Stage::Closed
            || self.stage < Stage::Closed && !(self.names.is_empty() && self.carries.is_empty())
    }

    pub fn may_win(&self) -> bool {
        self.is_open() && self.is_live && self.is_eligible
    }

    pub fn may_use(&self, name: &str) -> bool {
        self.contact.service.as_ref().is_none_or(|service| covers(service, name))
    }

    pub fn tenure(&self, epoch: Epoch) -> Tenure {
        Tenure { id: self.contact.profile.id, incarnation: self.contact.incarnation, epoch }
    }

    fn queued(&self) -> usize {
        self.pipe.queued() + self.owners.len()
    }

    fn next_batch(&mut self) -> Option<Batch<Notice>> {
        while self.pipe.queued() < CHUNK / 2
            && let Some((name, (owner, _))) = self.owners.pop_first()
        {
            self.pipe.push(Notice::Owner(name, owner));
        }
        self.pipe.next_batch(BATCH_WEIGHT, ())
    }

    pub fn is_hungry(&self) -> bool {
        self.pipe.is_hungry()
    }

    /// Another service's node may have the same id, and say any incarnation.
    pub fn is_of(&self, contact: &Contact) -> bool {
        let own = &self.contact;
        (own.profile.id, own.incarnation, &own.service)
            == (contact.profile.id, contact.incarnation, &contact.service)
    }
}

/// What one service, or all full members together, cost this voter.
#[derive(Debug, Default)]
struct Account {
    /// The names that it has brought into being.
    names: usize,
    /// Names, topics and groups, once for each session that has them.
    interests: usize,
    queued: usize,
}

fn limit(service: &Option<Name>) -> usize {
    if service.is_some() { SERVICE_NAMES } else { VOTER_NAMES * 2 }
}

#[derive(Debug)]
pub struct Sessions {
    all: BTreeMap<SessionId, Session>,
    by_connection: BTreeMap<Connection, SessionId>,
    accounts: BTreeMap<Option<Name>, Account>,
    last_id: SessionId,
    /// None runs out before this.
    due: Time,
    /// Those that may have something to send.
    busy: BTreeSet<SessionId>,
    /// Those that take less than they are told.
    overflowing: BTreeSet<SessionId>,
}

impl Sessions {
    pub fn new() -> Self {
        let (all, by_connection, accounts, busy, overflowing) = Default::default();
        Self {
            all,
            by_connection,
            accounts,
            last_id: SessionId::MIN,
            due: Time::NEVER,
            busy,
            overflowing,
        }
    }

    pub fn get(&self, id: SessionId) -> Option<&Session> {
        self.all.get(&id)
    }

    pub fn get_mut(&mut self, id: SessionId) -> Option<&mut Session> {
        self.all.get_mut(&id)
    }

    pub fn on(&self, connection: Connection) -> Option<SessionId> {
        self.by_connection.get(&connection).copied()
    }

    pub fn at_stage(&self, stage: Stage) -> impl Iterator<Item = SessionId> {
        self.all.iter().filter(move |(_, session)| session.stage == stage).map(|(id, _)| *id)
    }

    /// Whether a promise that was given in this session still holds.
    pub fn lasts(&self, id: SessionId) -> bool {
        self.get(id).is_some_and(|session| session.stage != Stage::Ended)
    }

    /// `until` is a lease from now, which covers every ping that has arrived so far.
    pub fn begin(
        &mut self,
        contact: Contact,
        number: SessionNumber,
        earlier: &[SessionNumber],
        until: Time,
        is_live: bool,
    ) -> SessionId {
        let closed = self
            .all
            .iter()
            .take_while(|_| !earlier.is_empty())
            .filter(|(_, old)| old.stage == Stage::Closed);
        let carried =
            closed.filter(|(_, old)| old.is_of(&contact) && earlier.contains(&old.number));
        let carries = carried.map(|(id, old)| (old.number, *id)).take(earlier.len()).collect();
        self.last_id = self.last_id.saturating_add(1);
        self.by_connection.insert(contact.connection, self.last_id);
        self.accounts.entry(contact.service.clone()).or_default();
        let session = Session {
            contact,
            stage: Stage::Asked,
            number,
            until,
            carries,
            is_live,
            was_cut: false,
            is_eligible: false,
            names: BTreeSet::new(),
            topics: BTreeSet::new(),
            scans: VecDeque::new(),
            sweep: Sweep::default(),
            pipe: Pipe::default(),
            owners: BTreeMap::new(),
        };
        self.all.insert(self.last_id, session);
        self.due = self.due.min(until);
        self.extend(self.last_id, until);
        self.last_id
    }

    pub fn answer(&mut self, id: SessionId, floor: Epoch) {
        let Some(session) = self.get_mut(id) else { return };
        session.stage = Stage::CatchingUp;
        let carries = session.carries.iter().map(|(number, _)| *number).collect();
        self.tell(id, Notice::Opened { carries, floor });
    }

    pub fn settle(&mut self, id: SessionId) {
        if let Some(session) = self.get_mut(id) {
            (session.stage, session.carries) = (Stage::Settled, Vec::new());
        }
    }

    /// A ping has arrived.
    pub fn extend(&mut self, id: SessionId, until: Time) {
        let carried: Vec<_> =
            self.get(id).iter().flat_map(|s| &s.carries).map(|(_, id)| *id).collect();
        for id in carried.into_iter().chain([id]) {
            if let Some(session) = self.get_mut(id) {
                session.until = session.until.max(until);
            }
        }
    }

    /// Its connection is gone. Gives the topics that it followed.
    pub fn close(&mut self, id: SessionId) -> BTreeSet<Topic> {
        let Some(session) = self.all.get_mut(&id).filter(|session| session.stage < Stage::Closed)
        else {
            return BTreeSet::new();
        };
        self.by_connection.remove(&session.contact.connection);
        self.due = self.due.min(session.until);
        let account = self.accounts.entry(session.contact.service.clone()).or_default();
        account.queued -= core::mem::take(&mut session.pipe).queued()
            + core::mem::take(&mut session.owners).len();
        account.interests -= session.topics.len();
        (session.stage, session.scans) = (Stage::Closed, VecDeque::new());
        core::mem::take(&mut session.topics)
    }

    /// Those that have run out, and those that must be closed for another reason.
    pub fn take_due(&mut self, now: Time) -> (Vec<SessionId>, BTreeSet<SessionId>) {
        let mut ended = Vec::new();
        if now >= self.due {
            let running = || self.all.iter().filter(|(_, session)| session.has_term());
            ended.extend(running().filter(|(_, session)| now >= session.until).map(|(id, _)| *id));
            self.due = running()
                .map(|(_, session)| session.until)
                .filter(|until| now < *until)
                .min()
                .unwrap_or(Time::NEVER);
        }
        (ended, core::mem::take(&mut self.overflowing))
    }

    pub fn remove(&mut self, id: SessionId) {
        let is_refunded = self.all.remove(&id).is_none_or(|session| session.names.is_empty());
        assert!(is_refunded || !cfg!(test), "its account would be short for good");
    }

    /// Counts one more name, topic or group against the session's account, unless that is full. It
    /// has room for a holder, a standby, and a process of either that has just died.
    pub fn charge(&mut self, id: SessionId, is_new_name: bool) -> bool {
        let Some(session) = self.all.get(&id) else { return false };
        let Some(account) = self.accounts.get_mut(&session.contact.service) else { return false };
        let limit = limit(&session.contact.service);
        let has_room = account.interests < limit * 3 && !(is_new_name && account.names >= limit);
        account.interests += usize::from(has_room);
        account.names += usize::from(has_room && is_new_name);
        self.due = self.due.min(session.until);
        has_room
    }

    /// A name that this service brought into being is forgotten.
    pub fn refund_name(&mut self, service: &Option<Name>) {
        self.accounts.get_mut(service).into_iter().for_each(|account| account.names -= 1);
    }

    pub fn refund(&mut self, id: SessionId) {
        if let Some(account) =
            self.all.get(&id).and_then(|s| self.accounts.get_mut(&s.contact.service))
        {
            account.interests -= 1;
        }
    }

    pub fn tell(&mut self, id: SessionId, notice: Notice) {
        self.queue(id, |session| {
            if let Notice::Owner(name, _) = &notice {
                session.owners.remove(name);
            }
            session.pipe.push(notice);
        });
    }

    /// Tells of a change of owner. For a session that is behind, it replaces the last.
    pub fn tell_change(&mut self, id: SessionId, name: Name, owner: Owner) {
        self.queue(id, |session| {
            let is_held = matches!(owner, Owner::Held(..));
            match session.owners.remove(&name) {
                None if session.owners.is_empty() && session.is_hungry() => {
                    session.pipe.push(Notice::Owner(name, owner))
                }
                Some((_, false)) if !is_held => {}
                earlier => drop(
                    session
                        .owners
                        .insert(name, (owner, earlier.map_or(!is_held, |(_, knew)| knew))),
                ),
            }
        });
    }

    fn queue(&mut self, id: SessionId, add: impl FnOnce(&mut Session)) {
        let Some(session) = self.all.get_mut(&id).filter(|session| session.is_open()) else {
            return;
        };
        let Some(account) = self.accounts.get_mut(&session.contact.service) else { return };
        let is_full = account.queued >= (limit(&session.contact.service) * 4).min(VOTER_NAMES * 2);
        // The node says everything again on its next connection. A voter's session with itself has none.
        if is_full && session.queued() > CHUNK * 8 && session.until != Time::NEVER {
            self.overflowing.insert(id);
            return;
        }
        account.queued -= session.queued();
        add(session);
        account.queued += session.queued();
        self.busy.insert(id);
    }

    pub fn took<T>(&mut self, id: SessionId, batch: &Batch<T>) {
        if let Some(session) = self.all.get_mut(&id) {
            session.pipe.took(batch);
            self.busy.insert(id);
        }
    }

    /// Gives all that may be sent now on the wanted connections.
    pub fn flush(
        &mut self,
        is_wanted: impl Fn(Connection) -> bool,
        mut send: impl FnMut(Connection, Batch<Notice>),
    ) {
        self.busy.retain(|id| {
            let Some(session) = self.all.get_mut(id).filter(|_| !self.overflowing.contains(id))
            else {
                return false;
            };
            let (connection, service) =
                (session.contact.connection, session.contact.service.clone());
            while is_wanted(connection)
                && let Some(batch) = session.next_batch()
            {
                self.accounts.entry(service.clone()).or_default().queued -= batch.items.len();
                send(connection, batch);
            }
            !is_wanted(connection)
        });
    }

    pub fn deadline(&self, at_once: Time) -> Time {
        if self.overflowing.is_empty() { self.due.max(at_once) } else { at_once }
    }
}
