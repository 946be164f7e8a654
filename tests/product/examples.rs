//! The example workers against real nodes, and their writes under fire.
//!
//! `.ci/run` builds the workers with `examples/build`.

use std::{
    process::Command,
    sync::{Arc, Mutex},
};

use rustix::process::Signal;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpListener,
};

use crate::{
    applications::campaigning,
    harness::{Node, Process, eventually},
};

/// Worker n is in Rust, Python or Go, and campaigns on node n.
fn worker(node: &Node, store: &str) -> Process {
    let built = concat!(env!("CARGO_MANIFEST_DIR"), "/target/examples");
    let mut command =
        Command::new(format!("{built}/{}", ["rust", "python", "go"][node.id as usize - 1]));
    Process::start(command.args([&node.flags["grpc"], store, &node.id.to_string()]))
}

/// A store that does not fence, so that any overlap of two workers shows in it.
#[derive(Default)]
struct Store {
    /// Epoch, worker, and that worker's count within the epoch.
    writes: Vec<[i64; 3]>,
}

impl Store {
    async fn serve() -> (String, Arc<Mutex<Self>>) {
        let (listener, store) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Mutex<Self>>::default());
        let (address, shared) = (listener.local_addr().unwrap().to_string(), store.clone());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (mut lines, store) = (BufReader::new(stream).lines(), shared.clone());
                tokio::spawn(async move {
                    while let Ok(Some(line)) = lines.next_line().await {
                        let fields: Vec<i64> =
                            line.split(' ').map(|field| field.parse().unwrap()).collect();
                        store.lock().unwrap().writes.push(fields.try_into().unwrap());
                    }
                });
            }
        });
        (address, store)
    }
}

/// The epoch and worker of the first write above `epoch`.
async fn write_above(store: &Mutex<Store>, epoch: i64) -> (i64, i64) {
    eventually("a write under a new epoch", async || {
        store
            .lock()
            .unwrap()
            .writes
            .last()
            .filter(|write| write[0] > epoch)
            .map(|write| (write[0], write[1]))
    })
    .await
}

#[tokio::test]
#[ignore = "needs the workers from examples/build"]
async fn no_write_is_out_of_order_while_workers_and_sidecars_die_and_freeze() {
    let (mut cluster, (address, store)) = (campaigning(), Store::serve().await);
    let mut workers: Vec<_> = cluster.nodes.iter().map(|node| worker(node, &address)).collect();
    let (mut epoch, _) = write_above(&store, 0).await;
    for id in 1..=3 {
        for (sidecar, signal) in [
            (false, Signal::STOP),
            (true, Signal::STOP),
            (false, Signal::KILL),
            (true, Signal::KILL),
        ] {
            // Each language in turn takes over from another, and then suffers each fault.
            let handed = eventually("the handover", async || {
                cluster[id].client().reelect(Some(&id.to_string()), None).await.ok()
            })
            .await;
            assert!(handed.epoch > epoch);
            assert_eq!(write_above(&store, handed.epoch - 1).await, (handed.epoch, id));
            let victim = if sidecar { cluster[id].process() } else { &workers[id as usize - 1] };
            victim.signal(signal);
            epoch = write_above(&store, handed.epoch).await.0;
            match (sidecar, signal) {
                (_, Signal::STOP) => victim.signal(Signal::CONT),
                (true, _) => cluster[id].start(),
                (false, _) => workers[id as usize - 1] = worker(&cluster[id], &address),
            }
        }
    }
    let store = store.lock().unwrap();
    for pair in store.writes.windows(2) {
        let ([epoch, worker, count], next) = (pair[0], pair[1]);
        assert!(
            next == [epoch, worker, count + 1] || next[0] > epoch && next[2] == 1,
            "out of order: {pair:?}"
        );
    }
}
