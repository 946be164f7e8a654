//! Listening sockets that strangers cannot fill up.
//!
//! A new connection holds its slot only until a newer one needs it. Once it has shown that it
//! means business, its owner calls [`Ticket::keep`].

use std::{
    collections::BTreeMap,
    fmt, fs, io,
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::PathBuf,
    str::FromStr,
    sync::{Arc, Mutex},
    time::Duration,
};

use prometheus_client::metrics::counter::Counter;
use socket2::{Domain, Socket, Type};
use tokio::{
    net::{TcpListener, UnixListener},
    sync::mpsc::{UnboundedReceiver, unbounded_channel},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use crate::{
    sync::lock,
    transport::{Door, Stream, unix_path},
};

/// Where to listen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    /// This port on IPv4 and, where the machine has it, IPv6.
    Everywhere(u16),
    Unix(PathBuf),
    /// Only this process can connect, through a [`Door`].
    Inside,
}

impl Address {
    /// Whether only this machine can connect.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Tcp(address) => address.ip().to_canonical().is_loopback(),
            Self::Everywhere(_) => false,
            Self::Unix(_) | Self::Inside => true,
        }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(path) = unix_path(text) {
            return Ok(Self::Unix(path));
        }
        let parsed = match text.to_ascii_lowercase().rsplit_once(':') {
            Some(("", port)) => port.parse().map(Self::Everywhere).ok(),
            Some(("localhost", port)) => {
                port.parse().map(|port| Self::Tcp((Ipv4Addr::LOCALHOST, port).into())).ok()
            }
            _ => text.parse().map(Self::Tcp).ok(),
        };
        parsed.ok_or_else(|| format!("\"{text}\" is not IP:PORT, [IPV6]:PORT, :PORT or unix:PATH"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(formatter),
            Self::Everywhere(port) => write!(formatter, ":{port}"),
            Self::Unix(path) => write!(formatter, "unix:{}", path.display()),
            Self::Inside => formatter.write_str("off"),
        }
    }
}

#[derive(Debug)]
enum Source {
    Socket(Socket),
    Inside(Door, UnboundedReceiver<Stream>),
}

/// A socket that is bound but belongs to no runtime yet.
#[derive(Debug)]
pub struct Bound {
    source: Source,
    /// With the port that the system chose, if it was 0.
    pub address: Address,
}

impl Bound {
    pub fn new(address: &Address) -> Result<Self, String> {
        Self::bind(address).map_err(|error| {
            format!("cannot listen on {address}: {}", crate::text::root_cause(&error))
        })
    }

    /// Bounds what the kernel holds for each caller, which counts towards a container's memory.
    pub fn with_small_buffers(self) -> io::Result<Self> {
        if let (Source::Socket(socket), Address::Tcp(_)) = (&self.source, &self.address) {
            socket.set_recv_buffer_size(64 * 1024)?;
            crate::os::limit_unsent(socket, 16 * 1024)?;
        }
        Ok(self)
    }

    pub fn door(&self) -> Option<Door> {
        if let Source::Inside(door, _) = &self.source { Some(door.clone()) } else { None }
    }

    fn bind(address: &Address) -> io::Result<Self> {
        let (socket, address) = match address {
            Address::Inside => {
                let (door, arrivals) = unbounded_channel();
                return Ok(Self {
                    source: Source::Inside(door, arrivals),
                    address: Address::Inside,
                });
            }
            Address::Tcp(address) => bind_tcp(*address)?,
            Address::Everywhere(port) => {
                match bind_tcp((std::net::Ipv6Addr::UNSPECIFIED, *port).into()) {
                    Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                        bind_tcp((Ipv4Addr::UNSPECIFIED, *port).into())?
                    }
                    bound => bound?,
                }
            }
            Address::Unix(path) => {
                let is_socket =
                    fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
                let answer =
                    std::os::unix::net::UnixStream::connect(path).map_err(|error| error.kind());
                if is_socket && matches!(answer, Err(io::ErrorKind::ConnectionRefused)) {
                    // A killed process left it behind.
                    fs::remove_file(path)?;
                }
                let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
                socket.bind(&socket2::SockAddr::unix(path)?)?;
                fs::set_permissions(path, fs::Permissions::from_mode(0o660))?;
                (socket, address.clone())
            }
        };
        socket.listen(4096)?;
        socket.set_nonblocking(true)?;
        Ok(Self { source: Source::Socket(socket), address })
    }
}

fn bind_tcp(address: SocketAddr) -> io::Result<(Socket, Address)> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    let bound = socket.local_addr()?.as_socket().unwrap_or(address);
    Ok((socket, Address::Tcp(bound)))
}

#[derive(Debug, Default)]
struct Slots {
    kept: usize,
    numbered: u64,
    /// The connections that may be evicted, longest idle first.
    unproven: BTreeMap<u64, CancellationToken>,
}

