//! One connection: TLS, the handshake, then frames in both directions.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use bytes::BytesMut;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_util::codec::Decoder;

use super::Shared;
use crate::{
    limits,
    listener::{Accepted, Ticket},
    node::{Outbox, PeerEvent},
    protocol::{Cause, Connection, Failure, Name, NodeId},
    text::root_cause,
    tls,
    transport::Stream,
    wire::{self, FrameDecoder, HandshakeDecoder},
};

/// How long a closing connection waits for the peer to take its last messages.
pub(super) const LINGER: Duration = Duration::from_millis(200);

fn io_failure(error: io::Error) -> Failure {
    match error.kind() {
        _ if tls::is_refusal(&error) => {
            Failure::refused(Cause::Tls, format!("TLS: {}", tls::explain(&error)))
        }
        io::ErrorKind::UnexpectedEof => Failure::lost("connection closed"),
        _ => Failure::lost(root_cause(&error)),
    }
}

/// The next item, reading as much as that takes.
async fn read<D: Decoder<Error = wire::Error>>(
    decoder: &mut D,
    stream: &mut (impl AsyncRead + Unpin),
    buffer: &mut BytesMut,
) -> Result<D::Item, Failure> {
    loop {
        match decoder.decode(buffer) {
            Ok(Some(item)) => return Ok(item),
            Ok(None) => buffer.reserve(1024),
            Err(error @ wire::Error::Tls) => {
                return Err(Failure::refused(Cause::Tls, error.to_string()));
            }
            Err(error) => return Err(Failure::refused(Cause::Malformed, error.to_string())),
        }
        if stream.read_buf(buffer).await.map_err(io_failure)? == 0 {
            return Err(io_failure(io::ErrorKind::UnexpectedEof.into()));
        }
    }
}

pub(super) async fn inbound(shared: Arc<Shared>, Accepted { mut stream, from, ticket }: Accepted) {
    let Some(from) = from else { return };
    let evicted = ticket.evicted();
    let session = async {
        let mut buffer = BytesMut::new();
        let handshake = async {
            let mut standing = tls::Standing::Member;
            if let Some(tls) = &shared.config.tls {
                (stream, standing) = tls.accept_peer(stream).await.map_err(io_failure)?;
            }
            Ok((read(&mut HandshakeDecoder, &mut stream, &mut buffer).await?, stream, standing))
        };
        match timeout(limits::HANDSHAKE_TIME, handshake).await {
            Ok(Ok((handshake, stream, standing))) => {
                let serial = shared.serials.fetch_add(1, Ordering::Relaxed);
                // ZooKeeper's wildcard: an observer that is a different one on each connection.
                let peer =
                    if handshake.id == NodeId::MAX { -(serial as NodeId) } else { handshake.id };
                Some((
                    Connection { serial, peer, dialled: false },
                    standing.service(),
                    stream,
                    buffer,
                ))
            }
            Ok(Err(failure)) => {
                shared.events.send(PeerEvent::Stranger(from, failure)).await.ok().and(None)
            }
            Err(_) => None,
        }
    };
    if let Some(Some((connection, service, stream, buffer))) =
        evicted.run_until_cancelled(session).await
    {
        carry(&shared, connection, (from, service), stream, buffer, Some(ticket)).await;
    }
}

pub(super) async fn outbound(shared: Arc<Shared>, peer: NodeId, stream: TcpStream, to: SocketAddr) {
    let handshake = async {
        stream.set_nodelay(true)?;
        let mut stream: Stream = Box::new(stream);
        if let Some(tls) = &shared.config.tls {
            stream = tls.connect_to_member(stream).await?;
        }
        // In one write: ZooKeeper rejects an address that arrives in two pieces.
        let mut bytes = BytesMut::new();
        shared.handshake.encode(&mut bytes);
        stream.write_all(&bytes).await?;
        Ok(stream)
    };
    let mut handshake = Box::pin(handshake);
    shared.handshakes().insert((peer, to));
    let mut outcome = timeout(shared.config.patience, &mut handshake).await;
    shared.handshakes().remove(&(peer, to));
    if outcome.is_err() {
        let failure = Failure::lost("connected, but it says nothing");
        shared.events.send(PeerEvent::DialFailed(peer, failure)).await.ok();
        // Another dial may begin, but this one keeps its place in a busy voter's queue.
        outcome =
            timeout(limits::HANDSHAKE_TIME.min(shared.config.patience * 5), &mut handshake).await;
    }
    drop(handshake);
    match outcome {
        Ok(Ok(stream)) => {
            let serial = shared.serials.fetch_add(1, Ordering::Relaxed);
            let connection = Connection { serial, peer, dialled: true };
            carry(&shared, connection, (to, None), stream, BytesMut::new(), None).await;
        }
        Ok(Err(error)) => {
            drop(shared.events.send(PeerEvent::DialFailed(peer, io_failure(error))).await)
        }
        Err(_) => {}
    }
}

/// Carries frames until either end is done with the connection.
async fn carry(
    shared: &Shared,
    connection: Connection,
    (address, service): (SocketAddr, Option<Name>),
    stream: Stream,
    mut buffer: BytesMut,
    mut ticket: Option<Ticket>,
) {
    let _busy = shared.connections.token();
    let (outbox, share) =
        (Arc::new(Outbox::default()), service.as_ref().map(|service| shared.share(service)));
    if shared
        .events
        .send(PeerEvent::Opened(connection, address.ip(), service, outbox.clone()))
        .await
        .is_err()
    {
        return;
    }
    let evicted = ticket.as_ref().map(Ticket::evicted).unwrap_or_default();
    let (mut reader, writer) = tokio::io::split(stream);
    // After a failed write there may still be something to read, such as a release.
    let mut writing = std::pin::pin!(async {
        write(writer, &outbox).await.ok();
        std::future::pending::<()>().await;
    });
    let reading = async {
        let (mut first, mut decoder) = (ticket.as_mut(), FrameDecoder::default());
        loop {
            let message = match read(&mut decoder, &mut reader, &mut buffer).await {
                Ok(message) => message,
                Err(failure) => return failure,
            };
            // On this message the actor either admits the connection or closes it.
            if let Some(ticket) = first.take() {
                ticket.keep(true);
            }
            let place = match share.clone() {
                Some(share) => share.acquire_owned().await.ok(),
                None => None,
            };
            shared.events.send(PeerEvent::Received(connection, message, place)).await.ok();
        }
    };
    let failure = tokio::select! {
        biased;
        () = &mut writing => None,
        () = outbox.closing() => None,
        () = evicted.cancelled() => Some(Failure::lost("closed to make room for newer connections")),
        failure = reading => Some(failure),
    };
    if let Some(failure) = failure {
        shared.events.send(PeerEvent::Closed(connection, failure)).await.ok();
        return;
    }
    if let Some(ticket) = &mut ticket {
        ticket.keep(false);
    }
    // Closing with bytes unread would send a reset, which can cost the peer our last messages.
    let mut sink = tokio::io::sink();
    tokio::select! {
        biased;
        () = writing => {}
        _ = tokio::io::copy(&mut reader, &mut sink) => {}
        () = evicted.cancelled() => {}
        () = tokio::time::sleep(LINGER) => {}
    }
}

async fn write(mut writer: impl AsyncWrite + Unpin, outbox: &Outbox) -> io::Result<()> {
    let mut buffer = BytesMut::new();
    while outbox.drain(|message| wire::encode(message, &mut buffer)).await {
        writer.write_all_buf(&mut buffer).await?;
        writer.flush().await?;
    }
    writer.shutdown().await
}
