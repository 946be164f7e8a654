//! Keeps a label on the leader's pod, for a Service to select. It only reads the published state.
//!
//! A request can land long after its sender has been deposed. So the label comes with an annotation
//! that gives its epoch, nobody clears that of a later epoch, and each patch applies only to the
//! version of the pod that it was decided on.

use std::{collections::BTreeMap, time::Duration};

use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    api::{Api, Failure},
    label::{Label, is_subdomain},
};
use crate::node::Handle;

const RETRY: Duration = Duration::from_secs(1);
/// A pod that has only just started changes often, and each change fails a patch.
const CONFLICTS: usize = 5;
/// The last leader may yet label its own pod, so a new one checks again: soon, and then this often.
const RECHECK: Duration = Duration::from_secs(10);

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Pod {
    name: String,
    resource_version: String,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

/// What this node's own pod should show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Goal {
    Leading(i64),
    /// With the last epoch that this process has led, if any.
    Following(Option<i64>),
}

#[derive(Debug)]
pub struct Labeller {
    api: Api,
    pod: String,
    label: Label,
}

impl Labeller {
    pub fn in_cluster(label: Label, pod: &str) -> Result<Self, String> {
        let api = Api::in_cluster()?;
        if !is_subdomain(pod) {
            return Err(format!("needs `name` to be the pod's name, and \"{pod}\" cannot be one"));
        }
        Ok(Self { api, pod: pod.to_owned(), label })
    }

    /// Runs until the node stops.
    pub async fn run(self, node: Handle) {
        let (mut watcher, mut last_led, mut not_before) = (node.watch(), None, Instant::now());
        loop {
            let led = watcher.state().own_epoch();
            last_led = led.or(last_led);
            let goal = led.map_or(Goal::Following(last_led), Goal::Leading);
            let has_changed = async {
                while watcher.changed().await {
                    if watcher.state().own_epoch() != led {
                        return true;
                    }
                }
                false
            };
            tokio::select! {
                () = self.pursue(goal, &mut not_before) => {}
                is_running = has_changed => if !is_running { return },
            }
        }
    }

    /// Never returns. The server's wish for a pause outlasts a change of goal.
    async fn pursue(&self, goal: Goal, not_before: &mut Instant) {
        let (mut recheck, mut is_failing, mut conflicts) = (RETRY, false, 0);
        loop {
            sleep_until(*not_before).await;
            match self.reconcile(goal).await {
                Ok(()) if matches!(goal, Goal::Following(_)) => {
                    return std::future::pending().await;
                }
                Ok(()) => {
                    (is_failing, conflicts) = (false, 0);
                    sleep(recheck).await;
                    recheck = RECHECK.min(recheck * 2);
                }
                Err(error) if error.is(StatusCode::CONFLICT) && conflicts < CONFLICTS => {
                    conflicts += 1
                }
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::warn!(label = %self.label, %error, "cannot update the pod label; retrying");
                    }
                    *not_before = Instant::now() + error.retry_after();
                    sleep(RETRY).await;
                }
            }
        }
    }

    async fn reconcile(&self, goal: Goal) -> Result<(), Failure> {
        let epoch = match goal {
            Goal::Leading(epoch) => epoch,
            // Changing the annotation also voids a patch of this process's that is still on its way.
            Goal::Following(Some(epoch)) => {
                return self
                    .patch(&self.own().await?, None, json!(format!("{epoch} has ended")))
                    .await;
            }
            Goal::Following(None) => {
                let own = self.own().await?;
                let was_left = own.labels.get(&self.label.key) == Some(&self.label.value);
                return if was_left { self.patch(&own, None, Value::Null).await } else { Ok(()) };
            }
        };
        let epoch_of = |pod: &Pod| pod.annotations.get(&self.label.key)?.parse::<i64>().ok();
        let labelled = self.list(&format!("labelSelector={}", self.label)).await?;
        let (own, others): (Vec<_>, Vec<_>) = labelled.iter().partition(|pod| pod.name == self.pod);
        if let Some(later) = others.iter().find(|other| epoch_of(other) > Some(epoch)) {
            return Err(Failure::Broken(format!("pod {} has it for a later epoch", later.name)));
        }
        // Others first: a Service with no pod for a moment is better than one with two.
        for other in others {
            match self.patch(other, None, Value::Null).await {
                Err(error) if error.is(StatusCode::NOT_FOUND) => {}
                outcome => outcome?,
            }
        }
        if own.iter().any(|own| epoch_of(own) == Some(epoch)) {
            return Ok(());
        }
        self.patch(&self.own().await?, Some(&self.label.value), json!(epoch.to_string())).await
    }

    /// By a list, which the role allows anyway.
    async fn own(&self) -> Result<Pod, Failure> {
        let mut found = self.list(&format!("fieldSelector=metadata.name={}", self.pod)).await?;
        found.pop().ok_or_else(|| Failure::Broken(format!("there is no pod {}", self.pod)))
    }

    async fn list(&self, selector: &str) -> Result<Vec<Pod>, Failure> {
        let list = self.api.request(Method::GET, &format!("pods?{selector}"), Value::Null).await?;
        let items = list["items"].as_array().into_iter().flatten();
        let pods = items.map(|item| Pod::deserialize(&item["metadata"]));
        pods.collect::<Result<_, _>>().map_err(|error| Failure::Broken(error.to_string()))
    }

    async fn patch(
        &self,
        pod: &Pod,
        label: Option<&str>,
        annotation: Value,
    ) -> Result<(), Failure> {
        let patch = json!({ "metadata": {
            "resourceVersion": pod.resource_version,
            "labels": { &self.label.key: label },
            "annotations": { &self.label.key: annotation },
        } });
        self.api.request(Method::PATCH, &format!("pods/{}", pod.name), patch).await.map(drop)
    }
}
