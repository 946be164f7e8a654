//! The answer to `ListMembers`, encoded once for each roster and shared by every call.
//!
//! It can be large, and tonic would build and keep a copy for each caller. So the service answers
//! with an empty message, and [`fill_in`] puts the shared bytes in its place.

use std::sync::{Arc, Mutex, Weak};

use bytes::{BufMut, Bytes};
use http_body_util::BodyExt;
use prost::Message;
use tonic::body::Body;

use super::messages;
use crate::{
    proto::ListMembersResponse,
    protocol::{Member, VoterChange},
    sync::lock,
};

/// A message with gRPC's prefix.
#[derive(Clone, Debug)]
struct Encoded(Bytes);

#[derive(Debug, Default)]
pub struct Members(Mutex<Option<(Weak<[Member]>, Encoded)>>);

impl Members {
    pub fn answer(
        &self,
        election: &str,
        members: &Arc<[Member]>,
        change: Option<VoterChange>,
    ) -> tonic::Response<ListMembersResponse> {
        let mut last = lock(&self.0);
        let roster = Arc::downgrade(members);
        last.take_if(|(of, _)| !of.ptr_eq(&roster));
        let (_, encoded) = last.get_or_insert_with(|| (roster, encode(election, members, change)));
        let mut response = tonic::Response::new(ListMembersResponse::default());
        response.extensions_mut().insert(encoded.clone());
        response
    }
}

fn encode(election: &str, members: &[Member], change: Option<VoterChange>) -> Encoded {
    let members = members.iter().map(messages::member).collect();
    let message = ListMembersResponse {
        members,
        election: election.to_owned(),
        voter_change: change.map(messages::voter_change),
    };
    let mut bytes = vec![0];
    bytes.put_u32(message.encoded_len() as u32);
    message.encode(&mut bytes).expect("a Vec grows");
    Encoded(bytes.into())
}

pub fn fill_in(mut response: http::Response<Body>) -> http::Response<Body> {
    let Some(Encoded(bytes)) = response.extensions_mut().remove() else { return response };
    response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(|_| bytes.clone()))))
}
