//! A leader-election sidecar: replicas elect a leader among themselves, with no outside store.
//!
//! Applications want [`client`], and the API's types in [`proto`]. To compile only those, depend on
//! this crate with `default-features = false, features = ["client"]`. The other public modules serve
//! the binary, its tests and the fuzzers, and may change in any release.
#![cfg(feature = "client")]
// Part of each leaf serves only the daemon.
#![cfg_attr(not(feature = "daemon"), allow(dead_code))]

pub mod client;
pub mod proto;

#[doc(hidden)]
pub mod clock;
#[doc(hidden)]
pub mod limits;
mod text;
mod tls;
mod transport;

#[cfg(feature = "daemon")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "daemon")]
#[doc(hidden)]
pub mod os;
#[cfg(feature = "daemon")]
#[doc(hidden)]
pub mod protocol;
#[cfg(feature = "daemon")]
#[doc(hidden)]
pub mod settings;
#[cfg(feature = "daemon")]
#[doc(hidden)]
pub mod store;
#[cfg(feature = "daemon")]
#[doc(hidden)]
pub mod wire;

#[cfg(feature = "daemon")]
mod api;
#[cfg(feature = "daemon")]
mod daemon;
#[cfg(feature = "daemon")]
mod kubernetes;
#[cfg(feature = "daemon")]
mod listener;
#[cfg(feature = "daemon")]
mod node;
#[cfg(feature = "daemon")]
mod peer;
#[cfg(feature = "daemon")]
mod probe;
#[cfg(feature = "daemon")]
mod sync;
