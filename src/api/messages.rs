//! The node's types as the API's.

use std::time::Duration;

use crate::{
    proto::{self, Role},
    protocol::{Answer, Candidacy, Config, Member, Profile, ServerState, View},
};

fn node(profile: &Profile) -> proto::Node {
    proto::Node { id: profile.id, name: profile.name.clone(), address: profile.address.clone() }
}

fn duration(duration: Duration) -> Option<prost_types::Duration> {
    duration.try_into().ok()
}

pub fn state(config: &Config, view: View) -> proto::State {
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
    }
}

pub fn member(member: &Member) -> proto::Member {
    proto::Member {
        node: Some(node(&member.profile)),
        voter: member.voter,
        linked: member.linked,
        eligible: member.eligible,
        zxid: member.zxid,
        round_trip: member.round_trip.and_then(duration),
        reason: member.reason.clone(),
    }
}

pub fn answer(answer: Answer) -> proto::CampaignResponse {
    proto::CampaignResponse {
        sequence: answer.sequence,
        epoch: answer.epoch,
        valid_for: duration(answer.valid_for),
        stop_requested: answer.stop_requested,
        heartbeat_interval: duration(answer.heartbeat_interval),
        drain_timeout: duration(answer.drain_timeout),
    }
}
