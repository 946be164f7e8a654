//! `Campaign`, the Rust client, and the application's health check.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU16, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use electd::{
    client::Update,
    proto::{CampaignRequest, CampaignResponse},
};
use rustix::process::Signal;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    sync::mpsc,
};
use tokio_stream::{StreamExt, wrappers::UnboundedReceiverStream};
use tonic::{Code, Status, Streaming};

use crate::harness::{Cluster, Node, code, soon, throughout, until};

pub fn campaigning() -> Cluster {
    let mut cluster = Cluster::new(3, 0);
    cluster.set("candidate", "campaign").nodes.iter_mut().for_each(Node::start);
    cluster
}

/// A campaign with no client logic in the way.
pub struct Raw(mpsc::UnboundedSender<CampaignRequest>, Streaming<CampaignResponse>);

impl Raw {
    pub async fn open(node: &Node) -> Self {
        node.state().await;
        let (sender, requests) = mpsc::unbounded_channel();
        Self(
            sender,
            node.client()
                .raw()
                .campaign(UnboundedReceiverStream::new(requests))
                .await
                .unwrap()
                .into_inner(),
        )
    }

    pub async fn beat(&mut self, sequence: u64) -> Result<CampaignResponse, Status> {
        self.0.send(CampaignRequest { sequence, ..Default::default() }).ok();
        soon(self.1.message()).await.map(Option::unwrap)
    }
}

#[tokio::test]
async fn only_a_campaigning_node_leads_and_a_dropped_guard_resigns() {
    let cluster = campaigning();
    cluster[1].state_where("the reason", |state| state.reason.contains("not campaigning")).await;
    let mut first = cluster[1].client().campaign();
    let guard = soon(first.won()).await.unwrap();
    let epoch = guard.epoch();
    assert_eq!(cluster.agreed_above(0).await, (1, epoch));

    let mut second = cluster[2].client().campaign();
    throughout(Duration::from_secs(2), async || assert!(guard.is_valid())).await;
    drop(guard);
    assert!(soon(second.won()).await.unwrap().epoch() > epoch);
}

#[tokio::test]
async fn a_handover_and_a_shutdown_wait_for_the_drain() {
    let mut cluster = campaigning();
    let mut first = cluster[1].client().campaign();
    let guard = soon(first.won()).await.unwrap();
    let mut second = cluster[2].client().campaign();
    cluster[1].process().signal(Signal::TERM);
    soon(guard.stop_requested()).await;
    cluster.assert_stays((1, guard.epoch()), 2).await;
    assert!(guard.is_valid());
    assert_eq!(cluster[1].get("/readyz").await.0, 503);
    drop(guard);
    let _guard = soon(second.won()).await.unwrap();
    assert_eq!(cluster[1].terminate().await, 0);
}

#[tokio::test]
async fn a_drain_that_never_ends_is_cut_off_before_the_next_application_starts() {
    let mut cluster = campaigning();
    cluster[1].set("drain-timeout", "1500ms").start();
    let mut first = cluster[1].client().campaign();
    let guard = soon(first.won()).await.unwrap();
    let mut second = cluster[2].client().campaign();
    let client = cluster[1].client();
    tokio::spawn(async move { client.reelect(None, None).await });
    let _next = soon(second.won()).await.unwrap();
    assert!(!guard.is_valid());
}

#[tokio::test]
async fn a_frozen_or_killed_sidecar_cancels_the_work_before_another_starts() {
    for signal in [Signal::STOP, Signal::KILL] {
        let cluster = campaigning();
        let mut first = cluster[1].client().campaign();
        let guard = soon(first.won()).await.unwrap();
        let mut second = cluster[2].client().campaign();
        cluster[1].process().signal(signal);
        tokio::select! {
            biased;
            _ = second.won() => panic!("two applications worked at once"),
            outcome = soon(guard.run(std::future::pending::<()>())) => assert_eq!(outcome, None),
        }
        assert!(soon(second.won()).await.unwrap().epoch() > guard.epoch());
    }
}

#[tokio::test]
async fn a_campaign_that_nobody_awaits_does_not_lead() {
    let cluster = campaigning();
    let mut campaign = cluster[1].client().campaign();
    drop(soon(campaign.won()).await.unwrap());
    let mut other = cluster[2].client().campaign();
    drop(soon(other.won()).await.unwrap());
    until("both to drop out", async || {
        let members = cluster[3].client().members().await;
        members.is_ok_and(|members| members.iter().all(|member| !member.eligible))
    })
    .await;
    cluster[3].state_where("no leader", |state| state.leader.is_none()).await;
    soon(campaign.won()).await.unwrap();
}

