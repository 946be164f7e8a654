//! What electd does for Kubernetes: the leader's label, against a model of the API server, and the
//! commands that the chart runs.

use std::{
    collections::BTreeMap,
    fs,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::{get, patch},
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::harness::{Cluster, assert_contains, binary, electd, output, until};

const KEY: &str = "electd/leader";

#[derive(Default)]
struct Model {
    /// Each pod's metadata.
    pods: BTreeMap<String, Value>,
    /// While this is set, patches are put here, with their sender and their pod, and never answered.
    held: Option<Vec<(String, String, Value)>>,
    /// While this is set, lists are refused, and noted here with their sender.
    refused: Option<Vec<(String, Instant)>>,
}

type Shared = Arc<Mutex<Model>>;

impl Model {
    fn add(&mut self, name: &str, labels: Value) {
        let pod =
            json!({ "name": name, "resourceVersion": "1", "labels": labels, "annotations": {} });
        self.pods.insert(name.to_owned(), pod);
    }

    fn apply(&mut self, name: &str, patch: &Value) -> StatusCode {
        let Some(pod) = self.pods.get_mut(name).filter(|_| name != "deleted") else {
            return StatusCode::NOT_FOUND;
        };
        let (before, version) = (pod.clone(), &patch["metadata"]["resourceVersion"]);
        if !version.is_null() && *version != pod["resourceVersion"] {
            return StatusCode::CONFLICT;
        }
        for part in ["labels", "annotations"] {
            let map = pod[part].as_object_mut().unwrap();
            map.extend(patch["metadata"][part].as_object().cloned().unwrap_or_default());
            map.retain(|_, value| !value.is_null());
        }
        if *pod != before {
            pod["resourceVersion"] =
                json!(format!("{}0", before["resourceVersion"].as_str().unwrap()));
        }
        StatusCode::OK
    }

    fn labelled(&self) -> Vec<&str> {
        self.pods
            .iter()
            .filter(|(_, pod)| pod["labels"][KEY] == "web")
            .map(|(name, _)| &**name)
            .collect()
    }
}

fn sender(headers: &HeaderMap) -> String {
    headers["authorization"].to_str().unwrap().replace("Bearer ", "")
}

async fn list(
    State(model): State<Shared>,
    headers: HeaderMap,
    Query(query): Query<BTreeMap<String, String>>,
) -> Response {
    let mut model = model.lock().unwrap();
    if let Some(refused) = &mut model.refused {
        refused.push((sender(&headers), Instant::now()));
        return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3")], "Please try again later.")
            .into_response();
    }
    let names = match query.get("fieldSelector") {
        Some(selector) => vec![selector.strip_prefix("metadata.name=").unwrap()],
        None => model.labelled(),
    };
    let items: Vec<_> = names.iter().map(|name| json!({ "metadata": model.pods[*name] })).collect();
    Json(json!({ "items": items })).into_response()
}

async fn change(
    State(model): State<Shared>,
    Path(pod): Path<String>,
    headers: HeaderMap,
    body: String,
) -> Response {
    let patch = serde_json::from_str(&body).unwrap();
    {
        let mut model = model.lock().unwrap();
        match &mut model.held {
            Some(held) => held.push((sender(&headers), pod, patch)),
            None => return (model.apply(&pod, &patch), "{}").into_response(),
        }
    }
    std::future::pending().await
}

/// Three nodes, each with a service account where a pod has it.
#[expect(deprecated, reason = "it is the provider that electd has")]
async fn in_pods() -> (Cluster, Shared) {
    let (mut cluster, model) = (Cluster::new(3, 0), Shared::default());
    let certs = cluster.path("certs");
    assert_eq!(output(electd(["certs", "--election=localhost", "--out"]).arg(&certs)).await.0, 0);
    let tls = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::ring::default_provider().into(),
    )
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_no_client_auth()
    .with_single_cert(
        vec![CertificateDer::from_pem_file(certs.join("tls.crt")).unwrap()],
        PrivateKeyDer::from_pem_file(certs.join("tls.key")).unwrap(),
    );
    let tls = tokio_rustls::TlsAcceptor::from(Arc::new(tls.unwrap()));
    let router = Router::new()
        .route("/api/v1/namespaces/shop/pods", get(list))
        .route("/api/v1/namespaces/shop/pods/{pod}", patch(change))
        .with_state(model.clone());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (accept, service) = (tls.accept(stream), TowerToHyperService::new(router.clone()));
            tokio::spawn(async move {
                let stream = TokioIo::new(accept.await.ok()?);
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(stream, service)
                    .await
                    .ok()
            });
        }
    });
    for id in 1..=3 {
        model.lock().unwrap().add(&format!("node-{id}"), json!({}));
        let script = format!(
            "mount -t tmpfs tmpfs /var/run; account=/var/run/secrets/kubernetes.io/serviceaccount; mkdir -p $account; \
             cp {}/ca.crt $account; echo shop >$account/namespace; echo node-{id} >$account/token; \
             KUBERNETES_SERVICE_HOST=localhost KUBERNETES_SERVICE_PORT={port} exec \"$@\"",
            certs.display()
        );
        cluster[id].wrapper =
            ["unshare", "--mount", "sh", "-ec", &script, "sh"].map(String::from).into();
    }
    cluster.set("leader-label", format!("{KEY}=web"));
    (cluster, model)
}

