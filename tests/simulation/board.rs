//! The names beside the nodes' own election: what readers are shown, and P1 and P2 for each.

use std::collections::BTreeMap;

use crate::protocol::{Epoch, Name, NodeId, Output, Time};

use crate::world::World;

/// The leaders that one node has published.
#[derive(Default)]
pub struct Board {
    leaders: BTreeMap<Name, (NodeId, Epoch)>,
    until: Time,
    has_changed: bool,
}

impl Board {
    pub fn take(&mut self, outputs: &[Output], until: Time) {
        (self.until, self.has_changed) = (until, false);
        for output in outputs {
            match output {
                Output::Leader(name, Some(leader)) => {
                    self.leaders.insert(name.clone(), (leader.profile.id, leader.epoch));
                    self.has_changed = true;
                }
                Output::Leader(name, None) => drop(self.leaders.remove(name)),
                _ => {}
            }
        }
    }
}

impl World {
    /// The leader that a node's readers would be told now, without waiting for it.
    pub fn shown_by(&self, id: NodeId, name: &str) -> Option<(NodeId, Epoch)> {
        let (host, board) = (self.host(id), &self.host(id).process.as_ref()?.board);
        board.leaders.get(name).copied().filter(|_| host.clocks(self.now).monotonic < board.until)
    }

    pub fn check_board(&mut self, id: NodeId) {
        let board = &self.host(id).process.as_ref().unwrap().board;
        let own = board.leaders.iter().take_while(|_| board.has_changed);
        let own = own.filter(|(name, (leader, _))| *leader == id && name.contains('/'));
        for (name, epoch) in
            own.map(|(name, (_, epoch))| (name.clone(), *epoch)).collect::<Vec<_>>()
        {
            self.check_name(id, &name, epoch);
        }
    }

    /// An application on `host` begins to work.
    pub fn check_grant(&mut self, host: NodeId, name: &Name, epoch: Epoch) {
        self.check_nobody_works(name, "a grant");
        if *name == self.election {
            let leader = self.leader();
            assert!(
                leader.is_none_or(|l| l == (host, epoch)),
                "P1: a grant while {leader:?} leads"
            );
        } else {
            self.check_name(host, name, epoch);
        }
        let last = self.checker.granted.insert(name.clone(), epoch).unwrap_or(0);
        assert!(
            epoch > last || self.checker.epochs_may_fall,
            "P2: a grant of {name} at {epoch} follows {last}"
        );
    }

    fn check_name(&mut self, id: NodeId, name: &Name, epoch: Epoch) {
        for other in self.ids().filter(|other| *other != id) {
            let leads = self.shown_by(other, name).is_some_and(|(leader, _)| leader == other);
            assert!(!leads, "P1: {id} leads {name} while {other} does");
        }
        let last = self.checker.led.insert(name.clone(), (id, epoch));
        if let Some((_, last)) = last.filter(|last| *last != (id, epoch)) {
            self.check_nobody_works(name, "a new leader");
            assert!(
                epoch > last || self.checker.epochs_may_fall,
                "P2: epoch {epoch} of {name} follows {last}"
            );
        }
    }
}
