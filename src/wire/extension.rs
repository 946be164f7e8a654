//! electd's own messages, as protobuf inside an envelope that ZooKeeper ignores.
//!
//! Every text from a peer is bounded and made printable here, so nothing downstream has to.

use std::{net::IpAddr, sync::Arc, time::Duration};

use bytes::{BufMut, BytesMut};

use super::{
    Error,
    generated::{self as peer, declined, ping, step_down},
    named, notification, stance,
};
use crate::{
    limits,
    protocol::{
        Abilities, Claim, DETAIL, Decline, Declined, Disk, Echo, EndCause, Ending, Grant, Hello,
        MAX_VOTERS, Message, Obstacle, Ping, Profile, Rank, Refusal, Release, Sighting, Standing,
        Status, StepDown, Successor, Tenure, Time,
    },
    text::printable,
};

/// Stands in the state field, and again before the payload.
pub(super) const MARKER: i32 = i32::from_be_bytes(*b"ZKEX");
const VERSION: u8 = 1;
const MAX_REASON: usize = 2048;

const HELLO: u8 = 0;
const PING: u8 = 1;
const CLAIM: u8 = 2;
const GRANT: u8 = 3;
const REFUSAL: u8 = 4;
const RELEASE: u8 = 5;
const STEP_DOWN: u8 = 6;
const DECLINED: u8 = 7;
const GOODBYE: u8 = 8;
const REQUESTS: u8 = 9;
const NOTICES: u8 = 10;
const MOVED: u8 = 11;

const OBSTACLES: [(Obstacle, ping::Obstacle); 6] = [
    (Obstacle::Never, ping::Obstacle::Never),
    (Obstacle::ShuttingDown, ping::Obstacle::ShuttingDown),
    (Obstacle::Unwell, ping::Obstacle::Unwell),
    (Obstacle::NoCampaign, ping::Obstacle::NoCampaign),
    (Obstacle::NoMajority, ping::Obstacle::NoMajority),
    (Obstacle::Cordoned, ping::Obstacle::Cordoned),
];

fn seal(kind: u8, payload: impl prost::Message, buffer: &mut BytesMut) {
    notification::encode_fields(MARKER, Rank::abstention(i64::MIN), i64::MIN, buffer);
    buffer.put_i32(MARKER);
    buffer.put_slice(&[VERSION, kind]);
    payload.encode(buffer).expect("a BytesMut grows");
}

fn nanoseconds(duration: Duration) -> u64 {
    Time::from(duration).0
}

fn encode_tenure(tenure: Tenure) -> Option<peer::Tenure> {
    Some(tenure.into())
}

/// Appends the body of `message`'s frame.
pub(super) fn encode(message: &Message, buffer: &mut BytesMut) {
    match message {
        Message::Vote(vote) => notification::encode(vote, buffer),
        Message::Hello(hello) => seal(HELLO, encode_hello(hello), buffer),
        Message::Ping(ping) => seal(PING, encode_ping(ping), buffer),
        &Message::Claim(Claim { epoch, sent, established }) => {
            seal(CLAIM, peer::Claim { epoch, sent: sent.0, established }, buffer);
        }
        &Message::Grant(Grant { tenure, claim_sent, duration }) => {
            let (tenure, duration) = (encode_tenure(tenure), nanoseconds(duration));
            seal(GRANT, peer::Grant { tenure, claim_sent: claim_sent.0, duration }, buffer);
        }
        &Message::Refusal(Refusal { tenure, accepted }) => {
            seal(REFUSAL, peer::Refusal { tenure: encode_tenure(tenure), accepted }, buffer);
        }
        &Message::Release(Release { tenure, successor }) => {
            seal(RELEASE, peer::Release { tenure: encode_tenure(tenure), successor }, buffer);
        }
        Message::StepDown(request) => seal(STEP_DOWN, encode_step_down(request), buffer),
        Message::Declined(declined) => seal(DECLINED, encode_declined(declined), buffer),
        Message::Requests(batch) => seal(REQUESTS, named::encode_requests(batch), buffer),
        Message::Notices(batch) => seal(NOTICES, named::encode_notices(batch), buffer),
        Message::Moved(voter) => seal(MOVED, stance::encode_voter(voter), buffer),
        Message::Goodbye(reason) => seal(GOODBYE, peer::Goodbye { reason: reason.clone() }, buffer),
    }
}

