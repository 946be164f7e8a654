//! Many guests in one process. Each is the real state machine, with connections and a clock of its own.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::BytesMut;
use electd::{
    clock,
    protocol::{
        Candidacy, Config, Connection, Declared, Epoch, Failure, Input, Node, NodeId, Now, Output,
        Profile, Voter, Voters,
    },
    wire::{self, FrameDecoder, Handshake},
};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpStream, tcp::OwnedReadHalf},
    sync::mpsc,
    task::JoinSet,
};
use tokio_stream::StreamExt;
use tokio_util::codec::FramedRead;

use super::Outcome;

const LEASE: Duration = Duration::from_secs(1);

fn profile(id: NodeId) -> Arc<Profile> {
    Arc::new(Profile { id, name: format!("guest-{id}"), address: String::new() })
}

pub async fn host(count: usize, voters: Vec<SocketAddr>) -> Outcome {
    electd::os::allow_many_files();
    let voter = |(id, address): (_, SocketAddr)| Voter {
        profile: profile(id),
        endpoint: address.to_string().into(),
    };
    let declared =
        Arc::new(Declared { voters: (1..).zip(voters).map(voter).collect(), previous: Vec::new() });
    let (told, mut guests) =
        (Arc::new(Mutex::new(BTreeMap::<Epoch, usize>::new())), JoinSet::new());
    for id in (1_000..).take(count) {
        let config = Config {
            ensemble: "default".into(),
            election: "default".into(),
            service: None,
            me: profile(id),
            incarnation: 1,
            voters: Voters::new(id, declared.clone()),
            lease: LEASE,
            drain_timeout: LEASE,
            leave_timeout: Duration::ZERO,
            epoch_floor: 0,
            candidacy: Candidacy::Always,
            zxid: 0,
            well: true,
            zookeeper: false,
            by_name: false,
            max_guests: 0,
        };
        let told = told.clone();
        guests.spawn(guest(config, move |epoch| {
            let mut told = told.lock().expect("nothing panics under this lock");
            if *told.entry(epoch).and_modify(|so_far| *so_far += 1).or_insert(1) == count {
                println!("ALL KNOW {epoch}");
            }
        }));
        // Machines neither start nor beat together.
        tokio::time::sleep(Duration::from_micros(500)).await;
    }
    Ok(guests.join_next().await.ok_or("no guests")???)
}

async fn guest(config: Config, learned: impl Fn(Epoch)) -> std::io::Result<()> {
    let (id, born) = (config.me.id, clock::steady());
    let now = || Now { monotonic: (clock::steady() - born).into(), wall: clock::wall() };
    let mut node = Node::new(now(), config, None);
    let (mut view, mut known, mut serial) = (node.view(), 0, 0);
    let (mut links, (sender, mut inputs)) = (BTreeMap::new(), mpsc::unbounded_channel());
    loop {
        node.publish(now(), &mut view);
        if let Some(epoch) = view.epoch().filter(|epoch| *epoch > known) {
            learned(epoch);
            known = epoch;
        }
        while let Some(output) = node.next_output() {
            let mut bytes = BytesMut::new();
            let connection = match output {
                Output::Dial(voter, _) => {
                    let stream = TcpStream::connect(&*voter.endpoint).await?;
                    stream.set_nodelay(true)?;
                    serial += 1;
                    let connection = Connection { serial, peer: voter.profile.id, dialled: true };
                    sender.send(Input::Opened(connection, stream.peer_addr()?.ip(), None)).ok();
                    let (reader, writer) = stream.into_split();
                    links.insert(connection, writer);
                    tokio::spawn(read(connection, reader, sender.clone()));
                    Handshake { id, address: None }.encode(&mut bytes);
                    connection
                }
                Output::Send(connection, message) => {
                    wire::encode(&message, &mut bytes);
                    connection
                }
                Output::Close(connection) => {
                    println!("LOST a link of guest {id}");
                    links.remove(&connection);
                    continue;
                }
                _ => continue,
            };
            if let Some(link) = links.get_mut(&connection) {
                // Its reader reports the failure.
                link.write_all(&bytes).await.ok();
            }
        }
        let input =
            tokio::time::timeout(node.deadline().since(now().monotonic), inputs.recv()).await;
        node.handle(now(), input.ok().flatten().unwrap_or(Input::Tick));
    }
}

async fn read(connection: Connection, reader: OwnedReadHalf, inputs: mpsc::UnboundedSender<Input>) {
    let mut frames = FramedRead::with_capacity(reader, FrameDecoder::default(), 1024);
    while let Some(Ok(message)) = frames.next().await {
        inputs.send(Input::Received(connection, message)).ok();
    }
    println!("LOST a link to voter {}", connection.peer);
    inputs.send(Input::Closed(connection, Failure::lost("closed"))).ok();
}
