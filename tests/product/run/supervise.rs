//! `electd supervise`, around a program whose state is a few files.

use std::{fs, path::PathBuf};

use rustix::process::Signal;

use super::{alone, is_running, send, working};
use crate::{
    applications::campaigning,
    harness::{Cluster, Process, assert_contains, electd, eventually, output, throughout, until},
    names::each_voter_lists,
};

/// Each hook notes what it does in one journal, and then runs its replica's file of that name, if
/// there is one. `--promote` also notes whether another replica is still the primary.
fn hook(name: &str) -> String {
    let overlap = r#"for id in $(cat ../*/primary 2>/dev/null); do
        cat /proc/$id/status 2>/dev/null | awk '/^State:.[^ZX]/ { a = 1 } /^ShdPnd:.*[13579bdf]..$/ { a = 0 } END { exit !a }' && echo overlap >>../journal
        done; cp id primary"#;
    let (before, after) = match name {
        "promote" => (overlap, "true"),
        "demote" => ("true", "rm -f primary"),
        _ => ("true", "true"),
    };
    format!(
        r#"{before}; echo "$(basename $PWD) {name} $ELECTD_LEADER_NAME $ELECTD_LEADER_ADDRESS" >>../journal; {{ [ ! -e {name} ] || . ./{name}; }} && {after}"#
    )
}

fn parent_of(id: i32) -> u32 {
    let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim().parse().unwrap()
}

struct Replicas {
    cluster: Cluster,
    /// By node, from 1.
    supervisors: Vec<Process>,
}

impl Replicas {
    /// The first has the most data, and so becomes the primary.
    async fn start(mut cluster: Cluster, more: &[&str]) -> Self {
        cluster[1].set("address", "$(touch ../injected); `false`").start();
        let mut replicas = Self { cluster, supervisors: Vec::new() };
        for id in 1..=3 {
            replicas.add(if id == 1 { "10\r\n" } else { "5" }, more);
            replicas
                .supervisor(id)
                .logs(["promoted", "follows the leader"][usize::from(id > 1)])
                .await;
        }
        let election =
            more.iter().skip_while(|word| **word != "--election").nth(1).unwrap_or(&"default");
        for node in &replicas.cluster.nodes {
            let client = node.client().election(election).unwrap();
            each_voter_lists(&client, "three candidates", |all| all.iter().all(|one| one.eligible))
                .await;
        }
        replicas
    }

    fn add(&mut self, data: &str, more: &[&str]) {
        let id = self.supervisors.len() as i64 + 1;
        fs::create_dir(self.file(id, "")).unwrap();
        self.write(id, "data", data);
        let mut command = electd(["supervise", "--endpoint", &self.cluster[id].flags["grpc"]]);
        command
            .args(["promote", "demote", "follow"].map(|name| format!("--{name}={}", hook(name))));
        command.arg("--progress=[ ! -e slow ] || sleep 1; cat data").args(more);
        if !more.concat().contains("--settle") {
            command.args(["--progress-timeout=5s", "--settle=10s"]);
        }
        command.args(["sh", "-c", "echo $$ >id; echo working 0 $$; exec sleep 100"]);
        self.supervisors.push(Process::start(command.current_dir(self.file(id, ""))));
    }

    fn supervisor(&self, id: i64) -> &Process {
        &self.supervisors[id as usize - 1]
    }

    fn file(&self, id: i64, name: &str) -> PathBuf {
        self.cluster.path(&format!("replica-{id}/{name}"))
    }

    fn write(&self, id: i64, name: &str, content: &str) {
        fs::write(self.file(id, "new"), content).unwrap();
        fs::rename(self.file(id, "new"), self.file(id, name)).unwrap();
    }

    fn journal(&self) -> String {
        let journal = fs::read_to_string(self.cluster.path("journal")).unwrap_or_default();
        assert!(
            !journal.contains("overlap") && !self.cluster.path("injected").exists(),
            "{journal}"
        );
        journal
    }

    async fn notes(&self, line: &str) -> usize {
        eventually(line, async || self.journal().find(line)).await
    }

    async fn next_primary(&self) -> i64 {
        eventually("a promotion", async || {
            (2..=3).find(|id| self.journal().contains(&format!("{id} promote")))
        })
        .await
    }
}

