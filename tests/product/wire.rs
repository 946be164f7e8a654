//! The codec against bytes from real ZooKeeper servers, and against seeded random ones.

use std::{net::IpAddr, sync::Arc, time::Duration};

use bytes::BytesMut;
use electd::{
    protocol::*,
    wire::{self, Body, FrameDecoder, Handshake, HandshakeDecoder},
};
use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::Value;
use tokio_util::codec::Decoder;

fn vectors() -> Vec<(Value, Vec<u8>)> {
    let file: Value = serde_json::from_str(include_str!("data/vectors.json")).unwrap();
    let all = file["vectors"].as_array().unwrap().iter();
    all.map(|vector| (vector.clone(), hex::decode(vector["hex"].as_str().unwrap()).unwrap()))
        .collect()
}

fn encoded(message: &Message) -> BytesMut {
    let mut bytes = BytesMut::new();
    wire::encode(message, &mut bytes);
    bytes
}

fn check_handshake(vector: &Value, bytes: &[u8]) {
    let outcome = HandshakeDecoder.decode(&mut bytes.into());
    if vector["accepted"] == false {
        return assert!(outcome.is_err(), "{vector}");
    }
    let (handshake, decoded) = (outcome.unwrap().unwrap(), &vector["decoded"]);
    assert_eq!(
        (Some(handshake.id), handshake.address.as_deref()),
        (decoded["sid"].as_i64(), decoded["address"].as_str())
    );
    let mut again = BytesMut::new();
    handshake.encode(&mut again);
    // Several addresses are read under version 1 too, but written under version 2.
    assert_eq!(again == bytes, vector["name"] != "handshake_v1_multi", "{vector}");
}

fn check_frame(vector: &Value, bytes: &[u8]) {
    let (body, decoded) = (Body::parse(&bytes[4..]).unwrap(), &vector["decoded"]);
    let number = |key: &str| decoded[key].as_i64();
    let (id, zxid) = (number("leader").unwrap(), number("zxid").unwrap());
    assert_eq!(
        body.candidate,
        Rank { epoch: number("peer_epoch").unwrap_or(zxid >> 32), zxid, id },
        "{vector}"
    );
    assert_eq!((Some(body.state.into()), Some(body.round)), (number("state"), number("round")));
    assert_eq!(i64::from(body.version), number("version").unwrap_or(0));
    assert_eq!(body.config, decoded["config"].as_str().unwrap_or_default().as_bytes());
    if let Some(trailer) = decoded["trailer_hex"].as_str() {
        assert_eq!(hex::encode(body.trailer), trailer);
    }
    match FrameDecoder::default().decode(&mut bytes.into()).unwrap().unwrap() {
        Message::Vote(vote) => {
            assert_eq!((Some(vote), &vector["kind"]), (body.notification(), &"notification".into()))
        }
        message => assert!(matches!(message, Message::Hello(_)) && vector["kind"] == "extension"),
    }
}

#[test]
fn every_vector_decodes_as_zookeeper_read_it() {
    assert!(vectors().len() > 30);
    for (vector, bytes) in vectors() {
        if vector["kind"] == "handshake" {
            check_handshake(&vector, &bytes)
        } else {
            check_frame(&vector, &bytes)
        }
    }
}

#[test]
fn our_bytes_are_those_that_zookeeper_accepted() {
    let bytes =
        |name: &str| vectors().into_iter().find(|(vector, _)| vector["name"] == name).unwrap().1;
    let poll = Notification::new(ServerState::Looking, Rank::abstention(i64::MIN), 0);
    assert_eq!(encoded(&Message::Vote(poll)), bytes("outsider_poll"));
    let hello = bytes("extension_hello");
    let ours = encoded(&FrameDecoder::default().decode(&mut hello[..].into()).unwrap().unwrap());
    assert_eq!(ours[4..hello.len()], hello[4..]);
}

#[test]
fn messages_and_fields_of_a_later_release_are_skipped() {
    let claim = Message::Claim(Claim { epoch: 7, sent: Time(1), established: true });
    let (version, kind) = (4 + 115 + 4, 4 + 115 + 5);
    let mut stream = BytesMut::new();
    for at in [version, kind] {
        let mut later = encoded(&claim);
        later[at] = 99;
        stream.extend(later);
    }
    let mut longer = encoded(&claim);
    longer.extend([15 << 3, 1]);
    longer[3] += 2;
    stream.extend(longer);
    assert_eq!(FrameDecoder::default().decode(&mut stream).unwrap(), Some(claim));
    assert!(stream.is_empty());
}