impl Slots {
    fn enlist(&mut self, evicted: &CancellationToken) -> u64 {
        self.numbered += 1;
        self.unproven.insert(self.numbered, evicted.clone());
        self.numbered
    }
}

/// One connection's slot, until it is dropped.
#[derive(Debug)]
pub struct Ticket {
    slots: Arc<Mutex<Slots>>,
    number: u64,
    evicted: CancellationToken,
    kept: bool,
}

impl Ticket {
    /// Cancelled when the connection must make room.
    pub fn evicted(&self) -> CancellationToken {
        self.evicted.clone()
    }

    /// Protects the connection from eviction, or ends that protection.
    pub fn keep(&mut self, keep: bool) {
        let mut slots = lock(&self.slots);
        if keep && slots.unproven.remove(&self.number).is_some() {
            self.kept = true;
            slots.kept += 1;
        } else if !keep && std::mem::take(&mut self.kept) {
            slots.kept -= 1;
            self.number = slots.enlist(&self.evicted);
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut slots = lock(&self.slots);
        slots.kept -= usize::from(self.kept);
        slots.unproven.remove(&self.number);
    }
}

pub struct Accepted {
    pub stream: Stream,
    /// `None` but on TCP.
    pub from: Option<SocketAddr>,
    pub ticket: Ticket,
}

#[derive(Debug)]
enum Acceptor {
    Tcp(TcpListener),
    Unix(UnixListener),
    Inside(UnboundedReceiver<Stream>),
}

#[derive(Debug)]
pub struct Listener {
    acceptor: Acceptor,
    address: Address,
    limit: usize,
    unproven_limit: usize,
    slots: Arc<Mutex<Slots>>,

    /// Counts the connections that were closed for want of room.
    dropped: Counter,
    quiet_until: Instant,
}

impl Listener {
    /// Must be called on the runtime that will accept.
    pub fn new(
        bound: Bound,
        limit: usize,
        unproven_limit: usize,
        dropped: Counter,
    ) -> io::Result<Self> {
        let acceptor = match (bound.source, &bound.address) {
            (Source::Inside(_, arrivals), _) => Acceptor::Inside(arrivals),
            (Source::Socket(socket), Address::Unix(_)) => {
                Acceptor::Unix(UnixListener::from_std(socket.into())?)
            }
            (Source::Socket(socket), _) => Acceptor::Tcp(TcpListener::from_std(socket.into())?),
        };
        Ok(Self {
            acceptor,
            address: bound.address,
            limit,
            unproven_limit,
            slots: Arc::default(),

            dropped,
            quiet_until: Instant::now(),
        })
    }

    /// The next connection that there is room for. Errors are waited out.
    pub async fn accept(&mut self) -> Accepted {
        loop {
            // Lets an evicted connection close before the next takes a descriptor.
            tokio::task::yield_now().await;
            match self.accept_any().await {
                Ok((stream, from)) => {
                    if let Some(ticket) = self.make_room() {
                        return Accepted { stream, from, ticket };
                    }
                }
                Err(error) => {
                    self.warn(&format!("cannot accept: {error}"));
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
            }
        }
    }

    async fn accept_any(&mut self) -> io::Result<(Stream, Option<SocketAddr>)> {
        match &mut self.acceptor {
            Acceptor::Inside(arrivals) => match arrivals.recv().await {
                Some(stream) => Ok((stream, None)),
                None => std::future::pending().await,
            },
            Acceptor::Unix(listener) => Ok((Box::new(listener.accept().await?.0), None)),
            Acceptor::Tcp(listener) => {
                let (stream, from) = listener.accept().await?;
                // It fails only on a connection that is already gone, as its first read will show.
                stream.set_nodelay(true).ok();
                Ok((Box::new(stream), Some(SocketAddr::new(from.ip().to_canonical(), from.port()))))
            }
        }
    }

    fn make_room(&mut self) -> Option<Ticket> {
        let shared = self.slots.clone();
        let mut slots = lock(&shared);
        let unproven = slots.unproven.len();
        if unproven >= self.unproven_limit || slots.kept + unproven >= self.limit {
            self.dropped.inc();
            self.warn(
                "the connection limit is reached: closing idle connections first, then new ones",
            );
            slots.unproven.pop_first()?.1.cancel();
        }

        let evicted = CancellationToken::new();

        Some(Ticket {
            slots: self.slots.clone(),
            number: slots.enlist(&evicted),
            evicted,
            kept: false,
        })
    }

    fn warn(&mut self, message: &str) {
        if Instant::now() >= self.quiet_until {
            self.quiet_until = Instant::now() + Duration::from_secs(60);
            tracing::warn!(listener = %self.address, limit = self.limit, "{message}");
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Address::Unix(path) = &self.address {
            fs::remove_file(path).ok();
        }
    }
}
