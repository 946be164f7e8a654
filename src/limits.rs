//! The limits of docs/limits.md, and the sharing of file descriptors among the listeners.

use std::time::Duration;

pub const MEBIBYTE: usize = 1024 * 1024;

/// Bytes in a node's name or address, or an election's name.
pub const NAME: usize = 253;
/// Bytes in a gRPC request, and in its headers.
pub const REQUEST: usize = 16 * 1024;
/// Bytes in a request of `CampaignMany`.
pub const MANY_REQUEST: usize = 4 * MEBIBYTE;
/// Bytes in a file of settings or certificates.
pub const FILE: usize = MEBIBYTE;
/// Guests of one voter.
pub const GUESTS: usize = 2_000;
/// Peer connections that have yet to send their first frame.
pub const PEER_HANDSHAKES: usize = 256;
/// How long a new connection may take to send its handshake or first request.
pub const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
/// Connections to one gRPC listener.
pub const GRPC_CONNECTIONS: usize = 16_384;
/// Calls under way on one gRPC listener, streams included.
pub const CALLS: usize = 20_000;
/// `Campaign` and `CampaignMany` calls. They are counted apart, so that no reader can keep one out.
pub const CAMPAIGNS: usize = 1_024;
/// Connections to the lifeline socket. One may outlive its campaign.
pub const LIFELINES: usize = 2 * CAMPAIGNS;
/// Connections to one gRPC listener whose clients have stopped reading.
pub const STALLED_CONNECTIONS: usize = 256;
/// The resident memory from which `grpc_public` takes no new call.
pub const PUBLIC_MEMORY: usize = 192 * MEBIBYTE;
/// The same for `grpc`. It is higher, so that strangers cannot shut the application out.
pub const LOCAL_MEMORY: usize = 216 * MEBIBYTE;
/// This much above either, that listener closes each connection that sends anything.
pub const MEMORY_SLACK: usize = 8 * MEBIBYTE;
/// Both limits rise by this for each name that a node votes on, bids for or follows.
pub const MEMORY_PER_NAME: usize = 1_024;
/// Names and prefixes that a node follows for its readers.
pub const TOPICS: usize = 40_000;
/// `WatchState` and `WatchElections` streams on one gRPC listener. Below [`CALLS`], so other calls still get through.
pub const WATCHERS: usize = 16_384;
/// Changes in one answer of `ListChanges`.
pub const CHANGES: usize = 256;
/// The fastest keep-alive that a watcher may ask for.
pub const KEEPALIVE: Duration = Duration::from_millis(50);
/// A silent gRPC client is pinged after this long, and dropped after as long again.
pub const CLIENT_SILENCE: Duration = Duration::from_secs(10);
/// Connections to the HTTP listener.
pub const HTTP_CONNECTIONS: usize = 1_024;

/// Slots on the peer listener that guests never take: voters', and ZooKeeper observers'.
const PEER_RESERVE: usize = 64;
/// For the runtimes, the state file, certificates and look-ups.
const OWN_DESCRIPTORS: usize = 64;
/// For the dials that may overlap while a voter does not answer.
const DESCRIPTORS_PER_VOTER: usize = 16;

/// How many connections each listener may hold, such that all of them together cannot use up the
/// process's file descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub peer: usize,
    pub peer_handshakes: usize,
    pub guests: usize,
    pub http: usize,
    pub grpc: usize,
    pub lifelines: usize,
    pub grpc_public: usize,
}

impl Budget {
    /// Shares `descriptors` equally, and passes on what a listener has no use for.
    pub fn share(descriptors: usize, voters: usize, public: bool) -> Result<Self, String> {
        let own = OWN_DESCRIPTORS + DESCRIPTORS_PER_VOTER * voters;
        let least = own + 4 * (PEER_RESERVE + 32);
        if descriptors < least {
            return Err(format!(
                "only {descriptors} files may be open; raise `ulimit -n` to {least} or more"
            ));
        }
        let (mut left, mut listeners) = (descriptors - own, 3 + usize::from(public));
        let mut take = |wanted: usize| {
            let share = wanted.min(left / listeners.max(1));
            (left, listeners) = (left - share, listeners.saturating_sub(1));
            share
        };
        let http = take(HTTP_CONNECTIONS);
        let peer = take(GUESTS + PEER_HANDSHAKES + PEER_RESERVE);
        let (local, grpc_public) = (take(GRPC_CONNECTIONS + LIFELINES), take(GRPC_CONNECTIONS));
        let lifelines = LIFELINES.min(local / 4);
        let peer_handshakes = PEER_HANDSHAKES.min((peer - PEER_RESERVE) / 2);
        let guests = peer - PEER_RESERVE - peer_handshakes;
        Ok(Self {
            peer,
            peer_handshakes,
            guests,
            http,
            grpc: local - lifelines,
            lifelines,
            grpc_public,
        })
    }
}