#[tokio::test]
async fn a_handover_demotes_then_promotes_and_the_others_follow() {
    let replicas = Replicas::start(campaigning(), &[]).await;
    replicas.notes("replica-3 follow node-1 $(touch ../injected); `false`\n").await;
    (1..=3).for_each(|id| replicas.write(id, "data", "10"));
    replicas.cluster[3].client().reelect(Some("2"), None).await.unwrap();
    assert!(replicas.notes("1 demote node-1").await < replicas.notes("2 promote node-2").await);
    replicas.notes("1 follow node-2").await;
    replicas.notes("3 follow node-2").await;

    // A demoted program needs no grant.
    let (_, program) = working(replicas.supervisor(1), 0).await;
    replicas.cluster[1].process().signal(Signal::STOP);
    throughout(std::time::Duration::from_secs(2), async || assert!(is_running(program))).await;
}

#[tokio::test]
async fn sigterm_demotes_before_the_program_is_stopped() {
    let mut replicas = Replicas::start(campaigning(), &[]).await;
    replicas.write(1, "data", "5");
    replicas.write(1, "demote", "kill -0 $(cat id) && echo alive >>../journal");
    replicas.supervisor(1).signal(Signal::TERM);
    assert_eq!(replicas.supervisors[0].exit_code().await, -15);
    replicas.notes("alive").await;
    replicas.next_primary().await;
}

#[tokio::test]
async fn the_replica_that_is_furthest_now_is_promoted_and_a_crashed_one_returns_to_follow() {
    for furthest in [2, 3] {
        let replicas = Replicas::start(campaigning(), &[]).await;
        // The other looked better at the last reading.
        replicas.write(5 - furthest, "data", "8");
        let client = replicas.cluster[1].client();
        until("its reading", async || {
            client.members().await.unwrap().iter().any(|member| member.zxid == 8)
        })
        .await;
        replicas.write(furthest, "slow", "");
        replicas.write(furthest, "data", "9");
        replicas.write(1, "data", "0");
        send(working(replicas.supervisor(1), 0).await.1 as u32, Signal::KILL);
        assert_eq!(replicas.next_primary().await, furthest);
        replicas.notes(&format!("1 follow node-{furthest}")).await;
        assert!(!replicas.journal().contains(&format!("{furthest} follow node-{}", 5 - furthest)));
        assert!(!replicas.journal().contains("demote"));
        assert_contains(&replicas.cluster[2].cli(&["history"]).await.1, &["application_lost"]);
    }
}

