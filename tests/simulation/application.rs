//! An application that campaigns by the rules of docs/applications.md, and its faults.

use std::{collections::BTreeMap, time::Duration};

use crate::protocol::{
    Answer, CampaignError, Change, Epoch, Heartbeat, Hold, Input, Name, NodeId, StreamId,
};

use crate::{
    shards::GROUP,
    world::{Event, World},
};

pub enum Notice {
    Beat,
    Drained(Hold),
    Answer(StreamId, Answer),
    Ended(StreamId, CampaignError),
}

#[derive(Clone, Copy)]
struct Work {
    stream: StreamId,
    epoch: Epoch,
    /// The true time at which the application's own timer ends it. `None` until it has begun.
    until: Option<Duration>,
    /// It goes on to its last deadline, which is the worst that the rules allow.
    is_revoked: bool,
}

#[derive(Default)]
pub struct Application {
    pub host: NodeId,
    /// What it bids for.
    pub names: Vec<Name>,
    /// Its count, if it is in [`GROUP`].
    pub shards: u32,
    /// How long it takes to stop.
    pub drain: Duration,
    pub enforces_drain: bool,
    /// It attaches a lifeline to each stream.
    pub has_lifeline: bool,
    pub error: Option<CampaignError>,
    pub is_dead: bool,
    /// All that it has been granted, with the count in use.
    pub grants: Vec<(Name, u32)>,
    /// Its stream, and the sidecar process at the other end.
    stream: Option<(StreamId, u64)>,
    streams: u64,
    /// The streams whose lifeline is open, each with its sidecar process.
    lifelines: BTreeMap<StreamId, u64>,
    /// When each heartbeat of the stream was sent.
    sent: Vec<Duration>,
    interval: Option<Duration>,
    work: BTreeMap<Name, Work>,
    backlog: Option<Vec<Notice>>,
    /// The last arrival in each direction, which keeps the stream in order.
    arrivals: [Duration; 2],
}

impl Application {
    pub fn works(&self, now: Duration, name: &str) -> Option<Epoch> {
        self.work.get(name).filter(|work| Some(now) < work.until).map(|work| work.epoch)
    }

    fn leave_stream(&mut self) {
        self.stream = None;
        self.work.values_mut().for_each(|work| work.is_revoked = true);
    }
}

const STREAMS_EACH: u64 = 1 << 32;

impl World {
    /// One that campaigns for the nodes' own election.
    pub fn start_application(&mut self, host: NodeId) -> usize {
        self.start_bidder(host, vec![self.election.clone()])
    }

    pub fn start_bidder(&mut self, host: NodeId, names: Vec<Name>) -> usize {
        self.start_member(host, names, 0)
    }

    pub fn start_member(&mut self, host: NodeId, names: Vec<Name>, shards: u32) -> usize {
        let index = self.applications.len();
        let has_lifeline = self.has_lifelines && self.random.u8(..4) > 0;
        self.applications.push(Application {
            host,
            names,
            shards,
            has_lifeline,
            ..Application::default()
        });
        self.note(format!("application {index} starts on {host}"));
        self.notify(index, Notice::Beat);
        index
    }

    /// The application that holds a grant of the nodes' own election now.
    pub fn worker(&self) -> Option<usize> {
        self.holder(&self.election).map(|(index, _)| index)
    }

    pub fn holder(&self, name: &str) -> Option<(usize, Epoch)> {
        let mut all = self.applications.iter().enumerate();
        all.find_map(|(index, application)| Some((index, application.works(self.now, name)?)))
    }

    fn disturb_application(&mut self, index: usize, what: &str) {
        self.note(format!("application {index} {what}"));
        self.checker.excuse(self.now, self.applications[index].host);
    }

    /// The stream ends, but the work goes on until the grant does. It campaigns again.
    pub fn cancel_stream(&mut self, index: usize) {
        self.disturb_application(index, "loses its stream");
        self.close_stream(index);
    }

