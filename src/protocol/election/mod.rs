//! One node's whole state machine. Each submodule adds the methods for one of its duties.

mod choosing;
mod connecting;
mod handover;
mod holding;
mod view;

use core::time::Duration;

pub use view::{Leader, Member};

use super::{
    CampaignError, Candidacy, Config, Epoch, Input, NodeId, Now, Obstacle, Output, Ping, Sighting,
    Standing, Stored, Tenure, Time,
    admission::Admission,
    campaign::Campaign,
    claimant::Claimant,
    dialer::Dialer,
    fle::Fle,
    grantor::Grantor,
    io::Outputs,
    links::{Known, Links, News},
    zookeeper::ZooKeeper,
};

/// The rank epoch of a leader that let go: below every other candidate, above an abstention.
const YIELDING: Epoch = -1;

/// How long past its start-up wait a node without a majority holds back its readiness.
const READY_ALONE: Duration = Duration::from_secs(5);
/// The same where DNS may be hiding the others: clusters cache a missing pod for 30 s.
const READY_ALONE_BY_NAME: Duration = Duration::from_secs(35);

/// One node of an election.
///
/// Its driver must:
/// 1. call [`Self::handle`] with each input, and with [`Input::Tick`] at [`Self::deadline`],
///    reading the clock after the input has arrived;
/// 2. then publish [`Self::leader`], comparing [`Leader::until`] with the clock in every answer;
/// 3. and only then carry out what [`Self::next_output`] gives, in order.
#[derive(Debug)]
pub struct Election {
    config: Config,
    now: Now,
    outputs: Outputs,

    admission: Admission,
    dialer: Dialer,
    links: Links,
    zookeeper: ZooKeeper,
    /// Rises whenever [`Self::members`] may have changed, round trips aside.
    members_version: u64,

    fle: Fle,
    /// How many candidates this voter had to choose from at the last step.
    contenders: usize,
    /// The guest that this voter's last vote named.
    nominee: Option<NodeId>,
    /// Since when a majority's votes have named this guest.
    named_since: Option<Time>,

    /// `None` on a guest.
    grantor: Option<Grantor>,
    claimant: Option<Claimant>,
    /// The sender of the last established claim, and when that arrived.
    following: Option<(Known, Time)>,
    /// The successor that the last leader named, and how long to wait for it.
    appointed: Option<(NodeId, Time)>,
    handover: Option<handover::Handover>,
    /// The last leadership known to be over, whatever late messages say.
    ended: Option<Tenure>,
    /// The last established epoch that this node saw.
    established: Epoch,
    /// The highest epoch that this node has claimed or been refused with.
    tried: Epoch,
    /// This node let go, and nobody has led since.
    yielding: bool,

    campaign: Campaign,
    zxid: i64,
    well: bool,
    shutting_down: bool,
    ready: bool,
    ready_alone_at: Time,
}

impl Election {
    /// Starts a node. `stored` is a voter's state file, if it has one.
    pub fn new(now: Now, config: Config, stored: Option<Stored>) -> Self {
        let time = now.monotonic;
        let mut election = Self {
            now,
            outputs: Outputs::default(),
            admission: Admission::default(),
            dialer: Dialer::new(time, &config),
            links: Links::new(),
            zookeeper: ZooKeeper::new(time, config.me.id),
            members_version: 0,
            fle: Fle::new(config.me.id, time),
            contenders: 0,
            nominee: None,
            named_since: None,
            grantor: config
                .votes()
                .then(|| Grantor::new(time, config.lease, config.epoch_floor, stored)),
            claimant: None,
            following: None,
            appointed: None,
            handover: None,
            ended: None,
            established: stored.map_or(0, |stored| stored.established),
            tried: 0,
            yielding: false,
            campaign: Campaign::new(config.lease, config.drain_timeout),
            zxid: config.zxid,
            well: config.well,
            shutting_down: false,
            ready: false,
            ready_alone_at: time
                + config.lease
                + if config.by_name { READY_ALONE_BY_NAME } else { READY_ALONE },
            config,
        };
        election.advance();
        election
    }

    /// Takes one step.
    pub fn handle(&mut self, now: Now, input: Input) {
        self.now = now;
        // What has run out has done so before the input counts: a late grant revives no lease.
        self.expire_leadership();
        self.expire_connections();
        self.apply(input);
        self.advance();
    }

    /// The next thing that the driver must do.
    #[must_use]
    pub fn next_output(&mut self) -> Option<Output> {
        self.outputs.pop()
    }

    /// When the next step is due, if no input comes first.
    pub fn deadline(&self) -> Time {
        let now = self.time();
        let ready = Some(self.ready_alone_at).filter(|at| !self.ready && *at > now);
        (self.admission.deadline().min(self.dialer.deadline()))
            .min(self.links.deadline())
            .min(self.zookeeper.deadline())
            .min(self.campaign.deadline(now))
            .min(self.choosing_deadline())
            .min(self.holding_deadline())
            .min(ready.unwrap_or(Time::NEVER))
    }

