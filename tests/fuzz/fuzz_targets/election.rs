//! Whatever its peers send, a voter neither panics, overflows nor spins.
#![no_main]

use std::{collections::BTreeSet, time::Duration};

use electd::{
    protocol::{Abilities, Connection, Failure, Hello, Input, Message, Node},
    wire,
};
use electd_fuzz::{LEASE, START, config, profile};

libfuzzer_sys::fuzz_target!(|steps: Vec<(u8, u8, u8, &[u8])>| {
    let election = if steps.len().is_multiple_of(2) { "" } else { "a" };
    let (config, mut now) = (config(2, election, steps.len() as i64 % 6), START);
    let (mut election, mut opened) = (Node::new(now, config, None), BTreeSet::new());
    let mut view = election.view();
    for (action, who, pause, bytes) in steps {
        let connection =
            Connection { serial: (who >> 4).into(), peer: (who & 7).into(), dialled: who & 8 == 0 };
        let received = |body: &[u8]| {
            wire::decode(body).ok().flatten().map(|message| Input::Received(connection, message))
        };
        let input = match action % 8 {
            // The driver never opens one connection twice.
            0 => opened.insert(connection).then_some(Input::Opened(
                connection,
                [127, 0, 0, 1].into(),
                (who & 7 > 5).then(|| "a".into()),
            )),
            1 => {
                let (ensemble, voters, sender) =
                    (String::new(), vec![1, 2, 3], profile(connection.peer));
                let hello = Hello {
                    ensemble,
                    voters,
                    sender,
                    receiver: 2,
                    incarnation: 0,
                    lease: LEASE,
                    serial: 0,
                    wall: Some(now.wall),
                    understands: Abilities { names: true },
                    stance: None,
                };
                Some(Input::Received(connection, Message::Hello(Box::new(hello))))
            }
            2 => Some(Input::Closed(connection, Failure::lost(""))),
            3 if who == u8::MAX => Some(Input::ShutDown),
            3 => Some(Input::Stored),
            4 => received(bytes),
            _ => received(&electd_fuzz::enveloped(bytes)),
        };
        now.monotonic = now.monotonic + Duration::from_millis(pause.into());
        now.wall += i64::from(pause);
        election.handle(now, input.unwrap_or(Input::Tick));
        election.publish(now, &mut view);
        while election.next_output().is_some() {}
        assert!(election.deadline() > now.monotonic, "it would spin");
        drop((election.members(), election.voter_change()));
    }
});
