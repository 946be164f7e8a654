//! Who is there. Published apart from the view, so that its changes wake no watcher.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;

use crate::protocol::{List, Member, Node, Standing, Time, VoterChange};

/// How stale a published round trip may be.
const AGE: Duration = Duration::from_secs(1);
/// The pause after building the roster, for each member, which keeps that a small share of the time.
const REST: Duration = Duration::from_micros(20);
/// With more, it also pauses first: the change may be a handover, which must not wait for it.
const FEW: u32 = 200;

#[derive(Clone, Debug, Default)]
pub struct Roster {
    pub members: Arc<[Member]>,
    /// The list that this node is under or changing to, and how many of those are linked.
    pub list: List,
    pub linked_voters: usize,
    pub change: Option<VoterChange>,
}

#[derive(Debug, Default)]
pub(super) struct RosterPublisher {
    pub current: watch::Sender<Roster>,
    version: (u64, Option<Standing>),
    built: Time,
    pub due: Time,
}

impl RosterPublisher {
    pub fn publish(&mut self, now: Time, node: &Node) {
        let version = node.members_version();
        if version != self.version {
            let members = self.current.borrow().members.len() as u32;
            let rest = REST * members;
            self.due = self.due.min(if members > FEW { now + rest } else { self.built + rest });
        }
        if now >= self.due {
            (self.version, self.built, self.due) = (version, now, now + AGE);
            self.current.send_replace(Roster {
                members: node.members().into(),
                list: node.config().voters.own_label().list.clone(),
                change: node.voter_change(),
                linked_voters: node.linked_voters(),
            });
        }
    }
}
