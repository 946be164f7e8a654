//! Files as a Kubernetes Secret.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Method, StatusCode};
use serde_json::{Map, Value, json};

use super::{api::Api, label::is_subdomain};

pub fn parse_name(text: &str) -> Result<String, &'static str> {
    let name = is_subdomain(text).then(|| text.to_owned());
    name.ok_or("a Secret's name is a DNS name in lower case")
}

/// The chart compares `carried` with the name that its nodes need.
pub fn manifest(name: &str, carried: &str, files: &[(&str, String)]) -> Value {
    let entry =
        |(file, text): &(&str, String)| (file.to_string(), BASE64_STANDARD.encode(text).into());
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "kubernetes.io/tls",
        "metadata": { "name": name, "labels": { "app.kubernetes.io/managed-by": "electd" }, "annotations": { "electd/carries": carried } },
        "data": files.iter().map(entry).collect::<Map<_, _>>(),
    })
}

pub fn file(manifest: &Value, file: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(manifest["data"][file].as_str()?).ok()?).ok()
}

/// Creates it in this pod's namespace. Gives false, and changes nothing, if it is there already.
pub async fn create(manifest: Value) -> Result<bool, String> {
    match Api::in_cluster()?.request(Method::POST, "secrets", manifest).await {
        Ok(_) => Ok(true),
        Err(error) if error.is(StatusCode::CONFLICT) => Ok(false),
        Err(error) => Err(error.to_string()),
    }
}
