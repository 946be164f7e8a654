//! Services that share voters do not trust each other. Node 4 is of `orders`, and 5 of `billing`.

use std::time::Duration;

use electd::{
    client::{Client, TlsOptions},
    protocol::{
        Claim, Denial, Message, Notice, Release, Request, ServerState, StepDown, Successor, Tenure,
        Time, Topic,
    },
};
use tonic::Code;

use super::{
    bidding,
    intruder::{Intruder, bid},
    shared, start,
};
use crate::harness::{
    Cluster, assert_contains, code, electd, free_address, output, peer, soon, throughout, until,
};

fn certify(cluster: &mut Cluster, id: i64, holder: &str) {
    for (flag, file) in [("tls-cert", "tls.crt"), ("tls-key", "tls.key"), ("tls-ca", "ca.crt")] {
        let path = cluster.path(holder).join(file);
        cluster[id].set(flag, path.display());
    }
}

/// As [`shared`], and each sidecar has a certificate for its own election alone.
pub async fn secured(elections: &[&str]) -> Cluster {
    let mut cluster = shared(elections);
    for (id, holder) in (1..).zip(["infra"; 3].iter().chain(elections)) {
        if !cluster.path(holder).exists() {
            let mut command =
                electd(["certs", "--ensemble=infra", "--election", holder, "--out", holder]);
            assert_eq!(
                output(
                    command.args((id > 1).then_some("--ca=infra")).current_dir(cluster.path(""))
                )
                .await
                .0,
                0
            );
        }
        certify(&mut cluster, id, holder);
    }
    cluster
}

#[tokio::test]
async fn a_certificate_that_does_not_fit_the_settings_is_refused_at_the_start() {
    let mut cluster = secured(&["orders", "billing"]).await;
    for (id, reason) in [
        (1, "a voter's must carry infra"),
        (5, "covers only the elections orders and orders/..., not billing"),
    ] {
        certify(&mut cluster, id, "orders");
        let (code, text) = output(&mut cluster[id].command()).await;
        assert_eq!(code, 2);
        assert_contains(&text, &[reason]);
    }
}

#[tokio::test]
async fn a_sidecar_and_a_caller_use_only_the_names_of_their_certificates() {
    let mut cluster = secured(&["orders", "billing"]).await;
    let public = free_address().replace("127.0.0.1", "0.0.0.0");
    cluster[1].set("grpc-public", &public).set("grpc-public-tls", true);
    let cluster = start(cluster).await;
    let (_, epoch) = cluster[4].leader_above(0).await;
    cluster[5].leader_above(0).await;
    assert_eq!(
        soon(bidding(&cluster[4], "orders/", 1).won()).await.unwrap().election(),
        "orders/0"
    );
    assert_eq!(code(soon(bidding(&cluster[4], "orders", 1).won()).await), Code::PermissionDenied);
    for name in ["billing", "infra"] {
        assert_eq!(
            code(cluster[4].client().election(name).unwrap().state().await),
            Code::PermissionDenied
        );
    }
    let (_, list) = cluster[4].cli(&["list"]).await;
    assert!(
        list.contains("orders") && !list.contains("billing") && !list.contains("infra"),
        "{list}"
    );

    let caller = |holder: Option<&str>, name| {
        let identity = holder.map(|holder| {
            (cluster.path(holder).join("tls.crt"), cluster.path(holder).join("tls.key"))
        });
        let options =
            TlsOptions { election: "infra".to_owned(), ca: cluster.path("infra/ca.crt"), identity };
        Client::with_tls(&public.replace("0.0.0.0", "127.0.0.1"), options)
            .unwrap()
            .election(name)
            .unwrap()
    };
    for holder in [None, Some("orders")] {
        assert_eq!(code(caller(holder, "billing").state().await), Code::PermissionDenied);
        assert_eq!(code(caller(holder, "infra").reelect(None, None).await), Code::PermissionDenied);
    }
    // The voter hears of each leader after that leader's own node has.
    for name in ["orders", "billing"] {
        cluster[1].hears_of(name, None).await;
    }
    assert_eq!(caller(Some("orders"), "orders").state().await.unwrap().epoch, epoch);
    assert!(caller(Some("orders"), "orders").reelect(None, None).await.unwrap().epoch > epoch);
    assert!(caller(Some("infra"), "billing").state().await.unwrap().leader.is_some());
}

#[tokio::test]
async fn a_stranger_can_list_an_election_whose_name_looks_like_a_shard_s() {
    let mut cluster = secured(&["team"]).await;
    let public = free_address();
    cluster[4].set("election", "team/1").set("grpc-public", public.replace("127.0.0.1", "0.0.0.0"));
    let cluster = start(cluster).await;
    cluster[4].leader_above(0).await;
    let (code, text) = output(&mut electd(["list", "--endpoint", &public])).await;
    assert_eq!(code, 0, "{text}");
    assert_contains(&text, &["team/1", "node-4"]);
}

