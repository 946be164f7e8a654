//! Puts together what the rooms know, for readers. It changes nothing.

use super::View;
use crate::protocol::{
    ANY_VOTER, Config, Disk, Epoch, Label, Leader, List, Member, NodeId, Notification, Rank,
    ServerState, Time,
    fle::Election,
    io::Contact,
    lease::Grantor,
    mesh::{Link, Mesh},
    names::Names,
    zookeeper::ZooKeeper,
};

pub struct Survey<'a> {
    pub now: Time,
    pub config: &'a Config,
    pub mesh: &'a Mesh,
    pub grantor: Option<&'a Grantor>,
    pub election: &'a Election,
    pub names: &'a Names,
    pub zookeeper: &'a ZooKeeper,
}

impl Survey<'_> {
    pub fn view(&self) -> View {
        let leader = self.leader();
        View {
            vote: self.vote(leader.as_ref()),
            reason: if leader.is_some() { String::new() } else { self.reason() },
            beside_zookeeper: self.is_beside_zookeeper(),
            highest_epoch: self.highest_epoch(),
            revision: 1,
            leader,
        }
    }

    /// In milliseconds, also for named elections.
    pub fn highest_epoch(&self) -> Epoch {
        let named = self.grantor.and_then(Grantor::named_epochs).map_or(0, |(_, ceiling)| ceiling);
        self.election.accepted(self.grantor).max(named / 1_000)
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
        self.with_troubles(|| {
            if self.is_beside_zookeeper() {
                "no majority of the ZooKeeper servers names a leader".to_owned()
            } else if self.grantor.is_some_and(Grantor::is_starting) {
                "starting: waiting a lease for earlier promises to run out".to_owned()
            } else if self.election.has_tenure() {
                "this node won the vote, and waits for a majority's grants".to_owned()
            } else if !self.expects_leader() && self.election.vote().candidate.is_abstention() {
                let members = self
                    .members_where(|link| link.contact.service.is_none())
                    .filter(|member| member.linked)
                    .take(5);
                let mut reasons: Vec<_> = members
                    .map(|m| (!m.voter, m.profile.id, format!("{}: {}", m.profile.name, m.reason)))
                    .collect();
                reasons.sort();
                let reasons: Vec<_> = reasons.into_iter().map(|(.., reason)| reason).collect();
                format!("no eligible candidate is known; {}", reasons.join("; "))
            } else {
                "an election is under way".to_owned()
            }
        })
    }

    /// The same for a named election. `otherwise` is the reason if the voters are not it.
    pub fn named_reason(&self, otherwise: &str) -> String {
        self.with_troubles(|| {
            if !self.voters_understand_names() {
                let links = self.mesh.links().map(|link| &link.contact);
                let old = links.filter(|peer| peer.is_voter && !peer.understands.names);
                let old: Vec<_> = old.map(|voter| &*voter.profile.name).collect();
                format!(
                    "too few voters know of named elections; upgrade {}",
                    if old.is_empty() { "them".to_owned() } else { old.join(", ") }
                )
            } else if !self.names.reach_majority(self.config) {
                "the voters are starting: waiting a lease for earlier promises to run out"
                    .to_owned()
            } else {
                otherwise.to_owned()
            }
        })
    }

    pub fn voters_understand_names(&self) -> bool {
        self.config.voters.suffice(self.names.able_voters())
    }

    fn shortage(&self) -> String {
        let voters = &self.config.voters;
        let linked = |list: &List| self.linked_voters().filter(|id| list.contains(*id)).count();
        let mut lists = self
            .linked_voters()
            .map(|id| voters.label(id))
            .chain([voters.own_label()])
            .flat_map(Label::lists);
        let list =
            lists.find(|list| linked(list) < list.majority()).unwrap_or(&voters.own_label().list);
        let (linked, all, needed) = (linked(list), list.ids().len(), list.majority());
        match voters.own_label() {
            _ if all == 0 => "no voter has answered".to_owned(),
            Label { list: own, previous: None } if own == list => {
                format!("linked to {linked} of {all} voters, {needed} needed")
            }
            _ => format!("linked to {linked} of the voters {list:?}, {needed} needed"),
        }
    }

    /// Adds what is wrong with any voter. Without a majority, no other reason matters.
    fn with_troubles(&self, reason: impl FnOnce() -> String) -> String {
        let voters = &self.config.voters;
        let mut parts =
            vec![if voters.suffice(self.linked_voters()) { reason() } else { self.shortage() }];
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
        let mut members: Vec<_> = self.members_where(|_| true).collect();
        members.sort_by_key(|member| (!member.voter, member.profile.id));
        members
    }

    /// Those of them that a `typed` successor may mean, and a few more.
    /// A service's guests choose their own names and ids, and could make it ambiguous.
    pub fn candidates(&self, typed: &str) -> Vec<Member> {
        let id = typed.parse().ok();
        let is_meant = |link: &&Link| {
            let Contact { service, profile, .. } = &link.contact;
            service.is_none() && (profile.name == typed || Some(profile.id) == id)
        };
        self.members_where(is_meant).collect()
    }

    fn members_where(&self, is_wanted: impl Fn(&&Link) -> bool) -> impl Iterator<Item = Member> {
        let linked = |link: &Link| {
            let (profile, peer) =
                (link.contact.profile.clone(), self.election.peers().on(link.contact.connection));
            let voter = link.contact.is_voter;
            let member = match peer.and_then(|peer| peer.standing) {
                _ if !link.is_live() => {
                    return Member {
                        voter,
                        ..Member::new(profile, false, "connected, but its echoes do not arrive")
                    };
                }
                Some(heard) => Member::standing(profile, heard),
                None => Member::new(profile, true, "its certificate is for one service"),
            };
            Member { voter, round_trip: link.round_trip, ..member }
        };
        let servers = self.zookeeper.servers().filter_map(|(id, round_trip)| {
            Some(Member {
                voter: true,
                round_trip,
                ..Member::new(self.config.voters.get(id)?.clone(), true, "a ZooKeeper server")
            })
        });
        let own = self.election.announced_standing();
        let own = own.map(|own| Member {
            voter: self.config.votes(),
            ..Member::standing(self.config.me.clone(), own)
        });
        let absent = self.mesh.absent().filter(|(profile, _)| profile.id != ANY_VOTER);
        let absent = absent.map(|(profile, reason)| Member {
            voter: true,
            ..Member::new(profile.clone(), false, reason)
        });
        own.into_iter()
            .chain(self.mesh.links().filter(is_wanted).map(linked))
            .chain(servers)
            .chain(absent)
    }

    /// The members of a named election: the voters, and the bidders that one of those has listed.
    pub fn with_voters(&self, mut bidders: Vec<Member>) -> Vec<Member> {
        let voters = self.members_where(|link| link.contact.is_voter).filter(|member| member.voter);
        let mut members: Vec<_> = voters
            .map(|voter| {
                let place = bidders.iter().position(|bidder| bidder.profile.id == voter.profile.id);
                match place.map(|place| bidders.swap_remove(place)) {
                    Some(bidder) if voter.linked => {
                        Member { voter: true, round_trip: voter.round_trip, ..bidder }
                    }
                    None if voter.linked => Member {
                        eligible: false,
                        zxid: 0,
                        read_in: 0,
                        reason: "it only votes".to_owned(),
                        ..voter
                    },
                    _ => voter,
                }
            })
            .collect();
        members.append(&mut bidders);
        members.sort_by_key(|member| (!member.voter, member.profile.id));
        members
    }
}
