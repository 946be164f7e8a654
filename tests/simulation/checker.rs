//! Checks P1, P2 and P4 after every step, in true time, from outside the nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::protocol::{Epoch, Message, Name, NodeId, Notice, Owner, Request};

use crate::{
    host::Host,
    world::{MAX_ID, World},
};

#[derive(Clone, Copy)]
struct Reign {
    id: NodeId,
    epoch: Epoch,
    /// A frozen leader counts until then too: it could thaw and answer at any moment.
    until: Duration,
}

#[derive(Default)]
pub struct Checker {
    /// Set where state files are lost while wall clocks disagree, which P2 does not cover.
    pub epochs_may_fall: bool,
    /// Set where delays are too long for P4.
    pub slow_until: Duration,
    /// Set where nodes claim on a whim, which only safety has to survive.
    pub is_reckless: bool,
    /// Set by `tests/mutate`: a broken rule must show as P1 or P2, and not first as something milder.
    pub only_safety: bool,
    /// When each ZooKeeper server was last in the state LEADING.
    pub said_leading: [Option<Duration>; MAX_ID],
    /// For each name, the last epoch that an application began to work in, and its last leadership.
    pub granted: BTreeMap<Name, Epoch>,
    pub led: BTreeMap<Name, (NodeId, Epoch)>,
    reign: Option<Reign>,
    history: Vec<(NodeId, Epoch)>,
    /// Leaderships that their holders told peers of. One can begin and end between two publications.
    announced: BTreeSet<(NodeId, Epoch)>,
    /// Nodes with a reason of their own to let go, and epochs that were asked to end.
    excused: [Option<Duration>; MAX_ID],
    excused_epochs: Vec<Epoch>,
    disturbed: [Duration; MAX_ID],
    /// Since when each process has known its state file to be on disk.
    first_write: [Option<Duration>; MAX_ID],
    path_changed: [[Duration; MAX_ID]; MAX_ID],
    longest_lease: Duration,
}

impl Checker {
    pub fn leader(&self, now: Duration) -> Option<(NodeId, Epoch)> {
        self.reign.filter(|reign| now < reign.until).map(|reign| (reign.id, reign.epoch))
    }

    pub fn last_epoch(&self) -> Epoch {
        self.history.last().map_or(0, |(_, epoch)| *epoch)
    }

    pub fn leaderships(&self) -> usize {
        self.history.len()
    }

    pub fn started(&mut self, now: Duration, id: NodeId, lease: Duration) {
        self.longest_lease = self.longest_lease.max(lease);
        self.disturbed(now, id);
    }

    pub fn stopped(&mut self, now: Duration, id: NodeId) {
        self.reign.take_if(|reign| reign.id == id);
        self.first_write[id as usize] = None;
        self.disturbed(now, id);
    }

    pub fn disturbed(&mut self, now: Duration, id: NodeId) {
        self.disturbed[id as usize] = now;
    }

    pub fn has_file(&mut self, now: Duration, id: NodeId) {
        self.first_write[id as usize].get_or_insert(now);
    }

    pub fn path_changed(&mut self, now: Duration, a: NodeId, b: NodeId) {
        self.path_changed[a as usize][b as usize] = now;
        self.path_changed[b as usize][a as usize] = now;
    }

    pub fn excuse(&mut self, now: Duration, id: NodeId) {
        self.excused[id as usize] = Some(now);
    }

    pub fn excuse_epoch(&mut self, epoch: Epoch) {
        self.excused_epochs.push(epoch);
    }

    /// A voter that has promised a rival, or itself, cannot count for the leader until that ends.
    pub fn sent(
        &mut self,
        now: Duration,
        (sender, receiver): (NodeId, NodeId),
        own: &Name,
        message: &Message,
    ) {
        let mut promised = Vec::new();
        let mut claimed = |epoch, established: bool| {
            self.announced.extend(established.then_some((sender, epoch)));
            promised.push((sender, epoch));
        };
        match message {
            Message::Claim(claim) => claimed(claim.epoch, claim.established),
            Message::Grant(grant) => promised.push((grant.tenure.id, grant.tenure.epoch)),
            Message::Ping(ping) => {
                let led = ping
                    .status
                    .leader
                    .as_ref()
                    .map(|leader| (leader.tenure.id, leader.tenure.epoch));
                self.announced.extend(led.filter(|(id, _)| *id == sender));
            }
            Message::Requests(batch) => batch.items.iter().for_each(|request| match request {
                Request::Claim { name, epoch, established } if name == own => {
                    claimed(*epoch, *established)
                }
                _ => {}
            }),
            Message::Notices(batch) => batch.items.iter().for_each(|notice| match notice {
                Notice::Grant { name, epoch }
                | Notice::Vote { name, accepted: epoch, granted: true }
                    if name == own =>
                {
                    promised.push((receiver, *epoch));
                }
                Notice::Owner(name, Owner::Held(tenure, _))
                    if name == own && tenure.id == sender =>
                {
                    self.announced.insert((sender, tenure.epoch));
                }
                _ => {}
            }),
            _ => {}
        }
        if promised.iter().any(|tenure| self.history.last() != Some(tenure)) {
            self.disturbed(now, sender);
        }
    }
}

