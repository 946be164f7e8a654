//! What the actor has published of the elections beside the node's own, and who is reading them.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Bound,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::time;
use crate::{
    limits,
    protocol::{Input, Leader, Member, Name, Node, NodeId, Output, Time, Topic, Topics, View},
};

/// A topic is followed for this long after its last reader, so that asking again needs no voter.
const LINGER: Duration = Duration::from_secs(10);
/// How long a reader waits for the voters' first word, or for an actor that is held up.
const PATIENCE: Duration = Duration::from_secs(1);
/// A question to a voter can be lost with its connection.
const REPEAT: Duration = Duration::from_millis(200);
/// How many changes a reader of a prefix may be behind, and how many it takes at once.
const LOG: usize = 131_072;
const PAGE: usize = 1_024;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the limit of {} names and prefixes that one node follows is reached", limits::TOPICS)]
    Full,
    #[error("this node's election is held up, or is shutting down; ask another")]
    Stale,
    #[error("no voter answered in time")]
    Silent,
}

#[derive(Debug)]
struct Slot {
    /// Its revision. Each reader has a receiver.
    changes: watch::Sender<u64>,
    opened: Time,
    last_read: Time,
    is_complete: bool,
    /// How often it has ceased to be complete.
    losses: u64,
    members: watch::Sender<Arc<[Member]>>,
    /// No further question about its members is asked before this.
    ask_at: Time,
}

#[derive(Debug, Default)]
struct Published {
    leaders: BTreeMap<Name, Leader>,
    /// From then on a leader may have lapsed, and readers wait for the actor.
    until: Time,
    reason: String,
    slots: Topics<Slot>,
    /// The last names whose leader has changed, and how many have in all.
    log: VecDeque<Name>,
    logged: u64,
    /// No slot's revision is above this, so a new one goes on from it.
    revision: u64,
    /// What readers want of the actor. It takes a few at a time, so they cannot hold it up.
    wanted: VecDeque<Input>,
    tidy_at: Time,
}

#[derive(Debug, Default)]
pub struct Board {
    published: Mutex<Published>,
    has_wanted: Notify,
}