    fn time(&self) -> Time {
        self.now.monotonic
    }

    fn apply(&mut self, input: Input) {
        let now = self.time();
        match input {
            Input::Tick => {}
            Input::Opened(connection, address) => self.opened(connection, address),
            Input::Received(connection, message) => self.received(connection, message),
            Input::Closed(connection, failure) => self.closed(connection, failure),
            Input::DialFailed(id, failure) => self.failed(id, true, failure),
            Input::Stored | Input::StoreFailed => {
                if let Some(grantor) = &mut self.grantor {
                    grantor.written(matches!(input, Input::Stored));
                }
            }
            Input::Progress(zxid) => self.zxid = zxid,
            Input::Well(well) => self.well = well,
            Input::StepDown(request) => self.step_down(None, request),
            Input::CampaignOpened(stream) if self.config.candidacy == Candidacy::Campaign => {
                self.campaign.open(now, stream, &mut self.outputs);
            }
            Input::CampaignOpened(stream) => {
                self.outputs.push(Output::EndCampaign(stream, CampaignError::NotEnabled));
            }
            Input::Heartbeat(stream, heartbeat) => {
                self.campaign.heartbeat(now, stream, heartbeat, &mut self.outputs);
            }
            Input::CampaignClosed(stream) => self.campaign.close(stream),
            Input::ShutDown => self.shutting_down = true,
        }
    }

    /// Draws every consequence of the present state, and sends what follows from it.
    fn advance(&mut self) {
        let now = self.time();
        self.set_floor();
        self.hand_over();
        self.choose();
        self.claim_and_grant();
        self.answer_campaign();
        self.ping();
        self.send_votes();
        self.dialer.dial(now, &mut self.outputs);
        let settled = Some(self.fle.notification()).filter(|_| self.first_hand().is_some());
        let take_part = self.is_beside_zookeeper();
        self.zookeeper.advance(now, &self.config, take_part, settled, &mut self.outputs);
        self.ready = self.ready || self.becomes_ready();
    }

    fn ping(&mut self) {
        let Now { monotonic: now, wall } = self.now;
        let (standing, accepted, addresses) =
            (self.standing(), self.accepted(), self.links.addresses());
        let leader = self.first_hand().filter(|_| self.grantor.is_some()).map(|(known, heard)| {
            Sighting { tenure: known.tenure, profile: known.profile, silence: now.since(heard) }
        });
        let news = News { standing, leader: leader.as_ref().map(|leader| leader.tenure) };
        let ping = || Ping {
            stamp: now,
            echo: None,
            standing,
            accepted,
            leader: leader.clone(),
            addresses: addresses.clone(),
            wall: Some(wall),
        };
        self.links.ping(now, news, ping, &mut self.outputs);
    }

    /// The highest epoch that this node has accepted or seen lead.
    pub fn accepted(&self) -> Epoch {
        self.grantor.as_ref().map_or(self.established, Grantor::accepted)
    }

    fn standing(&self) -> Standing {
        let unlinked = (!self.reaches_majority()).then_some(Obstacle::NoMajority);
        Standing {
            epoch: if self.yielding { YIELDING } else { self.established },
            zxid: self.zxid,
            obstacle: self.obstacle_to_holding().or(unlinked),
            granting: self.grantor.as_ref().is_some_and(Grantor::can_grant),
            disk: self.grantor.as_ref().map(Grantor::disk).unwrap_or_default(),
        }
    }

    /// Why this node should not lead, whatever its links.
    fn obstacle_to_holding(&self) -> Option<Obstacle> {
        let campaigns = self.config.candidacy == Candidacy::Campaign;
        if self.config.candidacy == Candidacy::Never || self.config.zookeeper {
            Some(Obstacle::Never)
        } else if self.shutting_down {
            Some(Obstacle::ShuttingDown)
        } else if !self.well {
            Some(Obstacle::Unwell)
        } else if campaigns && !self.campaign.is_beating(self.time()) {
            Some(Obstacle::NoCampaign)
        } else {
            None
        }
    }

    /// The electd voters with a live link, this node included.
    fn live_voters(&self) -> usize {
        let others = self.links.voters().filter(|link| link.is_live()).count();
        others + usize::from(self.grantor.is_some())
    }

    fn reaches_majority(&self) -> bool {
        self.live_voters() >= self.config.majority()
    }

    /// Whether ZooKeeper's servers, not electd's nodes, choose the leader.
    pub fn is_beside_zookeeper(&self) -> bool {
        self.config.zookeeper || self.zookeeper.servers().len() > 0 && !self.reaches_majority()
    }

    fn is_starting(&self) -> bool {
        self.grantor.as_ref().is_some_and(Grantor::is_waiting)
    }

    fn becomes_ready(&self) -> bool {
        let linked = self.linked_voters() >= self.config.majority();
        self.grantor.as_ref().is_none_or(Grantor::can_grant)
            && !self.dialer.is_refused(self.time())
            && (linked || self.time() >= self.ready_alone_at)
    }
}