fn encode_hello(hello: &Hello) -> peer::Hello {
    let Profile { id, name, address } = Profile::clone(&hello.sender);
    peer::Hello {
        ensemble: hello.ensemble.clone(),
        voters: hello.voters.clone(),
        sender: Some(peer::Profile { id, name, address }),
        receiver: hello.receiver,
        incarnation: hello.incarnation,
        lease: nanoseconds(hello.lease),
        serial: hello.serial,
        wall: hello.wall,
        understands: Some(peer::Abilities { names: hello.understands.names }),
        stance: hello.stance.as_ref().map(stance::encode),
    }
}

fn encode_ping(ping: &Ping) -> peer::Ping {
    let addresses = ping.addresses.iter().map(|&(voter, ip)| match ip {
        IpAddr::V4(ip) => ping::Address { voter, ip: ip.octets().into() },
        IpAddr::V6(ip) => ping::Address { voter, ip: ip.octets().into() },
    });
    peer::Ping {
        stamp: ping.stamp.0,
        echo: ping
            .echo
            .map(|echo| ping::Echo { stamp: echo.stamp.0, held: nanoseconds(echo.held) }),
        epoch: ping.status.standing.epoch,
        zxid: ping.status.standing.zxid,
        read_in: ping.status.standing.read_in,
        obstacle: encode_obstacle(ping.status.standing.obstacle),
        allowance: ping.status.allowance,
        stored_lease: ping.status.stored_lease.map(nanoseconds),
        ended: ping.status.ended.as_deref().map(encode_ending),
        accepted: ping.status.accepted,
        stage: stance::encode_stage(ping.status.stage),
        named_epoch: ping.status.named_epoch,
        resting: ping.status.is_resting,
        leader: ping.status.leader.as_ref().map(|leader| ping::Leader {
            tenure: encode_tenure(leader.tenure),
            name: leader.profile.name.clone(),
            address: leader.profile.address.clone(),
            silence: nanoseconds(leader.silence),
        }),
        addresses: addresses.collect(),
        granting: ping.status.standing.granting,
        catching_up: ping.status.standing.is_catching_up,
        wall: ping.wall,
        disk: match ping.status.standing.disk {
            Disk::Well => ping::Disk::Well,
            Disk::Slow => ping::Disk::Slow,
            Disk::Failing => ping::Disk::Failing,
        }
        .into(),
    }
}

fn open<T: prost::Message + Default>(payload: &[u8]) -> Result<T, Error> {
    T::decode(payload).map_err(|error| Error::Extension(error.to_string()))
}

/// The limit applies after escaping, so that what one node accepts, it can pass on to another.
pub(super) fn text(text: &str, limit: usize) -> Result<String, Error> {
    let text = printable(text);
    if text.len() > limit {
        return Err(Error::Extension(format!("a text is longer than {limit} bytes")));
    }
    Ok(text)
}

pub(super) fn few<T>(list: Vec<T>) -> Result<Vec<T>, Error> {
    if list.len() > MAX_VOTERS {
        return Err(Error::Extension(format!("it lists more than {MAX_VOTERS} voters")));
    }
    Ok(list)
}

pub(super) fn decode_tenure(tenure: Option<peer::Tenure>) -> Tenure {
    tenure.unwrap_or_default().into()
}

pub(super) fn decode_profile(id: i64, name: &str, address: &str) -> Result<Arc<Profile>, Error> {
    Ok(Arc::new(Profile {
        id,
        name: text(name, limits::NAME)?,
        address: text(address, limits::NAME)?,
    }))
}