impl World {
    pub fn check(&mut self, id: NodeId) {
        let named = self.view(id).leader.clone().filter(|_| self.named_by(id).is_some());
        if let Some(leader) = named.as_ref().filter(|leader| self.host(leader.profile.id).is_server)
        {
            return self.check_named_server(id, leader.profile.id);
        }
        if let Some(leader) = named.as_ref().filter(|leader| !leader.is_self) {
            let led = self.checker.announced.contains(&(leader.profile.id, leader.epoch));
            assert!(led || self.tamper.is_some(), "node {id} names {leader:?}, which never led");
        }
        let own = named.filter(|leader| leader.is_self);
        let own = own.map(|own| Reign {
            id,
            epoch: own.epoch,
            until: self.host(id).true_time(own.until),
        });

        if let Some(reign) = self.checker.reign {
            let renewed = own.filter(|own| (own.id, own.epoch) == (reign.id, reign.epoch));
            if self.now >= reign.until || reign.id == id && renewed.is_none() {
                self.note(format!("{} no longer leads", reign.id));
                self.checker.reign = None;
                self.check_loss(reign);
            } else if renewed.is_some() {
                self.checker.reign = renewed;
                return;
            }
        }
        let Some(own) = own else { return };
        self.note(format!("{id} LEADS epoch {}", own.epoch));
        if let Some(other) = self.checker.reign {
            panic!("P1: {id} leads while {} does, until {:?}", other.id, other.until);
        }
        self.check_nobody_works(&self.election, "a new leader");
        assert!(
            !self.checker.history.contains(&(id, own.epoch)) || self.checker.epochs_may_fall,
            "P2: {id} leads epoch {} a second time",
            own.epoch
        );
        if let Some((_, last)) = self.checker.history.last() {
            assert!(
                own.epoch > *last || self.checker.epochs_may_fall,
                "P2: epoch {} follows {last}",
                own.epoch
            );
        }
        self.checker.reign = Some(own);
        self.checker.history.push((id, own.epoch));
        // An application's fault can take a lease to show, and so end a leadership that began after it.
        let (now, lease) = (self.now, self.checker.longest_lease);
        self.checker.excused[id as usize].take_if(|since| *since + lease < now);
    }

    pub fn check_nobody_works(&self, name: &str, newcomer: &str) {
        if let Some((index, epoch)) = self.holder(name) {
            panic!("P1: {newcomer} of {name} while application {index} works in epoch {epoch}");
        }
    }

    /// P4: a leadership may end only for a reason, or for want of a majority. A voter counts once
    /// it has had time to see out a start-up wait or a promise, and to link again.
    fn check_loss(&self, reign: Reign) {
        let checker = &self.checker;
        let end = self.now.min(reign.until);
        let settling = checker.longest_lease * 3 / 2 + self.delay * 8;
        let steady = |since: Duration| since + settling < end;
        let counts = |id: NodeId| {
            self.host(id).is_running()
                && self.connected(id, reign.id)
                && steady(checker.disturbed[id as usize])
                && steady(checker.path_changed[id as usize][reign.id as usize])
        };
        // A bad disk excuses only a voter that has yet to write its first state file.
        let has_file = |host: &&Host| checker.first_write[host.id as usize].is_some_and(steady);
        let voters = self.hosts.iter().filter(|host| host.voter).filter(has_file);
        let excused = checker.excused[reign.id as usize].is_some()
            || checker.excused_epochs.contains(&reign.epoch)
            || checker.epochs_may_fall
            || checker.is_reckless
            || checker.only_safety
            || !steady(checker.slow_until)
            || !counts(reign.id)
            || voters.filter(|voter| counts(voter.id)).count() < self.majority();
        assert!(
            excused,
            "P4: {} lost epoch {} although it reached a majority",
            reign.id, reign.epoch
        );
    }
}
