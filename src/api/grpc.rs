//! A gRPC listener. It runs tonic's services on hyper directly, since each connection needs its
//! own TLS credentials, caller and deadline.

use std::{sync::Arc, time::Duration};

use hyper::server::conn::http2;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::service::Routes;
use tower::ServiceBuilder;

use super::{
    Lifelines, Metrics, Scope,
    access::{AccessLayer, CAMPAIGN_MANY, Caller, Privilege},
    connection::{Activity, Allowance, Paced},
    election, health, members,
    metrics::Count,
};
use crate::{
    limits,
    listener::{Accepted, Listener},
    node::Handle,
    proto::{DESCRIPTORS, election_service_server::ElectionServiceServer},
    tls::{Standing, Tls},
};

/// How long a client has to acknowledge a GOAWAY.
const FAREWELL: Duration = Duration::from_secs(1);

/// Who can reach a listener.
#[derive(Clone, Debug)]
pub enum Exposure {
    Local(Option<Arc<Lifelines>>),
    /// With what a caller without a certificate may see.
    Public(Option<Tls>, Scope),
}

struct Server {
    routes: Routes,
    exposure: Exposure,
    allowance: Arc<Allowance>,
    metrics: Arc<Metrics>,
    stop: CancellationToken,
}

fn routes(node: Handle, lifelines: Option<Arc<Lifelines>>, metrics: &Metrics) -> Routes {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let valid = "the descriptors are compiled in";
    let election = ElectionServiceServer::new(election::Service::new(
        node.clone(),
        lifelines,
        metrics.watchers.clone(),
    ));
    let many = election.clone().max_decoding_message_size(limits::MANY_REQUEST);
    let health = tonic_health::pb::health_server::HealthServer::new(health::Service(node));
    let routes = Routes::new(election.max_decoding_message_size(limits::REQUEST))
        .add_service(health.max_decoding_message_size(limits::REQUEST))
        .add_service(
            reflection().build_v1().expect(valid).max_decoding_message_size(limits::REQUEST),
        )
        .add_service(
            reflection().build_v1alpha().expect(valid).max_decoding_message_size(limits::REQUEST),
        );
    Routes::from(routes.into_axum_router().route_service(CAMPAIGN_MANY, many)).prepare()
}

/// Serves until `stop`, then until the calls under way have ended.
pub async fn serve(
    mut listener: Listener,
    exposure: Exposure,
    node: Handle,
    metrics: Arc<Metrics>,
    stop: CancellationToken,
) {
    let (memory, lifelines) = match &exposure {
        Exposure::Local(lifelines) => (limits::LOCAL_MEMORY, lifelines.clone()),
        Exposure::Public(..) => (limits::PUBLIC_MEMORY, None),
    };
    let allowance = Arc::new(Allowance::new(node.clone(), memory));
    let routes = routes(node.relayed(), lifelines, &metrics);
    let server = Arc::new(Server { routes, exposure, allowance, metrics, stop });
    let connections = TaskTracker::new();
    while let Some(accepted) = server.stop.run_until_cancelled(listener.accept()).await {
        let server = server.clone();
        connections.spawn(async move { connection(&server, accepted).await });
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn connection(server: &Server, Accepted { stream, from, ticket }: Accepted) -> Option<()> {
    let (evicted, first_call_by) = (ticket.evicted(), Instant::now() + limits::HANDSHAKE_TIME);
    let activity = Arc::new(Activity::new(ticket, server.allowance.clone()));
    let stream = Box::new(Paced::new(stream, activity.clone()));
    let (stream, privilege, reads, controls) = match &server.exposure {
        Exposure::Local(_) => (stream as _, Privilege::Local, Scope::All, Scope::All),
        Exposure::Public(None, open) => {
            (stream as _, Privilege::Reader, open.clone(), open.clone())
        }
        Exposure::Public(Some(tls), open) => {
            let handshake = Box::pin(timeout_at(first_call_by, tls.accept_anyone(stream)));
            match evicted.run_until_cancelled(handshake).await?.ok()?.ok()? {
                (stream, None) => (stream, Privilege::Reader, open.clone(), open.clone()),
                (stream, Some(Standing::Member)) => {
                    (stream, Privilege::Member, Scope::All, Scope::All)
                }
                (stream, Some(Standing::Guest(service))) => (
                    stream,
                    Privilege::Member,
                    open.clone().and(service.clone()),
                    Scope::of(service),
                ),
            }
        }
    };
    let service = ServiceBuilder::new()
        .layer_fn(|inner| Count { inner, metrics: server.metrics.clone() })
        .layer(AccessLayer {
            caller: Arc::new(Caller { privilege, reads, controls, address: from }),
            activity: activity.clone(),
        })
        .map_response(members::fill_in)
        .service(server.routes.clone());
    let service = TowerToHyperService::new(service);
    let mut connection = Box::pin(settings().serve_connection(TokioIo::new(stream), service));
    let unused = async {
        sleep_until(first_call_by).await;
        if activity.has_called() {
            std::future::pending().await
        }
    };
    tokio::select! {
        _ = connection.as_mut() => return None,
        () = server.stop.cancelled() => {}
        () = evicted.cancelled() => {}
        () = unused => {}
    }
    // A GOAWAY tells the client to connect again, where a bare close would fail its next call.
    connection.as_mut().graceful_shutdown();
    let farewell = async {
        // A call may have crossed it.
        if timeout(FAREWELL, connection.as_mut()).await.is_err() && activity.has_called() {
            connection.as_mut().await.ok();
        }
    };
    tokio::select! {
        biased;
        () = farewell => None,
        () = evicted.cancelled() => None,
    }
}

fn settings() -> http2::Builder<TokioExecutor> {
    let mut settings = http2::Builder::new(TokioExecutor::new());
    settings
        .timer(TokioTimer::new())
        .keep_alive_interval(limits::CLIENT_SILENCE)
        .keep_alive_timeout(limits::CLIENT_SILENCE)
        // Above the limit on calls, so that a caller gets a refusal before it has to wait.
        .max_concurrent_streams(limits::CALLS as u32 + 1_000)
        // Past either of these the connection would end, and any campaign on it. Calls that time
        // out during a short stall would be enough, and `Paced` already bounds what they cost.
        .max_pending_accept_reset_streams(usize::MAX)
        .max_local_error_reset_streams(None)
        .max_header_list_size(limits::REQUEST as u32)
        // So that a watcher that does not read costs little, and skips to the newest state.
        .max_send_buf_size(1024)
        .initial_stream_window_size(65_535)
        .initial_connection_window_size(128 * 1024)
        .auto_date_header(false);
    settings
}