impl Board {
    fn lock(&self) -> MutexGuard<'_, Published> {
        super::lock(&self.published)
    }

    /// Takes all that `outputs` have for readers.
    pub(super) fn publish(&self, node: &Node, outputs: &mut Vec<Output>) {
        let board = &mut *self.lock();
        let is_read = board.slots.count() > 0;
        board.until = if is_read { node.shown_until() } else { Time::default() };
        let revision = &mut board.revision;
        let mut touch = |slot: &Slot| {
            slot.changes
                .send_modify(|own| (*own, *revision) = (*own + 1, (*own + 1).max(*revision)));
        };
        let is_for_readers = |output: &mut Output| {
            matches!(output, Output::Leader(..) | Output::Complete(..) | Output::Members(..))
        };
        for output in outputs.extract_if(.., is_for_readers) {
            match output {
                Output::Leader(name, leader) => {
                    board.slots.matching(&name).for_each(&mut touch);
                    board.log.push_back(name.clone());
                    board.logged += 1;
                    match leader {
                        Some(leader) => board.leaders.insert(name, leader),
                        None => board.leaders.remove(&name),
                    };
                }
                Output::Complete(topic, is_complete) => {
                    let Some(slot) = board.slots.get_mut(&topic) else { continue };
                    (slot.is_complete, slot.losses) =
                        (is_complete, slot.losses + u64::from(!is_complete));
                    slot.changes.send_modify(|_| {});
                }
                Output::Members(name, members) => {
                    let Some(slot) = board.slots.get_mut(&Topic::Name(name)) else { continue };
                    slot.ask_at = Time::default();
                    slot.members.send_replace(members.into());
                }
                _ => {}
            }
        }
        board.log.drain(..board.log.len().saturating_sub(if is_read { LOG } else { 0 }));
        if let Some(reason) =
            is_read.then(|| node.reason_for_others()).filter(|new| *new != board.reason)
        {
            board.reason = reason;
            let is_leaderless = |topic: &Topic| matches!(topic, Topic::Name(name) if !board.leaders.contains_key(name));
            board
                .slots
                .iter()
                .filter(|(topic, _)| is_leaderless(topic))
                .for_each(|(_, slot)| touch(slot));
        }
        let now = time();
        if now >= board.tidy_at {
            self.tidy(board, now);
        }
    }

    fn tidy(&self, board: &mut Published, now: Time) {
        let is_crowded = board.slots.count() > limits::TOPICS / 2;
        board.tidy_at = now + PATIENCE;
        let unread = board.slots.iter().filter(|(_, slot)| {
            slot.changes.is_closed() && (is_crowded || now >= slot.last_read + LINGER)
        });
        for topic in unread.map(|(topic, _)| topic).collect::<Vec<_>>() {
            board.slots.remove(&topic);
            self.want(board, Input::Unsubscribe(topic));
        }
        board.log.shrink_to(board.log.len() * 2);
    }

    fn want(&self, board: &mut Published, input: Input) {
        board.wanted.push_back(input);
        self.has_wanted.notify_one();
    }

    /// Waits for something that readers want.
    pub(super) async fn wanted(&self) -> Vec<Input> {
        self.has_wanted.notified().await;
        let wanted = &mut self.lock().wanted;
        let taken = wanted.drain(..wanted.len().min(64)).collect();
        if !wanted.is_empty() {
            self.has_wanted.notify_one();
        }
        taken
    }

    /// Ends every reader's wait.
    pub(super) fn close(&self) {
        *self.lock() = Published::default();
    }

    pub(super) fn subscribe(self: &Arc<Self>, topic: Topic) -> Result<Subscription, ReadError> {
        let (board, now) = (&mut *self.lock(), time());
        if board.slots.get(&topic).is_none() {
            if board.slots.count() >= limits::TOPICS {
                return Err(ReadError::Full);
            }
            self.want(board, Input::Subscribe(topic.clone()));
        }
        let slot = board.slots.get_or_insert_with(&topic, || Slot {
            changes: watch::Sender::new(board.revision + 1),
            opened: now,
            last_read: now,
            is_complete: false,
            losses: 0,
            members: watch::Sender::default(),
            ask_at: now,
        });
        Ok(Subscription {
            changes: slot.changes.subscribe(),
            topic,
            board: self.clone(),
            place: None,
        })
    }
}

/// How far a reader of a prefix has got.
#[derive(Debug)]
struct Place {
    /// Where it goes on among the leaders that there were already.
    listing: Option<Bound<Name>>,
    logged: u64,
    losses: u64,
}

/// What a reader of a prefix is told next.
#[derive(Debug, Default)]
pub struct Page {
    pub reset: bool,
    pub leaders: Vec<(Name, Option<Leader>)>,
    /// Whether a majority of the voters has listed its leaders.
    pub has_majority: bool,
    pub has_more: bool,
    /// Whether some of the leaders that there were already are yet to come.
    pub is_listing: bool,
}

impl Page {
    /// Whether its reader now knows every leader.
    pub fn is_complete(&self) -> bool {
        self.has_majority && !self.has_more
    }
}

#[derive(Debug)]
pub struct Subscription {
    board: Arc<Board>,
    topic: Topic,
    changes: watch::Receiver<u64>,
    place: Option<Place>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(slot) = self.board.lock().slots.get_mut(&self.topic) {
            slot.last_read = time();
        }
    }
}

impl Subscription {
    /// Waits for something that has not been read. False if the node has stopped.
    pub async fn changed(&mut self) -> bool {
        self.changes.changed().await.is_ok()
    }

