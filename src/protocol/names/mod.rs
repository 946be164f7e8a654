//! Named elections: any number of them on one set of voters, with no coordinator.
//!
//! A node's `bidder` has a `candidacy` for each name that it wants, and its `follower` knows who
//! leads. Both speak through `uplinks` to each voter's `registry`, which has a `contest` for each
//! name, and `sessions` at the other end of those uplinks. A voter also speaks to itself so.
//! `shards` decides what to bid for in each group, from the members that the voters' `groups` list.

mod bidder;
mod candidacy;
mod contest;
mod follower;
mod groups;
mod inbox;
mod membership;
mod pace;
mod pipe;
mod plan;
mod registry;
mod sessions;
mod shards;
mod uplinks;

use core::time::Duration;
use std::collections::{BTreeMap, VecDeque};

pub use plan::{Plan, plan};

use self::{bidder::Bidder, follower::Follower, registry::Registry, shards::Shards};
use super::{
    Abilities, Census, Config, Connection, Denial, Epoch, Leader, Member, Message, Name, NodeId,
    Now, Obstacle, Request, SessionNumber, StepDown, Successor, Time, Topic,
    ending::Circumstances,
    io::{Contact, Outputs},
    lease::Grantor,
    offer::{BackingId, Offer, Share, Wish},
};

/// What the node lends to the named elections for one step.
pub(super) struct Step<'a> {
    pub now: Now,
    pub config: &'a Config,
    /// `None` on a guest.
    pub grantor: &'a mut Option<Grantor>,
    pub outputs: &'a mut Outputs,
    pub circumstances: Circumstances,
}

impl Step<'_> {
    fn as_voter(&mut self) -> Option<registry::Step<'_>> {
        Some(registry::Step {
            now: self.now,
            config: self.config,
            grantor: self.grantor.as_mut()?,
            outputs: self.outputs,
        })
    }
}

/// What the rest of the node has to act on.
#[derive(Debug)]
pub(super) enum News {
    /// This node leads a name, or no longer does.
    Offer(Name, Option<Offer>),
    /// A voter takes no part in a name that this node bids for, and does not hold.
    Denied(Name, Denial),
    /// A voter's list of a name's bidders.
    Bidders(Name, Vec<Member>),
    /// That application is to bid for a shard, or with a count of 0 no longer.
    Deal(Name, Share),
}

#[derive(Debug)]
pub(super) struct Names {
    bidder: Bidder,
    follower: Follower,
    shards: Shards,
    /// `None` on a guest.
    registry: Option<Registry>,
    /// A voter's link to itself.
    loopback: Option<Contact>,
    /// The lists of bidders that are arriving, by session.
    lists: BTreeMap<Connection, Vec<Member>>,
    /// Counts the requests that go to just one voter, so that a repeat tries another.
    turn: usize,
    news: VecDeque<News>,
}

impl Names {
    pub fn new(config: &Config) -> Self {
        let loopback = config.votes().then(|| Contact {
            connection: Connection { serial: u64::MAX, peer: config.me.id, dialled: true },
            profile: config.me.clone(),
            incarnation: config.incarnation,
            lease: config.lease,
            understands: Abilities { names: true },
            is_voter: true,
            service: None,
        });
        let mut bidder = Bidder::default();
        // Promises to itself need no renewal: they end with this process, and the next one waits.
        loopback
            .iter()
            .for_each(|contact| bidder.uplinks.add(contact.clone(), Time::NEVER, config));
        Self {
            bidder,
            follower: Follower::default(),
            shards: Shards::default(),
            registry: config.votes().then(Registry::new),
            loopback,
            lists: BTreeMap::new(),
            turn: 0,
            news: VecDeque::new(),
        }
    }

    pub fn census(&self) -> Census {
        let voted_on = self.registry.as_ref().map_or(0, Registry::names);
        let (shards, unowned_shards) = self.shards.census();
        Census {
            shards,
            unowned_shards,
            held: self.bidder.holds(),
            involved: self.bidder.names() + self.follower.names(),
            voted_on,
            ..Census::default()
        }
    }

    pub fn has_tenure(&self) -> bool {
        self.bidder.has_tenure()
    }

    pub fn has_unsent(&self) -> bool {
        self.bidder.uplinks.has_unsent()
    }

