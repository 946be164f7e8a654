//! TCP between hosts: ordered, and lossless until a connection ends. A stalled path holds its
//! packets, and delivers them however late.

use std::{collections::VecDeque, net::IpAddr, time::Duration};

use crate::protocol::{Connection, Failure, Input, Message, NodeId, SendQueue};

use crate::{
    codec,
    world::{Event, World},
};

const SOCKET_BUFFER: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Path {
    Open,
    Stalled,
    /// Connections are reset, and dials refused.
    Broken,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly all are data")]
pub enum Packet {
    Open,
    Data(Message),
    Close,
}

/// One end of a connection, with what travels towards it.
pub struct End {
    host: NodeId,
    incarnation: u64,
    open: bool,
    last_arrival: Duration,
    held: VecDeque<Packet>,
    /// What this end has yet to send, and whether a close follows.
    unsent: SendQueue,
    closing: bool,
}

/// The dialler's end comes first. A connection's serial is its index in the world.
pub type Pipe = [End; 2];

impl World {
    pub fn path(&self, from: NodeId, to: NodeId) -> Path {
        self.paths[from as usize][to as usize]
    }

    pub fn connected(&self, a: NodeId, b: NodeId) -> bool {
        self.path(a, b) == Path::Open && self.path(b, a) == Path::Open
    }

    pub fn set_path(&mut self, from: NodeId, to: NodeId, path: Path) {
        if self.path(from, to) == path {
            return;
        }
        self.note(format!("{from} -> {to} is {path:?}"));
        self.paths[from as usize][to as usize] = path;
        self.checker.path_changed(self.now, from, to);
        for pipe in 0..self.pipes.len() {
            let hosts = self.pipes[pipe].each_ref().map(|end| end.host);
            let Some(side) = (0..2).find(|side| hosts[*side] == to && hosts[1 - side] == from)
            else {
                continue;
            };
            if path == Path::Broken {
                self.deliver(pipe, 0, Packet::Close);
                self.deliver(pipe, 1, Packet::Close);
            }
            if path != Path::Stalled {
                for packet in std::mem::take(&mut self.pipes[pipe][side].held) {
                    self.deliver(pipe, side, packet);
                }
                self.flush_towards(pipe, side);
            }
        }
    }

    /// Drops everything between two hosts, silently.
    pub fn cut(&mut self, a: NodeId, b: NodeId) {
        self.set_path(a, b, Path::Stalled);
        self.set_path(b, a, Path::Stalled);
    }

    pub fn join(&mut self, a: NodeId, b: NodeId) {
        self.set_path(a, b, Path::Open);
        self.set_path(b, a, Path::Open);
    }

    pub fn reset(&mut self, a: NodeId, b: NodeId) {
        let paths = [self.path(a, b), self.path(b, a)];
        self.set_path(a, b, Path::Broken);
        self.set_path(a, b, paths[0]);
        self.set_path(b, a, paths[1]);
    }

    pub fn isolate(&mut self, id: NodeId) {
        self.ids().filter(|other| *other != id).for_each(|other| self.cut(id, other));
    }

    pub fn heal(&mut self) {
        for a in self.ids() {
            self.ids().for_each(|b| self.set_path(a, b, Path::Open));
        }
    }

    pub fn latency(&mut self) -> Duration {
        if !self.jitter {
            return self.delay;
        }
        let longest = self.delay.as_nanos() as u64;
        Duration::from_nanos(self.random.u64(longest / 4..=longest))
    }

    pub fn dial(&mut self, from: NodeId, to: NodeId) {
        let round_trip = self.latency() + self.latency();
        let incarnation = self.incarnation(from);
        self.schedule(round_trip, Event::Connect { from, incarnation, to });
    }

    pub fn connect(&mut self, from: NodeId, to: NodeId) {
        let listens = self.ids().any(|id| id == to)
            && self.host(to).process.as_ref().is_some_and(|process| process.declared.names(to));
        if !listens || !self.connected(from, to) {
            return self.input(from, Input::DialFailed(to, Failure::lost("connection refused")));
        }
        let end = |host, open| End {
            host,
            incarnation: self.incarnation(host),
            open,
            last_arrival: self.now,
            held: VecDeque::new(),
            unsent: SendQueue::default(),
            closing: false,
        };
        self.pipes.push([end(from, false), end(to, false)]);
        let pipe = self.pipes.len() - 1;
        self.transmit(pipe, 1, Packet::Open);
        self.deliver(pipe, 0, Packet::Open);
    }

    fn end_of(&mut self, connection: Connection) -> &mut End {
        &mut self.pipes[connection.serial as usize][usize::from(!connection.dialled)]
    }

    /// Queues a message until [`Self::flush`].
    pub fn send(&mut self, connection: Connection, message: Message) {
        let end = self.end_of(connection);
        if end.open && !end.unsent.push(message) {
            let (id, incarnation) = (end.host, end.incarnation);
            self.close(connection);
            let input =
                Input::Closed(connection, Failure::lost("it does not read what it is sent"));
            self.schedule(Duration::ZERO, Event::ToSidecar { id, incarnation, input });
        }
    }

    pub fn close(&mut self, connection: Connection) {
        let end = self.end_of(connection);
        end.closing |= std::mem::take(&mut end.open);
    }

    pub fn flush(&mut self, connection: Connection) {
        self.flush_towards(connection.serial as usize, usize::from(connection.dialled));
    }

    /// On a stalled path the socket soon fills, and the rest waits in its sender's queue.
    fn flush_towards(&mut self, pipe: usize, side: usize) {
        while self.pipes[pipe][side].held.len() < SOCKET_BUFFER {
            let sender = &mut self.pipes[pipe][1 - side];
            let packet = match sender.unsent.pop() {
                Some(message) if self.uses_codec => {
                    Packet::Data(codec::carry(message, self.now.as_micros() as usize))
                }
                Some(message) => Packet::Data(message),
                None if std::mem::take(&mut sender.closing) => Packet::Close,
                None => return,
            };
            self.transmit(pipe, side, packet);
        }
    }

    /// A killed process's kernel closes its sockets. After a power cut nobody does.
    pub fn close_sockets(&mut self, id: NodeId, tell_peers: bool) {
        for pipe in 0..self.pipes.len() {
            for side in 0..2 {
                let end = &mut self.pipes[pipe][side];
                if end.host != id {
                    continue;
                }
                end.unsent = SendQueue::default();
                if (std::mem::take(&mut end.open) | std::mem::take(&mut end.closing)) && tell_peers
                {
                    self.transmit(pipe, 1 - side, Packet::Close);
                }
            }
        }
    }

    fn transmit(&mut self, pipe: usize, side: usize, packet: Packet) {
        let [from, to] = [1 - side, side].map(|side| self.pipes[pipe][side].host as usize);
        let arrival = (self.now + self.latency() + self.lags[from][to])
            .max(self.pipes[pipe][side].last_arrival);
        self.pipes[pipe][side].last_arrival = arrival;
        self.schedule(arrival - self.now, Event::Arrive { pipe, side, packet });
    }

    pub fn arrive(&mut self, pipe: usize, side: usize, packet: Packet) {
        let (from, to) = (self.pipes[pipe][1 - side].host, self.pipes[pipe][side].host);
        match self.path(from, to) {
            Path::Open => self.deliver(pipe, side, packet),
            Path::Stalled => self.pipes[pipe][side].held.push_back(packet),
            Path::Broken => {}
        }
    }

    fn deliver(&mut self, pipe: usize, side: usize, packet: Packet) {
        let (host, peer) = (self.pipes[pipe][side].host, self.pipes[pipe][1 - side].host);
        let current = self.incarnation(host);
        let connection = Connection { serial: pipe as u64, peer, dialled: side == 0 };
        let service = self.host(peer).service.clone();
        let end = &mut self.pipes[pipe][side];
        if end.incarnation != current {
            // A host that is up again resets what its last process left behind.
            if current != 0 && !matches!(packet, Packet::Close) {
                self.transmit(pipe, 1 - side, Packet::Close);
            }
            return;
        }
        let input = match packet {
            Packet::Open => {
                end.open = true;
                Input::Opened(connection, IpAddr::from([192, 0, 2, peer as u8]), service)
            }
            _ if !end.open => return,
            Packet::Data(mut message) => {
                if let Some(tamper) = &self.tamper {
                    tamper(peer, &mut message);
                }
                Input::Received(connection, message)
            }
            Packet::Close => {
                end.open = false;
                Input::Closed(connection, Failure::lost("connection closed"))
            }
        };
        self.input(host, input);
    }
}
