//! A gRPC listener. It runs tonic's services on hyper directly, since each connection needs its
//! own TLS credentials, caller and deadline.

use std::sync::Arc;

use hyper::server::conn::http2;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::sync::Semaphore;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::service::Routes;
use tower::ServiceBuilder;

use super::{
    Metrics,
    access::{AccessLayer, Caller, Privilege},
    connection::{Activity, Paced},
    election, health,
    metrics::CountLayer,
};
use crate::{
    limits,
    listener::{Accepted, Listener},
    node::Handle,
    proto::{DESCRIPTORS, election_service_server::ElectionServiceServer},
    tls::Tls,
};

/// Who can reach a listener.
#[derive(Clone, Debug)]
pub enum Exposure {
    Local,
    Public(Option<Tls>),
}

struct Server {
    routes: Routes,
    exposure: Exposure,
    calls: Arc<Semaphore>,
    metrics: Arc<Metrics>,
    stop: CancellationToken,
}

fn routes(node: Handle, metrics: &Metrics) -> Routes {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let valid = "the descriptors are compiled in";
    let election =
        ElectionServiceServer::new(election::Service::new(node.clone(), metrics.watchers.clone()));
    let health = tonic_health::pb::health_server::HealthServer::new(health::Service(node));
    Routes::new(election.max_decoding_message_size(limits::REQUEST))
        .add_service(health.max_decoding_message_size(limits::REQUEST))
        .add_service(
            reflection().build_v1().expect(valid).max_decoding_message_size(limits::REQUEST),
        )
        .add_service(
            reflection().build_v1alpha().expect(valid).max_decoding_message_size(limits::REQUEST),
        )
        .prepare()
}

/// Serves until `stop`, then until the calls under way have ended.
pub async fn serve(
    mut listener: Listener,
    exposure: Exposure,
    node: Handle,
    metrics: Arc<Metrics>,
    stop: CancellationToken,
) {
    let (routes, calls) =
        (routes(node.relayed(), &metrics), Arc::new(Semaphore::new(limits::CALLS)));
    let server = Arc::new(Server { routes, exposure, calls, metrics, stop });
    let connections = TaskTracker::new();
    while let Some(accepted) = server.stop.run_until_cancelled(listener.accept()).await {
        connections.spawn(connection(server.clone(), accepted));
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn connection(server: Arc<Server>, Accepted { stream, from, ticket }: Accepted) {
    let (evicted, activity) = (ticket.evicted(), Arc::new(Activity::new(ticket)));
    let session = async {
        let (stream, privilege) = match &server.exposure {
            Exposure::Local => (stream, Privilege::Local),
            Exposure::Public(None) => (stream, Privilege::Reader),
            Exposure::Public(Some(tls)) => match Box::pin(tls.accept_anyone(stream)).await.ok()? {
                (stream, true) => (stream, Privilege::Member),
                (stream, false) => (stream, Privilege::Reader),
            },
        };
        let caller = Caller { privilege, address: from };
        let service = ServiceBuilder::new()
            .layer(CountLayer(server.metrics.clone()))
            .layer(AccessLayer { caller, calls: server.calls.clone(), activity: activity.clone() })
            .service(server.routes.clone());
        let mut connection = Box::pin(
            http2::Builder::new(TokioExecutor::new())
                .timer(TokioTimer::new())
                .keep_alive_interval(limits::CLIENT_SILENCE)
                .keep_alive_timeout(limits::CLIENT_SILENCE)
                // Above the limit on calls, so that a caller gets a refusal before it has to wait.
                .max_concurrent_streams(limits::CALLS as u32 + 100)
                .max_header_list_size(limits::REQUEST as u32)
                // So that a watcher that does not read costs little, and skips to the newest state.
                .max_send_buf_size(1024)
                .initial_stream_window_size(65_535)
                .initial_connection_window_size(128 * 1024)
                .auto_date_header(false)
                .serve_connection(
                    TokioIo::new(Paced::new(stream)),
                    TowerToHyperService::new(service),
                ),
        );
        if server.stop.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            connection.await.ok();
        }
        Some(())
    };
    let unwanted = async {
        evicted.run_until_cancelled(tokio::time::sleep(limits::HANDSHAKE_TIME)).await;
        if activity.has_called() {
            evicted.cancelled().await;
        }
    };
    tokio::select! {
        _ = session => {}
        () = unwanted => {}
    }
}
