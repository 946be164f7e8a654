//! The socket on which the kernel tells the node that an application has died.
//!
//! It is in the abstract namespace, which a pod's containers share. Anyone there can connect, so a
//! token is a stream's id with a signature that only this process can make.

use std::{io, os::unix::net, sync::Arc, time::Duration};

use ring::{hmac, rand::SystemRandom};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::{
    io::AsyncReadExt,
    net::{UnixListener, UnixStream},
    sync::Semaphore,
    time::{sleep, timeout},
};

use crate::{limits, node::Handle, proto::Lifeline, protocol::StreamId};

const ID: usize = size_of::<StreamId>();
const TOKEN: usize = ID + ring::digest::SHA256_OUTPUT_LEN;

#[derive(Debug)]
pub struct Lifelines {
    socket: String,
    key: hmac::Key,
}

impl Lifelines {
    /// Also gives what serves up to `limit` connections. That needs a thread to itself: a stranger
    /// can send a descriptor whose close blocks. Fails on a system without the abstract namespace.
    pub fn bind(
        node: Handle,
        limit: usize,
    ) -> io::Result<(Arc<Self>, impl Future<Output = io::Result<()>>)> {
        let key = hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new())
            .map_err(|_| io::Error::other("the system gives no random numbers"))?;
        let socket = format!("electd/{:016x}", node.config.incarnation);
        let listener = UnixListener::bind(format!("\0{socket}"))?.into_std()?;
        let lifelines = Arc::new(Self { socket, key });
        Ok((lifelines.clone(), lifelines.accept(listener, node, limit)))
    }

    pub fn offer(&self, stream: StreamId) -> Lifeline {
        let id = stream.to_be_bytes();
        let token = [&id, hmac::sign(&self.key, &id).as_ref()].concat();
        Lifeline { socket: self.socket.clone(), token }
    }

    async fn accept(
        self: Arc<Self>,
        listener: net::UnixListener,
        node: Handle,
        limit: usize,
    ) -> io::Result<()> {
        let (listener, slots) =
            (UnixListener::from_std(listener)?, Arc::new(Semaphore::new(limit)));
        loop {
            let Ok((connection, _)) = listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let Ok(slot) = slots.clone().try_acquire_owned() else { continue };
            let (lifelines, node) = (self.clone(), node.clone());
            tokio::spawn(async move {
                if let Some(stream) = lifelines.closed(connection).await {
                    node.lifeline_closed(stream).await;
                }
                drop(slot);
            });
        }
    }

    /// Waits for the far end to close, and gives its stream. Whatever else happens proves nothing.
    async fn closed(&self, mut connection: UnixStream) -> Option<StreamId> {
        let mut token = [0; TOKEN];
        timeout(limits::HANDSHAKE_TIME, connection.read_exact(&mut token)).await.ok()?.ok()?;
        let (id, signature) = token.split_first_chunk::<ID>()?;
        hmac::verify(&self.key, id, signature).ok()?;
        let is_at_end = connection.read(&mut [0]).await.ok()? == 0;
        // Many tools shut down their half after the last write, and live on. That is no hang-up.
        let mut polled = [PollFd::new(&connection, PollFlags::empty())];
        poll(&mut polled, Some(&Timespec::default())).ok()?;
        (is_at_end && polled[0].revents().contains(PollFlags::HUP))
            .then_some(StreamId::from_be_bytes(*id))
    }
}
