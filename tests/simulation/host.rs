//! One machine: its settings, clocks, disk and process.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use crate::protocol::{
    Candidacy, Declared, Epoch, Filed, History, Input, Name, Node, NodeId, Now, Stored, Time, View,
};

use crate::{LEASE, board::Board, ms, server::Server};

pub struct Host {
    pub id: NodeId,
    pub voter: bool,
    pub candidacy: Candidacy,
    pub lease: Duration,
    pub drain_timeout: Duration,
    pub leave_timeout: Duration,
    pub max_guests: usize,
    pub zxid: i64,
    pub well: bool,
    /// As it was last told. A restart forgets it.
    pub is_cordoned: bool,
    /// Kept only in the stories about it.
    pub history: Option<History>,
    pub by_name: bool,
    /// What its certificate is limited to.
    pub service: Option<Name>,
    /// It runs a ZooKeeper server, and not electd.
    pub is_server: bool,
    /// Its electd has `zoo_cfg`.
    pub zoo_cfg: bool,
    /// Replaces the world's voter list on this host.
    pub voters: Option<Vec<NodeId>>,
    pub previous_voters: Vec<NodeId>,
    /// How much faster than true time its monotonic clock runs, in millionths.
    pub drift: u64,
    /// How much NTP speeds up the clock that its applications read, in millionths.
    pub slew: i64,
    pub epoch_floor: Epoch,
    pub uptime: Duration,
    /// Its wall clock at true time zero, in milliseconds.
    pub wall: i64,
    pub file: Option<Stored>,
    /// What that says of the lists.
    pub filed: Option<Filed>,
    /// The last that it ever wrote, which its operator still knows when the disk is gone.
    pub pledged: Option<Filed>,
    pub disk_delay: Duration,
    pub disk_fails: bool,
    pub process: Option<Process>,
}

pub enum Program {
    /// With the view that its readers have.
    Electd(Box<Node>, View),
    ZooKeeper(Server),
}

pub struct Process {
    pub program: Program,
    pub incarnation: u64,
    pub declared: Arc<Declared>,
    /// The true time of its next deadline.
    pub wake: Duration,
    /// What has arrived while it is frozen.
    pub backlog: Option<VecDeque<Input>>,
    pub writing: Option<Stored>,
    /// It will freeze between its next renewal and publishing that, until this long after the
    /// lease that its readers know of has run out.
    pub hold_up: Option<Duration>,
    pub board: Board,
}

impl Host {
    pub fn new(id: NodeId, voter: bool) -> Self {
        Self {
            id,
            voter,
            candidacy: Candidacy::Always,
            lease: LEASE,
            drain_timeout: LEASE * 3,
            leave_timeout: Duration::ZERO,
            max_guests: 100,
            zxid: 0,
            well: true,
            is_cordoned: false,
            history: None,
            by_name: false,
            service: None,
            is_server: false,
            zoo_cfg: false,
            voters: None,
            previous_voters: Vec::new(),
            drift: 0,
            slew: 0,
            epoch_floor: 0,
            uptime: ms(1_000 + 37 * id as u64),
            wall: 1_800_000_000_000,
            file: None,
            filed: None,
            pledged: None,
            disk_delay: Duration::from_micros(300),
            disk_fails: false,
            process: None,
        }
    }

    pub fn clocks(&self, now: Duration) -> Now {
        let true_nanos = now.as_nanos() as u64;
        let monotonic = Time(true_nanos + true_nanos * self.drift / 1_000_000) + self.uptime;
        Now { monotonic, wall: self.wall + now.as_millis() as i64 }
    }

    /// The first true instant at which this host's clock shows `time`.
    pub fn true_time(&self, time: Time) -> Duration {
        let elapsed = time.since(self.uptime.into()).as_nanos() as u64;
        match elapsed.checked_mul(1_000_000) {
            Some(scaled) => Duration::from_nanos(scaled.div_ceil(1_000_000 + self.drift)),
            None => Duration::MAX,
        }
    }

    /// The true time that passes while an application counts `duration`.
    pub fn counted_by_application(&self, duration: Duration) -> Duration {
        duration.div_f64((1_000_000 + self.drift as i64 + self.slew) as f64 / 1e6)
    }

    pub fn is_running(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.backlog.is_none())
    }
}
