//! Byte streams of any kind: TCP, Unix or TLS.

use std::path::PathBuf;

use tokio::io::{AsyncRead, AsyncWrite};

pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

pub type Stream = Box<dyn Transport>;

/// The path in `unix:PATH` or `unix://PATH`.
pub fn unix_path(text: &str) -> Option<PathBuf> {
    let path = text.strip_prefix("unix://").or_else(|| text.strip_prefix("unix:"))?;
    (!path.is_empty()).then(|| path.into())
}

/// Takes connections to a listener in this very process.
pub type Door = tokio::sync::mpsc::UnboundedSender<Stream>;