#[test]
fn a_length_reserves_nothing_and_is_bounded() {
    let mut largest = BytesMut::from(&(wire::MAX_FRAME as i32).to_be_bytes()[..]);
    assert!(
        FrameDecoder::default().decode(&mut largest).unwrap().is_none() && largest.capacity() < 100
    );
    for length in [0, -1, wire::MAX_FRAME as i32 + 1, i32::MIN] {
        assert!(FrameDecoder::default().decode(&mut length.to_be_bytes()[..].into()).is_err());
    }
}

#[test]
fn a_long_frame_is_read_without_being_buffered() {
    let vote = Message::Vote(Notification::new(ServerState::Leading, Rank::abstention(7), 3));
    let mut stream = encoded(&vote);
    stream.resize(4 + wire::MAX_FRAME, b'#');
    stream[..4].copy_from_slice(&(wire::MAX_FRAME as i32).to_be_bytes());
    wire::encode(&vote, &mut stream);
    let (mut decoder, mut buffer, mut received) =
        (FrameDecoder::default(), BytesMut::new(), Vec::new());
    for piece in stream.chunks(1_000) {
        buffer.extend_from_slice(piece);
        received.extend(std::iter::from_fn(|| decoder.decode(&mut buffer).unwrap()));
        assert!(buffer.len() < 1_000);
    }
    assert_eq!(received, [vote.clone(), vote]);
}