    /// Reads what is true at this moment, once the voters have had time to say it.
    async fn read<T>(
        &mut self,
        read: impl FnOnce(&Published, &Slot, &mut Option<Place>) -> T,
    ) -> Result<T, ReadError> {
        let give_up = time() + PATIENCE * 2;
        loop {
            let first_word_by = {
                let (board, now) = (self.board.lock(), time());
                let slot = board
                    .slots
                    .get(&self.topic)
                    .filter(|_| now < give_up)
                    .ok_or(ReadError::Stale)?;
                self.changes.mark_unchanged();
                let awaited =
                    Some(slot.opened + PATIENCE).filter(|by| now < *by && !slot.is_complete);
                if awaited.is_none() && now < board.until {
                    return Ok(read(&board, slot, &mut self.place));
                }
                awaited
            };
            match first_word_by {
                Some(by) => drop(timeout(by.since(time()), self.changed()).await),
                None => sleep(Duration::from_millis(1)).await,
            }
        }
    }

    /// The state of the election that it follows.
    pub async fn view(&mut self, me: NodeId) -> Result<View, ReadError> {
        let name = self.topic.text().clone();
        self.read(|board, slot, _| View {
            revision: *slot.changes.borrow(),
            ..View::of_name(me, board.leaders.get(&name).cloned(), || board.reason.clone())
        })
        .await
    }

    /// The voters and the bidders of the election that it follows.
    pub async fn members(&self) -> Result<Arc<[Member]>, ReadError> {
        for _ in 0..PATIENCE.as_millis() * 2 / REPEAT.as_millis() {
            let mut members = {
                let (board, now) = (&mut *self.board.lock(), time());
                let slot = board.slots.get_mut(&self.topic).ok_or(ReadError::Stale)?;
                let members = slot.members.subscribe();
                if now >= slot.ask_at {
                    slot.ask_at = now + REPEAT;
                    self.board.want(board, Input::ListMembers(self.topic.text().clone()));
                }
                members
            };
            if let Ok(Ok(())) = timeout(REPEAT, members.changed()).await {
                return Ok(members.borrow().clone());
            }
        }
        Err(ReadError::Silent)
    }

    /// The leaders of its prefix, and after those their changes.
    pub async fn page(&mut self) -> Result<Page, ReadError> {
        let topic = self.topic.clone();
        self.read(|board, slot, place| {
            let oldest = board.logged - board.log.len() as u64;
            let reset = place
                .take_if(|place| place.logged < oldest || place.losses != slot.losses)
                .is_some();
            let listing = Some(Bound::Included(topic.text().clone()));
            let place =
                place.get_or_insert(Place { listing, logged: board.logged, losses: slot.losses });
            let names: Vec<_> = if let Some(from) = place.listing.take() {
                let names = board.leaders.range((from, Bound::Unbounded)).map(|(name, _)| name);
                let names: Vec<_> =
                    names.take_while(|name| topic.matches(name)).take(PAGE).collect();
                place.listing = names.get(PAGE - 1).map(|last| Bound::Excluded((*last).clone()));
                names
            } else {
                let changed = board.log.range((place.logged - oldest) as usize..).take(PAGE);
                place.logged += changed.len() as u64;
                changed.filter(|name| topic.matches(name)).collect()
            };
            let has_more = place.listing.is_some() || place.logged < board.logged;
            let leaders = names
                .into_iter()
                .map(|name| (name.clone(), board.leaders.get(name).cloned()))
                .collect();
            Page {
                reset,
                leaders,
                has_majority: slot.is_complete,
                has_more,
                is_listing: place.listing.is_some(),
            }
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_lingers_from_when_its_last_reader_left() {
        let (board, topic) = (Arc::<Board>::default(), Topic::Name("a".into()));
        let is_followed_at = |now| {
            let published = &mut board.lock();
            board.tidy(published, now);
            published.slots.get(&topic).is_some()
        };
        let reader = board.subscribe(topic.clone()).unwrap();
        let arrived = time();
        assert!(is_followed_at(arrived + LINGER * 2));
        while time() == arrived {}
        drop(reader);
        assert!(is_followed_at(arrived + LINGER));
        assert!(!is_followed_at(time() + LINGER));
    }
}
