//! `grpc.health.v1`. The stock service keeps a status; `leader` must be read from the lease.

use tonic::{Request, Response, Status};
use tonic_health::pb::{
    HealthCheckRequest, HealthCheckResponse, health_check_response::ServingStatus,
    health_server::Health,
};

use super::election::{Answers, Reply, shutting_down};
use crate::{node::Handle, proto::election_service_server::SERVICE_NAME};

pub struct Service(pub Handle);

fn status(node: &Handle, service: &str) -> ServingStatus {
    let serving = match service {
        "" | SERVICE_NAME => *node.readiness().borrow(),
        "leader" => node.state().is_leader(),
        _ => return ServingStatus::ServiceUnknown,
    };
    if serving { ServingStatus::Serving } else { ServingStatus::NotServing }
}

#[tonic::async_trait]
impl Health for Service {
    type WatchStream = Answers<HealthCheckResponse>;

    async fn check(&self, request: Request<HealthCheckRequest>) -> Reply<HealthCheckResponse> {
        match status(&self.0, &request.get_ref().service) {
            ServingStatus::ServiceUnknown => Err(Status::not_found(format!(
                "the services are \"\", \"leader\" and \"{SERVICE_NAME}\""
            ))),
            status => Ok(Response::new(HealthCheckResponse { status: status.into() })),
        }
    }

    async fn watch(&self, request: Request<HealthCheckRequest>) -> Reply<Self::WatchStream> {
        let (node, service) = (self.0.clone(), request.into_inner().service);
        let (mut states, mut readiness) = (node.watch(), node.readiness());
        Ok(Response::new(Box::pin(async_stream::stream! {
            let (mut last, mut running) = (None, true);
            while running {
                let status = status(&node, &service);
                if last.replace(status) != Some(status) {
                    yield Ok(HealthCheckResponse { status: status.into() });
                }
                running = tokio::select! {
                    running = states.changed() => running,
                    running = readiness.changed() => running.is_ok(),
                };
            }
            yield Err(shutting_down());
        })))
    }
}