fn message() -> impl Strategy<Value = Message> {
    let text = || "[a-zé.:\" -]{0,40}";
    let duration = || any::<u64>().prop_map(Duration::from_nanos);
    let time = || any::<u64>().prop_map(Time);
    let tenure = || {
        any::<(i64, u64, i64)>().prop_map(|(id, incarnation, epoch)| Tenure {
            id,
            incarnation,
            epoch,
        })
    };
    let state = select(vec![
        ServerState::Looking,
        ServerState::Following,
        ServerState::Leading,
        ServerState::Observing,
    ]);
    let obstacle = select(vec![
        Obstacle::Never,
        Obstacle::ShuttingDown,
        Obstacle::Unwell,
        Obstacle::NoCampaign,
        Obstacle::NoMajority,
    ]);
    let standing = (
        any::<(i64, i64, bool)>(),
        option::of(obstacle),
        select(vec![Disk::Well, Disk::Slow, Disk::Failing]),
    )
        .prop_map(|((epoch, zxid, granting), obstacle, disk)| Standing {
            read_in: zxid / 3,
            epoch,
            zxid,
            obstacle,
            granting,
            is_catching_up: false,
            disk,
        });
    let sighting =
        (tenure(), text(), text(), duration()).prop_map(|(tenure, name, address, silence)| {
            Sighting {
                tenure,
                profile: Arc::new(Profile { id: tenure.id, name, address }),
                silence,
            }
        });
    let echo = (time(), duration()).prop_map(|(stamp, held)| Echo { stamp, held });
    let successor = prop_oneof![
        Just(Successor::Any),
        text().prop_map(Successor::Named),
        any::<i64>().prop_map(Successor::Checked)
    ];
    let decline = select(vec![Decline::Unknown, Decline::Ambiguous, Decline::Ineligible]);
    prop_oneof![
        (state, any::<[i64; 4]>()).prop_map(|(state, [epoch, zxid, id, round])| Message::Vote(
            Notification::new(state, Rank { epoch, zxid, id }, round)
        )),
        (
            [text(), text(), text()],
            vec(any::<i64>(), 0..15),
            any::<(i64, i64, u64, u64, Option<i64>)>(),
            duration()
        )
            .prop_map(
                |(
                    [election, name, address],
                    voters,
                    (id, receiver, incarnation, serial, wall),
                    lease,
                )| {
                    let sender = Arc::new(Profile { id, name, address });
                    Message::Hello(Box::new(Hello {
                        ensemble: election,
                        voters,
                        sender,
                        receiver,
                        incarnation,
                        lease,
                        serial,
                        wall,
                        understands: Abilities { names: serial % 2 == 0 },
                        stance: (serial % 3 == 0).then(|| {
                            let profile = Arc::new(Profile {
                                id: i64::MAX,
                                name: "a:1".to_owned(),
                                address: String::new(),
                            });
                            let voter = Voter { profile, endpoint: "a:1".into() };
                            let declared =
                                Declared { voters: vec![voter.clone(); 2], previous: vec![voter] };
                            Stance {
                                declared: Arc::new(declared),
                                stage: Stage::Committed,
                                votes: serial % 5 == 0,
                            }
                        }),
                    }))
                }
            ),
        (
            time(),
            option::of(echo),
            standing,
            any::<(i64, Option<i64>)>(),
            option::of(sighting),
            vec(any::<(i64, IpAddr)>(), 0..15)
        )
            .prop_map(|(stamp, echo, standing, (accepted, wall), leader, addresses)| {
                Message::Ping(Ping {
                    stamp,
                    echo,
                    status: Status {
                        standing,
                        accepted,
                        leader,
                        allowance: accepted / 2,
                        stage: [Stage::InForce, Stage::Proposed, Stage::Joining, Stage::Committed]
                            [accepted as usize % 4],
                        named_epoch: wall,
                        is_resting: accepted % 3 == 0,
                        stored_lease: (accepted % 2 == 0).then_some(Duration::from_millis(250)),
                        ended: wall.map(|epoch| {
                            Arc::new(Ending {
                                epoch,
                                cause: EndCause::ALL[epoch.rem_euclid(9) as usize],
                                detail: (epoch > 0).then(|| "by local".into()),
                                is_first_hand: accepted > 0,
                            })
                        }),
                    },
                    wall,
                    addresses: addresses.into(),
                })
            }),
        (any::<(i64, bool)>(), time()).prop_map(|((epoch, established), sent)| Message::Claim(
            Claim { epoch, sent, established }
        )),
        (tenure(), time(), duration()).prop_map(|(tenure, claim_sent, duration)| Message::Grant(
            Grant { tenure, claim_sent, duration }
        )),
        (tenure(), any::<i64>())
            .prop_map(|(tenure, accepted)| Message::Refusal(Refusal { tenure, accepted })),
        (tenure(), any::<Option<i64>>())
            .prop_map(|(tenure, successor)| Message::Release(Release { tenure, successor })),
        (any::<i64>(), successor, text()).prop_map(|(epoch, successor, by)| Message::StepDown(
            StepDown { epoch, successor, by }
        )),
        (text(), decline, text()).prop_map(|(successor, cause, detail)| Message::Declined(
            Declined { successor, cause, detail }
        )),
        text().prop_map(Message::Goodbye),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2_000, rng_seed: RngSeed::Fixed(3888), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_stream_survives_any_fragmentation(id in 0..1_i64 << 53, messages in vec(message(), 1..6), piece in 1..200_usize) {
        let (handshake, mut stream) = (Handshake { id, address: (id % 2 == 0).then(|| "[::1]:3888".to_owned()) }, BytesMut::new());
        handshake.encode(&mut stream);
        messages.iter().for_each(|message| wire::encode(message, &mut stream));
        let (mut buffer, mut greeted, mut received) = (BytesMut::new(), None, Vec::new());
        for piece in stream.chunks(piece) {
            buffer.extend_from_slice(piece);
            greeted = greeted.or_else(|| HandshakeDecoder.decode(&mut buffer).unwrap());
            if greeted.is_some() {
                received.extend(std::iter::from_fn(|| FrameDecoder::default().decode(&mut buffer).unwrap()));
            }
        }
        prop_assert_eq!((greeted, received), (Some(handshake), messages));
    }

    #[test]
    fn what_a_damaged_frame_decodes_to_can_be_passed_on(message in message(), at: usize, byte: u8, cut in 0..20_usize) {
        let mut body = encoded(&message).split_off(4);
        let at = at % body.len();
        body[at] = byte;
        if let Ok(Some(decoded @ (Message::Ping(_) | Message::Hello(_) | Message::Goodbye(_)))) = wire::decode(&body[..body.len() - cut]) {
            prop_assert_eq!(wire::decode(&encoded(&decoded)[4..]).unwrap(), Some(decoded));
        }
    }
}
