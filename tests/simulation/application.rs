//! An application that campaigns by the rules of docs/applications.md, and its faults.

use std::time::Duration;

use crate::protocol::{Answer, CampaignError, Epoch, Heartbeat, Input, NodeId, StreamId};

use crate::world::{Event, World};

pub enum Notice {
    Beat,
    Drained(Epoch),
    Answer(StreamId, Answer),
    Ended(StreamId, CampaignError),
}

#[derive(Default)]
pub struct Application {
    pub host: NodeId,
    /// How long it takes to stop.
    pub drain: Duration,
    pub enforces_drain: bool,
    pub error: Option<CampaignError>,
    dead: bool,
    /// Its stream, and the sidecar process at the other end.
    stream: Option<(StreamId, u64)>,
    streams: u64,
    /// When each heartbeat of the stream was sent.
    sent: Vec<Duration>,
    interval: Option<Duration>,
    /// Its epoch, and the true time at which its own timer ends the work.
    holds: Option<(Epoch, Duration)>,
    draining: bool,
    stopped: Epoch,
    backlog: Option<Vec<Notice>>,
    /// The last arrival in each direction, which keeps the stream in order.
    arrivals: [Duration; 2],
}

impl Application {
    pub fn works(&self, now: Duration) -> Option<Epoch> {
        self.holds.filter(|(_, until)| now < *until).map(|(epoch, _)| epoch)
    }
}

const STREAMS_EACH: u64 = 1 << 32;

impl World {
    pub fn start_application(&mut self, host: NodeId) -> usize {
        let index = self.applications.len();
        self.applications.push(Application { host, ..Application::default() });
        self.note(format!("application {index} starts on {host}"));
        self.notify(index, Notice::Beat);
        index
    }

    /// The application that holds a grant now.
    pub fn worker(&self) -> Option<usize> {
        self.applications.iter().position(|application| application.works(self.now).is_some())
    }

    fn disturb_application(&mut self, index: usize, what: &str) {
        self.note(format!("application {index} {what}"));
        self.checker.excuse(self.now, self.applications[index].host);
    }

    /// The stream ends, but the work goes on until the grant does. It campaigns again.
    pub fn cancel_stream(&mut self, index: usize) {
        self.disturb_application(index, "loses its stream");
        if let Some((stream, _)) = self.applications[index].stream {
            self.tell_sidecar(index, Input::CampaignClosed(stream));
        }
        self.applications[index].stream = None;
    }

    pub fn kill_application(&mut self, index: usize) {
        self.cancel_stream(index);
        self.disturb_application(index, "dies");
        self.applications[index].dead = true;
        self.applications[index].holds = None;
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
            self.stop_work(index);
        }
    }

    fn stop_work(&mut self, index: usize) {
        let application = &mut self.applications[index];
        if let Some((epoch, _)) = application.holds.take() {
            application.stopped = epoch;
            application.draining = false;
            self.note(format!("application {index} stops epoch {epoch}"));
            self.heartbeat(index);
        }
    }

    fn heartbeat(&mut self, index: usize) {
        let application = &mut self.applications[index];
        let Some((stream, _)) = application.stream else { return };
        application.sent.push(self.now);
        let (sequence, stopped_epoch) = (application.sent.len() as u64, application.stopped);
        let heartbeat =
            Heartbeat { sequence, stopped_epoch, enforces_drain: application.enforces_drain };
        self.tell_sidecar(index, Input::Heartbeat(stream, heartbeat));
    }

    fn delay_on_stream(&mut self, index: usize, direction: usize) -> Duration {
        let arrival = self.now + self.latency();
        let last = &mut self.applications[index].arrivals[direction];
        *last = arrival.max(*last);
        *last - self.now
    }

    fn tell_sidecar(&mut self, index: usize, input: Input) {
        let delay = self.delay_on_stream(index, 0);
        let Application { host: id, stream, .. } = self.applications[index];
        self.schedule(delay, Event::ToSidecar { id, incarnation: stream.unwrap().1, input });
    }

    pub fn tell_application(&mut self, stream: StreamId, notice: Notice) {
        let index = (stream / STREAMS_EACH) as usize;
        let delay = self.delay_on_stream(index, 1);
        self.schedule(delay, Event::ToApplication { index, notice });
    }

    pub fn notify(&mut self, index: usize, notice: Notice) {
        let application = &mut self.applications[index];
        if application.dead {
            return;
        }
        if let Some(backlog) = &mut application.backlog {
            return backlog.push(notice);
        }
        let stream = application.stream.map(|(stream, _)| stream);
        if application.works(self.now).is_none() {
            self.stop_work(index);
        }
        match notice {
            Notice::Beat => self.beat(index),
            Notice::Drained(epoch) if self.applications[index].works(self.now) == Some(epoch) => {
                self.stop_work(index);
            }
            Notice::Answer(from, answer) if stream == Some(from) => self.answered(index, answer),
            Notice::Ended(from, error) if stream == Some(from) => {
                self.applications[index].stream = None;
                self.applications[index].error = Some(error);
            }
            _ => {}
        }
    }

    fn beat(&mut self, index: usize) {
        let host = self.applications[index].host;
        let (sidecar, lease) = (self.incarnation(host), self.host(host).lease);
        let application = &mut self.applications[index];
        application.stream.take_if(|(_, incarnation)| *incarnation != sidecar);
        let interval = application.interval.unwrap_or(lease / 10);
        if application.stream.is_none() && sidecar != 0 {
            application.streams += 1;
            let stream = index as u64 * STREAMS_EACH + application.streams;
            application.stream = Some((stream, sidecar));
            application.sent.clear();
            self.tell_sidecar(index, Input::CampaignOpened(stream));
        }
        self.heartbeat(index);
        self.schedule(interval, Event::ToApplication { index, notice: Notice::Beat });
    }

    fn answered(&mut self, index: usize, answer: Answer) {
        let application = &self.applications[index];
        let sent = application.sent[answer.sequence as usize - 1];
        let until = sent + self.host(application.host).counted_by_application(answer.valid_for);
        let (host, holds, stopped) = (application.host, application.holds, application.stopped);
        self.applications[index].interval = Some(answer.heartbeat_interval);
        if answer.epoch == 0 || answer.epoch == stopped {
            return;
        }
        match holds {
            Some((epoch, earlier)) if epoch == answer.epoch => {
                self.applications[index].holds = Some((epoch, until.max(earlier)));
            }
            _ if until <= self.now => return,
            _ => {
                self.note(format!("application {index} WORKS in epoch {}", answer.epoch));
                self.check_nobody_works("a grant");
                let leader = self.leader();
                assert!(
                    leader.is_none_or(|l| l == (host, answer.epoch)),
                    "P1: a grant while {leader:?} leads"
                );
                self.applications[index].holds = Some((answer.epoch, until));
            }
        }
        if answer.stop_requested && !std::mem::replace(&mut self.applications[index].draining, true)
        {
            let notice = Notice::Drained(answer.epoch);
            self.schedule(self.applications[index].drain, Event::ToApplication { index, notice });
        }
    }
}
