//! Keeps a label on the leader's pod, for a Service to select. It only reads the published state,
//! so the election never waits for the API server.

use std::{
    env,
    error::Error,
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use bytes::Bytes;
use http::{Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use serde_json::{Value, json};

use crate::{node::Handle, text, tls};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);
/// A request of the old leader's may land late, so the new one checks again.
const RECHECK: Duration = Duration::from_secs(10);

type Failure = Box<dyn Error + Send + Sync>;

/// A Kubernetes label, `key=value`. Its characters are all safe in a URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    key: String,
    value: String,
}

fn is_name(name: &str, longest: usize) -> bool {
    let edge = |character: char| character.is_ascii_alphanumeric();
    name.len() <= longest
        && name.starts_with(edge)
        && name.ends_with(edge)
        && name.chars().all(|character| edge(character) || "-_.".contains(character))
}

impl FromStr for Label {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let valid = |(key, value): &(&str, &str)| {
            let (prefix, name) = key.split_once('/').unwrap_or(("none", key));
            is_name(prefix, 253) && is_name(name, 63) && is_name(value, 63)
        };
        let (key, value) = (text.split_once('=').filter(valid))
            .ok_or(format!("\"{text}\" is not a Kubernetes label, such as electd/leader=web"))?;
        Ok(Self { key: key.to_owned(), value: value.to_owned() })
    }
}

impl fmt::Display for Label {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}={}", self.key, self.value)
    }
}

#[derive(Debug)]
pub struct Labeller {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    /// The URL of this namespace's pods.
    pods: String,
    token: PathBuf,
    pod: String,
    label: Label,
}

impl Labeller {
    /// Finds the API server as every pod does.
    pub fn in_cluster(label: Label, pod: &str) -> Result<Self, String> {
        let account = Path::new(SERVICE_ACCOUNT);
        let (Ok(host), Ok(port), Ok(namespace)) = (
            env::var("KUBERNETES_SERVICE_HOST"),
            env::var("KUBERNETES_SERVICE_PORT"),
            text::read_file(&account.join("namespace")),
        ) else {
            return Err(format!(
                "needs a Kubernetes pod with its service account mounted at {SERVICE_ACCOUNT}"
            ));
        };
        if !is_name(pod, 253) {
            return Err(format!("needs `name` to be the pod's name, and \"{pod}\" cannot be one"));
        }
        let config = rustls::ClientConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_root_certificates(tls::roots(&account.join("ca.crt"))?)
            .with_no_client_auth();
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(config)
            .https_only()
            .enable_http1()
            .build();
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        Ok(Self {
            client: Client::builder(TokioExecutor::new()).build(connector),
            pods: format!("https://{host}:{port}/api/v1/namespaces/{}/pods", namespace.trim()),
            token: account.join("token"),
            pod: pod.to_owned(),
            label,
        })
    }

    /// Runs until the node stops.
    pub async fn run(self, node: Handle) {
        // The last process in this pod may have led.
        let (mut maybe_labelled, mut failing) = (true, false);
        let mut watcher = node.watch();
        loop {
            let leads = watcher.state().is_leader();
            maybe_labelled |= leads;
            let work = async {
                if maybe_labelled {
                    let outcome = tokio::time::timeout(PATIENCE, self.reconcile(leads)).await;
                    let outcome =
                        outcome.unwrap_or_else(|_| Err("the API server does not answer".into()));
                    if let (Err(error), false) = (&outcome, failing) {
                        let error = text::root_cause(error.as_ref());
                        tracing::warn!(label = %self.label, error, "cannot update the pod label; retrying");
                    }
                    failing = outcome.is_err();
                    maybe_labelled = leads || failing;
                }
                tokio::time::sleep(if failing { RETRY } else { RECHECK }).await;
            };
            let role_changed = async {
                while watcher.changed().await {
                    if watcher.state().is_leader() != leads {
                        return true;
                    }
                }
                false
            };
            tokio::select! {
                () = work => {}
                running = role_changed => if !running { return },
            }
        }
    }

    async fn reconcile(&self, leads: bool) -> Result<(), Failure> {
        if !leads {
            return self.patch(&self.pod, None).await;
        }
        let list = self
            .request(Method::GET, format!("?labelSelector={}", self.label), Value::Null)
            .await?;
        let pods = list["items"].as_array().into_iter().flatten();
        let labelled: Vec<_> = pods.filter_map(|pod| pod["metadata"]["name"].as_str()).collect();
        // Others first: a Service with no pod for a moment is better than one with two.
        for other in labelled.iter().filter(|name| **name != self.pod) {
            self.patch(other, None).await?;
        }
        if !labelled.contains(&self.pod.as_str()) {
            self.patch(&self.pod, Some(&self.label.value)).await?;
        }
        Ok(())
    }

    async fn patch(&self, pod: &str, value: Option<&str>) -> Result<(), Failure> {
        let patch = json!({ "metadata": { "labels": { &self.label.key: value } } });
        self.request(Method::PATCH, format!("/{pod}"), patch).await.map(drop)
    }

    async fn request(&self, method: Method, suffix: String, body: Value) -> Result<Value, Failure> {
        // The kubelet replaces the token before it expires.
        let token = text::read_file(&self.token)?;
        let kind = if method == Method::GET {
            "PartialObjectMetadataList"
        } else {
            "PartialObjectMetadata"
        };
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{suffix}", self.pods))
            .header(header::AUTHORIZATION, format!("Bearer {}", token.trim()))
            .header(
                header::ACCEPT,
                format!("application/json;as={kind};g=meta.k8s.io;v=v1,application/json"),
            )
            .header(header::CONTENT_TYPE, "application/merge-patch+json")
            .body(Full::from(if body.is_null() { String::new() } else { body.to_string() }))?;
        let (head, body) = self.client.request(request).await?.into_parts();
        let answer: Value =
            serde_json::from_slice(&Limited::new(body, 4 << 20).collect().await?.to_bytes())?;
        match head.status {
            StatusCode::OK => Ok(answer),
            status => {
                Err(format!("{status}: {}", answer["message"].as_str().unwrap_or_default()).into())
            }
        }
    }
}
