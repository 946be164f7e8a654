//! The node's types as the API's.

use std::time::Duration;

use crate::{
    node::Page,
    proto::{self, Role},
    protocol::{Candidacy, Config, Member, Profile, ServerState, View},
};

fn node(profile: &Profile) -> proto::Node {
    proto::Node { id: profile.id, name: profile.name.clone(), address: profile.address.clone() }
}

pub fn duration(duration: Duration) -> Option<prost_types::Duration> {
    duration.try_into().ok()
}

pub fn state(config: &Config, election: &str, view: View) -> proto::State {
    let role = match &view.leader {
        None => Role::Looking,
        Some(leader) if leader.is_self => Role::Leading,
        Some(_) if config.candidacy == Candidacy::Never && !config.votes() => Role::Observing,
        Some(_) => Role::Following,
    };
    let vote_state = match view.vote.state {
        ServerState::Looking => Role::Looking,
        ServerState::Following => Role::Following,
        ServerState::Leading => Role::Leading,
        ServerState::Observing => Role::Observing,
    };
    proto::State {
        node: Some(node(&config.me)),
        role: role.into(),
        is_leader: view.is_leader(),
        leader: view.leader.as_ref().map(|leader| node(&leader.profile)),
        epoch: view.epoch().unwrap_or(0),
        vote: Some(proto::Vote {
            leader_id: view.vote.candidate.id,
            zxid: view.vote.candidate.zxid,
            peer_epoch: view.vote.candidate.epoch,
            election_epoch: view.vote.round,
            state: vote_state.into(),
        }),
        reason: view.reason,
        revision: view.revision,
        election: election.to_owned(),
    }
}

pub fn member(member: &Member) -> proto::Member {
    proto::Member {
        node: Some(node(&member.profile)),
        voter: member.voter,
        linked: member.linked,
        eligible: member.eligible,
        zxid: member.zxid,
        shards: member.shards,
        round_trip: member.round_trip.and_then(duration),
        reason: member.reason.clone(),
    }
}

pub fn elections(page: Page) -> proto::WatchElectionsResponse {
    let leaderships = page.leaders.into_iter().map(|(name, leader)| proto::Leadership {
        election: name.to_string(),
        epoch: leader.as_ref().map_or(0, |leader| leader.epoch),
        leader: leader.map(|leader| node(&leader.profile)),
    });
    proto::WatchElectionsResponse {
        reset: page.reset,
        leaderships: leaderships.collect(),
        complete: page.is_complete,
    }
}
