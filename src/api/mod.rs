//! What applications and operators talk to: gRPC and HTTP, both from the node's published state.

mod access;
mod campaign;
mod connection;
mod election;
mod grpc;
mod health;
mod http;
mod lifeline;
mod members;
mod memory;
mod messages;
mod metrics;
mod scope;

pub use grpc::{Exposure, serve as serve_grpc};
pub use http::serve as serve_http;
pub use lifeline::Lifelines;
pub use metrics::Metrics;
pub use scope::Scope;
