//! One node: routes inputs to the rooms, and collects their outputs and the next deadline.

mod change;
mod exchange;
mod lifecycle;
mod own;
mod routing;
mod survey;
mod view;

use std::sync::Arc;

pub use change::VoterChange;
pub use view::{Census, View};

use self::{change::Hearing, lifecycle::Lifecycle, own::Own, survey::Survey};
use super::{
    Config, Epoch, Input, Member, Name, NodeId, Now, Obstacle, Output, Rare, Standing, Stored,
    Time, Topic,
    campaign::Campaigns,
    ending::{Circumstances, Pauses},
    fle::{self, Election},
    io::Outputs,
    lease::Grantor,
    mesh::Mesh,
    names::{self, Names},
    offer::{Offer, Progress, Want},
    zookeeper::ZooKeeper,
};

/// How often a step lets a voter answer itself. What is left then waits for the next step.
const SOLILOQUY: usize = 8;

/// One node of an ensemble.
///
/// Its driver must:
/// 1. call [`Self::handle`] with each input, and with [`Input::Tick`] at [`Self::deadline`],
///    reading the clock after the input has arrived;
/// 2. after one input or several, call [`Self::publish`] on the [`View`] that readers share;
/// 3. then carry out what [`Self::next_output`] gives, in order, but every [`Output::Leader`] first.
#[derive(Debug)]
pub struct Node {
    config: Arc<Config>,
    now: Now,
    mesh: Mesh,
    /// `None` on a guest.
    grantor: Option<Grantor>,
    election: Election,
    names: Names,
    campaigns: Campaigns,
    zookeeper: ZooKeeper,
    lifecycle: Lifecycle,
    own: Own,
    pauses: Pauses,
    hearing: Hearing,
    /// What the campaigns, and the readers of all elections, were last told of the ensemble's.
    offered: Option<Offer>,
    shown: Option<(NodeId, Epoch)>,
    has_more_to_do: bool,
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
            names: Names::new(&config),
            campaigns: Campaigns::new(config.clone()),
            zookeeper: ZooKeeper::new(time, config.me.id),
            lifecycle: Lifecycle::new(time, &config),
            own: Own::new(now, &config),
            pauses: Pauses::default(),
            hearing: Hearing::default(),
            offered: None,
            shown: None,
            has_more_to_do: false,
            outputs: Outputs::default(),
            published: Outputs::default(),
            config,
        };
        node.adopt_stored_stage();
        if node.config.is_named() {
            node.in_names(|names, step| {
                names.subscribe(Topic::Name(step.config.election.clone()), step)
            });
        }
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

    /// Brings the view of this node's own election up to date, and returns whether a reader could
    /// tell. `now` must be read while no reader can look, so that none has seen a later time.
    pub fn publish(&mut self, now: Now, view: &mut View) -> bool {
        let expired = view.expire(now.monotonic);
        self.note_pause(now.monotonic);
        // The driver may have been held up since a step that renewed the lease, or won a name.
        let is_hidden =
            expired.as_ref().is_some_and(|leader| leader.is_self && self.hide(leader.epoch));
        if is_hidden {
            self.outputs.note(Rare::LapseSeenByReaders);
        }
        let is_later = now.monotonic > self.now.monotonic;
        if is_hidden || is_later && now.monotonic >= self.names.shown_until() {
            self.handle(now, Input::Tick);
        }
        let leader = self.survey().leader();
        let shown = leader.as_ref().map(|leader| (leader.profile.id, leader.epoch));
        if core::mem::replace(&mut self.shown, shown) != shown {
            self.outputs.push(Output::Leader(self.config.ensemble.clone(), leader));
        }
        self.answer_campaigns();
        self.names.flush(now.monotonic, &mut self.outputs);
        if self.lifecycle.is_shutting_down() {
            self.leave();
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
            .min(self.names.deadline(self.now, &self.config))
            .min(self.campaigns.deadline(self.now))
            .min(self.zookeeper.deadline())
            .min(self.hearing.retires_at.unwrap_or(Time::NEVER))
            .min(self.lifecycle.deadline(now))
            .min(self.own.refused.map_or(Time::NEVER, |(_, retry_at)| retry_at))
            .min(if self.has_more_to_do { self.now.at_once() } else { Time::NEVER })
    }

    /// Claims the epoch after `above`, whatever the votes say and whoever leads. Only the simulator
    /// calls this, to show that safety does not rest on them.
    pub fn claim_on_a_whim(&mut self, now: Now, name: &Name, above: Epoch) {
        self.expire(now);
        if *name == self.config.ensemble {
            self.in_election(|election, step| election.claim_on_a_whim(above, step));
        } else {
            self.in_names(|names, step| names.claim_on_a_whim(name, above, step));
        }
        self.advance();
    }
}

