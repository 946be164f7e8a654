//! One node: routes inputs to the rooms, and collects their outputs and the next deadline.

mod lifecycle;
mod survey;
mod view;

use std::sync::Arc;

pub use view::{Leader, Member, View};

use self::{lifecycle::Lifecycle, survey::Survey};
use super::{
    CampaignError, Candidacy, Config, Connection, Epoch, Input, Message, Now, Obstacle, Output,
    Standing, StepDown, Stored, Successor, Time,
    campaign::{Campaign, Offer},
    fle::{Election, Step},
    io::{Outputs, Report},
    lease::Grantor,
    mesh::Mesh,
    zookeeper::ZooKeeper,
};

/// One node of an ensemble.
///
/// Its driver must:
/// 1. call [`Self::handle`] with each input, and with [`Input::Tick`] at [`Self::deadline`],
///    reading the clock after the input has arrived;
/// 2. after one input or several, call [`Self::publish`] on the [`View`] that readers share;
/// 3. then carry out what [`Self::next_output`] gives, in order.
#[derive(Debug)]
pub struct Node {
    config: Arc<Config>,
    now: Now,
    mesh: Mesh,
    /// `None` on a guest.
    grantor: Option<Grantor>,
    election: Election,
    campaign: Campaign,
    zookeeper: ZooKeeper,
    lifecycle: Lifecycle,
    /// The application's progress and health.
    zxid: i64,
    well: bool,
    /// These wait for the next publication: a release must not reach a rival while readers here
    /// still hear "leader".
    outputs: Outputs,
    published: Outputs,
}

impl Node {
    /// Starts a node. `stored` is a voter's state file, if it has one.
    pub fn new(now: Now, config: Config, stored: Option<Stored>) -> Self {
        let (time, config) = (now.monotonic, Arc::new(config));
        let mut node = Self {
            now,
            mesh: Mesh::new(time, config.clone()),
            grantor: config.votes().then(|| Grantor::new(time, &config, stored)),
            election: Election::new(time, &config, stored.map_or(0, |stored| stored.established)),
            campaign: Campaign::new(config.lease, config.drain_timeout),
            zookeeper: ZooKeeper::new(time, config.me.id),
            lifecycle: Lifecycle::new(time, &config),
            zxid: config.zxid,
            well: config.well,
            outputs: Outputs::default(),
            published: Outputs::default(),
            config,
        };
        node.advance();
        node
    }

    /// Takes one step.
    pub fn handle(&mut self, now: Now, input: Input) {
        // What has run out has done so before the input counts: a late grant revives no lease.
        self.expire(now);
        self.apply(input);
        self.advance();
    }

    /// Brings `view` up to date, and returns whether a reader could tell. `now` must be read while
    /// no reader can look, so that none has seen a later time.
    pub fn publish(&mut self, now: Now, view: &mut View) -> bool {
        let expired = view.expire(now.monotonic);
        // The driver may have been held up between a step that renewed the lease and this call.
        if let Some(own) = expired.as_ref().filter(|leader| leader.is_self) {
            let (election, mut step) = self.election();
            if election.hide(own.epoch, &mut step) {
                self.handle(now, Input::Tick);
            }
        }
        self.published.append(&mut self.outputs);
        view.update(self.view()) || expired.is_some()
    }

    /// The next thing that the driver must do.
    #[must_use]
    pub fn next_output(&mut self) -> Option<Output> {
        self.published.pop()
    }

    /// When the next step is due, if no input comes first.
    pub fn deadline(&self) -> Time {
        let now = self.now.monotonic;
        (self.mesh.deadline().min(self.election.deadline(now, &self.config)))
            .min(self.grantor.as_ref().map_or(Time::NEVER, Grantor::deadline))
            .min(self.campaign.deadline(now))
            .min(self.zookeeper.deadline())
            .min(self.lifecycle.deadline(now))
    }

    /// What this node was started with.
    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    /// The view as of the last step, to begin publishing with.
    pub fn view(&self) -> View {
        self.survey().view()
    }

    /// Whether a rollout may move on to the next node. Once true, it stays so until shutdown.
    pub fn is_ready(&self) -> bool {
        self.lifecycle == Lifecycle::Ready
    }

    /// How many voters this node is linked to, itself and ZooKeeper servers included.
    pub fn linked_voters(&self) -> usize {
        self.survey().linked_voters().count()
    }