    pub fn has_won_vote(&self, name: &str) -> bool {
        self.bidder.get(name).is_some_and(|candidacy| candidacy.has_won_vote())
    }

    pub fn reach_majority(&self, config: &Config) -> bool {
        self.bidder.uplinks.reach_majority(config)
    }

    /// The voters that are linked and understand named elections, whether or not they are starting.
    pub fn able_voters(&self) -> impl Iterator<Item = NodeId> {
        self.bidder.uplinks.all().iter().map(|uplink| uplink.contact.profile.id)
    }

    pub fn has_answered_holders(&self) -> bool {
        self.registry.as_ref().is_none_or(Registry::has_answered_holders)
    }

    /// Whether an election is waiting for this voter's floor or ceiling.
    pub fn is_awaited(&self) -> bool {
        self.registry.as_ref().is_some_and(Registry::is_awaited)
    }

    pub fn leader(&self, name: &str, config: &Config) -> Option<Leader> {
        self.follower.leader(name, &self.bidder, config)
    }

    pub fn backed_until(&self, backing: BackingId) -> Time {
        self.bidder.uplinks.backings.until(backing)
    }

    pub fn shortest_lease(&self, config: &Config) -> Duration {
        self.bidder.uplinks.shortest_lease(config.lease)
    }

    /// Until then, no leader that has been shown can lapse without a step.
    pub fn shown_until(&self) -> Time {
        self.bidder.uplinks.deadline()
    }

    pub fn next_news(&mut self, step: &mut Step) -> Option<News> {
        let Some((name, offer)) = self.bidder.offers.pop_front() else {
            return self.news.pop_front();
        };
        self.follower.show(&name, &self.bidder, step.config, step.outputs);
        Some(News::Offer(name, offer))
    }

    pub fn wish(&mut self, name: &Name, wish: Wish, step: &mut Step) {
        if wish.want.is_some() {
            self.bidder.enter(name);
        }
        self.bidder.change(name, step, |candidacy, _| candidacy.wish = wish);
    }

    pub fn claim_on_a_whim(&mut self, name: &Name, above: Epoch, step: &mut Step) {
        self.bidder.enter(name);
        self.bidder.change(name, step, |candidacy, step| {
            candidacy.claim_on_a_whim(name, above, step);
        });
    }

    pub fn subscribe(&mut self, topic: Topic, step: &mut Step) {
        self.follower.subscribe(topic, &mut self.bidder, step.config, step.outputs);
    }

    pub fn unsubscribe(&mut self, topic: Topic, step: &mut Step) {
        self.follower.unsubscribe(topic, &mut self.bidder, step.config, step.outputs);
    }

    /// Joins those groups of shards, and leaves all others.
    pub fn join(&mut self, groups: &BTreeMap<Name, Share>, step: &mut Step) {
        self.shards.join(groups, &mut self.bidder, &mut self.follower, step);
    }

    /// The bid for `name` does not stand.
    pub fn refused(&mut self, name: &str, retry_at: Time) {
        self.shards.refused(name, retry_at);
    }

    pub fn list_bidders(&mut self, name: Name) {
        self.turn += 1;
        if !self.bidder.uplinks.tell_one(self.turn, |_| true, Request::ListBidders(name.clone())) {
            self.news.push_back(News::Bidders(name, Vec::new()));
        }
    }

    /// A voter that has promised to the leader looks the successor up, and passes the request on.
    pub fn step_down(&mut self, name: Name, request: StepDown, step: &mut Step) {
        if request.successor != Successor::Any
            || self.shards.has_shard(&name)
            || !self.end_hold(&name, &request, step)
        {
            self.turn += 1;
            let reporters = self.follower.reporters(&name);
            self.bidder.uplinks.tell_one(
                self.turn,
                |session| reporters.contains(&session),
                Request::StepDown(name.clone(), request),
            );
        }
    }

    /// Returns whether this node holds that epoch.
    fn end_hold(&mut self, name: &Name, request: &StepDown, step: &mut Step) -> bool {
        let mut holds = false;
        self.bidder
            .change(name, step, |candidacy, step| holds = candidacy.step_down(request, step));
        holds
    }

    /// The same for an epoch that must never be shown again (rule 12).
    pub fn hide(&mut self, name: &Name, epoch: Epoch, step: &mut Step) -> bool {
        let mut holds = false;
        self.bidder.change(name, step, |candidacy, step| holds = candidacy.hide(epoch, step));
        self.follower.show(name, &self.bidder, step.config, step.outputs);
        holds
    }