/// What it knows.
impl Node {
    /// Its settings, with the voters as it now knows them.
    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    /// The view of its own election as of the last step, to begin publishing with.
    pub fn view(&self) -> View {
        let (survey, Config { election, me, .. }) = (self.survey(), &*self.config);
        if !self.config.is_named() {
            return survey.view();
        }
        let view = View::of_name(me.id, self.names.leader(election, &self.config), || {
            survey.named_reason(&match (self.own.refused, self.own_want().obstacle) {
                (Some((refusal, _)), _) => refusal.to_string(),
                _ if self.names.has_won_vote(election) => {
                    "this node won the vote, and waits for a majority's grants".to_owned()
                }
                (_, Some(obstacle)) => {
                    format!("no eligible candidate is known; {}: {obstacle}", me.name)
                }
                _ => "an election is under way".to_owned(),
            })
        });
        View { highest_epoch: survey.highest_epoch(), ..view }
    }

    /// Why any other election has no leader.
    pub fn reason_for_others(&self) -> String {
        let own = if self.own.is_cordoned { "this node is cordoned; " } else { "" };
        self.survey().named_reason(&format!(
            "{own}no eligible node bids for it, or an election is under way"
        ))
    }

    /// From this instant on, a leader that [`Output::Leader`] gave may have lapsed. A reader must
    /// then wait for the next publication.
    pub fn shown_until(&self) -> Time {
        self.names
            .shown_until()
            .min(self.survey().leader().map_or(Time::NEVER, |leader| leader.until))
    }

    /// Whether a rollout may move on to the next node. Once true, it stays so until shutdown.
    pub fn is_ready(&self) -> bool {
        self.lifecycle == Lifecycle::Ready
    }

    /// Whether [`Input::Progress`] for this election would be within the limits.
    pub fn can_take_progress(&self, name: &str) -> bool {
        *name == *self.config.election || self.campaigns.can_take_progress(name)
    }

    /// How much it has to do with named elections.
    pub fn census(&self) -> Census {
        Census {
            is_cordoned: self.own.is_cordoned,
            has_tenure: self.has_tenure(),
            ..self.names.census()
        }
    }

    /// How many voters of the list this node is linked to, itself and ZooKeeper servers included.
    pub fn linked_voters(&self) -> usize {
        let list = &self.config.voters.own_label().list;
        self.survey().linked_voters().filter(|id| list.contains(*id)).count()
    }

    /// Every voter and guest that this node knows: voters first, by id.
    pub fn members(&self) -> Vec<Member> {
        self.survey().members()
    }

    /// Differs from an earlier call's value if [`Self::members`] may have changed, round trips aside.
    pub fn members_version(&self) -> (u64, Option<Standing>) {
        (self.mesh.version() + self.election.peers().version(), self.election.announced_standing())
    }

    fn survey(&self) -> Survey<'_> {
        let Self { config, mesh, election, names, zookeeper, .. } = self;
        Survey {
            now: self.now.monotonic,
            config,
            mesh,
            grantor: self.grantor.as_ref(),
            election,
            names,
            zookeeper,
        }
    }

    fn own_want(&self) -> Want {
        let application = self.campaigns.wish(&self.config.election).want;
        self.own.want(application, &self.config, self.circumstances().absence)
    }

    fn circumstances(&self) -> Circumstances {
        let absence = self.lifecycle.is_shutting_down().then_some(Obstacle::ShuttingDown);
        let absence = absence.or(self.own.is_cordoned.then_some(Obstacle::Cordoned));
        Circumstances { absence, held_up: self.pauses.recent() }
    }

    fn has_tenure(&self) -> bool {
        self.election.has_tenure() || self.names.has_tenure()
    }
}

/// One step.
impl Node {
    fn in_election<T>(&mut self, act: impl FnOnce(&mut Election, &mut fle::Step) -> T) -> T {
        let want = (!self.config.is_named()).then(|| self.own_want());
        // Other voters must hear of a shutdown, also from one that never leads (rule 15).
        let is_leaving = self.own.is_leaving || self.lifecycle.is_shutting_down();
        let leaving = is_leaving.then_some(Obstacle::ShuttingDown);
        let obstacle = leaving.or(want.map_or(Some(Obstacle::Never), |want| want.obstacle));
        let progress =
            want.map(|Want { zxid, read_in, .. }| Progress { zxid, read_in }).unwrap_or_default();
        let circumstances = self.circumstances();
        let is_catching_up = !self.names.has_answered_holders();
        let Self { now, config, grantor, outputs, election, .. } = self;
        act(
            election,
            &mut fle::Step {
                now: *now,
                config,
                grantor,
                outputs,
                obstacle,
                progress,
                is_catching_up,
                circumstances,
            },
        )
    }

    fn in_names<T>(&mut self, act: impl FnOnce(&mut Names, &mut names::Step) -> T) -> T {
        let circumstances = self.circumstances();
        let Self { now, config, grantor, outputs, names, .. } = self;
        act(names, &mut names::Step { now: *now, config, grantor, outputs, circumstances })
    }