    fn close_stream(&mut self, index: usize) {
        self.tell_sidecar(index, Input::CampaignClosed);
        self.applications[index].leave_stream();
    }

    pub fn kill_application(&mut self, index: usize) {
        self.cancel_stream(index);
        self.disturb_application(index, "dies");
        self.applications[index].is_dead = true;
        self.applications[index].work.clear();
        self.close_lifelines(index);
    }

    /// Closes those whose stream and work have both ended. It may overtake what is on the stream.
    fn close_lifelines(&mut self, index: usize) {
        let Application { host: id, stream, work, lifelines, .. } = &mut self.applications[index];
        let is_needed = |other: StreamId| {
            stream.is_some_and(|(own, _)| own == other) || work.values().any(|w| w.stream == other)
        };
        let (id, closed) = (*id, lifelines.extract_if(.., |stream, _| !is_needed(*stream)));
        for (stream, incarnation) in closed.collect::<Vec<_>>() {
            let (delay, input) = (self.latency(), Input::LifelineClosed(stream));
            self.schedule(delay, Event::ToSidecar { id, incarnation, input });
        }
    }

    pub fn freeze_application(&mut self, index: usize) {
        self.disturb_application(index, "freezes");
        self.applications[index].backlog.get_or_insert_default();
    }

    pub fn thaw_application(&mut self, index: usize) {
        if let Some(backlog) = self.applications[index].backlog.take() {
            self.disturb_application(index, "thaws");
            backlog.into_iter().for_each(|notice| self.notify(index, notice));
        }
    }

    pub fn resign(&mut self, index: usize) {
        if self.applications[index].backlog.is_none() {
            self.disturb_application(index, "resigns");
            self.stop_work(index, |_, _| true);
        }
    }

    /// Withdraws the bid for a name, or makes it if there is none.
    pub fn toggle_bid(&mut self, index: usize, name: Name) {
        let application = &mut self.applications[index];
        if application.backlog.is_some() {
            return;
        }
        let change = if application.names.contains(&name) {
            application.names.retain(|other| *other != name);
            Change::Withdraw(name)
        } else {
            application.names.push(name.clone());
            Change::Bid(name, 0)
        };
        self.note(format!("application {index}: {change:?}"));
        self.heartbeat(index, vec![change]);
    }

    fn stop_work(&mut self, index: usize, is_over: impl Fn(&Name, &Work) -> bool) {
        let over = self.applications[index].work.extract_if(.., |name, work| is_over(name, work));
        let holds: Vec<_> = over.map(|(name, work)| Hold { name, epoch: work.epoch }).collect();
        for Hold { name, epoch } in &holds {
            self.note(format!("application {index} stops epoch {epoch}{}", self.naming(name)));
        }
        if !holds.is_empty() {
            self.heartbeat(index, holds.into_iter().map(Change::Stopped).collect());
        }
        self.close_lifelines(index);
    }

    fn naming(&self, name: &Name) -> String {
        if *name == self.election { String::new() } else { format!(" of {name}") }
    }

    fn heartbeat(&mut self, index: usize, changes: Vec<Change>) {
        let application = &mut self.applications[index];
        application.sent.push(self.now);
        let sequence = application.sent.len() as u64;
        let heartbeat = Heartbeat { sequence, enforces_drain: application.enforces_drain };
        self.tell_sidecar(index, |stream| Input::Heartbeat(stream, heartbeat, changes));
    }

    fn delay_on_stream(&mut self, index: usize, direction: usize) -> Duration {
        let arrival = self.now + self.latency();
        let last = &mut self.applications[index].arrivals[direction];
        *last = arrival.max(*last);
        *last - self.now
    }

    fn tell_sidecar(&mut self, index: usize, input: impl FnOnce(StreamId) -> Input) {
        if let Application { host: id, stream: Some((stream, incarnation)), .. } =
            self.applications[index]
        {
            let delay = self.delay_on_stream(index, 0);
            self.schedule(delay, Event::ToSidecar { id, incarnation, input: input(stream) });
        }
    }

