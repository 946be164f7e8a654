//! One election's queue of local applications, and the grant to the one whose turn it is.

use std::collections::{BTreeMap, VecDeque};

use super::{Hold, StreamId, stream::Stream};
use crate::protocol::{
    EndCause, Epoch, Name, Now, Obstacle, Time,
    name::uncount,
    offer::{Offer, Progress, Want, Wish},
};

pub type Streams = BTreeMap<StreamId, Stream>;

#[derive(Clone, Copy, Debug)]
pub struct Waiter {
    pub stream: StreamId,
    pub zxid: i64,
    pub since: i64,
    pub is_fresh: bool,
    /// The count in use, if it was dealt this name as a shard.
    pub shards: u32,
}

#[derive(Clone, Copy, Debug)]
struct Grant {
    stream: StreamId,
    /// As it is counted in the stream.
    offer: Offer,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// The application has not been told yet.
    Offered { lapses: u64 },
    /// It lasts as long as its stream's deadline, until that has lapsed once more.
    Extended { lapses: u64 },
    /// It is extended no more, but the application may be working until then.
    Revoked { until: Time },
}

#[derive(Debug, Default)]
pub struct Turn {
    pub waiters: VecDeque<Waiter>,
    pub offer: Option<Offer>,
    grant: Option<Grant>,
    /// The last epoch that an application stopped, or let lapse. It is never granted again.
    spent: Epoch,
    /// Why the last grant ended, or would end now.
    pub cause: EndCause,
    /// What the election was last told.
    pub wish: Wish,
}

impl Turn {
    pub fn is_idle(&self) -> bool {
        self.waiters.is_empty()
            && self.grant.is_none()
            && self.offer.is_none()
            && self.wish.want.is_none()
    }

    pub fn involves(&self, stream: StreamId) -> bool {
        self.grant.is_some_and(|grant| grant.stream == stream) || self.waiter(stream).is_some()
    }

    pub fn waiter(&self, stream: StreamId) -> Option<&Waiter> {
        self.waiters.iter().find(|waiter| waiter.stream == stream)
    }

    pub fn granted_to(&self) -> Option<StreamId> {
        self.grant.map(|grant| grant.stream)
    }

    pub fn revoked_until(&self) -> Option<Time> {
        match self.grant?.stage {
            Stage::Revoked { until } => Some(until),
            _ => None,
        }
    }

    /// Tells the application of what it was offered. The stream's deadline must be backed for it.
    pub fn hand_out(&mut self, name: &Name, stream: &mut Stream) {
        let shards = self
            .grant
            .and_then(|grant| self.waiter(grant.stream))
            .map_or(0, |waiter| waiter.shards);
        if let Some(grant @ Grant { stage: Stage::Offered { .. }, .. }) = &mut self.grant {
            grant.stage = Stage::Extended { lapses: stream.lapses };
            stream.holds += 1;
            stream
                .pending
                .granted
                .push((Hold { name: name.clone(), epoch: grant.offer.epoch }, shards));
        }
    }

    /// Takes the grant out of its stream's counts, so that no later answer extends it.
    pub fn revoke(&mut self, name: &Name, streams: &mut Streams) {
        let Some(grant) = &mut self.grant else { return };
        let Some(stream) = streams.get_mut(&grant.stream) else { return };
        let (Stage::Offered { lapses } | Stage::Extended { lapses }) = grant.stage else { return };
        let is_counted = lapses == stream.lapses;
        if is_counted {
            uncount(&mut stream.backings, &grant.offer.backing);
            stream.offered.remove(name);
            grant.offer.drain_until.map(|until| stream.drains.remove(&(until, name.clone())));
        }
        if matches!(grant.stage, Stage::Offered { .. }) {
            self.grant = None;
            return;
        }
        stream.holds -= usize::from(is_counted);
        stream.pending.revoked.push(Hold { name: name.clone(), epoch: grant.offer.epoch });
        grant.stage =
            Stage::Revoked { until: if is_counted { stream.deadline } else { Time::default() } };
        self.spent = self.spent.max(grant.offer.epoch);
    }

    /// The application says that all work under `epoch` has stopped.
    pub fn stopped(&mut self, name: &Name, stream: StreamId, epoch: Epoch, streams: &mut Streams) {
        if self.grant.is_some_and(|grant| (grant.stream, grant.offer.epoch) == (stream, epoch)) {
            self.end_early(name, streams);
        }
    }

    fn end_early(&mut self, name: &Name, streams: &mut Streams) {
        self.revoke(name, streams);
        if let Some(grant) = &mut self.grant {
            grant.stage = Stage::Revoked { until: Time::default() };
        }
    }