    /// The node has come to be absent from all elections, or no longer is.
    pub fn review_bids(&mut self) {
        self.bidder.sweep.begin();
    }

    /// Returns whether that voter's lists have changed.
    fn relabel(&mut self, session: SessionNumber, voter: NodeId, step: &Step) -> bool {
        let backings = &mut self.bidder.uplinks.backings;
        let before = backings.relabellings();
        backings.relabel(session, step.config.voters.label(voter));
        backings.relabellings() != before
    }

    /// This voter's own lists have changed, or it has become a guest.
    pub fn review_own_vote(&mut self, step: &mut Step) {
        let Some(connection) = self.loopback.as_ref().map(|own| own.connection) else { return };
        let Some(session) = self.bidder.uplinks.on(connection).map(|own| own.number) else {
            return;
        };
        self.relabel(session, connection.peer, step);
        if !step.config.votes() {
            (self.registry, self.loopback) = (None, None);
            self.bidder.uplinks.remove(connection);
            self.bidder.uplinks.backings.forget(session);
        }
        self.reconsider(true, step);
    }

    /// Gives the connections whose sessions have run out.
    pub fn expire(&mut self, step: &mut Step) -> Vec<Connection> {
        let has_lapsed = self.bidder.uplinks.backings.expire(step.now.monotonic);
        self.reconsider(has_lapsed, step);
        self.registry
            .as_mut()
            .map(|registry| registry.expire(step.now.monotonic, step.outputs))
            .unwrap_or_default()
    }

    fn reconsider(&mut self, anyway: bool, step: &mut Step) {
        let is_willing = step.circumstances.absence != Some(Obstacle::ShuttingDown);
        if self.bidder.uplinks.refresh(step.now.monotonic, is_willing, step.config) || anyway {
            self.bidder.sweep.begin();
            self.shards.reconsider();
            self.follower.reconsider(&self.bidder, step.config, step.outputs);
        }
    }

    /// Does a bounded part of the work that is left.
    pub fn advance(&mut self, step: &mut Step) {
        self.reconsider(false, step);
        self.bidder.advance(step);
        self.follower.advance(&self.bidder, step.config, step.outputs);
        self.shards.advance(&mut self.bidder, &mut self.follower, &mut self.news, step);
        if let (Some(registry), Some(mut step)) = (&mut self.registry, step.as_voter()) {
            registry.advance(&mut step);
        }
    }

    /// Carries one round of what a voter has to say to itself. Returns whether there was any.
    pub fn talk_to_itself(&mut self, step: &mut Step) -> bool {
        let (Some(registry), Some(contact), Some(mut as_voter)) =
            (&mut self.registry, &self.loopback, step.as_voter())
        else {
            return false;
        };
        let (connection, mut notices, mut spoke) = (contact.connection, Vec::new(), false);
        self.bidder.uplinks.flush(
            as_voter.now.monotonic,
            |to| to == connection,
            |_, batch| {
                spoke = true;
                registry.receive(contact, true, Time::NEVER, batch, &mut as_voter);
            },
        );
        registry.flush(|to| to == connection, |_, batch| notices.push(batch));
        spoke |= !notices.is_empty();
        notices.into_iter().for_each(|batch| self.receive(connection, batch, step));
        spoke
    }

    /// Sends what has gathered for the other nodes, in as few frames as will hold it.
    pub fn flush(&mut self, now: Time, outputs: &mut Outputs) {
        let is_other = |to| self.loopback.as_ref().is_none_or(|own| own.connection != to);
        self.bidder.uplinks.flush(now, is_other, |connection, batch| {
            outputs.send(connection, Message::Requests(batch))
        });
        if let Some(registry) = &mut self.registry {
            registry.flush(is_other, |connection, batch| {
                outputs.send(connection, Message::Notices(batch))
            });
        }
    }

    pub fn deadline(&self, now: Now, config: &Config) -> Time {
        let registry =
            self.registry.as_ref().map_or(Time::NEVER, |registry| registry.deadline(now, config));
        registry
            .min(self.bidder.deadline(now))
            .min(self.follower.deadline(now.at_once()))
            .min(self.shards.deadline(now, &self.follower))
    }
}