#[tokio::test]
async fn rolling_out_a_shorter_lease_does_not_stop_the_work() {
    let mut cluster = campaigning();
    cluster.set("lease", "4s").nodes.iter_mut().for_each(Node::start);
    let mut campaign = cluster[1].client().campaign();
    let guard = soon(campaign.won()).await.unwrap();
    let rollout = async {
        for id in [2, 3] {
            cluster[id].ready().await;
            cluster[id].set("lease", "1s").start();
            cluster[id].counts_again().await;
        }
        cluster.assert_stays((1, guard.epoch()), 5).await;
    };
    tokio::select! {
        () = guard.stop_requested() => panic!("the work was stopped"),
        () = rollout => {}
    }
}

#[tokio::test]
async fn a_cancelled_stream_keeps_its_grant_until_it_runs_out() {
    let cluster = campaigning();
    let mut raw = Raw::open(&cluster[1]).await;
    let mut sent = Vec::new();
    let ends = soon(async {
        loop {
            sent.push(std::time::Instant::now());
            let answer = raw.beat(sent.len() as u64).await.unwrap();
            if answer.epoch != 0 {
                break sent[answer.sequence as usize - 1]
                    + Duration::try_from(answer.valid_for.unwrap()).unwrap();
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
    drop(raw);
    let _guard = soon(cluster[1].client().campaign().won()).await.unwrap();
    assert!(std::time::Instant::now() >= ends);
}

#[tokio::test]
async fn misuse_of_a_campaign_is_refused_with_its_own_code() {
    let mut cluster = campaigning();
    let mut first = Raw::open(&cluster[1]).await;
    first.beat(1).await.unwrap();
    assert_eq!(Raw::open(&cluster[1]).await.beat(1).await.unwrap_err().code(), Code::AlreadyExists);
    until("the refusal", async || {
        first.beat(1).await.is_err_and(|status| status.code() == Code::InvalidArgument)
    })
    .await;
    cluster[2].set("candidate", "always").start();
    assert_eq!(code(soon(cluster[2].client().campaign().won()).await), Code::FailedPrecondition);
}

#[tokio::test]
async fn a_watch_reports_unknown_while_its_node_is_silent_or_gone() {
    let mut cluster = Cluster::new(1, 0);
    cluster.start().await;
    let mut known = cluster[1].client().watch().map(|update| matches!(update, Update::State(_)));
    let mut expect =
        async |wanted: bool| soon(async { while known.next().await != Some(wanted) {} }).await;
    expect(true).await;
    cluster[1].process().signal(Signal::STOP);
    expect(false).await;
    cluster[1].process().signal(Signal::CONT);
    expect(true).await;
    cluster[1].kill();
    expect(false).await;
    cluster[1].start();
    expect(true).await;
}

#[tokio::test]
async fn an_unwell_application_hands_over_but_one_slow_check_does_not() {
    const HANG_ONCE: u16 = 0;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/healthz", listener.local_addr().unwrap());
    let (status, passes) = (Arc::new(AtomicU16::new(200)), Arc::new(AtomicUsize::new(0)));
    let (answer, passed) = (status.clone(), passes.clone());
    tokio::spawn(async move {
        let mut hanging = Vec::new();
        while let Ok((mut stream, _)) = listener.accept().await {
            stream.read_buf(&mut Vec::with_capacity(1024)).await.ok();
            if answer.compare_exchange(HANG_ONCE, 200, Relaxed, Relaxed).is_ok() {
                hanging.push(stream);
                continue;
            }
            let status = answer.load(Relaxed);
            passed.fetch_add(usize::from(status == 200), Relaxed);
            stream
                .write_all(format!("HTTP/1.1 {status} X\r\ncontent-length: 0\r\n\r\n").as_bytes())
                .await
                .ok();
        }
    });
    let mut cluster = Cluster::new(3, 0);
    cluster[3].set("app-health-url", url);
    let (leader, epoch) = cluster.start().await;
    assert_eq!(leader, 3);
    status.store(HANG_ONCE, Relaxed);
    cluster.assert_stays((leader, epoch), 3).await;

    status.store(500, Relaxed);
    let (leader, epoch) = cluster.agreed_above(epoch).await;
    cluster[leader].kill();
    assert_eq!(cluster.agreed_above(epoch).await.0, 1, "the unwell node still votes");
    assert_eq!(cluster[3].get("/readyz").await.0, 200);

    passes.store(0, Relaxed);
    status.store(200, Relaxed);
    until("it to be eligible", async || cluster[1].client().reelect(Some("3"), None).await.is_ok())
        .await;
    assert!(passes.load(Relaxed) >= 6);
}

#[tokio::test]
async fn no_grant_crosses_the_close_of_a_campaign() {
    let cluster = campaigning();
    let client = cluster[1].client();
    // The pause lets the node win again, and offer that at each moment of the close.
    for pause in (0..150).map(|step| Duration::from_micros(step * 40)) {
        let mut campaign = client.campaign();
        drop(soon(campaign.won()).await.unwrap());
        tokio::task::yield_now().await;
        std::thread::sleep(pause);
        campaign.close().await;
        assert!(!cluster[1].state().await.is_leader, "it leads for nobody, after {pause:?}");
    }
}
