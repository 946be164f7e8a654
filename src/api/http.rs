//! The read-only HTTP listener.
//!
//! | Path | Answer |
//! |---|---|
//! | `/` | the leader's name, as the retired `leader-elector` sidecar gave it |
//! | `/leader` | 200 on the leader, 503 elsewhere |
//! | `/state` | the state as JSON |
//! | `/livez`, `/readyz` | probes |
//! | `/metrics` | OpenMetrics text |

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::State,
    response::{IntoResponse, Response},
    routing::get,
};
use http::{HeaderValue, StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{Metrics, messages};
use crate::{
    limits,
    listener::{Accepted, Listener},
    node::Handle,
    proto,
};

/// An actor that takes no step in this time is stuck.
const STUCK: Duration = Duration::from_secs(5);
/// Longer than the usual intervals of probes and scrapes.
const IDLE: Duration = Duration::from_secs(75);

pub async fn serve(
    mut listener: Listener,
    node: Handle,
    metrics: Arc<Metrics>,
    stop: CancellationToken,
) {
    let scrape = move |State(node): State<Handle>| async move {
        (
            [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
            metrics.render(&node),
        )
    };
    let router = Router::new()
        .route("/", get(name))
        .route("/leader", get(leader).options(leader))
        .route("/state", get(state))
        .route("/livez", get(live))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
        .layer(axum::middleware::map_response(uncached))
        .with_state(node);
    while let Some(Accepted { stream, ticket, .. }) =
        stop.run_until_cancelled(listener.accept()).await
    {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE)
            // netcat closes its sending side, and then waits for the answer.
            .half_close(true)
            .max_buf_size(limits::REQUEST)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        // No connection is ever kept: a probe must get in however many others idle.
        tokio::spawn(async move { ticket.evicted().run_until_cancelled(connection).await });
    }
}

async fn uncached(mut response: Response) -> Response {
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

fn verdict(good: bool, yes: &'static str, no: &'static str) -> impl IntoResponse {
    if good { (StatusCode::OK, yes) } else { (StatusCode::SERVICE_UNAVAILABLE, no) }
}

async fn name(State(node): State<Handle>) -> Json<Value> {
    Json(json!({ "name": node.state().leader.as_ref().map_or("", |leader| &leader.profile.name) }))
}

async fn leader(State(node): State<Handle>) -> impl IntoResponse {
    verdict(node.state().is_leader(), "leader\n", "not the leader\n")
}

async fn state(State(node): State<Handle>) -> Json<proto::State> {
    Json(messages::state(&node.config, node.state()))
}

async fn live(State(node): State<Handle>) -> impl IntoResponse {
    verdict(node.is_alive(STUCK).await, "ok\n", "the election is stuck\n")
}

async fn ready(State(node): State<Handle>) -> impl IntoResponse {
    verdict(*node.readiness().borrow(), "ok\n", "not ready; `electd status` shows the links\n")
}