#[tokio::test]
async fn an_empty_replica_is_not_promoted_while_one_with_data_may_return() {
    for election in ["default", "another"] {
        let replicas =
            Replicas::start(campaigning(), &["--election", election, "--settle=1s"]).await;
        replicas.write(2, "data", "0");
        replicas.write(3, "data", "stalled");
        replicas.supervisor(3).logs(r#"it printed \"stalled\""#).await;
        replicas.cluster[1].client().cordon(true).await.unwrap();
        replicas.supervisor(2).logs("this replica is empty").await;
        replicas.write(3, "data", "10");
        assert_eq!(replicas.next_primary().await, 3);
    }
}

#[tokio::test]
async fn a_handover_to_replicas_that_are_behind_comes_back() {
    let replicas = Replicas::start(campaigning(), &[]).await;
    replicas.write(1, "slow", "");
    replicas.cluster[2].client().reelect(None, None).await.unwrap();
    until("its second promotion", async || replicas.journal().matches("1 promote").count() == 2)
        .await;
    assert_eq!(replicas.journal().matches("promote").count(), 2);
}

#[tokio::test]
async fn at_a_cold_start_an_empty_replica_gives_way_to_one_that_loads_or_comes_late() {
    for is_loading in [true, false] {
        let mut replicas = Replicas { cluster: campaigning(), supervisors: Vec::new() };
        let quick = ["--settle=0s", "--progress-timeout=1s"];
        if is_loading {
            replicas.add("LOADING", &quick);
            replicas.supervisor(1).logs("LOADING").await;
            // Its node may not even listen yet, and with no time to settle the winner asks only once.
            for node in &replicas.cluster.nodes {
                node.ready().await;
            }
            let client = replicas.cluster[2].client();
            each_voter_lists(&client, "a replica without a reading", |all| {
                all.iter().any(|one| one.linked && one.read_in < 0)
            })
            .await;
            replicas.add("0", &quick);
            replicas.supervisor(2).logs("this replica is empty").await;
            replicas.write(1, "data", "100");
            replicas.notes("2 follow node-1").await;
            assert!(!replicas.journal().contains("2 promote"));
        } else {
            replicas.add("0", &quick);
            replicas.supervisor(1).logs("promoted").await;
            replicas.add("100", &quick);
            replicas.notes("1 follow node-2").await;
            assert!(!replicas.journal().contains("2 follow"));
        }
    }
}

#[tokio::test]
async fn a_primary_that_is_not_demoted_is_gone_before_the_next_is_promoted() {
    for fault in ["fails", "hangs", "node", "supervisor", "both", "kill", "kill both"] {
        let replicas = Replicas::start(campaigning(), &["--hook-timeout=2s"]).await;
        (1..=3).for_each(|id| replicas.write(id, "data", "10"));
        replicas.write(1, "demote", if fault == "fails" { "false" } else { "sleep 100" });
        let (supervisor, program) =
            (replicas.supervisor(1), working(replicas.supervisor(1), 0).await.1);
        let keeper = parent_of(program);
        match fault {
            "node" => replicas.cluster[1].process().signal(Signal::STOP),
            "supervisor" => supervisor.signal(Signal::STOP),
            "kill" => supervisor.signal(Signal::KILL),
            "both" | "kill both" => {
                let signals = [Signal::STOP, Signal::KILL];
                for signal in &signals[..1 + usize::from(fault != "both")] {
                    [keeper, supervisor.id()].into_iter().for_each(|id| send(id, *signal));
                }
            }
            _ => drop(replicas.cluster[2].client().reelect(None, None).await.unwrap()),
        }
        replicas.next_primary().await;
        until("the old primary to go", async || !is_running(program)).await;
        if !fault.starts_with("kill") {
            supervisor.signal(Signal::CONT);
            working(supervisor, 1).await;
        }
    }
}

#[tokio::test]
async fn a_failed_promotion_or_an_ill_program_gives_way_and_a_failed_follow_is_retried() {
    let replicas = Replicas::start(campaigning(), &["--health-command=test ! -e ill"]).await;
    replicas.write(1, "data", "5");
    replicas.write(2, "data", "9");
    replicas.write(2, "promote", "echo 1 >data; false");
    replicas.write(1, "follow", "rm follow; false");
    replicas.write(1, "ill", "");
    // It is killed, since it may yet become the primary.
    assert!(replicas.notes("2 promote").await < replicas.notes("3 promote").await);
    replicas.supervisor(2).logs(r#"--promote failed epoch="#).await;
    working(replicas.supervisor(2), 1).await;
    replicas.supervisor(1).logs("--follow failed").await;
    replicas.supervisor(1).logs("follows the leader").await;
}

#[tokio::test]
async fn what_cannot_be_supervised_ends_at_once_and_says_why() {
    let mut cluster = alone();
    let supervise = async |cluster: &Cluster, words: &[&str]| {
        let own = [
            "supervise",
            "--promote=true",
            "--follow=true",
            "--endpoint",
            &cluster[1].flags["grpc"],
        ];
        output(electd(own).args(words)).await
    };
    for (words, code, cause) in [
        (&["--demote= ", "true"][..], 2, "it is empty"),
        (&["--demote=true", "/no/such/program"], 127, "no such file"),
        (&["--demote=true", "sh", "-c", "exit 3"], 3, "status=3"),
    ] {
        let (exit, log) = supervise(&cluster, words).await;
        assert!(exit == code && log.contains(cause), "{exit}: {log}");
    }
    cluster[1].set("candidate", "always").start();
    let (exit, log) = supervise(&cluster, &["--demote=true", "sleep", "100"]).await;
    assert!(exit == 1 && log.contains("--candidate campaign"), "{exit}: {log}");
}

#[tokio::test]
async fn a_program_that_is_killed_in_its_first_second_is_started_again() {
    let cluster = alone();
    cluster[1].ready().await;
    let words = ["supervise", "--promote=false", "--demote=true", "--follow=true", "sleep", "100"];
    let supervisor =
        Process::start(electd(words).env("ELECTD_ENDPOINT", &cluster[1].flags["grpc"]));
    supervisor.logs("starting the program again").await;
}
