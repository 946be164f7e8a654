//! `electd demo`: three real nodes on loopback, through an election, a failover, a handover, a lock and shards.

use std::{
    collections::BTreeMap,
    env,
    io::{self, Write},
    net::{SocketAddr, TcpListener},
    path::Path,
    process::{Child, Command, ExitCode, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use clap::Args;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    task::JoinSet,
    time::timeout,
};

use super::{Failure, query};
use crate::{
    client::{Client, Guard, Shard},
    daemon::termination,
    os,
    proto::State,
};

const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug, Args)]
pub struct Options {
    /// Leave the nodes running until Ctrl-C
    #[arg(long)]
    keep: bool,
}

struct Node {
    command: Command,
    process: Option<Child>,
    grpc: SocketAddr,
    http: SocketAddr,
    client: Client,
}

impl Node {
    fn start(&mut self) -> io::Result<()> {
        self.process = Some(self.command.spawn()?);
        Ok(())
    }

    fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().ok();
            process.wait().ok();
        }
    }

    /// Waits until this node names a leader whose epoch is above `epoch`.
    async fn leader_above(&self, epoch: i64) -> Result<State, Failure> {
        let give_up = Instant::now() + PATIENCE;
        while Instant::now() < give_up {
            match self.client.state().await {
                Ok(state) if state.epoch > epoch => return Ok(state),
                _ => tokio::time::sleep(Duration::from_millis(1)).await,
            }
        }
        Err(Failure::NoLeader(format!("the node at {} found no leader", self.grpc)))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
    }
}

fn nodes(directory: &Path) -> Result<Vec<Node>, Failure> {
    let sockets =
        (0..9).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<io::Result<Vec<_>>>()?;
    let ports = sockets.iter().map(TcpListener::local_addr).collect::<io::Result<Vec<_>>>()?;
    let voters = format!("1={},2={},3={}", ports[0], ports[1], ports[2]);
    let node = |index: usize| {
        let (id, grpc, http) = (index + 1, ports[3 + index], ports[6 + index]);
        let mut command = Command::new(env::current_exe()?);
        command
            .env_clear()
            .current_dir(directory)
            .stdin(Stdio::null())
            .args(["serve", "--log-level=error"]);
        command.args([
            format!("--id={id}"),
            format!("--name=node-{id}"),
            format!("--voters={voters}"),
        ]);
        command.args([format!("--grpc={grpc}"), format!("--http={http}")]);
        os::die_with_parent(&mut command);
        Ok(Node { command, process: None, grpc, http, client: Client::new(&grpc.to_string())? })
    };
    (0..3).map(node).collect()
}

pub(super) async fn show(options: Options) -> Result<ExitCode, Failure> {
    let terminated = termination()?;
    let mut hangup = signal(SignalKind::hangup())?;
    let directory = tempfile::Builder::new().prefix("electd-demo-").tempdir()?;
    let mut nodes = nodes(directory.path())?;
    tokio::select! {
        outcome = story(&mut nodes, options.keep) => outcome?,
        () = terminated => {}
        _ = hangup.recv() => {}
    }
    Ok(ExitCode::SUCCESS)
}

fn leader_index(state: &State) -> usize {
    state.leader.as_ref().map_or(0, |leader| leader.id as usize - 1)
}

fn tell(state: &State, follower: Option<usize>, since: Instant) -> io::Result<()> {
    let (id, milliseconds) = (leader_index(state) + 1, since.elapsed().as_secs_f64() * 1e3);
    let what = match follower {
        None => format!("node-{id} leads"),
        Some(index) => format!("node-{} follows node-{id} in", index + 1),
    };
    writeln!(io::stdout(), "  {what} epoch {} after {milliseconds:.1} ms", state.epoch)
}

async fn lock(nodes: &[Node]) -> Result<(), Failure> {
    let mut out = io::stdout();
    writeln!(
        out,
        "\nThe same voters serve any name. Two nodes take the lock \"nightly\" in turn."
    )?;
    let mut guard = None;
    for (id, node) in (1..=2).zip(nodes) {
        let (mut campaign, started) = (node.client.election("nightly")?.campaign(), Instant::now());
        drop(guard.take());
        let epoch = guard.insert((campaign.won().await?, campaign)).0.epoch();
        writeln!(
            out,
            "  node-{id} holds it in epoch {epoch} after {:.1} ms",
            started.elapsed().as_secs_f64() * 1e3
        )?;
    }
    Ok(())
}

