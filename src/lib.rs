//! A leader-election sidecar: replicas elect a leader among themselves, with no outside store.
//!
//! Applications want [`client`], and the API's types in [`proto`]. The other public modules serve
//! the binary, the simulator and the fuzzers, and may change in any release.

pub mod client;
pub mod proto;

#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod protocol;
#[doc(hidden)]
pub mod settings;
#[doc(hidden)]
pub mod store;
#[doc(hidden)]
pub mod wire;

mod api;
mod clock;
mod daemon;
mod kubernetes;
mod limits;
mod listener;
mod node;
mod os;
mod peer;
mod probe;
mod text;
mod tls;
