//! What a hello and a ping say of the lists of voters.

use std::sync::Arc;

use super::{
    Error,
    extension::{few, text},
    generated::{self as peer, stance},
};
use crate::{
    limits,
    protocol::{Declared, Profile, Stage, Stance, Voter},
};

/// A host's name, and a port.
const ENDPOINT: usize = limits::NAME + 8;

pub(super) fn encode_stage(stage: Stage) -> i32 {
    match stage {
        Stage::InForce => peer::Stage::InForce,
        Stage::Proposed => peer::Stage::Proposed,
        Stage::Joining => peer::Stage::Joining,
        Stage::Committed => peer::Stage::Committed,
    }
    .into()
}

/// An unknown one counts for the least.
pub(super) fn decode_stage(stage: i32) -> Stage {
    match peer::Stage::try_from(stage) {
        Ok(peer::Stage::InForce) => Stage::InForce,
        Ok(peer::Stage::Committed) => Stage::Committed,
        Ok(peer::Stage::Joining) => Stage::Joining,
        Ok(peer::Stage::Proposed) | Err(_) => Stage::Proposed,
    }
}

pub(super) fn encode_voter(voter: &Voter) -> stance::Voter {
    stance::Voter { id: voter.profile.id, endpoint: voter.endpoint.to_string() }
}

pub(super) fn decode_voter(stance::Voter { id, endpoint }: stance::Voter) -> Result<Voter, Error> {
    let name = text(&endpoint, ENDPOINT)?;
    if id < 0 {
        return Err(Error::Extension("a voter's id is negative".to_owned()));
    }
    Ok(Voter {
        endpoint: name.as_str().into(),
        profile: Arc::new(Profile { id, name, address: String::new() }),
    })
}

pub(super) fn encode(Stance { declared, stage, votes }: &Stance) -> peer::Stance {
    peer::Stance {
        voters: declared.voters.iter().map(encode_voter).collect(),
        previous_voters: declared.previous.iter().map(encode_voter).collect(),
        stage: encode_stage(*stage),
        votes: *votes,
    }
}

pub(super) fn decode(stance: peer::Stance) -> Result<Stance, Error> {
    let list = |entries| few(entries)?.into_iter().map(decode_voter).collect::<Result<_, _>>();
    let declared =
        Declared { voters: list(stance.voters)?, previous: list(stance.previous_voters)? };
    Ok(Stance {
        declared: Arc::new(declared),
        stage: decode_stage(stance.stage),
        votes: stance.votes,
    })
}
