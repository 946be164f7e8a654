//! Nodes of one election, on loopback unless a test moves them.

use std::{collections::BTreeMap, path::PathBuf, process::Command, time::Duration};

use electd::{client::Client, proto::State};
use rustix::process::Signal;
use tempfile::TempDir;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse, health_client::HealthClient};

use super::{
    Process, a_later_millisecond, binary, electd, eventually, free_address, http, output,
    process::without_settings, throughout, until,
};

/// With `NAMED=1`, the nodes' own election is a named one. Applications must not be able to tell.
pub fn is_named() -> bool {
    std::env::var_os("NAMED").is_some()
}

pub struct Node {
    pub id: i64,
    /// Its entry in the voter list; unused on a guest.
    pub peer: String,
    pub flags: BTreeMap<String, String>,
    /// A command that runs the node's, such as `ip netns exec`.
    pub wrapper: Vec<String>,
    pub binary: String,
    process: Option<Process>,
}

impl Node {
    pub fn set(&mut self, flag: &str, value: impl ToString) -> &mut Self {
        self.flags.insert(flag.to_owned(), value.to_string());
        self
    }

    pub fn command(&self) -> Command {
        let flags = self.flags.iter().map(|(flag, value)| format!("--{flag}={value}"));
        let mut words = self.wrapper.iter().chain([&self.binary]);
        let mut command = without_settings(words.next().unwrap());
        command.args(words).arg("serve").args(flags);
        command
    }

    pub fn start(&mut self) {
        self.kill();
        self.process = Some(Process::start(&mut self.command()));
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Sends SIGTERM, and gives the exit code.
    pub async fn terminate(&mut self) -> i32 {
        let mut process = self.process.take().unwrap();
        process.signal(Signal::TERM);
        process.exit_code().await
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the node is not running")
    }

    pub fn client(&self) -> Client {
        Client::new(&self.flags["grpc"]).unwrap()
    }

    pub async fn state(&self) -> State {
        self.state_where("an answer", |_| true).await
    }

    pub async fn state_where(&self, what: &str, wanted: impl Fn(&State) -> bool) -> State {
        let client = self.client();
        eventually(&format!("{what} on node {}", self.id), async || {
            client.state().await.ok().filter(&wanted)
        })
        .await
    }

    /// The first leader above `epoch` that this node names, and that leader's epoch.
    pub async fn leader_above(&self, epoch: i64) -> (i64, i64) {
        let state = self.state_where("a new leader", |state| state.epoch > epoch).await;
        (state.leader.unwrap().id, state.epoch)
    }

    /// Waits until this node names a leader of another election, in that epoch if one is given.
    pub async fn hears_of(&self, election: &str, wanted: Option<i64>) -> i64 {
        let client = self.client().election(election).unwrap();
        eventually(&format!("news of {election} on node {}", self.id), async || {
            let epoch = client.state().await.unwrap().epoch;
            wanted.map_or(epoch > 0, |wanted| epoch == wanted).then_some(epoch)
        })
        .await
    }

    /// Waits until a restarted voter supports the leader. For a named election that takes a lease.
    pub async fn counts_again(&self) {
        self.leader_above(0).await;
        if is_named() {
            self.serves().await;
        }
    }

    /// Readiness over gRPC, which also reaches into a network namespace.
    pub async fn serves(&self) {
        let mut health = HealthClient::new(self.client().channel());
        let is_serving =
            |answer: tonic::Response<HealthCheckResponse>| answer.get_ref().status == 1;
        until("readiness", async || {
            health.check(HealthCheckRequest::default()).await.is_ok_and(is_serving)
        })
        .await;
    }

    pub async fn linked_to(&self, id: i64, linked: bool) {
        let client = self.client();
        until(&format!("node {}'s link to {id} to be {linked}", self.id), async || {
            let Ok(members) = client.members().await else { return false };
            members.iter().any(|member| member.node.as_ref().unwrap().id == id && member.linked)
                == linked
        })
        .await;
    }

    pub async fn sees_eligible(&self, id: i64) {
        let client = self.client();
        until(&format!("node {id} to be eligible"), async || {
            client.members().await.is_ok_and(|members| {
                members
                    .iter()
                    .any(|member| member.node.as_ref().unwrap().id == id && member.eligible)
            })
        })
        .await;
    }

    pub async fn get(&self, path: &str) -> (u16, String) {
        eventually("an HTTP answer", async || http(&self.flags["http"], "GET", path).await).await
    }

    pub async fn ready(&self) {
        until("readiness", async || self.get("/readyz").await.0 == 200).await;
    }

    pub async fn metric(&self, series: &str) -> f64 {
        let (_, text) = self.get("/metrics").await;
        let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in:\n{text}")).parse().unwrap()
    }

    /// Runs a client command against this node.
    pub async fn cli(&self, arguments: &[&str]) -> (i32, String) {
        output(electd(arguments).env("ELECTD_ENDPOINT", &self.flags["grpc"])).await
    }
}

/// Indexed by node id. Voters have the ids from 1, and guests those after them.
pub struct Cluster {
    pub nodes: Vec<Node>,
    directory: TempDir,
}

impl std::ops::Index<i64> for Cluster {
    type Output = Node;

