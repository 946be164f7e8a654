//! The node's types as the API's.

use std::time::{Duration, SystemTime};

use crate::{
    node::Page,
    proto::{self, Role},
    protocol::{
        Candidacy, Config, Epoch, Member, Profile, ServerState, Turnover, View, VoterChange,
    },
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
        read_in: member.read_in,
        shards: member.shards,
        round_trip: member.round_trip.and_then(duration),
        reason: member.reason.clone(),
    }
}

fn leadership(election: &str, leader: Option<(&Profile, Epoch)>) -> proto::Leadership {
    proto::Leadership {
        election: election.to_owned(),
        epoch: leader.map_or(0, |(_, epoch)| epoch),
        leader: leader.map(|(profile, _)| node(profile)),
    }
}

pub fn change(election: &str, turnover: &Turnover) -> proto::Change {
    let (cause, detail) = turnover.why();
    let leader = turnover.leader.as_ref().map(|(profile, epoch)| (&**profile, *epoch));
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(turnover.time.max(0) as u64);
    proto::Change {
        time: Some(time.into()),
        leadership: Some(leadership(election, leader)),
        cause: cause.to_owned(),
        detail: detail.to_owned(),
        gap: duration(turnover.gap),
    }
}

pub fn elections(page: Page) -> proto::WatchElectionsResponse {
    let leaderships = page.leaders.iter().map(|(name, leader)| {
        leadership(name, leader.as_ref().map(|leader| (&*leader.profile, leader.epoch)))
    });
    proto::WatchElectionsResponse {
        reset: page.reset,
        leaderships: leaderships.collect(),
        complete: page.is_complete(),
    }
}

pub fn voter_change(change: VoterChange) -> proto::VoterChange {
    proto::VoterChange {
        voters: change.voters.ids().to_vec(),
        previous_voters: change.previous.ids().to_vec(),
        stage: change.stage.word().to_owned(),
        waiting_for: change.awaited,
    }
}