/// The message in an envelope's trailer; `None` for a version or type from a later release.
pub(super) fn decode(trailer: &[u8]) -> Result<Option<Message>, Error> {
    let Some([VERSION, kind, payload @ ..]) = trailer.strip_prefix(&MARKER.to_be_bytes()) else {
        return Ok(None);
    };
    Ok(Some(match *kind {
        HELLO => Message::Hello(Box::new(decode_hello(open(payload)?)?)),
        PING => Message::Ping(decode_ping(open(payload)?)?),
        CLAIM => {
            let peer::Claim { epoch, sent, established } = open(payload)?;
            Message::Claim(Claim { epoch, sent: Time(sent), established })
        }
        GRANT => {
            let peer::Grant { tenure, claim_sent, duration } = open(payload)?;
            let (tenure, duration) = (decode_tenure(tenure), Duration::from_nanos(duration));
            Message::Grant(Grant { tenure, claim_sent: Time(claim_sent), duration })
        }
        REFUSAL => {
            let peer::Refusal { tenure, accepted } = open(payload)?;
            Message::Refusal(Refusal { tenure: decode_tenure(tenure), accepted })
        }
        RELEASE => {
            let peer::Release { tenure, successor } = open(payload)?;
            Message::Release(Release { tenure: decode_tenure(tenure), successor })
        }
        STEP_DOWN => Message::StepDown(decode_step_down(open(payload)?)?),
        DECLINED => Message::Declined(decode_declined(&open(payload)?)?),
        REQUESTS => Message::Requests(named::decode_requests(open(payload)?)?),
        NOTICES => Message::Notices(named::decode_notices(open(payload)?)?),
        MOVED => Message::Moved(stance::decode_voter(open(payload)?)?),
        GOODBYE => Message::Goodbye(text(&open::<peer::Goodbye>(payload)?.reason, MAX_REASON)?),
        _ => return Ok(None),
    }))
}

fn decode_hello(hello: peer::Hello) -> Result<Hello, Error> {
    let sender = hello.sender.unwrap_or_default();
    Ok(Hello {
        ensemble: text(&hello.ensemble, limits::NAME)?,
        voters: few(hello.voters)?,
        sender: decode_profile(sender.id, &sender.name, &sender.address)?,
        receiver: hello.receiver,
        incarnation: hello.incarnation,
        lease: Duration::from_nanos(hello.lease),
        serial: hello.serial,
        wall: hello.wall,
        understands: Abilities { names: hello.understands.unwrap_or_default().names },
        stance: hello.stance.map(stance::decode).transpose()?,
    })
}

fn decode_ping(ping: peer::Ping) -> Result<Ping, Error> {
    let obstacle = decode_obstacle(ping.obstacle);
    let disk = match ping.disk() {
        ping::Disk::Well => Disk::Well,
        ping::Disk::Slow => Disk::Slow,
        ping::Disk::Failing => Disk::Failing,
    };
    let leader = ping.leader.map(|leader| -> Result<Sighting, Error> {
        let tenure = decode_tenure(leader.tenure);
        let profile = decode_profile(tenure.id, &leader.name, &leader.address)?;
        Ok(Sighting { tenure, profile, silence: Duration::from_nanos(leader.silence) })
    });
    let addresses = few(ping.addresses)?.into_iter().filter_map(|ping::Address { voter, ip }| {
        let version_4 = <[u8; 4]>::try_from(&ip[..]).map(IpAddr::from);
        Some((voter, version_4.or_else(|_| <[u8; 16]>::try_from(&ip[..]).map(IpAddr::from)).ok()?))
    });
    Ok(Ping {
        stamp: Time(ping.stamp),
        echo: ping
            .echo
            .map(|echo| Echo { stamp: Time(echo.stamp), held: Duration::from_nanos(echo.held) }),
        status: Status {
            standing: Standing {
                epoch: ping.epoch,
                zxid: ping.zxid,
                read_in: ping.read_in,
                obstacle,
                granting: ping.granting,
                is_catching_up: ping.catching_up,
                disk,
            },
            ended: ping.ended.map(decode_ending).transpose()?.map(Arc::new),
            accepted: ping.accepted,
            stage: stance::decode_stage(ping.stage),
            named_epoch: ping.named_epoch,
            is_resting: ping.resting,
            allowance: ping.allowance,
            stored_lease: ping.stored_lease.map(Duration::from_nanos),
            leader: leader.transpose()?,
        },
        wall: ping.wall,
        addresses: addresses.collect(),
    })
}