    /// Brings the grant in line with the offer and the streams, and works out the wish.
    pub fn advance(
        &mut self,
        now: Now,
        name: &Name,
        progress: Progress,
        streams: &mut Streams,
    ) -> Wish {
        if let Some(grant) = self.grant
            && let Some(own) = streams.get(&grant.stream)
        {
            if !own.is_beating
                || matches!(grant.stage, Stage::Extended { lapses } if lapses < own.lapses)
            {
                self.cause = EndCause::ApplicationLost;
            }
            if own.has_stopped {
                self.end_early(name, streams);
            }
        }
        self.follow_offer(name, streams);
        let is_over = |grant: &mut Grant| matches!(grant.stage, Stage::Revoked { until } if now.monotonic >= until);
        if let Some(grant) = self.grant.take_if(is_over)
            && let Some(place) = self
                .waiters
                .iter()
                .position(|waiter| waiter.stream == grant.stream && waiter.shards == 0)
        {
            // It has had its turn. A shard is its own until it is dealt to another.
            let waiter = self.waiters.remove(place);
            self.waiters.extend(waiter.map(|waiter| Waiter {
                since: now.wall,
                is_fresh: false,
                ..waiter
            }));
        }

        let is_beating =
            |waiter: &&Waiter| streams.get(&waiter.stream).is_some_and(|stream| stream.is_beating);
        let holder =
            self.grant.and_then(|grant| self.waiter(grant.stream)).filter(is_beating).copied();
        let next = holder.or_else(|| self.waiters.iter().find(is_beating).copied());
        if let (None, Some(offer), Some(next)) = (self.grant, self.offer, next)
            && offer.epoch > self.spent
            && offer.drain_until.is_none()
            && let Some(stream) = streams.get_mut(&next.stream)
        {
            if stream.failing.contains(&offer.backing) {
                self.spent = offer.epoch;
            } else {
                *stream.backings.entry(offer.backing).or_default() += 1;
                stream.offered.insert(name.clone());
                self.cause = EndCause::Resigned;
                self.grant = Some(Grant {
                    stream: next.stream,
                    offer,
                    stage: Stage::Offered { lapses: stream.lapses },
                });
                return self.wish_for(Some(next), true, progress);
            }
        }
        self.wish_for(next, holder.is_some(), progress)
    }

    fn wish_for(&self, next: Option<Waiter>, holder_stays: bool, progress: Progress) -> Wish {
        let abandoned = self.grant.filter(|_| !holder_stays).map_or(0, |grant| grant.offer.epoch);
        let want = next.map(|Waiter { zxid, since, is_fresh, .. }| Want {
            zxid: if zxid > 0 { zxid } else { progress.zxid },
            read_in: progress.read_in,
            since,
            is_fresh,
            obstacle: None,
        });
        // A replica stays listed, so that the others can compare themselves with it.
        let Progress { zxid, read_in } = progress;
        let listed =
            Want { zxid, read_in, since: 0, is_fresh: false, obstacle: Some(Obstacle::NoCampaign) };
        let want = want.or((read_in != 0).then_some(listed));
        Wish {
            want,
            let_go: self.spent.max(abandoned),
            cause: self.cause,
            may_work: self.grant.is_some(),
        }
    }

    fn follow_offer(&mut self, name: &Name, streams: &mut Streams) {
        let is_wanted = self.grant.is_some_and(|grant| self.waiter(grant.stream).is_some());
        let Some(grant) = &mut self.grant else { return };
        let Some(stream) = streams.get_mut(&grant.stream) else { return };
        let offer = self.offer.filter(|offer| {
            offer.epoch == grant.offer.epoch && !stream.failing.contains(&offer.backing)
        });
        let offer = match (grant.stage, offer) {
            (Stage::Extended { lapses }, Some(offer)) if lapses == stream.lapses => offer,
            (Stage::Offered { lapses }, Some(offer))
                if lapses == stream.lapses
                    && is_wanted
                    && stream.is_beating
                    && offer.drain_until.is_none() =>
            {
                offer
            }
            _ => return self.revoke(name, streams),
        };
        if offer.backing != grant.offer.backing {
            uncount(&mut stream.backings, &grant.offer.backing);
            *stream.backings.entry(offer.backing).or_default() += 1;
        }
        if let (None, Some(until)) = (grant.offer.drain_until, offer.drain_until) {
            stream.pending.stop_requested.push(Hold { name: name.clone(), epoch: offer.epoch });
            if !stream.enforces_drain {
                stream.drains.insert((until, name.clone()));
            }
        }
        grant.offer = offer;
    }
}
