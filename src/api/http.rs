//! The read-only HTTP listener.
//!
//! | Path | Answer |
//! |---|---|
//! | `/` | the leader's name, as the retired `leader-elector` sidecar gave it |
//! | `/leader` | 200 on the leader, 503 elsewhere |
//! | `/state` | the state as JSON |
//! | `/elections?prefix=PREFIX` | the elections that have a leader, as JSON |
//! | `/livez`, `/readyz` | probes |
//! | `/metrics` | OpenMetrics text |
//!
//! The first three take `?election=NAME`.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Json, Router,
    body::Body,
    extract::{FromRequestParts, Query, State},
    response::{IntoResponse, Response},
    routing::get,
};
use http::{HeaderValue, StatusCode, header, request::Parts};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

use super::{Metrics, Scope, messages};
use crate::{
    limits,
    listener::{Accepted, Listener},
    node::{Handle, ReadError},
    proto,
    protocol::{Name, View},
};

/// An actor that takes no step in this time is stuck.
const STUCK: Duration = Duration::from_secs(5);
/// Longer than the usual intervals of probes and scrapes.
const IDLE: Duration = Duration::from_secs(75);

pub async fn serve(
    mut listener: Listener,
    scope: Scope,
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
        .route("/elections", get(elections))
        .route("/livez", get(live))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
        .layer(axum::middleware::map_response(uncached))
        .layer(Extension(scope))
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

/// The election that a request is about, and its state.
struct Asked(Name, View);

/// Other parameters are ignored, since probes add their own.
#[derive(Deserialize)]
struct Parameters {
    #[serde(default)]
    election: String,
    #[serde(default)]
    prefix: String,
}

impl FromRequestParts<Handle> for Asked {
    type Rejection = (StatusCode, String);

    async fn from_request_parts(parts: &mut Parts, node: &Handle) -> Result<Self, Self::Rejection> {
        let read = async {
            let Query(Parameters { election, .. }) = Query::try_from_uri(&parts.uri)
                .map_err(|error| Status::invalid_argument(error.body_text()))?;
            let scope = parts.extensions.get::<Scope>().expect("the router adds it");
            let name = scope.resolve(&node.config, &election)?;
            let view = node.read(&name)?.state().await?;
            Ok(Self(name, view))
        };
        read.await.map_err(|status: Status| {
            let code = match status.code() {
                Code::InvalidArgument => StatusCode::BAD_REQUEST,
                Code::PermissionDenied => StatusCode::FORBIDDEN,
                _ => StatusCode::SERVICE_UNAVAILABLE,
            };
            (code, format!("{}\n", status.message()))
        })
    }
}

async fn name(Asked(_, view): Asked) -> Json<Value> {
    Json(json!({ "name": view.leader.as_ref().map_or("", |leader| &leader.profile.name) }))
}

async fn leader(Asked(_, view): Asked) -> impl IntoResponse {
    verdict(view.is_leader(), "leader\n", "not the leader\n")
}

async fn state(State(node): State<Handle>, Asked(name, view): Asked) -> Json<proto::State> {
    Json(messages::state(&node.config, &name, view))
}

/// A page at a time, so that a long list costs no memory while its reader is slow.
async fn elections(
    State(node): State<Handle>,
    Extension(scope): Extension<Scope>,
    Query(Parameters { prefix, .. }): Query<Parameters>,
) -> Result<Response, (StatusCode, String)> {
    let prefix = Scope::prefix(&prefix).map_err(|error| (StatusCode::BAD_REQUEST, error + "\n"))?;
    let unavailable = |error: ReadError| (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n"));
    let mut subscription = node.follow(prefix).map_err(unavailable)?;
    let mut page = subscription.page().await.map_err(unavailable)?;
    if !page.has_majority {
        return Err((
            StatusCode::SERVICE_UNAVAILABLE,
            "this node does not hear a majority of the voters\n".to_owned(),
        ));
    }
    let parts = async_stream::stream! {
        let (mut part, mut separator) = ("{\"leaderships\":[".to_owned(), "");
        loop {
            let is_listing = page.is_listing;
            page.leaders.retain(|(name, _)| scope.shows(&node.config, name));
            for leadership in messages::elections(page).leaderships {
                part += std::mem::replace(&mut separator, ",");
                part += &serde_json::to_string(&leadership).expect("its keys are texts");
            }
            if !is_listing {
                return yield Ok(part + "]}");
            }
            yield Ok(std::mem::take(&mut part));
            // The body then breaks off, so no reader takes a part of the list for all of it.
            match subscription.page().await {
                Ok(next) if !next.reset => page = next,
                outcome => return yield Err(outcome.err().unwrap_or(ReadError::Silent)),
            }
        }
    };
    Ok(([(header::CONTENT_TYPE, "application/json")], Body::from_stream(parts)).into_response())
}

async fn live(State(node): State<Handle>) -> impl IntoResponse {
    verdict(node.is_alive(STUCK).await, "ok\n", "the election is stuck\n")
}

async fn ready(State(node): State<Handle>) -> impl IntoResponse {
    verdict(*node.readiness().borrow(), "ok\n", "not ready; `electd status` shows the links\n")
}