pub(super) fn encode_obstacle(obstacle: Option<Obstacle>) -> i32 {
    let known = OBSTACLES.iter().find(|(ours, _)| Some(*ours) == obstacle);
    known.map_or(ping::Obstacle::None, |(_, theirs)| *theirs).into()
}

pub(super) fn decode_obstacle(obstacle: i32) -> Option<Obstacle> {
    let known = OBSTACLES.iter().find(|(_, theirs)| i32::from(*theirs) == obstacle);
    (obstacle != 0).then(|| known.map_or(Obstacle::Never, |(ours, _)| *ours))
}

pub(super) fn encode_step_down(request: &StepDown) -> peer::StepDown {
    let successor = match &request.successor {
        Successor::Any => None,
        Successor::Named(name) => Some(step_down::Successor::Name(name.clone())),
        Successor::Checked(id) => Some(step_down::Successor::Id(*id)),
    };
    peer::StepDown { epoch: request.epoch, successor, by: request.by.clone() }
}

pub(super) fn decode_step_down(
    peer::StepDown { epoch, successor, by }: peer::StepDown,
) -> Result<StepDown, Error> {
    let successor = match successor {
        None => Successor::Any,
        Some(step_down::Successor::Name(name)) => Successor::Named(text(&name, limits::NAME)?),
        Some(step_down::Successor::Id(id)) => Successor::Checked(id),
    };
    Ok(StepDown { epoch, successor, by: text(&by, DETAIL)? })
}

pub(super) fn encode_ending(ending: &Ending) -> peer::Ending {
    peer::Ending {
        epoch: ending.epoch,
        cause: ending.cause as u32,
        detail: ending.detail.as_deref().map(str::to_owned),
        first_hand: ending.is_first_hand,
    }
}

pub(super) fn decode_ending(ending: peer::Ending) -> Result<Ending, Error> {
    Ok(Ending {
        epoch: ending.epoch,
        cause: EndCause::ALL.get(ending.cause as usize).copied().unwrap_or_default(),
        detail: ending.detail.map(|detail| text(&detail, DETAIL)).transpose()?.map(Arc::from),
        is_first_hand: ending.first_hand,
    })
}

pub(super) fn encode_declined(declined: &Declined) -> peer::Declined {
    let cause = match declined.cause {
        Decline::Unknown => declined::Cause::Unknown,
        Decline::Ambiguous => declined::Cause::Ambiguous,
        Decline::Shard => declined::Cause::Shard,
        Decline::Ineligible => declined::Cause::Ineligible,
    };
    let Declined { successor, detail, .. } = declined.clone();
    peer::Declined { successor, cause: cause.into(), detail }
}

pub(super) fn decode_declined(declined: &peer::Declined) -> Result<Declined, Error> {
    Ok(Declined {
        successor: text(&declined.successor, limits::NAME)?,
        cause: match declined.cause() {
            declined::Cause::Unknown => Decline::Unknown,
            declined::Cause::Ambiguous => Decline::Ambiguous,
            declined::Cause::Shard => Decline::Shard,
            declined::Cause::Ineligible => Decline::Ineligible,
        },
        detail: text(&declined.detail, MAX_REASON)?,
    })
}
