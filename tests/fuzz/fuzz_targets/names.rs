//! Three voters hold names and shards, and their true messages are bent on the way. None panics,
//! overflows or spins. Random bytes alone would never get as far as a grant.
#![no_main]

use std::{collections::VecDeque, time::Duration};

use electd::{
    protocol::{
        Change, Connection, Failure, Heartbeat, Hold, Input, Name, Node, NodeId, Now, Output,
        StepDown, Successor, Topic, View,
    },
    wire,
};
use electd_fuzz::{LEASE, START, body, config};

/// Nodes that were lied to may answer each other for ever.
const DELIVERIES: usize = 200;

struct Ensemble {
    now: Now,
    nodes: Vec<(Node, View)>,
    in_flight: VecDeque<(NodeId, Input)>,
    /// Numbers both connections and heartbeats.
    serial: u64,
    granted: Vec<(NodeId, Hold)>,
}

impl Ensemble {
    /// With a holder of "a".
    fn new() -> Self {
        let start = |id| {
            let node = Node::new(START, config(id, "", 0), None);
            let view = node.view();
            (node, view)
        };
        let mut ensemble = Self {
            now: START,
            nodes: (1..=3).map(start).collect(),
            in_flight: (1..=3).map(|id| (id, Input::CampaignOpened(1))).collect(),
            serial: 0,
            granted: Vec::new(),
        };
        for _ in 0..5 {
            ensemble.settle();
            ensemble.wait(LEASE / 4);
        }
        ensemble.settle();
        ensemble.say(1, vec![Change::Bid("a".into(), 0)]);
        ensemble.settle();
        assert!(!ensemble.granted.is_empty(), "no name was granted");
        ensemble
    }

    fn step(&mut self, id: NodeId, input: Input) {
        let (node, view) = &mut self.nodes[id as usize - 1];
        node.handle(self.now, input);
        node.publish(self.now, view);
        assert!(node.deadline() > self.now.monotonic, "it would spin");
        let far_end = |near: Connection| Connection { peer: id, dialled: !near.dialled, ..near };
        let opened = |connection| Input::Opened(connection, [127, 0, 0, 1].into(), None);
        while let Some(output) = node.next_output() {
            match output {
                Output::Dial(voter, _) if (1..=3).contains(&voter.profile.id) => {
                    self.serial += 1;
                    let near =
                        Connection { serial: self.serial, peer: voter.profile.id, dialled: true };
                    self.in_flight.extend([(id, opened(near)), (near.peer, opened(far_end(near)))]);
                }
                Output::Send(near, message) => {
                    self.in_flight.push_back((near.peer, Input::Received(far_end(near), message)));
                }
                Output::Close(near) => {
                    let closed = Input::Closed(far_end(near), Failure::lost(""));
                    self.in_flight.push_back((near.peer, closed));
                }
                Output::Store(_) => self.in_flight.push_back((id, Input::Stored)),
                Output::Answer(_, answer) => {
                    self.granted.extend(answer.granted.into_iter().map(|(hold, _)| (id, hold)));
                }
                _ => {}
            }
        }
    }

    fn say(&mut self, id: NodeId, changes: Vec<Change>) {
        self.serial += 1;
        let heartbeat = Heartbeat { sequence: self.serial, enforces_drain: false };
        self.step(id, Input::Heartbeat(1, heartbeat, changes));
    }

    fn wait(&mut self, pause: Duration) {
        self.now.monotonic = self.now.monotonic + pause;
        self.now.wall += pause.as_millis() as i64;
        (1..=3).for_each(|id| self.say(id, Vec::new()));
    }

    fn settle(&mut self) {
        for _ in 0..DELIVERIES {
            let Some((id, input)) = self.in_flight.pop_front() else { return };
            self.step(id, input);
        }
    }

    /// Delivers the next input. A message has `bytes` written over it, so far from its end.
    fn bend(&mut self, from_end: usize, bytes: &[u8]) {
        match self.in_flight.pop_front() {
            Some((id, Input::Received(connection, message))) => {
                let mut bent = body(&message);
                let start = bent.len().saturating_sub(from_end);
                bent[start..].iter_mut().zip(bytes).for_each(|(byte, new)| *byte = *new);
                if let Ok(Some(message)) = wire::decode(&bent) {
                    self.step(id, Input::Received(connection, message));
                }
            }
            Some((id, input)) => self.step(id, input),
            None => {}
        }
    }
}

libfuzzer_sys::fuzz_target!(|steps: Vec<(u8, u8, &[u8])>| {
    let mut ensemble = Ensemble::new();
    for (action, number, bytes) in steps.into_iter().take(64) {
        let id = NodeId::from(number % 3 + 1);
        let name = Name::from(["a", "b", "b/0", "c"][usize::from(number >> 6)]);
        let amount = number >> 2 & 7;
        let (holder, hold) = ensemble.granted[usize::from(number) % ensemble.granted.len()].clone();
        match action % 16 {
            0 => ensemble.wait(Duration::from_millis(u64::from(number) * 5)),
            1 | 2 => ensemble.settle(),
            3 => ensemble.say(id, vec![Change::Bid(name, amount.into())]),
            4 => ensemble.say(id, vec![Change::Join(name, amount.into())]),
            5 => ensemble.say(id, vec![Change::Withdraw(name)]),
            6 => ensemble.say(holder, vec![Change::Stopped(hold)]),
            7 => {
                let successor = Successor::Named(amount.to_string());
                let request = StepDown { epoch: hold.epoch, successor, by: String::new() };
                ensemble.step(id, Input::StepDown(hold.name, request));
            }
            8 => ensemble.step(id, Input::Subscribe(Topic::Prefix(name))),
            9 => ensemble.step(id, Input::ListMembers(name)),
            10 => ensemble.step(id, Input::Cordon(amount > 3)),
            _ => ensemble.bend(number.into(), bytes),
        }
    }
});
