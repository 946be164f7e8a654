//! Mutual TLS, the public listener, and text from peers.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    time::{Duration, SystemTime},
};

use electd::client::{Client, TlsOptions};
use rcgen::{CertificateParams, Issuer, KeyPair};
use tonic::Code;

use crate::harness::{
    Cluster, assert_contains, code, electd, free_address, output,
    peer::{self, Peer},
    soon, until,
};

const TLS_REFUSALS: &str = r#"electd_refusals_total{reason="tls"}"#;

async fn certs(cluster: &Cluster, out: &str, arguments: &[&str]) -> (i32, String) {
    output(electd(["certs", "--out", out]).args(arguments).current_dir(cluster.path(""))).await
}

async fn secured(voters: i64, guests: i64) -> Cluster {
    let mut cluster = Cluster::new(voters, guests);
    assert_eq!(certs(&cluster, "live", &["--election=web"]).await.0, 0);
    cluster.set("election", "web");
    for (flag, file) in [("tls-cert", "tls.crt"), ("tls-key", "tls.key"), ("tls-ca", "ca.crt")] {
        let path = cluster.path("live").join(file);
        cluster.set(flag, path.display());
    }
    cluster
}

/// Writes a certificate that `electd certs` would not, under the live CA.
fn forge(cluster: &Cluster, out: &str, name: &str, not_after: SystemTime) {
    let read = |file: &str| fs::read_to_string(cluster.path("live").join(file)).unwrap();
    let issuer =
        Issuer::from_ca_cert_pem(&read("ca.crt"), KeyPair::from_pem(&read("ca.key")).unwrap())
            .unwrap();
    let (mut parameters, key) =
        (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
    parameters.not_after = not_after.into();
    fs::create_dir(cluster.path(out)).unwrap();
    fs::write(
        cluster.path(out).join("tls.crt"),
        parameters.signed_by(&key, &issuer).unwrap().pem(),
    )
    .unwrap();
    fs::write(cluster.path(out).join("tls.key"), key.serialize_pem()).unwrap();
}

/// Whether a node answers a handshake from voter 3, which shows the certificate in `identity`.
async fn admits(cluster: &Cluster, identity: Option<&Path>) -> bool {
    let (peer, ca) = (Peer::connect(&cluster[1].peer).await, cluster.path("live/ca.crt"));
    let mut peer = peer.secured(&cluster[1].flags["election"], &ca, identity).await;
    peer.write(&3_i64.to_be_bytes()).await;
    peer.next().await.is_some()
}

#[tokio::test]
async fn certs_keeps_keys_private_and_overwrites_nothing() {
    let cluster = secured(1, 0).await;
    for key in ["live/ca.key", "live/tls.key"] {
        assert_eq!(fs::metadata(cluster.path(key)).unwrap().permissions().mode() & 0o077, 0);
    }
    fs::remove_file(cluster.path("live/ca.crt")).unwrap();
    let (code, text) = certs(&cluster, "live", &[]).await;
    assert!(code == 1 && !cluster.path("live/ca.crt").exists());
    assert_contains(&text, &["tls.crt exists, so nothing was written"]);
    assert_eq!(certs(&cluster, "other", &["--election", "no spaces"]).await.0, 2);
}

#[tokio::test]
async fn only_this_elections_certificate_is_admitted() {
    let mut cluster = secured(3, 0).await;
    let (day, now) = (Duration::from_secs(86_400), SystemTime::now());
    certs(&cluster, "member", &["--election=web.prod.electd", "--ca=live"]).await;
    certs(&cluster, "other-ca", &["--election=web.prod.electd"]).await;
    certs(&cluster, "other-election", &["--election=db.prod.electd", "--ca=live"]).await;
    forge(&cluster, "expired", "web.prod.electd", now - day);
    forge(&cluster, "wildcard", "*.prod.electd", now + day);
    let (cert, key) = (cluster.path("member/tls.crt"), cluster.path("member/tls.key"));
    cluster
        .set("election", "web.prod.electd")
        .set("tls-cert", cert.display())
        .set("tls-key", key.display());
    (1..=2).for_each(|id| cluster[id].start());
    let leader = cluster.agreed_above(0).await;
    assert!(admits(&cluster, Some(&cluster.path("member"))).await);

    let identities =
        ["other-ca", "other-election", "expired", "wildcard"].map(|name| cluster.path(name));
    for (earlier, identity) in
        identities.iter().map(|path| Some(path.as_path())).chain([None]).enumerate()
    {
        assert!(!admits(&cluster, identity).await, "{identity:?}");
        until("the count", async || cluster[1].metric(TLS_REFUSALS).await == earlier as f64 + 1.0)
            .await;
    }
    // A node does not even start on a certificate that its peers would refuse.
    for (identity, problem) in identities.iter().zip([
        "is not valid under",
        "not the ensemble's",
        "expired",
        "not the ensemble's",
    ]) {
        cluster[3]
            .set("tls-cert", identity.join("tls.crt").display())
            .set("tls-key", identity.join("tls.key").display());
        assert_contains(&output(&mut cluster[3].command()).await.1, &["tls.crt", problem]);
    }
    cluster[3].flags.retain(|flag, _| !flag.starts_with("tls"));
    cluster[3].start();
    cluster[3].state_where("the reason", |state| state.reason.contains("it speaks TLS")).await;
    cluster.assert_stays(leader, 2).await;
    assert_eq!(cluster[1].metric("electd_linked_voters").await, 2.0);
}

#[tokio::test]
async fn certificates_and_then_the_ca_rotate_without_an_election() {
    let mut cluster = secured(3, 1).await;
    cluster[4].set("candidate", "never");
    let leader = cluster.start().await;
    let expiry = r#"electd_certificate_expiry_timestamp_seconds{certificate="member"}"#;
    let first_expiry = cluster[3].metric(expiry).await;
    certs(&cluster, "renewed", &["--election=web", "--ca=live", "--days=30"]).await;
    certs(&cluster, "new", &["--election=web"]).await;
    let read = |file: &str| fs::read_to_string(cluster.path(file)).unwrap();
    let pair = |from: &str| {
        ["tls.crt", "tls.key"].map(|file| (file, read(&format!("{from}/{file}")))).to_vec()
    };
    let both =
        format!("\u{feff}{}\n{}", read("live/ca.crt"), read("new/ca.crt")).replace('\n', "\r\n");
    let steps = [
        pair("renewed"),
        vec![("ca.crt", both)],
        pair("new"),
        vec![("ca.crt", read("new/ca.crt"))],
    ];

    fs::write(cluster.path("live/tls.crt"), "broken").unwrap();
    cluster[3].process().logs("keeping the old ones").await;
    assert!(admits(&cluster, Some(&cluster.path("renewed"))).await);
    for (step, files) in steps.into_iter().enumerate() {
        let loads = |node: &crate::harness::Node| {
            node.process().log().matches("loaded the changed").count()
        };
        let before: Vec<_> = cluster.nodes.iter().map(loads).collect();
        files.iter().for_each(|(file, content)| {
            fs::write(cluster.path("live").join(file), content).unwrap()
        });
        until("the reload", async || {
            cluster.nodes.iter().zip(&before).all(|(node, before)| loads(node) > *before)
        })
        .await;
        // Only a new connection uses the new files.
        cluster[1].start();
        cluster[1].linked_to(3, true).await;
        assert_eq!(cluster[3].metric(expiry).await < first_expiry, step < 2);
    }
    assert_eq!(cluster.agreed_above(0).await, leader);
    assert!(!admits(&cluster, Some(&cluster.path("renewed"))).await);
}

#[tokio::test]
async fn the_public_listener_only_reads_unless_the_caller_is_a_member() {
    let mut cluster = secured(2, 0).await;
    certs(&cluster, "stranger", &["--election=db", "--ca=live"]).await;
    let (plain, secure) = (free_address(), free_address());
    cluster[1].set("grpc-public", &plain);
    cluster[2].set("grpc-public", &secure).set("grpc-public-tls", true);
    let (_, epoch) = cluster.start().await;
    let over_tls = |identity: Option<&str>| {
        let identity = identity
            .map(|name| (cluster.path(name).join("tls.crt"), cluster.path(name).join("tls.key")));
        Client::with_tls(
            &secure,
            TlsOptions { election: "web".to_owned(), ca: cluster.path("live/ca.crt"), identity },
        )
        .unwrap()
    };
    for (client, member) in [
        (Client::new(&plain).unwrap(), false),
        (over_tls(None), false),
        (over_tls(Some("stranger")), false),
        (over_tls(Some("live")), true),
    ] {
        assert_eq!(
            (client.state().await.unwrap().epoch, client.members().await.unwrap().len()),
            (epoch, 2)
        );
        assert_eq!(code(client.report_progress(1).await), Code::PermissionDenied);
        assert_eq!(code(soon(client.campaign().won()).await), Code::PermissionDenied);
        if !member {
            assert_eq!(code(client.reelect(None, None).await), Code::PermissionDenied);
        }
    }
    let mut reelect = electd([
        "reelect",
        "--endpoint",
        &secure,
        "--election=web",
        "--tls-ca=ca.crt",
        "--tls-cert=tls.crt",
        "--tls-key=tls.key",
    ]);
    assert_eq!(output(reelect.current_dir(cluster.path("live"))).await.0, 0);
    cluster[2].process().logs("ForceReelection caller=\"member at 127.0.0.1:").await;

    cluster[1].process().logs("ForceReelection denied caller=\"reader at 127.0.0.1:").await;

    let channel = tonic::transport::Channel::from_shared(format!("http://{plain}"))
        .unwrap()
        .connect()
        .await
        .unwrap();
    let (mut grpc, path) =
        (tonic::client::Grpc::new(channel), "/electd.v1.ElectionService/Unlisted".parse().unwrap());
    grpc.ready().await.unwrap();
    let refusal = grpc
        .unary::<(), (), _>(tonic::Request::new(()), path, tonic_prost::ProstCodec::default())
        .await
        .unwrap_err();
    assert_contains(refusal.message(), &["no such method"]);
}

#[tokio::test]
async fn a_peers_text_cannot_forge_a_log_line_or_drive_a_terminal() {
    let mut cluster = Cluster::new(1, 0);
    cluster.start().await;
    let evil = "x\u{1b}[2J\u{202e}\nFORGED";
    let hello = |election, name: &str| peer::hello(election, 9, name, Duration::from_secs(1));
    for message in [hello(evil, "a"), hello("default", &"n".repeat(254))] {
        let mut peer = Peer::dial(&cluster[1].peer, 9, None).await;
        peer.send(message).await;
        peer.closed().await;
    }
    cluster[1].client().reelect(Some(evil), None).await.unwrap_err();
    let mut status = String::new();
    until("the guest to be listed", async || {
        let mut peer = Peer::dial(&cluster[1].peer, 9, None).await;
        peer.send(hello("default", evil)).await;
        status = cluster[1].cli(&["status"]).await.1;
        status.contains("FORGED")
    })
    .await;
    cluster[1].process().logs("longer than 253 bytes").await;
    for text in [status, cluster[1].process().log()] {
        assert!(
            text.contains("FORGED")
                && !text.contains(['\u{1b}', '\u{202e}'])
                && !text.contains("\nFORGED"),
            "{text}"
        );
    }
}

#[tokio::test]
async fn a_voter_that_is_slow_to_shake_hands_is_dialled_less_often_and_no_dial_is_wasted() {
    let mut cluster = secured(1, 1).await;
    let voter = tokio::net::TcpListener::bind(&cluster[1].peer).await.unwrap();
    cluster[2].set("lease", "2s").start();
    let (mut first, _) = crate::harness::soon(voter.accept()).await.unwrap();
    let mut sink = tokio::io::sink();
    tokio::select! {
        _ = tokio::io::copy(&mut first, &mut sink) => panic!("it gave up its place"),
        _ = async { (voter.accept().await, voter.accept().await) } => {}
    }
    assert_contains(&cluster[2].process().log(), &["connected, but it says nothing"]);
}

#[tokio::test]
async fn a_crowd_that_arrives_at_once_is_answered_in_turn() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    crate::harness::allow_many_files();
    let mut cluster = secured(1, 0).await;
    cluster.start().await;
    #[expect(deprecated, reason = "it is the provider that electd has")]
    let config = rustls::ClientConfig::builder_with_provider(
        rustls::crypto::ring::default_provider().into(),
    );
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config =
        config.with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth();
    let (mut hello, mut crowd) = (Vec::new(), Vec::new());
    rustls::ClientConnection::new(config.into(), "web".try_into().unwrap())
        .unwrap()
        .write_tls(&mut hello)
        .unwrap();

    cluster[1].process().signal(rustix::process::Signal::STOP);
    for _ in 0..1_500 {
        let mut stream = tokio::net::TcpStream::connect(&cluster[1].peer).await.unwrap();
        stream.write_all(&hello).await.unwrap();
        crowd.push(stream);
    }
    cluster[1].process().signal(rustix::process::Signal::CONT);
    for (place, stream) in crowd.iter_mut().enumerate() {
        assert_eq!(crate::harness::soon(stream.read_u8()).await.ok(), Some(0x16), "guest {place}");
    }
}
