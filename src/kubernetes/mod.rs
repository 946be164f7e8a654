//! The little that electd asks of Kubernetes' API. No election ever waits for it.

mod api;
mod label;
mod labeller;
pub mod secret;

pub use self::{label::Label, labeller::Labeller};