async fn shards(nodes: &[Node]) -> Result<(), Failure> {
    const COUNT: u32 = 12;
    writeln!(io::stdout(), "Spreading {COUNT} shards, as one node after another joins.")?;
    let (owners, mut members) = (watch::Sender::new(BTreeMap::new()), JoinSet::new());
    let (leave, leaving) = watch::channel(());
    for (id, node) in (1..=3).zip(nodes) {
        let (client, noted, mut leaving) = (node.client.clone(), owners.clone(), leaving.clone());
        let work = move |shard: Shard, guard: Arc<Guard>| {
            noted.send_modify(|owners| _ = owners.insert(shard.index, id));
            async move { guard.stop_requested().await }
        };
        members.spawn(async move {
            client.shards("orders", COUNT, async { _ = leaving.changed().await }, work).await
        });
        let share =
            |owners: &BTreeMap<_, _>, id| owners.values().filter(|owner| **owner == id).count();
        let is_even = |owners: &BTreeMap<_, _>| {
            (1..=id).all(|member| share(owners, member) * id == COUNT as usize)
        };
        let (mut changes, started) = (owners.subscribe(), Instant::now());
        timeout(PATIENCE, changes.wait_for(is_even))
            .await
            .map_err(|_| Failure::NoLeader("the shards did not settle".to_owned()))?
            .ok();
        let shares: Vec<_> = (1..=id)
            .map(|member| format!("node-{member} has {}", share(&owners.borrow(), member)))
            .collect();
        writeln!(
            io::stdout(),
            "  {} after {:.1} ms",
            shares.join(", "),
            started.elapsed().as_secs_f64() * 1e3
        )?;
    }
    drop(leave);
    Ok(members.join_all().await.into_iter().collect::<Result<(), _>>()?)
}

async fn story(nodes: &mut [Node], keep: bool) -> Result<(), Failure> {
    let mut out = io::stdout();
    writeln!(out, "Starting three nodes. Each first waits out one lease of 1 s.")?;
    let started = Instant::now();
    nodes.iter_mut().try_for_each(Node::start)?;
    let first = nodes[0].leader_above(0).await?;
    tell(&first, None, started)?;

    let (killed, witness) = (leader_index(&first), (leader_index(&first) + 1) % 3);
    writeln!(out, "Killing node-{}. Its lease must run out before another may lead.", killed + 1)?;
    let started = Instant::now();
    nodes[killed].kill();
    let second = nodes[witness].leader_above(first.epoch).await?;
    tell(&second, None, started)?;

    writeln!(out, "Restarting node-{}. Its return causes no election.", killed + 1)?;
    let started = Instant::now();
    nodes[killed].start()?;
    let seen = nodes[killed].leader_above(0).await?;
    tell(&seen, Some(killed), started)?;

    writeln!(out, "Forcing a handover. A leader that lets go is replaced at once.")?;
    let client = &nodes[leader_index(&seen)].client;
    client.state().await?;
    let started = Instant::now();
    let third = client.reelect(None, Some(seen.epoch)).await?;
    tell(&third, None, started)?;
    writeln!(out, "\n{}", query::table(&third, &client.members().await?))?;

    // A restarted voter serves names after a lease, and the other two suffice meanwhile.
    lock(nodes).await?;
    shards(nodes).await?;

    if keep {
        let Node { grpc, http, .. } = &nodes[0];
        writeln!(
            out,
            "\nThe nodes stay up until Ctrl-C, at {grpc}, {} and {}. Try:",
            nodes[1].grpc, nodes[2].grpc
        )?;
        writeln!(out, "  electd status --endpoint {grpc}")?;
        writeln!(out, "  grpcurl -plaintext {grpc} electd.v1.ElectionService/WatchState")?;
        writeln!(out, "  curl http://{http}/state")?;
        std::future::pending::<()>().await;
    }
    Ok(())
}
