//! A scripted peer on a real socket.

use std::{path::Path, sync::Arc, time::Duration};

use bytes::{BufMut, BytesMut};
use electd::{
    protocol::{Hello, Message, Notification, Profile, Rank, ServerState},
    wire::{self, FrameDecoder, Handshake, HandshakeDecoder},
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_util::codec::Decoder;

use super::{eventually, soon};

pub fn vote(state: ServerState, id: i64, zxid: i64, round: i64, epoch: i64) -> Notification {
    Notification::new(state, Rank { epoch, zxid, id }, round)
}

/// The hello of a guest of voter 1, which is the only voter.
pub fn hello(election: &str, id: i64, name: &str, lease: Duration) -> Message {
    let sender = Arc::new(Profile { id, name: name.to_owned(), address: String::new() });
    Message::Hello(Box::new(Hello {
        ensemble: election.to_owned(),
        voters: vec![1],
        sender,
        receiver: 1,
        incarnation: 1,
        lease,
        serial: 1,
        wall: None,
        understands: Default::default(),
        stance: None,
    }))
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub struct Peer {
    stream: Box<dyn Stream>,
    buffer: BytesMut,
}

impl Peer {
    pub async fn connect(address: &str) -> Self {
        let stream =
            eventually("the port to open", async || TcpStream::connect(address).await.ok()).await;
        Self { stream: Box::new(stream), buffer: BytesMut::new() }
    }

    /// Starts TLS towards a node of `ensemble`, and shows the certificate in the directory `identity`.
    pub async fn secured(self, ensemble: &str, ca: &Path, identity: Option<&Path>) -> Self {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(ca).unwrap()).unwrap();
        #[expect(deprecated, reason = "the provider that the product uses")]
        let builder = rustls::ClientConfig::builder().with_root_certificates(roots);
        let config = match identity {
            None => builder.with_no_client_auth(),
            Some(directory) => {
                let chain = vec![CertificateDer::from_pem_file(directory.join("tls.crt")).unwrap()];
                let key = PrivateKeyDer::from_pem_file(directory.join("tls.key")).unwrap();
                builder.with_client_auth_cert(chain, key).unwrap()
            }
        };
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
        let stream =
            connector.connect(ensemble.to_owned().try_into().unwrap(), self.stream).await.unwrap();
        Self { stream: Box::new(stream), buffer: self.buffer }
    }

    /// Connects as `id`. Without an address of its own, it uses the bare handshake.
    pub async fn dial(address: &str, id: i64, own: Option<&str>) -> Self {
        let (mut peer, mut bytes) = (Self::connect(address).await, BytesMut::new());
        Handshake { id, address: own.map(str::to_owned) }.encode(&mut bytes);
        peer.write(&bytes).await;
        peer
    }

    pub async fn accept(listener: &TcpListener) -> (Self, Handshake) {
        let mut peer = Self {
            stream: Box::new(soon(listener.accept()).await.unwrap().0),
            buffer: BytesMut::new(),
        };
        let handshake = peer.read(HandshakeDecoder).await.expect("no handshake");
        (peer, handshake)
    }

    /// A write to a closed connection shows at the next read.
    pub async fn write(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).await.ok();
        self.stream.flush().await.ok();
    }

    pub async fn send(&mut self, message: Message) {
        let mut bytes = BytesMut::new();
        wire::encode(&message, &mut bytes);
        self.write(&bytes).await;
    }

    /// Sends a vote in the 28-, 36- or 40-byte layout.
    pub async fn send_old(&mut self, vote: Notification, length: usize) {
        let mut bytes = BytesMut::new();
        wire::encode(&Message::Vote(vote), &mut bytes);
        bytes.truncate(4 + 36);
        bytes.put_i32(1);
        bytes[..4].copy_from_slice(&(length as i32).to_be_bytes());
        self.write(&bytes[..4 + length]).await;
    }

    async fn read<D: Decoder<Error = wire::Error>>(&mut self, mut decoder: D) -> Option<D::Item> {
        loop {
            if let Some(item) = decoder.decode(&mut self.buffer).unwrap() {
                return Some(item);
            }
            soon(self.stream.read_buf(&mut self.buffer)).await.ok().filter(|count| *count > 0)?;
        }
    }

    /// `None` once the connection has ended.
    pub async fn next(&mut self) -> Option<Message> {
        self.read(FrameDecoder::default()).await
    }

    pub async fn vote_where(&mut self, wanted: impl Fn(&Notification) -> bool) -> Notification {
        soon(async {
            loop {
                match self.next().await.expect("the connection ended") {
                    Message::Vote(vote) if wanted(&vote) => return vote,
                    _ => {}
                }
            }
        })
        .await
    }

    pub async fn closed(&mut self) {
        soon(async { while self.next().await.is_some() {} }).await;
    }
}
