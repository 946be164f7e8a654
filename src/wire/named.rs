//! The messages of named elections. An item of a kind that this release does not know is skipped.

use super::{
    Error,
    extension::{
        decode_declined, decode_ending, decode_obstacle, decode_profile, decode_step_down,
        decode_tenure, encode_declined, encode_ending, encode_obstacle, encode_step_down,
    },
    generated::{self as peer, notices, ping, requests},
};
use crate::{
    protocol::{Batch, Bid, Denial, Name, Notice, Owner, Precedence, Profile, Request, Topic},
    text,
};

/// No honest node names more earlier sessions.
const MOST_SESSIONS: usize = 64;

fn encode_bid(bid: &Bid) -> peer::Bid {
    let Bid { precedence, epoch, zxid, read_in, since, obstacle } = *bid;
    peer::Bid {
        precedence: precedence as i32 - 1,
        epoch,
        zxid,
        read_in,
        since,
        obstacle: encode_obstacle(obstacle),
    }
}

fn decode_bid(peer::Bid { precedence, epoch, zxid, read_in, since, obstacle }: peer::Bid) -> Bid {
    let precedence = match precedence {
        ..0 => Precedence::Last,
        0 => Precedence::Usual,
        1.. => Precedence::First,
    };
    Bid { precedence, epoch, zxid, read_in, since, obstacle: decode_obstacle(obstacle) }
}

/// A name is never escaped, since that would make it another election's.
fn name(text: &str) -> Result<Name, Error> {
    text::check_name(text).map_err(|why| Error::Extension(format!("an election's name {why}")))?;
    Ok(text.into())
}

fn topic(text: &str, is_prefix: bool) -> Result<Topic, Error> {
    match is_prefix {
        true if text.is_empty() => Ok(Topic::Prefix(text.into())),
        true => name(text).map(Topic::Prefix),
        false => name(text).map(Topic::Name),
    }
}

fn is_prefix(topic: &Topic) -> bool {
    matches!(topic, Topic::Prefix(_))
}

fn few(mut sessions: Vec<u32>) -> Vec<u32> {
    sessions.truncate(MOST_SESSIONS);
    sessions
}

pub(super) fn encode_requests(batch: &Batch<Request>) -> peer::Requests {
    use requests::item::Kind;
    let item = |request: &Request| {
        let (name, kind): (&str, _) = match request {
            Request::Open { session, earlier } => {
                ("", Kind::Open(requests::Open { session: *session, earlier: earlier.clone() }))
            }
            Request::CaughtUp => ("", Kind::CaughtUp(true)),
            Request::Settled => ("", Kind::Settled(true)),
            Request::Eligible(is_eligible) => ("", Kind::Eligible(*is_eligible)),
            Request::Bid { name, bid, .. } => (name, Kind::Bid(encode_bid(bid))),
            Request::Withdraw(name) => (name, Kind::Withdraw(true)),
            Request::Claim { name, epoch, established: false } => (name, Kind::Claim(*epoch)),
            Request::Claim { name, epoch, established: true } => {
                (name, Kind::EstablishedClaim(*epoch))
            }
            Request::Release { name, epoch, successor, ending } => {
                let ending = ending.as_ref().map(encode_ending);
                (
                    name,
                    Kind::Release(requests::Release {
                        epoch: *epoch,
                        successor: *successor,
                        ending,
                    }),
                )
            }
            Request::Subscribe(topic) => (topic.text(), Kind::Subscribe(is_prefix(topic))),
            Request::Unsubscribe(topic) => (topic.text(), Kind::Unsubscribe(is_prefix(topic))),
            Request::StepDown(name, request) => (name, Kind::StepDown(encode_step_down(request))),
            Request::ListBidders(name) => (name, Kind::ListBidders(true)),
            Request::Join { group, shards } => (group, Kind::Join(*shards)),
        };
        let tries = if let Request::Bid { tries, .. } = request { *tries } else { None };
        requests::Item { name: name.to_owned(), tries, kind: Some(kind) }
    };
    peer::Requests {
        acknowledges: batch.acknowledges,
        items: batch.items.iter().map(item).collect(),
    }
}

