//! The lifeline. Leases are long here, so that an early end cannot be taken for a lapse.

use std::{process::Command, time::Duration};

use electd::proto::Lifeline;
use rustix::process::Signal;
use tokio::{io::AsyncWriteExt, net::UnixStream};

use crate::{
    applications::Raw,
    harness::{Cluster, Node, Process, eventually, soon, throughout},
};

const NAME: &str = "orders/lock";

/// One voter, and a guest for the next application. The voter has waited out its start.
pub async fn patient() -> Cluster {
    let mut cluster = Cluster::new(1, 1);
    cluster.set("lease", "8s").set("candidate", "campaign").nodes.iter_mut().for_each(Node::start);
    cluster[1].ready().await;
    cluster
}

async fn holding(node: &Node) -> (Raw, Lifeline) {
    let (mut raw, mut sequence) = (Raw::open(node).await, 1);
    let lifeline = raw.beat(1).await.unwrap().lifeline.unwrap();
    eventually("a grant", async || {
        sequence += 1;
        let answer = raw.beat(sequence).await.unwrap();
        assert_eq!(answer.lifeline, None);
        (answer.epoch > 0).then_some(())
    })
    .await;
    (raw, lifeline)
}

async fn attach(Lifeline { socket, token }: &Lifeline) -> UnixStream {
    let mut stream = UnixStream::connect(format!("\0{socket}")).await.unwrap();
    stream.write_all(token).await.unwrap();
    stream
}

#[tokio::test]
async fn only_the_close_of_an_attached_lifeline_ends_a_grant() {
    let cluster = patient().await;
    let (raw, lifeline) = holding(&cluster[1]).await;
    let started = std::time::Instant::now();
    let attached = attach(&lifeline).await;
    drop(raw);

    let mut tokens =
        vec![vec![], lifeline.token[1..].to_vec(), [&lifeline.token[..], &[0]].concat()];
    for place in [7, 8, lifeline.token.len() - 1] {
        tokens.push(lifeline.token.clone());
        tokens.last_mut().unwrap()[place] ^= 1;
    }
    for token in tokens {
        drop(attach(&Lifeline { token, ..lifeline.clone() }).await);
    }
    let mut half_closed = attach(&lifeline).await;
    half_closed.shutdown().await.unwrap();

    let mut next = cluster[2].client().campaign();
    let mut won = std::pin::pin!(next.won());
    assert!(tokio::time::timeout(Duration::from_secs(2), &mut won).await.is_err());
    drop(attached);
    soon(won).await.unwrap();
    assert!(started.elapsed() < Duration::from_secs(6), "it waited for the grant to end");
}

#[tokio::test]
async fn a_guard_keeps_the_lifeline_when_its_runtime_is_gone() {
    let cluster = patient().await;
    let endpoint = cluster[1].flags["grpc"].clone();
    let guard = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let client = electd::client::Client::new(&endpoint).unwrap().with_lifeline();
            let mut campaigns = client.campaign_many();
            campaigns.bid(NAME).unwrap();
            soon(campaigns.won()).await.unwrap()
        })
    });
    let (guard, started) = (guard.join().unwrap(), std::time::Instant::now());
    let client = cluster[2].client().election(NAME).unwrap();
    let mut next = client.campaign();
    let won = tokio::spawn(async move { next.won().await.unwrap().epoch() });
    throughout(Duration::from_secs(2), async || assert!(guard.is_valid() && !won.is_finished()))
        .await;
    let epoch = guard.epoch();
    drop(guard);
    assert!(soon(won).await.unwrap() > epoch);
    assert!(started.elapsed() < Duration::from_secs(6), "it waited for the grant to end");
}

#[tokio::test]
#[ignore = "needs Python"]
async fn a_stranger_s_descriptor_that_is_slow_to_close_holds_up_no_call() {
    let mut cluster = Cluster::new(1, 0);
    cluster[1].set("candidate", "campaign").start();
    let (_raw, lifeline) = holding(&cluster[1]).await;
    cluster[1].process().signal(Signal::STOP);
    let script = "import contextlib, socket, struct, sys, time
server = socket.create_server(('127.0.0.1', 0))
slow = socket.create_connection(server.getsockname())
slow.setblocking(False)
with contextlib.suppress(BlockingIOError):
    while True: slow.send(bytes(65536))
slow.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 100))
line = socket.socket(socket.AF_UNIX)
line.connect('\\0' + sys.argv[1])
socket.send_fds(line, [b'x'], [slow.fileno()])
slow.close()
print('sent', flush=True)
time.sleep(100)";
    let stranger = Process::start(Command::new("python3").args(["-c", script, &lifeline.socket]));
    stranger.logs("sent").await;
    cluster[1].process().signal(Signal::CONT);
    let client = cluster[1].client();
    throughout(Duration::from_secs(1), async || drop(client.state().await.unwrap())).await;
    assert_eq!(cluster[1].terminate().await, 0);
}
