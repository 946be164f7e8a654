//! What the state machine knows, for the driver to publish.

use core::{net::IpAddr, time::Duration};
use std::sync::Arc;

use super::Election;
use crate::protocol::{
    Config, Epoch, NodeId, Notification, Profile, Rank, ServerState, Standing, Time,
    grantor::Grantor, links::Link,
};

/// The leader that a node names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    /// Who it is.
    pub profile: Arc<Profile>,
    /// Its fencing token.
    pub epoch: Epoch,
    /// Whether it is this node.
    pub is_self: bool,
    /// From this instant on it must not be named, whether or not a step has been taken.
    pub until: Time,
}

/// A voter or guest, as this node sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Who it is.
    pub profile: Arc<Profile>,
    /// Whether it is in the voter list.
    pub voter: bool,
    /// Whether it is this node, or has a live link to it.
    pub linked: bool,
    /// Whether it could win.
    pub eligible: bool,
    /// Its application's progress.
    pub zxid: i64,
    /// The last one measured.
    pub round_trip: Option<Duration>,
    /// Why it is not linked or not eligible.
    pub reason: String,
}

impl Election {
    /// What this node was started with.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The leader as of the last step.
    pub fn leader(&self) -> Option<Leader> {
        let first_hand = self.first_hand().map(|(known, _)| known);
        if let Some(known) = first_hand.or_else(|| self.hearsay().cloned()) {
            let (epoch, is_self) = (known.tenure.epoch, self.leading().is_some());
            return Some(Leader { profile: known.profile, epoch, is_self, until: known.until });
        }
        let (rank, until) = self.zookeeper.leader()?;
        let profile = self.config.voter(rank.id)?.clone();
        Some(Leader { profile, epoch: rank.epoch, is_self: false, until })
    }

    /// FastLeaderElection's own view. A guest has no vote, and shows the leader that it knows.
    pub fn vote(&self) -> Notification {
        let vote = if self.is_beside_zookeeper() {
            self.zookeeper.vote()
        } else {
            self.fle.notification()
        };
        if self.grantor.is_some() {
            return vote;
        }
        match self.leader() {
            Some(leader) if leader.is_self => vote,
            Some(leader) => {
                let zxid =
                    if vote.candidate.id == leader.profile.id { vote.candidate.zxid } else { 0 };
                let rank = Rank { epoch: leader.epoch, zxid, id: leader.profile.id };
                Notification::new(ServerState::Observing, rank, vote.round)
            }
            None => Notification::poll(self.config.me.id),
        }
    }

    /// The voters that this node is linked to, itself and ZooKeeper servers included.
    pub fn linked_voters(&self) -> usize {
        self.live_voters() + self.zookeeper.servers().len()
    }

    /// Where this voter reaches the others.
    pub fn addresses(&self) -> Arc<[(NodeId, IpAddr)]> {
        self.links.addresses()
    }

    /// Whether a rollout may move on to the next node. Once true, it stays so until shutdown.
    pub fn is_ready(&self) -> bool {
        self.ready && !self.shutting_down
    }

    /// Whether this node neither leads nor tries to.
    pub fn has_let_go(&self) -> bool {
        self.claimant.is_none()
    }

    /// Whether the state file is being written.
    pub fn is_writing(&self) -> bool {
        self.grantor.as_ref().is_some_and(Grantor::is_writing)
    }

    /// Whether this node knows of any candidate that could win.
    pub fn expects_leader(&self) -> bool {
        let eligible = self.links.all().any(|link| link.candidacy().is_some());
        eligible || self.candidacy().is_some()
    }

    /// Why there is no leader, for a person to read.
    pub fn reason(&self) -> String {
        let (linked, needed) = (self.linked_voters(), self.config.majority());
        let mut parts = vec![if linked < needed {
            format!("linked to {linked} of {} voters, {needed} needed", self.config.voters.len())
        } else if self.is_beside_zookeeper() {
            "no majority of the ZooKeeper servers names a leader".to_owned()
        } else if self.is_starting() {
            "starting: waiting a lease for earlier promises to run out".to_owned()
        } else if self.claimant.is_some() {
            "this node won the vote, and waits for a majority's grants".to_owned()
        } else if !self.expects_leader() && self.fle.proposal().is_abstention() {
            let members = self.members().into_iter().filter(|member| member.linked).take(5);
            let reasons: Vec<_> =
                members.map(|m| format!("{}: {}", m.profile.name, m.reason)).collect();
            format!("no eligible candidate is known; {}", reasons.join("; "))
        } else {
            "an election is under way".to_owned()
        }];
        let disks =
            self.links.voters().filter_map(|link| Some((&*link.profile.name, link.standing?.disk)));
        for (name, disk) in [("this node", self.standing().disk)].into_iter().chain(disks) {
            parts.extend(disk.complaint().map(|complaint| format!("{name} {complaint}")));
        }
        parts.extend(
            self.dialer.absent().map(|(voter, reason)| format!("{}: {reason}", voter.name)),
        );
        parts.join("; ")
    }

    /// Differs from an earlier call's value if [`Self::members`] may have changed, round trips aside.
    pub fn members_version(&self) -> (u64, Standing) {
        (self.members_version, self.standing())
    }

    /// Every voter and guest that this node knows: voters first, by id.
    pub fn members(&self) -> Vec<Member> {
        let member = |profile: &Arc<Profile>, linked: bool, reason: &str| Member {
            profile: profile.clone(),
            voter: self.config.is_voter(profile.id),
            linked,
            eligible: false,
            zxid: 0,
            round_trip: None,
            reason: reason.to_owned(),
        };
        let standing = |profile: &Arc<Profile>, standing: Standing| Member {
            eligible: standing.obstacle.is_none(),
            zxid: standing.zxid,
            reason: standing.obstacle.map(|obstacle| obstacle.to_string()).unwrap_or_default(),
            ..member(profile, true, "")
        };
        let linked = |link: &Link| match link.standing.filter(|_| link.is_live()) {
            Some(heard) => Member { round_trip: link.round_trip, ..standing(&link.profile, heard) },
            None => member(&link.profile, false, "connected, but its echoes do not arrive"),
        };
        let servers = self.zookeeper.servers().filter_map(|(id, round_trip)| {
            Some(Member {
                round_trip,
                ..member(self.config.voter(id)?, true, "a ZooKeeper server")
            })
        });
        let mut members = vec![standing(&self.config.me, self.standing())];
        members.extend(self.links.all().map(linked).chain(servers));
        members
            .extend(self.dialer.absent().map(|(profile, reason)| member(profile, false, reason)));
        members.sort_by_key(|member| (!member.voter, member.profile.id));
        members
    }
}