#[tokio::test]
async fn an_intruder_can_neither_use_nor_see_other_names_nor_pose_as_their_holder() {
    let cluster = start(secured(&["orders", "billing"]).await).await;
    let billing = cluster[5].leader_above(0).await;
    for voter in 1..=3 {
        let (mut intruder, _) = Intruder::join(&cluster, voter, 5).await;
        let (name, epoch) = ("billing".into(), billing.1);
        let mut answers = intruder
            .answers(vec![
                Request::Subscribe(Topic::Prefix("".into())),
                Request::Subscribe(Topic::Name("billing".into())),
                Request::Release { name: "billing".into(), epoch, successor: None, ending: None },
                Request::StepDown(
                    "billing".into(),
                    StepDown { epoch, successor: Successor::Any, by: String::new() },
                ),
                Request::ListBidders("billing".into()),
                Request::Claim { name, epoch: epoch + 1, established: true },
                bid("billing"),
                bid("infra"),
                bid("orders2"),
            ])
            .await;
        answers.extend(intruder.answers(Vec::new()).await);
        let denied =
            answers.extract_if(.., |notice| matches!(notice, Notice::Denied(_, Denial::Forbidden)));
        assert_eq!(denied.count(), 4);
        answers.retain(|notice| !matches!(notice, Notice::Synced(_) | Notice::Listed(_)));
        assert!(
            answers
                .iter()
                .all(|notice| matches!(notice, Notice::Owner(name, _) if &**name == "orders")),
            "{answers:?}"
        );
    }
    cluster.assert_stays(billing, 2).await;
}

#[tokio::test]
async fn an_intruder_can_neither_vote_nor_disturb_the_ensemble_nor_prolong_a_start() {
    let mut cluster = start(secured(&["orders"]).await).await;
    let (leader, epoch) = cluster[1].leader_above(0).await;
    let other = leader % 3 + 1;
    for voter in 1..=3 {
        Intruder::greet(&cluster, voter, voter % 3 + 1, &[1, 2, 3]).await.peer.closed().await;
        let (mut intruder, _) = Intruder::join(&cluster, voter, 99).await;
        for message in [
            Message::Vote(peer::vote(ServerState::Leading, 99, i64::MAX, 1 << 40, 1 << 48)),
            Message::Claim(Claim { epoch: 1 << 48, sent: Time(1), established: true }),
            Message::Release(Release {
                tenure: Tenure { id: 99, incarnation: 1, epoch },
                successor: Some(99),
            }),
            Message::StepDown(StepDown { epoch, successor: Successor::Any, by: String::new() }),
        ] {
            intruder.peer.send(message).await;
        }
        assert_eq!(intruder.answers(Vec::new()).await, []);
    }
    cluster.assert_stays((leader, epoch), 2).await;

    // A voter's hello with another list and a lease of a minute would keep this one waiting that long.
    cluster[other].kill();
    std::fs::remove_dir_all(cluster.path(&other.to_string())).unwrap();
    cluster[other].start();
    for id in [leader, 99] {
        Intruder::greet(&cluster, other, id, &[other, id]).await.peer.closed().await;
    }
    cluster[other].ready().await;
    cluster[1].leader_above(0).await;
    assert!(cluster[1].client().reelect(None, None).await.unwrap().epoch < epoch + 100_000);
}

#[tokio::test]
async fn an_intruder_cannot_use_up_the_epochs() {
    let cluster = start(secured(&["orders", "billing"]).await).await;
    for voter in 1..=3 {
        let (mut intruder, floor) = Intruder::join(&cluster, voter, 99).await;
        let claim = |name: &str, epoch, established| Request::Claim {
            name: name.into(),
            epoch,
            established,
        };
        let far = floor + 3_600_000_000;
        let mut answers = intruder
            .answers(vec![claim("orders/a", far, false), claim("orders/b", far, true)])
            .await;
        throughout(Duration::from_millis(300), async || {
            answers.extend(intruder.answers(Vec::new()).await)
        })
        .await;
        assert_eq!(answers, []);
        // The same claim is granted at an honest epoch.
        intruder.ask(vec![claim("orders/a", floor + 1, false)]).await;
        until("a grant", async || {
            matches!(intruder.answers(Vec::new()).await[..], [Notice::Grant { .. }])
        })
        .await;
    }
    until("its names to be forgotten", async || {
        cluster[1].metric("electd_names_voted_on").await == 2.0
    })
    .await;
    let epoch = soon(bidding(&cluster[5], "billing/", 1).won()).await.unwrap().epoch();
    assert!(epoch <= (electd::clock::wall() + 1) * 1_000);
}
