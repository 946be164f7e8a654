//! Requests to the API server, within this pod's namespace.

use std::{
    env,
    error::Error,
    path::{Path, PathBuf},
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
use serde_json::Value;

use crate::{text, tls};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_ANSWER: usize = 4 << 20;
/// A longer `Retry-After` would leave a Service wrong for too long.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{status}: {message}")]
    Refused { status: StatusCode, message: String, retry_after: Duration },
    #[error("{0}")]
    Broken(String),
}

impl Failure {
    fn broken(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Broken(text::root_cause(error.into().as_ref()))
    }

    pub fn is(&self, wanted: StatusCode) -> bool {
        matches!(self, Self::Refused { status, .. } if *status == wanted)
    }

    /// For how long the server wants no further request.
    pub fn retry_after(&self) -> Duration {
        if let Self::Refused { retry_after, .. } = self { *retry_after } else { Duration::ZERO }
    }
}

#[derive(Debug)]
pub struct Api {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    namespace_url: String,
    token: PathBuf,
}

impl Api {
    /// Finds the API server as every pod does.
    pub fn in_cluster() -> Result<Self, String> {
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
            namespace_url: format!("https://{host}:{port}/api/v1/namespaces/{}", namespace.trim()),
            token: account.join("token"),
        })
    }

    /// Asks for objects' metadata alone.
    pub async fn request(&self, method: Method, path: &str, body: Value) -> Result<Value, Failure> {
        let silence = |_| Err(Failure::broken("the API server does not answer"));
        tokio::time::timeout(PATIENCE, self.exchange(method, path, body))
            .await
            .unwrap_or_else(silence)
    }

    async fn exchange(&self, method: Method, path: &str, body: Value) -> Result<Value, Failure> {
        // The kubelet replaces the token before it expires.
        let token = text::read_file(&self.token).map_err(Failure::broken)?;
        let list = if method == Method::GET { "List" } else { "" };
        let kind = if method == Method::PATCH { "merge-patch+json" } else { "json" };
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/{path}", self.namespace_url))
            .header(header::AUTHORIZATION, format!("Bearer {}", token.trim()))
            .header(
                header::ACCEPT,
                format!("application/json;as=PartialObjectMetadata{list};g=meta.k8s.io;v=v1,application/json"),
            )
            .header(header::CONTENT_TYPE, format!("application/{kind}"))
            .body(Full::from(if body.is_null() { String::new() } else { body.to_string() }))
            .map_err(Failure::broken)?;
        let (head, body) =
            self.client.request(request).await.map_err(Failure::broken)?.into_parts();
        let body = Limited::new(body, LONGEST_ANSWER).collect().await.map_err(Failure::broken);
        let answer = body.and_then(|body| {
            serde_json::from_slice::<Value>(&body.to_bytes()).map_err(Failure::broken)
        });
        if head.status.is_success() {
            return answer;
        }
        // A proxy, or a server under load, refuses in plain text.
        let message =
            answer.ok().and_then(|answer| answer["message"].as_str().map(text::printable));
        let seconds = head
            .headers
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        Err(Failure::Refused {
            status: head.status,
            message: message.unwrap_or_else(|| "no reason was given".to_owned()),
            retry_after: Duration::from_secs(seconds.unwrap_or(0)).min(LONGEST_PAUSE),
        })
    }
}
