//! A scripted peer with the certificate of the service `orders`, which keeps no rule.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use electd::protocol::{
    Abilities, Batch, Bid, Disk, Echo, Hello, Message, Notice, Notification, Ping, Precedence,
    Profile, Request, Stage, Standing, Status, Time,
};

use crate::harness::{Cluster, peer::Peer, soon};

pub struct Intruder {
    pub peer: Peer,
    /// What its pings say.
    pub status: Status,
    notices: VecDeque<Notice>,
}

pub fn bid(name: &str) -> Request {
    let bid = Bid {
        precedence: Precedence::First,
        epoch: 0,
        zxid: 0,
        read_in: 0,
        since: 0,
        obstacle: None,
    };
    Request::Bid { name: name.into(), bid, tries: None }
}

impl Intruder {
    /// Says a hello to `voter`, with that id and list of voters.
    pub async fn greet(cluster: &Cluster, voter: i64, id: i64, voters: &[i64]) -> Self {
        let (ca, identity) = (cluster.path("infra/ca.crt"), cluster.path("orders"));
        let mut peer =
            Peer::connect(&cluster[voter].peer).await.secured("infra", &ca, Some(&identity)).await;
        peer.write(&id.to_be_bytes()).await;
        peer.send(Message::Hello(Box::new(Hello {
            ensemble: "infra".to_owned(),
            voters: voters.to_vec(),
            sender: Arc::new(Profile { id, name: format!("node-{id}"), address: String::new() }),
            receiver: voter,
            incarnation: 1,
            lease: Duration::from_secs(60),
            serial: 1,
            wall: Some(1 << 48),
            understands: Abilities { names: true },
            stance: None,
        })))
        .await;
        let standing = Standing {
            epoch: 1 << 48,
            zxid: i64::MAX,
            read_in: i64::MAX,
            obstacle: None,
            granting: true,
            is_catching_up: false,
            disk: Disk::Well,
        };
        Self {
            peer,
            status: Status {
                standing,
                accepted: 1 << 48,
                leader: None,
                allowance: 1 << 52,
                stored_lease: Some(Duration::ZERO),
                is_resting: false,
                ended: None,
                stage: Stage::InForce,
                named_epoch: Some(1 << 52),
            },
            notices: VecDeque::new(),
        }
    }

    /// With a session open. Also gives the epoch at which a new name starts.
    pub async fn join(cluster: &Cluster, voter: i64, id: i64) -> (Self, i64) {
        let mut intruder = Self::greet(cluster, voter, id, &[1, 2, 3]).await;
        intruder.ask(vec![Request::Open { session: 1, earlier: Vec::new() }]).await;
        let Notice::Opened { floor, .. } = intruder.notice().await else { panic!("no session") };
        intruder.ask(vec![Request::Eligible(true), Request::Settled]).await;
        (intruder, floor)
    }

    pub async fn ask(&mut self, items: Vec<Request>) {
        self.peer.send(Message::Requests(Batch { acknowledges: u32::MAX, items })).await;
    }

    async fn notice(&mut self) -> Notice {
        while self.notices.is_empty() {
            match self.peer.next().await.expect("the voter hung up") {
                Message::Notices(batch) => {
                    self.notices.extend(batch.items);
                    self.ask(Vec::new()).await;
                }
                Message::Ping(ping) => {
                    assert_eq!(
                        (ping.status.leader, ping.status.accepted),
                        (None, 0),
                        "it sees the ensemble's election"
                    );
                    let echo = Some(Echo { stamp: ping.stamp, held: Duration::ZERO });
                    let (status, wall) = (self.status.clone(), Some(1 << 48));
                    self.peer
                        .send(Message::Ping(Ping {
                            stamp: Time(1),
                            echo,
                            status,
                            addresses: Arc::default(),
                            wall,
                        }))
                        .await;
                }
                // A poll, which follows every hello, names nobody.
                Message::Hello(_) | Message::Vote(Notification { round: 0, .. }) => {}
                other => panic!("it was told {other:?}"),
            }
        }
        self.notices.pop_front().unwrap()
    }

    /// All that the voter says until it has dealt with `items`.
    pub async fn answers(&mut self, items: Vec<Request>) -> Vec<Notice> {
        for batch in items.chunks(200).chain([&[Request::CaughtUp][..]]) {
            self.ask(batch.to_vec()).await;
        }
        let mut answers = Vec::new();
        loop {
            match soon(self.notice()).await {
                Notice::CaughtUp => return answers,
                notice => answers.push(notice),
            }
        }
    }
}