    /// Every voter and guest that this node knows: voters first, by id.
    pub fn members(&self) -> Vec<Member> {
        self.survey().members()
    }

    /// Differs from an earlier call's value if [`Self::members`] may have changed, round trips aside.
    pub fn members_version(&self) -> (u64, Option<Standing>) {
        (self.mesh.version() + self.election.peers().version(), self.election.announced_standing())
    }

    /// Claims the epoch after `above`, whatever the votes say and whoever leads. Only the simulator
    /// calls this, to show that safety does not rest on them.
    pub fn claim_on_a_whim(&mut self, now: Now, above: Epoch) {
        self.expire(now);
        let (election, mut step) = self.election();
        election.claim_on_a_whim(above, &mut step);
        self.advance();
    }

    fn survey(&self) -> Survey<'_> {
        let Self { config, mesh, election, zookeeper, .. } = self;
        Survey {
            now: self.now.monotonic,
            config,
            mesh,
            grantor: self.grantor.as_ref(),
            election,
            zookeeper,
        }
    }

    fn election(&mut self) -> (&mut Election, Step<'_>) {
        let obstacle = self.obstacle();
        let Self { now, config, grantor, outputs, zxid, election, .. } = self;
        (election, Step { now: *now, config, grantor, outputs, obstacle, zxid: *zxid })
    }

    /// Why this node should not lead, whatever its links.
    fn obstacle(&self) -> Option<Obstacle> {
        let campaigns = self.config.candidacy == Candidacy::Campaign;
        if self.config.candidacy == Candidacy::Never || self.config.zookeeper {
            Some(Obstacle::Never)
        } else if self.lifecycle.is_shutting_down() {
            Some(Obstacle::ShuttingDown)
        } else if !self.well {
            Some(Obstacle::Unwell)
        } else if campaigns && !self.campaign.is_beating(self.now.monotonic) {
            Some(Obstacle::NoCampaign)
        } else {
            None
        }
    }

    fn expire(&mut self, now: Now) {
        self.now = now;
        let now = now.monotonic;
        self.campaign.expire(now);
        if let Some(grantor) = &mut self.grantor {
            grantor.expire(now, &mut self.outputs);
        }
        // Before the links, so that a release still gets out.
        let (election, mut step) = self.election();
        election.expire(&mut step);
        self.mesh.expire(now, &mut self.outputs);
        for connection in self.zookeeper.expired(now) {
            self.mesh.give_up(now, connection, &mut self.outputs);
        }
        self.route_reports();
    }

    fn apply(&mut self, input: Input) {
        let (now, outputs) = (self.now.monotonic, &mut self.outputs);
        match input {
            Input::Tick => {}
            Input::Opened(connection, address) => {
                self.mesh.opened(self.now, connection, address, outputs)
            }
            Input::Received(connection, message) => {
                self.mesh.received(self.now, connection, message, outputs)
            }
            Input::Closed(connection, failure) => {
                self.mesh.closed(now, connection, failure, outputs)
            }
            Input::DialFailed(id, failure) => self.mesh.failed(now, id, true, failure, outputs),
            Input::Stored | Input::StoreFailed => {
                self.grantor
                    .iter_mut()
                    .for_each(|grantor| grantor.written(matches!(input, Input::Stored)));
            }
            Input::Progress(zxid) => self.zxid = zxid,
            Input::Well(well) => self.well = well,
            Input::StepDown(request) => self.step_down(None, request),
            Input::CampaignOpened(stream) if self.config.candidacy == Candidacy::Campaign => {
                self.campaign.open(now, stream, outputs);
            }
            Input::CampaignOpened(stream) => {
                outputs.push(Output::EndCampaign(stream, CampaignError::NotEnabled))
            }
            Input::Heartbeat(stream, heartbeat) => {
                self.campaign.heartbeat(now, stream, heartbeat, outputs)
            }
            Input::CampaignClosed(stream) => self.campaign.close(stream),
            Input::ShutDown => self.lifecycle.shut_down(),
        }
        self.route_reports();
    }

    fn route_reports(&mut self) {
        let now = self.now.monotonic;
        while let Some((connection, report)) = self.mesh.next_report() {
            let (election, mut step) = self.election();
            election.hear(connection, &report, &mut step);
            let peer = connection.peer;
            match (report, &mut self.grantor) {
                (Report::Greeted { lease, names_other_voters: true }, Some(grantor)) => {
                    grantor.note_other_list(now, lease)
                }
                (Report::Greeted { lease, .. }, Some(grantor)) => grantor.note_peer_lease(lease),
                (Report::Clock(wall), Some(grantor)) => grantor.note_clock(now, peer, Some(wall)),
                (Report::Unlinked, Some(grantor)) => grantor.note_clock(now, peer, None),
                (Report::Received(Message::StepDown(request)), _) => {
                    self.step_down(Some(connection), request)
                }
                (Report::Received(Message::Declined(declined)), _)
                    if self.config.voters.contains(peer) =>
                {
                    self.outputs.push(Output::Declined(declined));
                }
                (Report::ZooKeeperLinked(first), _) => {
                    self.zookeeper.insert(now, &self.config, connection, first)
                }
                (Report::ZooKeeperVoted(vote), _) => {
                    self.zookeeper.received(now, &self.config, peer, vote)
                }
                (Report::ZooKeeperUnlinked, _) => self.zookeeper.remove(peer),
                _ => {}
            }
        }
    }

    /// A voter looks the successor up, since only voters know every member.
    fn step_down(&mut self, from: Option<Connection>, mut request: StepDown) {
        if let (Successor::Named(name), true) = (&request.successor, self.config.votes())
            && self.survey().leader().is_some_and(|leader| leader.epoch == request.epoch)
        {
            match (survey::find_successor(&self.members(), name), from) {
                (Ok(id), _) => request.successor = Successor::Checked(id),
                (Err(declined), Some(from)) => {
                    return self.outputs.send(from, Message::Declined(declined));
                }
                (Err(declined), None) => return self.outputs.push(Output::Declined(declined)),
            }
        }
        let (election, mut step) = self.election();
        election.step_down(request, from.is_none(), &mut step);
    }

    /// Draws every consequence of the present state, and sends what follows from it.
    fn advance(&mut self) {
        let now = self.now.monotonic;
        if let Some(grantor) = &mut self.grantor {
            grantor.raise_to_clocks(self.now, &self.config, &mut self.outputs);
        }
        self.hand_over();
        let (election, mut step) = self.election();
        election.advance(&mut step);
        let flush = self.lifecycle.is_shutting_down();
        if let Some(stored) =
            self.grantor.as_mut().and_then(|grantor| grantor.next_write(now, flush))
        {
            self.outputs.push(Output::Store(stored));
        }
        let offer = self.election.lead(&self.config).map(|lead| Offer {
            epoch: lead.epoch,
            until: lead.until,
            drain_until: lead.drain_until,
            shortest_lease: lead.shortest_lease,
        });
        self.campaign.answer(now, offer, &mut self.outputs);
        self.ping();
        let (election, mut step) = self.election();
        election.send_votes(&mut step);
        self.mesh.dial(now, &mut self.outputs);
        let settled = self.election.first_hand(now, &self.config).map(|_| self.election.vote());
        let take_part = self.survey().is_beside_zookeeper();
        self.zookeeper.advance(now, &self.config, take_part, settled, &mut self.outputs);
        self.grow_older();
    }

    fn hand_over(&mut self) {
        let Some(lead) = self.election.lead(&self.config) else { return };
        let (is_spent, may_work) =
            (self.campaign.has_spent(lead.epoch), self.campaign.is_granted());
        let (election, step) = self.election();
        if election.prepare_to_let_go(is_spent, may_work, &step) {
            self.ping();
            let (election, mut step) = self.election();
            election.let_go(&mut step);
        }
    }

    fn ping(&mut self) {
        let (election, step) = self.election();
        let (status, audience) = election.announce(&step);
        self.mesh.ping(self.now, &status, audience, &mut self.outputs);
    }

    fn grow_older(&mut self) {
        let (now, survey, grantor) = (self.now.monotonic, self.survey(), self.grantor.as_ref());
        if self.lifecycle.is_shutting_down() && !self.election.has_tenure() {
            let is_needed = survey.leader().is_none() && survey.expects_leader()
                || grantor.is_some_and(Grantor::is_writing);
            self.lifecycle.leave(now, is_needed, &mut self.outputs);
        } else if !self.is_ready()
            && grantor.is_none_or(Grantor::can_grant)
            && !self.mesh.is_refused(now)
        {
            let reaches_majority = self.config.voters.suffice(survey.linked_voters());
            self.lifecycle.become_ready(now, reaches_majority);
        }
    }
}