    fn hide(&mut self, epoch: Epoch) -> bool {
        if self.config.is_named() {
            self.in_names(|names, step| names.hide(&step.config.election.clone(), epoch, step))
        } else {
            self.in_election(|election, step| election.hide(epoch, step))
        }
    }

    /// A pause without a tenure explains no lapse, and a resting guest takes few steps anyway.
    fn note_pause(&mut self, now: Time) {
        let last = if self.has_tenure() { self.now.monotonic } else { now };
        self.pauses.note_step(last, now, self.config.lease);
    }

    fn expire(&mut self, now: Now) {
        self.note_pause(now.monotonic);
        self.now = now;
        let now = now.monotonic;
        self.campaigns.expire(now, &mut self.outputs);
        self.own.refused.take_if(|(_, retry_at)| now >= *retry_at);
        if let Some(grantor) = &mut self.grantor {
            grantor.expire(now, &mut self.outputs);
        }
        // Before the links, so that a release still gets out.
        self.in_election(Election::expire);
        let ended = self.in_names(Names::expire);
        self.mesh.expire(now, &mut self.outputs);
        for connection in ended.into_iter().chain(self.zookeeper.expired(now)) {
            self.mesh.give_up(now, connection, &mut self.outputs);
        }
        self.route_reports();
    }

    fn apply(&mut self, input: Input) {
        let (now, outputs, config) = (self.now.monotonic, &mut self.outputs, &self.config);
        match input {
            Input::Tick => {}
            Input::Opened(connection, address, service) => {
                self.mesh.opened(self.now, connection, address, service, outputs)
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
            Input::Progress(name, progress) if name == config.election => {
                self.own.progress = progress
            }
            Input::Progress(name, progress) => {
                self.campaigns.report_progress(self.now, name, progress)
            }
            Input::Well(well) => self.own.well = well,
            Input::StepDown(name, request) if name == config.ensemble => {
                self.step_down(None, request)
            }
            Input::StepDown(name, request) => {
                self.in_names(|names, step| names.step_down(name, request, step))
            }
            Input::Subscribe(Topic::Name(name)) if name == config.ensemble => {
                outputs.push(Output::Complete(Topic::Name(name), true))
            }
            Input::Subscribe(topic) => self.in_names(|names, step| names.subscribe(topic, step)),
            Input::Unsubscribe(Topic::Name(name)) if name == config.election => {}
            Input::Unsubscribe(topic) => {
                self.in_names(|names, step| names.unsubscribe(topic, step))
            }
            Input::ListMembers(name) => self.names.list_bidders(name),
            Input::CampaignOpened(stream) => self.campaigns.open(stream),
            Input::Heartbeat(stream, heartbeat, changes) => {
                self.campaigns.heartbeat(now, stream, heartbeat, outputs);
                self.campaigns.apply(self.now, stream, changes);
            }
            Input::Changes(stream, changes) => self.campaigns.apply(self.now, stream, changes),
            Input::CampaignClosed(stream) => self.campaigns.close(stream),
            Input::LifelineClosed(stream) => self.campaigns.lifeline_closed(stream, outputs),
            Input::ShutDown => {
                self.lifecycle.shut_down();
                self.names.review_bids();
            }
            Input::Leaving => self.own.is_leaving = true,
            Input::Cordon(is_cordoned) => {
                self.own.is_leaving &= is_cordoned;
                self.own.is_cordoned = is_cordoned;
                self.names.review_bids();
            }
        }
        self.route_reports();
    }

    /// Draws every consequence of the present state, and sends what follows from it.
    fn advance(&mut self) {
        let now = self.now.monotonic;
        let is_awaited = self.names.is_awaited() || self.change_awaits_floor();
        if let Some(grantor) = &mut self.grantor {
            grantor.raise_to_clocks(self.now, &self.config, is_awaited, &mut self.outputs);
        }
        self.advance_change();
        self.campaigns.advance(self.now);
        self.exchange();
        self.in_names(Names::advance);
        self.has_more_to_do = (0..SOLILOQUY).all(|_| {
            self.exchange();
            self.in_names(Names::talk_to_itself)
        });
        self.exchange();
        self.advance_election();
        self.exchange();
        let flush = self.lifecycle.is_shutting_down();
        if let Some(stored) =
            self.grantor.as_mut().and_then(|grantor| grantor.next_write(now, flush))
        {
            self.outputs.push(Output::Store(stored));
        }
        self.ping();
        self.in_election(Election::send_votes);
        self.mesh.dial(now, &mut self.outputs);
        let settled = self.election.first_hand(now, &self.config).map(|_| self.election.vote());
        let take_part = self.survey().is_beside_zookeeper();
        self.zookeeper.advance(now, &self.config, take_part, settled, &mut self.outputs);
        self.become_ready();
    }

    fn ping(&mut self) {
        let is_resting = !self.config.votes() && !self.has_tenure();
        let (status, audience) =
            self.in_election(|election, step| election.announce(is_resting, step));
        self.mesh.ping(self.now, &status, audience, &mut self.outputs);
    }
}