    pub fn tell_application(&mut self, stream: StreamId, notice: Notice) {
        let index = (stream / STREAMS_EACH) as usize;
        let delay = self.delay_on_stream(index, 1);
        self.schedule(delay, Event::ToApplication { index, notice });
    }

    pub fn notify(&mut self, index: usize, notice: Notice) {
        let (application, now) = (&mut self.applications[index], self.now);
        if application.is_dead {
            return;
        }
        if let Some(backlog) = &mut application.backlog {
            return backlog.push(notice);
        }
        let stream = application.stream.map(|(stream, _)| stream);
        self.stop_work(index, |_, work| work.until.map_or(work.is_revoked, |until| now >= until));
        match notice {
            Notice::Beat => self.beat(index),
            Notice::Drained(hold) => {
                self.stop_work(index, |name, work| (name, work.epoch) == (&hold.name, hold.epoch));
            }
            Notice::Answer(from, answer) if stream == Some(from) => self.answered(index, answer),
            Notice::Ended(from, error) if stream == Some(from) => {
                self.applications[index].leave_stream();
                self.applications[index].error = Some(error);
            }
            _ => {}
        }
    }

    fn beat(&mut self, index: usize) {
        let host = self.applications[index].host;
        let (sidecar, lease) = (self.incarnation(host), self.host(host).lease);
        let (application, mut bids) = (&mut self.applications[index], Vec::new());
        if application.stream.is_some_and(|(_, incarnation)| incarnation != sidecar) {
            application.leave_stream();
        }
        let interval = application.interval.unwrap_or(lease / 10);
        if application.stream.is_none() && sidecar != 0 {
            application.streams += 1;
            let stream = index as u64 * STREAMS_EACH + application.streams;
            application.stream = Some((stream, sidecar));
            application.sent.clear();
            bids.extend(application.names.iter().map(|name| Change::Bid(name.clone(), 0)));
            bids.extend(
                (application.shards > 0).then(|| Change::Join(GROUP.into(), application.shards)),
            );
            self.tell_sidecar(index, Input::CampaignOpened);
        }
        self.heartbeat(index, bids);
        self.schedule(interval, Event::ToApplication { index, notice: Notice::Beat });
    }

    fn answered(&mut self, index: usize, answer: Answer) {
        let application = &self.applications[index];
        let (sent, host) = (application.sent[answer.sequence as usize - 1], application.host);
        let until = sent + self.host(host).counted_by_application(answer.valid_for);
        let application = &mut self.applications[index];
        application.interval = Some(answer.heartbeat_interval);
        let (stream, sidecar) = application.stream.unwrap();
        if application.has_lifeline {
            application.lifelines.insert(stream, sidecar);
        }
        for hold in &answer.revoked {
            application
                .work
                .entry(hold.name.clone())
                .and_modify(|work| work.is_revoked |= work.epoch == hold.epoch);
        }
        for (Hold { name, epoch }, shards) in answer.granted {
            application.grants.push((name.clone(), shards));
            assert_eq!(
                application.works(self.now, &name),
                None,
                "P1: {name} is granted while it works"
            );
            application.work.insert(name, Work { stream, epoch, until: None, is_revoked: false });
        }
        let extended =
            application.work.iter().filter(|(_, work)| !work.is_revoked && until > self.now);
        for (name, work) in extended.map(|(name, work)| (name.clone(), *work)).collect::<Vec<_>>() {
            if work.until.is_none() {
                self.note(format!(
                    "application {index} WORKS in epoch {}{}",
                    work.epoch,
                    self.naming(&name)
                ));
                self.check_grant(host, &name, work.epoch);
            }
            self.applications[index]
                .work
                .insert(name, Work { until: work.until.max(Some(until)), ..work });
        }
        for hold in answer.stop_requested {
            let notice = Notice::Drained(hold);
            self.schedule(self.applications[index].drain, Event::ToApplication { index, notice });
        }
        if let Some((_, error)) = answer.refused.first() {
            self.applications[index].error = Some(*error);
            self.close_stream(index);
        }
    }
}