#[tokio::test]
#[ignore = "needs root"]
async fn late_patches_of_deposed_leaders_change_nothing() {
    let (mut cluster, model) = in_pods().await;
    let (first, _) = cluster.start().await;
    let (leader, other) = (format!("node-{first}"), format!("node-{}", first % 3 + 1));
    until("the label", async || model.lock().unwrap().labelled() == [&leader]).await;

    model.lock().unwrap().held = Some(Vec::new());
    assert_eq!(cluster[1].cli(&["reelect", "--to", &other]).await.0, 0);
    until("both to clear it", async || {
        let held = model.lock().unwrap().held.clone().unwrap();
        [&leader, &other]
            .iter()
            .all(|from| held.iter().any(|(sender, pod, _)| (sender, pod) == (from, &leader)))
    })
    .await;
    let late = model.lock().unwrap().held.take().unwrap();
    let epoch = cluster[1].client().reelect(Some(&leader), None).await.unwrap().epoch;
    until("the new epoch's label", async || {
        model.lock().unwrap().pods[&leader]["annotations"][KEY] == json!(epoch.to_string())
    })
    .await;

    let mut model = model.lock().unwrap();
    for (_, pod, patch) in &late {
        assert_eq!(model.apply(pod, patch), StatusCode::CONFLICT);
    }
    assert_eq!(model.labelled(), [&leader]);
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_leader_leaves_the_label_of_a_later_epoch_alone() {
    let (mut cluster, model) = in_pods().await;
    model.lock().unwrap().add("later", json!({ KEY: "web" }));
    model.lock().unwrap().pods.get_mut("later").unwrap()["annotations"][KEY] =
        json!(i64::MAX.to_string());
    let (leader, _) = cluster.start().await;
    cluster[leader].process().logs("pod later has it for a later epoch").await;
    assert_eq!(model.lock().unwrap().labelled(), ["later"]);
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_labeller_waits_as_long_as_it_is_told_and_a_deleted_pod_holds_up_nothing() {
    let (mut cluster, model) = in_pods().await;
    model.lock().unwrap().refused = Some(Vec::new());
    model.lock().unwrap().add("deleted", json!({ KEY: "web" }));
    let (leader, _) = cluster.start().await;
    cluster[leader].process().logs("429 Too Many Requests").await;
    let name = format!("node-{leader}");
    let times = || {
        let refused = model.lock().unwrap().refused.clone().unwrap();
        Vec::from_iter(refused.into_iter().filter(|(from, _)| *from == name).map(|(_, at)| at))
    };
    until("three tries", async || times().len() >= 3).await;
    assert!(times()[2] - times()[1] >= Duration::from_secs(3));

    model.lock().unwrap().refused = None;
    until("the label", async || model.lock().unwrap().labelled() == ["deleted", &name]).await;
}

#[tokio::test]
async fn a_guest_s_secret_comes_from_the_voters_and_has_no_key_of_the_ca() {
    let cluster = Cluster::new(1, 0);
    let shell = async |script: &str| {
        let mut command = std::process::Command::new("sh");
        command.args(["-ec", script]).env("electd", binary()).current_dir(cluster.path(""));
        output(&mut command).await
    };
    let guest = "$electd certs --ensemble infra --election orders --ca -";
    assert_eq!(shell("$electd certs --ensemble infra --secret voters >voters.json").await.0, 0);
    let (code, secret) =
        shell(&format!("cat voters.json | {guest} --secret orders --host orders.shop.svc")).await;
    let secret: Value = serde_json::from_str(&secret).unwrap();
    assert_eq!((code, &secret["metadata"]["name"]), (0, &json!("orders")));
    assert_eq!(
        Vec::from_iter(secret["data"].as_object().unwrap().keys()),
        ["ca.crt", "tls.crt", "tls.key"]
    );
    assert_contains(
        &fs::read_to_string(cluster.path("voters.json")).unwrap(),
        &[secret["data"]["ca.crt"].as_str().unwrap()],
    );

    for (script, refusal) in [
        (format!("$electd certs --secret a --discard-ca-key | {guest}"), "has no ca.key"),
        (format!("{guest} </dev/null"), "is not a Secret"),
        (format!("{guest} --host INFRA <voters.json"), "another's rights"),
        (format!("{guest} --host infra. <voters.json"), "another's rights"),
        (format!("{guest} --host blog.guest.infra <voters.json"), "another's rights"),
        (format!("{guest} --secret Orders <voters.json"), "in lower case"),
    ] {
        let (code, text) = shell(&script).await;
        assert_eq!(code, 2, "{script}");
        assert_contains(&text, &[refusal]);
    }

    assert_contains(&shell("$electd install copy; ./copy --version").await.1, &["electd 0."]);
    assert_contains(&shell("$electd install no/copy").await.1, &["no/copy: no such file"]);
}

#[tokio::test]
async fn a_voter_that_is_told_to_stop_stays_until_the_others_have_a_majority() {
    let mut cluster = Cluster::new(3, 1);
    (1..=3).for_each(|id| _ = cluster[id].set("candidate", "never").set("leave-timeout", "1h"));
    let leader = cluster.start().await;
    for id in 1..=3 {
        cluster[id].ready().await;
    }
    cluster[1].kill();
    cluster[3].process().signal(rustix::process::Signal::TERM);
    cluster[3].process().logs("staying until leave_timeout").await;
    cluster.assert_stays(leader, 2).await;
    cluster[1].start();
    assert_eq!(cluster[3].terminate().await, 0);
    cluster.assert_stays(leader, 2).await;
}