    fn index(&self, id: i64) -> &Node {
        &self.nodes[id as usize - 1]
    }
}

impl std::ops::IndexMut<i64> for Cluster {
    fn index_mut(&mut self, id: i64) -> &mut Node {
        &mut self.nodes[id as usize - 1]
    }
}

impl Cluster {
    pub fn new(voters: i64, guests: i64) -> Self {
        let directory = TempDir::new().unwrap();
        let node = |id| {
            let mut node = Node {
                id,
                peer: free_address(),
                flags: BTreeMap::new(),
                wrapper: Vec::new(),
                binary: binary(),
                process: None,
            };
            node.set("id", id).set("name", format!("node-{id}"));
            if is_named() {
                node.set("ensemble", "infra");
            }
            node.set("grpc", free_address()).set("http", free_address());
            node.set("data-dir", directory.path().join(id.to_string()).display());
            node
        };
        let mut cluster = Self { nodes: (1..=voters + guests).map(node).collect(), directory };
        cluster.list_voters(voters);
        cluster
    }

    /// For a test of what only the ensemble's own election has.
    pub fn unnamed(mut self) -> Self {
        self.nodes.iter_mut().for_each(|node| drop(node.flags.remove("ensemble")));
        self
    }

    /// Gives every node the first `count` nodes' present addresses as its voter list.
    pub fn list_voters(&mut self, count: i64) {
        let list: Vec<_> = (1..=count).map(|id| format!("{id}={}", self[id].peer)).collect();
        self.set("voters", list.join(","));
    }

    pub fn set(&mut self, flag: &str, value: impl ToString) -> &mut Self {
        self.nodes.iter_mut().for_each(|node| _ = node.set(flag, value.to_string()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Starts every node, and waits until they agree.
    pub async fn start(&mut self) -> (i64, i64) {
        for node in self.nodes.iter_mut().rev() {
            node.start();
            // A named election prefers the earliest bid, where the ensemble's prefers the highest id.
            if is_named() {
                node.state().await;
                a_later_millisecond().await;
            }
        }
        self.agreed_above(0).await
    }

    pub fn running(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.process.is_some())
    }

    /// The leader and epoch that every running node names, once they are the same and above `epoch`.
    pub async fn agreed_above(&self, epoch: i64) -> (i64, i64) {
        eventually("the nodes to agree", async || {
            let mut named = Vec::new();
            for node in self.running() {
                named.push(node.leader_above(epoch).await);
            }
            named.iter().all(|leader| *leader == named[0]).then(|| named[0])
        })
        .await
    }

    /// Watches a leader for `leases`, which is long enough for any election to have shown.
    pub async fn assert_stays(&self, (leader, epoch): (i64, i64), leases: u32) {
        let client = self[leader].client();
        throughout(Duration::from_secs(1) * leases, async || {
            let state = client.state().await.unwrap();
            assert!(state.is_leader && state.epoch == epoch, "epoch {epoch} has ended: {state:?}");
        })
        .await;
    }
}
