//! `app_health_url` reaches the kubelet's verdict.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use crate::harness::{Cluster, assert_contains, output};

fn answer(request: &str, own: &str) -> String {
    let moved = |to: &str| format!("302 Found\r\nLocation: {to}\r\nContent-Length: 0");
    let status = |status: &str| format!("{status}\r\nContent-Length: 0");
    let head = match request.split(' ').nth(1).unwrap_or_default() {
        "/well" | "/?full" | "/caf%C3%A9" => status("200 OK"),
        // us@r and pa:ss/
        "/private" if request.contains("Authorization: Basic dXNAcjpwYTpzcy8=") => status("200 OK"),
        "/private" => status("401 Unauthorized"),
        "/picky" if request.contains("Accept: */*") && request.contains("User-Agent:") => {
            status("200 OK")
        }
        "/to/private" => moved("../private"),
        "/to/ill" => moved(&format!("http://{own}/ill")),
        "/to/elsewhere" => moved("http://elsewhere.invalid/ill"),
        "/loop" => moved("/loop"),
        "/cut" => "200 OK\r\nContent-Length: 10".to_owned(),
        _ => status("500 Ill"),
    };
    format!("HTTP/1.1 {head}\r\n\r\n")
}

#[tokio::test]
async fn each_url_gets_the_verdict_of_the_kubelet() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = listener.local_addr().unwrap().to_string();
    let own = server.clone();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let mut request = Vec::with_capacity(4096);
            stream.read_buf(&mut request).await.ok();
            stream
                .write_all(answer(&String::from_utf8_lossy(&request), &own).as_bytes())
                .await
                .ok();
        }
    });
    let (well, user) = ("the application is well", "us%40r:pa:ss%2F@");
    for (user, path, verdict) in [
        (user, "/private", well),
        (user, "/to/private", well),
        ("", "/private", "status 401"),
        ("", "?full", well),
        ("", "/x/../well#fragment", well),
        ("", "/caf\u{e9}", well),
        ("", "/picky", well),
        ("", "/to/ill", "status 500"),
        ("", "/to/elsewhere", well),
        ("", "/loop", "redirected 10 times"),
        ("", "/cut", "is not well"),
    ] {
        let mut cluster = Cluster::new(1, 0);
        cluster[1].set("app-health-url", format!("HTTP://{user}{server}{path}")).start();
        cluster[1].process().logs("the application is").await;
        assert_contains(&cluster[1].process().log(), &[verdict]);
    }
}

#[tokio::test]
async fn a_url_that_would_be_misread_is_refused_without_showing_its_password() {
    for (url, message) in [
        ("http://127.0.0.1:99999/", "its port is not from 1 to 65535"),
        ("http://user:secret/x@127.0.0.1/", "%XX"),
        ("https://user:secret@127.0.0.1/", "is not an http:// URL"),
    ] {
        let mut cluster = Cluster::new(1, 0);
        let (code, text) = output(&mut cluster[1].set("app-health-url", url).command()).await;
        assert!(code == 2 && !text.contains("secret"), "{text}");
        assert_contains(&text, &["app_health_url: ", message]);
    }
}
