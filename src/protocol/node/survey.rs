//! Puts together what the rooms know, for readers. It changes nothing.

use std::sync::Arc;

use super::{Leader, Member, View};
use crate::protocol::{
    Config, Decline, Declined, Disk, NodeId, Notification, Profile, Rank, ServerState, Standing,
    Time,
    fle::Election,
    lease::Grantor,
    mesh::{Link, Mesh},
    zookeeper::ZooKeeper,
};

pub struct Survey<'a> {
    pub now: Time,
    pub config: &'a Config,
    pub mesh: &'a Mesh,
    pub grantor: Option<&'a Grantor>,
    pub election: &'a Election,
    pub zookeeper: &'a ZooKeeper,
}

impl Survey<'_> {
    pub fn view(&self) -> View {
        let leader = self.leader();
        View {
            vote: self.vote(leader.as_ref()),
            reason: if leader.is_some() { String::new() } else { self.reason() },
            beside_zookeeper: self.is_beside_zookeeper(),
            highest_epoch: self.election.accepted(self.grantor),
            revision: 1,
            leader,
        }
    }

    pub fn leader(&self) -> Option<Leader> {
        if let Some(known) = self.election.leader(self.now, self.config) {
            let (epoch, is_self) = (known.tenure.epoch, known.tenure.id == self.config.me.id);
            return Some(Leader { profile: known.profile, epoch, is_self, until: known.until });
        }
        let (rank, until) = self.zookeeper.leader()?;
        let profile = self.config.voters.get(rank.id)?.clone();
        Some(Leader { profile, epoch: rank.epoch, is_self: false, until })
    }

    /// A guest has no vote, and shows the leader that it knows.
    fn vote(&self, leader: Option<&Leader>) -> Notification {
        let vote =
            if self.is_beside_zookeeper() { self.zookeeper.vote() } else { self.election.vote() };
        match leader {
            _ if self.config.votes() => vote,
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

    /// Whether ZooKeeper's servers, not electd's nodes, choose the leader.
    pub fn is_beside_zookeeper(&self) -> bool {
        let electd_suffices = || self.config.voters.suffice(self.election.live_voters(self.config));
        self.config.zookeeper || self.zookeeper.servers().len() > 0 && !electd_suffices()
    }

    /// The voters that this node is linked to, itself and ZooKeeper servers included.
    pub fn linked_voters(&self) -> impl Iterator<Item = NodeId> {
        self.election.live_voters(self.config).chain(self.zookeeper.servers().map(|(id, _)| id))
    }

    /// Whether this node knows of any candidate that could win.
    pub fn expects_leader(&self) -> bool {
        let peers = self.election.peers();
        self.election.announced_standing().is_some_and(|own| own.obstacle.is_none())
            || !peers.eligible_guests().is_empty()
            || peers.voters().any(|voter| voter.eligible_rank().is_some())
    }

    /// Why there is no leader, for a person to read.
    fn reason(&self) -> String {
        let voters = &self.config.voters;
        let mut parts = vec![if !voters.suffice(self.linked_voters()) {
            let (linked, all) = (self.linked_voters().count(), voters.ids().len());
            format!("linked to {linked} of {all} voters, {} needed", voters.majority())
        } else if self.is_beside_zookeeper() {
            "no majority of the ZooKeeper servers names a leader".to_owned()
        } else if self.grantor.is_some_and(Grantor::is_starting) {
            "starting: waiting a lease for earlier promises to run out".to_owned()
        } else if self.election.has_tenure() {
            "this node won the vote, and waits for a majority's grants".to_owned()
        } else if !self.expects_leader() && self.election.vote().candidate.is_abstention() {
            let members = self.unsorted_members().filter(|member| member.linked).take(5);
            let mut reasons: Vec<_> = members
                .map(|m| (!m.voter, m.profile.id, format!("{}: {}", m.profile.name, m.reason)))
                .collect();
            reasons.sort();
            let reasons: Vec<_> = reasons.into_iter().map(|(.., reason)| reason).collect();
            format!("no eligible candidate is known; {}", reasons.join("; "))
        } else {
            "an election is under way".to_owned()
        }];
        let others = self.election.peers().voters();
        let others =
            others.filter_map(|voter| Some((&*voter.contact.profile.name, voter.standing?.disk)));
        for (name, disk) in
            self.grantor.map(|own| ("this node", own.disk())).into_iter().chain(others)
        {
            parts.push(match disk {
                Disk::Well => continue,
                Disk::Slow => format!(
                    "{name} has a disk that takes over half a lease to flush its state file"
                ),
                Disk::Failing => format!("{name} cannot write its state file"),
            });
        }
        parts.extend(self.mesh.absent().map(|(voter, reason)| format!("{}: {reason}", voter.name)));
        parts.join("; ")
    }

    /// Every voter and guest that this node knows: voters first, by id.
    pub fn members(&self) -> Vec<Member> {
        let mut members: Vec<_> = self.unsorted_members().collect();
        members.sort_by_key(|member| (!member.voter, member.profile.id));
        members
    }

    fn unsorted_members(&self) -> impl Iterator<Item = Member> {
        let member = move |profile: &Arc<Profile>, linked: bool, reason: &str| Member {
            profile: profile.clone(),
            voter: self.config.voters.contains(profile.id),
            linked,
            eligible: false,
            zxid: 0,
            round_trip: None,
            reason: reason.to_owned(),
        };
        let standing = move |profile: &Arc<Profile>, standing: Standing| Member {
            eligible: standing.obstacle.is_none(),
            zxid: standing.zxid,
            reason: standing.obstacle.map(|obstacle| obstacle.to_string()).unwrap_or_default(),
            ..member(profile, true, "")
        };
        let linked = move |link: &Link| {
            let (profile, peer) =
                (&link.contact.profile, self.election.peers().on(link.contact.connection));
            match peer.and_then(|peer| peer.standing).filter(|_| link.is_live()) {
                Some(heard) => Member { round_trip: link.round_trip, ..standing(profile, heard) },
                None => member(profile, false, "connected, but its echoes do not arrive"),
            }
        };
        let servers = self.zookeeper.servers().filter_map(move |(id, round_trip)| {
            Some(Member {
                round_trip,
                ..member(self.config.voters.get(id)?, true, "a ZooKeeper server")
            })
        });
        let own = self.election.announced_standing().map(|own| standing(&self.config.me, own));
        let absent =
            self.mesh.absent().map(move |(profile, reason)| member(profile, false, reason));
        own.into_iter().chain(self.mesh.links().map(linked)).chain(servers).chain(absent)
    }
}

/// The eligible member with this name, or else with this id.
pub fn find_successor(members: &[Member], typed: &str) -> Result<NodeId, Declined> {
    let matching = |test: &dyn Fn(&Profile) -> bool| -> Vec<_> {
        members.iter().filter(|member| test(&member.profile)).collect()
    };
    let mut found = matching(&|profile| profile.name == typed);
    if found.is_empty() {
        found = matching(&|profile| typed.parse() == Ok(profile.id));
    }
    let (cause, detail) = match found[..] {
        [member] if member.eligible => return Ok(member.profile.id),
        [member] => (Decline::Ineligible, format!("cannot lead now: {}", member.reason)),
        [] => (Decline::Unknown, "is not a member; `electd status` lists them".to_owned()),
        _ => (Decline::Ambiguous, "is the name of several members; give an id".to_owned()),
    };
    Err(Declined { successor: typed.to_owned(), cause, detail })
}