pub(super) fn decode_requests(batch: peer::Requests) -> Result<Batch<Request>, Error> {
    use requests::item::Kind;
    let mut items = Vec::with_capacity(batch.items.len());
    for requests::Item { name: text, tries, kind } in batch.items {
        let Some(kind) = kind else { continue };
        items.push(match kind {
            Kind::Open(open) => Request::Open { session: open.session, earlier: few(open.earlier) },
            Kind::CaughtUp(_) => Request::CaughtUp,
            Kind::Settled(_) => Request::Settled,
            Kind::Eligible(is_eligible) => Request::Eligible(is_eligible),
            Kind::Bid(bid) => Request::Bid { name: name(&text)?, bid: decode_bid(bid), tries },
            Kind::Withdraw(_) => Request::Withdraw(name(&text)?),
            Kind::Claim(epoch) => Request::Claim { name: name(&text)?, epoch, established: false },
            Kind::EstablishedClaim(epoch) => {
                Request::Claim { name: name(&text)?, epoch, established: true }
            }
            Kind::Release(requests::Release { epoch, successor, ending }) => {
                let ending = ending.map(decode_ending).transpose()?;
                Request::Release { name: name(&text)?, epoch, successor, ending }
            }
            Kind::Subscribe(is_prefix) => Request::Subscribe(topic(&text, is_prefix)?),
            Kind::Unsubscribe(is_prefix) => Request::Unsubscribe(topic(&text, is_prefix)?),
            Kind::StepDown(request) => Request::StepDown(name(&text)?, decode_step_down(request)?),
            Kind::ListBidders(_) => Request::ListBidders(name(&text)?),
            Kind::Join(shards) => Request::Join { group: name(&text)?, shards },
        });
    }
    Ok(Batch { acknowledges: batch.acknowledges, items })
}

pub(super) fn encode_notices(batch: &Batch<Notice>) -> peer::Notices {
    use notices::item::Kind;
    let item = |notice: &Notice| {
        let (name, kind): (&str, _) = match notice {
            Notice::Opened { carries, floor } => {
                ("", Kind::Opened(notices::Opened { carries: carries.clone(), floor: *floor }))
            }
            Notice::CaughtUp => ("", Kind::CaughtUp(true)),
            Notice::Vote { name, accepted, granted: false } => (name, Kind::Vote(*accepted)),
            Notice::Vote { name, accepted, granted: true } => (name, Kind::GrantingVote(*accepted)),
            Notice::Unvote(name) => (name, Kind::Unvote(true)),
            Notice::Grant { name, epoch } => (name, Kind::Grant(*epoch)),
            Notice::Refusal { name, epoch, accepted } => {
                (name, Kind::Refusal(notices::Refusal { epoch: *epoch, accepted: *accepted }))
            }
            Notice::Owner(election, Owner::Held(tenure, profile)) => {
                let Profile { name, address, .. } = Profile::clone(profile);
                (
                    election,
                    Kind::Held(ping::Leader {
                        tenure: Some((*tenure).into()),
                        name,
                        address,
                        silence: 0,
                    }),
                )
            }
            Notice::Owner(name, Owner::Released(tenure)) => {
                (name, Kind::Released((*tenure).into()))
            }
            Notice::Owner(name, Owner::Unknown) => (name, Kind::OwnerUnknown(true)),
            Notice::Synced(topic) => (topic.text(), Kind::Synced(is_prefix(topic))),
            Notice::Appointed(name) => (name, Kind::Appointed(true)),
            Notice::StepDown(name, request) => (name, Kind::StepDown(encode_step_down(request))),
            Notice::Ended(name, ending) => (name, Kind::Ended(encode_ending(ending))),
            Notice::Declined(name, declined) => (name, Kind::Declined(encode_declined(declined))),
            Notice::Bidder { name: election, profile, bid, shards } => {
                let Profile { id, name, address } = Profile::clone(profile);
                (
                    election,
                    Kind::Bidder(notices::Bidder {
                        profile: Some(peer::Profile { id, name, address }),
                        bid: Some(encode_bid(bid)),
                        shards: *shards,
                    }),
                )
            }
            Notice::Listed(name) => (name, Kind::Listed(true)),
            Notice::MembersFollow(group) => (group, Kind::MembersFollow(true)),
            Notice::Member { group, id, shards } => {
                (group, Kind::Member(notices::Member { id: *id, shards: *shards }))
            }
            Notice::Denied(name, denial) => (name, Kind::Denied(*denial == Denial::Full)),
        };
        notices::Item { name: name.to_owned(), kind: Some(kind) }
    };
    peer::Notices {
        acknowledges: batch.acknowledges,
        items: batch.items.iter().map(item).collect(),
    }
}

