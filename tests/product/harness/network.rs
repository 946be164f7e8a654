//! Puts each node of a cluster in a network namespace of its own, on one bridge. Needs root.

use std::{fs, path::PathBuf, process::Command};

use super::{Cluster, Process, until};

pub fn shell(script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Node n's first address. The range is reserved for documentation, and no route leads out.
pub fn ip(id: i64) -> String {
    format!("192.0.2.{id}")
}

pub struct Network {
    prefix: String,
    nodes: i64,
    directory: PathBuf,
    helpers: Vec<Process>,
}

impl Network {
    /// Voter n is `node-n.test`, which each node looks up in a hosts file of its own.
    pub fn around(cluster: &mut Cluster, voters: i64) -> Self {
        let (prefix, nodes) =
            (format!("electd-test-{:08x}", fastrand::u32(..)), cluster.nodes.len() as i64);
        let network = Self { prefix, nodes, directory: cluster.path(""), helpers: Vec::new() };
        let switch = network.namespace(0);
        shell(&format!("ip netns add {switch}; ip -n {switch} link add br0 up type bridge"));
        fs::write(cluster.path("resolv.conf"), "nameserver 127.0.0.1\noptions timeout:30\n")
            .unwrap();
        for id in 1..=nodes {
            let host = network.namespace(id);
            shell(&format!(
                "ip netns add {host}
                 ip -n {switch} link add port{id} up master br0 type veth peer name eth0 netns {host}
                 ip -n {host} link set lo up
                 ip -n {host} link set eth0 up
                 ip -n {host} address add {}/24 dev eth0
                 ip netns exec {host} nft 'add table inet faults; add chain inet faults in {{ type filter hook input priority 0; }}'",
                ip(id)
            ));
            network.names(id, &(1..=voters).map(|voter| (voter, ip(voter))).collect::<Vec<_>>());
            let [hosts, resolver] = [&format!("hosts-{id}"), "resolv.conf"]
                .map(|name| cluster.path(name).display().to_string());
            let script = format!(
                "mount --bind {hosts} /etc/hosts; mount --bind {resolver} /etc/resolv.conf; exec \"$@\""
            );
            let socket = cluster.path(&format!("{id}.sock"));
            let node = &mut cluster[id];
            node.wrapper = ["ip", "netns", "exec", &host, "sh", "-ec", &script, "sh"]
                .map(str::to_owned)
                .into();
            node.peer = format!("node-{id}.test:3888");
            node.set("grpc", format!("unix:{}", socket.display())).set("allow-plaintext", true);
        }
        cluster.list_voters(voters);
        network
    }

    /// 0 is the switch's.
    fn namespace(&self, id: i64) -> String {
        format!("{}-{id}", self.prefix)
    }

    pub fn inside(&self, id: i64, script: &str) -> String {
        shell(&format!("ip netns exec {} {script}", self.namespace(id)))
    }

    pub fn spawn(&self, id: i64, words: &[&str]) -> Process {
        Process::start(Command::new("ip").args(["netns", "exec", &self.namespace(id)]).args(words))
    }

    /// Sets what node `id` finds when it looks voters up.
    pub fn names(&self, id: i64, voters: &[(i64, String)]) {
        let lines: Vec<_> =
            voters.iter().map(|(voter, ip)| format!("{ip} node-{voter}.test\n")).collect();
        fs::write(self.directory.join(format!("hosts-{id}")), lines.concat()).unwrap();
    }

    /// Node `id` silently drops the incoming packets that `condition` matches.
    pub fn drop_at(&self, id: i64, condition: &str) {
        self.inside(id, &format!("nft 'add rule inet faults in {condition} drop'"));
    }

    pub fn block(&self, from: i64, to: i64) {
        self.drop_at(to, &format!("ip saddr {}", ip(from)));
    }

    pub fn cut(&self, a: i64, b: i64) {
        self.block(a, b);
        self.block(b, a);
    }

    pub fn heal(&self) {
        (1..=self.nodes).for_each(|id| drop(self.inside(id, "nft flush chain inet faults in")));
    }

    pub fn readdress(&self, id: i64, ip: &str) {
        self.inside(id, "ip address flush dev eth0");
        self.inside(id, &format!("ip address add {ip}/24 dev eth0"));
    }

    /// Delays both directions of a node's link. Not every kernel has netem, so this uses wirefilter.
    pub async fn delay(&mut self, id: i64, milliseconds: u32) {
        for step in [
            format!("tuntap add near{id} mode tap"),
            format!("tuntap add far{id} mode tap"),
            format!("link add side{id} up type bridge"),
            format!("link set port{id} master side{id}"),
            format!("link set near{id} up master side{id}"),
            format!("link set far{id} up master br0"),
        ] {
            self.inside(0, &format!("ip {step}"));
        }
        let socket = self.directory.join(format!("wire-{id}"));
        let path = socket.display().to_string();
        self.helpers.push(
            self.spawn(0, &["vde_switch", "--hub", "--tap", &format!("near{id}"), "--sock", &path]),
        );
        until("the hub", async || socket.join("ctl").exists()).await;
        let (wire, delay) =
            (format!("{path}:tap://far{id}"), format!("{milliseconds}+{}", milliseconds / 4));
        self.helpers.push(self.spawn(0, &["wirefilter", "-v", &wire, "-d", &delay]));
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        for id in 0..=self.nodes {
            Command::new("ip").args(["netns", "delete", &self.namespace(id)]).status().ok();
        }
    }
}
