//! Starts real processes, and waits for conditions.

mod cluster;
pub mod http2;
pub mod network;
pub mod peer;
mod process;
mod referee;

use std::{
    net::UdpSocket,
    sync::Mutex,
    time::{Duration, Instant},
};

pub use cluster::{Cluster, Node, is_named};
pub use electd::os::allow_many_files;
pub use process::{Process, binary, electd, output};
pub use referee::Referee;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpSocket,
};

/// Far more than anything takes. Speed is the benchmark's business.
pub const PATIENCE: Duration = Duration::from_secs(40);

/// Polls until `probe` gives something.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let give_up = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(Instant::now() < give_up, "timed out waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}

/// Bids of one millisecond are ranked by id.
pub async fn a_later_millisecond() {
    let now = electd::clock::wall();
    until("a later bid", async || electd::clock::wall() > now).await;
}

/// Shows that something does not happen, which no single condition can.
pub async fn throughout(duration: Duration, mut check: impl AsyncFnMut()) {
    let end = Instant::now() + duration;
    while Instant::now() < end {
        check().await;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("timed out")
}

/// A free loopback address, below the range of outgoing connections. Holding its UDP twin keeps
/// other tests, in any process, from picking it while its node is down.
pub fn free_address() -> String {
    static HELD: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    let mut candidates = (0..1_000).map(|_| format!("127.0.0.1:{}", fastrand::u16(10_000..30_000)));
    let free = candidates.find(|address| {
        let Ok(twin) = UdpSocket::bind(address) else { return false };
        HELD.lock().unwrap().push(twin);
        // It does not listen, or a child that another test is starting would keep the port taken.
        let probe = TcpSocket::new_v4().unwrap();
        probe.set_reuseaddr(true).unwrap();
        probe.bind(address.parse().unwrap()).is_ok()
    });
    free.expect("no free port")
}

/// The status and body, or `None` if nothing answers.
pub async fn http(address: &str, method: &str, path: &str) -> Option<(u16, String)> {
    let mut stream = tokio::net::TcpStream::connect(address).await.ok()?;
    let request = format!("{method} {path} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await.ok()?;
    let mut answer = String::new();
    soon(stream.read_to_string(&mut answer)).await.ok()?;
    let (head, body) = answer.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[track_caller]
pub fn code<T: std::fmt::Debug>(outcome: Result<T, electd::client::Error>) -> tonic::Code {
    match outcome {
        Err(electd::client::Error::Refused { code, .. }) => code,
        other => panic!("expected a refusal, got {other:?}"),
    }
}