pub(super) fn decode_notices(batch: peer::Notices) -> Result<Batch<Notice>, Error> {
    use notices::item::Kind;
    let mut items = Vec::with_capacity(batch.items.len());
    for notices::Item { name: text, kind } in batch.items {
        let Some(kind) = kind else { continue };
        items.push(match kind {
            Kind::Opened(opened) => {
                Notice::Opened { carries: few(opened.carries), floor: opened.floor }
            }
            Kind::CaughtUp(_) => Notice::CaughtUp,
            Kind::Vote(accepted) => Notice::Vote { name: name(&text)?, accepted, granted: false },
            Kind::GrantingVote(accepted) => {
                Notice::Vote { name: name(&text)?, accepted, granted: true }
            }
            Kind::Unvote(_) => Notice::Unvote(name(&text)?),
            Kind::Grant(epoch) => Notice::Grant { name: name(&text)?, epoch },
            Kind::Refusal(notices::Refusal { epoch, accepted }) => {
                Notice::Refusal { name: name(&text)?, epoch, accepted }
            }
            Kind::Held(leader) => {
                let tenure = decode_tenure(leader.tenure);
                Notice::Owner(
                    name(&text)?,
                    Owner::Held(tenure, decode_profile(tenure.id, &leader.name, &leader.address)?),
                )
            }
            Kind::Released(tenure) => Notice::Owner(name(&text)?, Owner::Released(tenure.into())),
            Kind::OwnerUnknown(_) => Notice::Owner(name(&text)?, Owner::Unknown),
            Kind::Synced(is_prefix) => Notice::Synced(topic(&text, is_prefix)?),
            Kind::Appointed(_) => Notice::Appointed(name(&text)?),
            Kind::StepDown(request) => Notice::StepDown(name(&text)?, decode_step_down(request)?),
            Kind::Ended(ending) => Notice::Ended(name(&text)?, decode_ending(ending)?),
            Kind::Declined(declined) => Notice::Declined(name(&text)?, decode_declined(&declined)?),
            Kind::Bidder(notices::Bidder { profile, bid, shards }) => {
                let peer::Profile { id, name: bidder, address } = profile.unwrap_or_default();
                Notice::Bidder {
                    name: name(&text)?,
                    profile: decode_profile(id, &bidder, &address)?,
                    bid: decode_bid(bid.unwrap_or_default()),
                    shards,
                }
            }
            Kind::Listed(_) => Notice::Listed(name(&text)?),
            Kind::MembersFollow(_) => Notice::MembersFollow(name(&text)?),
            Kind::Member(notices::Member { id, shards }) => {
                Notice::Member { group: name(&text)?, id, shards }
            }
            Kind::Denied(is_full) => {
                Notice::Denied(name(&text)?, if is_full { Denial::Full } else { Denial::Forbidden })
            }
        });
    }
    Ok(Batch { acknowledges: batch.acknowledges, items })
}
