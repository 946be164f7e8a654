//! The metrics, and the tower layer that counts calls. Every series exists from the start.

use std::{
    sync::{Arc, atomic::AtomicU64},
    task::{Context, Poll},
    time::Instant,
};

use http::{Request, Response};
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::Histogram,
    },
    registry::Registry,
};
use tonic::codegen::BoxFuture;
use tower::Service;

use super::access::METHODS;
use crate::{
    clock,
    node::{Handle, histogram},
    protocol::{Stage, Time},
    tls::Tls,
};

type Labels<const N: usize> = [(&'static str, &'static str); N];

#[derive(Debug)]
struct Method {
    succeeded: Counter,
    failed: Counter,
    seconds: Histogram,
}

#[derive(Debug)]
pub struct Metrics {
    pub(super) watchers: Gauge,
    dropped: Family<Labels<1>, Counter>,
    calls: Family<Labels<2>, Counter>,
    call_seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    /// In the order of [`METHODS`], then one for all others.
    methods: Vec<Method>,
    tls: Option<Tls>,
}

impl Metrics {
    pub fn new(tls: Option<Tls>) -> Self {
        let mut metrics = Self {
            watchers: Gauge::default(),
            dropped: Family::default(),
            calls: Family::default(),
            call_seconds: Family::new_with_constructor(|| histogram(0.000_1, 10, 6)),
            methods: Vec::new(),
            tls,
        };
        for name in METHODS.iter().map(|(_, name, _)| *name).chain(["other"]) {
            let calls = |outcome| {
                metrics.calls.get_or_create_owned(&[("method", name), ("outcome", outcome)])
            };
            let seconds = metrics.call_seconds.get_or_create_owned(&[("method", name)]);
            metrics.methods.push(Method {
                succeeded: calls("ok"),
                failed: calls("error"),
                seconds,
            });
        }
        ["peer_listen", "grpc", "grpc_public", "http"]
            .into_iter()
            .for_each(|name| drop(metrics.dropped(name)));
        metrics
    }

    /// Counts the connections that a listener closed for want of room.
    pub fn dropped(&self, listener: &'static str) -> Counter {
        self.dropped.get_or_create_owned(&[("listener", listener)])
    }

    /// Reads every gauge now, from one state.
    pub(super) fn render(&self, node: &Handle) -> String {
        let (state, roster, config) = (node.state(), node.roster(), &node.config);
        let census = node.census();
        let mut registry = Registry::with_prefix("electd");
        let guests = roster.members.iter().filter(|member| !member.voter && member.linked).count();
        for (name, help, value) in [
            ("is_leader", "Whether this node holds the lease", i64::from(state.is_leader())),
            ("has_leader", "Whether this node knows a leader", i64::from(state.leader.is_some())),
            ("epoch", "The leader's epoch, or 0", state.epoch().unwrap_or(0)),
            ("voters", "Voters in the list", roster.list.ids().len() as i64),
            ("majority", "Voters needed to lead", roster.list.majority() as i64),
            (
                "linked_voters",
                "Voters with a live link, this node included",
                roster.linked_voters as i64,
            ),
            ("linked_guests", "Guests with a live link, this node included", guests as i64),
            (
                "voter_change_pending",
                "Whether this voter or a linked one is between two lists",
                i64::from(
                    roster.change.as_ref().is_some_and(|change| change.stage != Stage::InForce),
                ),
            ),
            ("cordoned", "Whether this node is cordoned", i64::from(census.is_cordoned)),
            ("names_held", "Named elections that this node leads", census.held as i64),
            ("names_voted_on", "Named elections that this voter votes in", census.voted_on as i64),
            ("shards", "Shards of the groups that this node is in", census.shards as i64),
            ("shards_unowned", "Those of them that have no holder", census.unowned_shards as i64),
        ] {
            registry.register(name, help, ConstGauge::new(value));
        }
        registry.register(
            "epoch_ahead_seconds",
            "How far the highest epoch is ahead of this node's wall clock, or 0",
            ConstGauge::new(state.epoch_lead(clock::wall()).as_secs_f64()),
        );
        let own = state.leader.filter(|leader| leader.is_self);
        let headroom =
            own.map_or(0.0, |own| own.until.since(Time::from(clock::steady())).as_secs_f64());
        registry.register(
            "lease_headroom_seconds",
            "Time left on this node's lease, or 0",
            ConstGauge::new(headroom),
        );
        registry.register(
            "lease_seconds",
            "The lease setting",
            ConstGauge::new(config.lease.as_secs_f64()),
        );

        let round_trips = Family::<[(&str, i64); 1], Gauge<f64, AtomicU64>>::default();
        for voter in roster.members.iter().filter(|member| member.voter) {
            let seconds = voter.round_trip.unwrap_or_default().as_secs_f64();
            round_trips.get_or_create(&[("voter", voter.profile.id)]).set(seconds);
        }
        registry.register(
            "round_trip_seconds",
            "The last round trip to a voter, or 0",
            round_trips,
        );

        let expiry = self.tls.as_ref().map(Tls::expiry).unwrap_or_default();
        let expiries = Family::<Labels<1>, Gauge>::default();
        expiries.get_or_create(&[("certificate", "member")]).set(expiry.member);
        expiries.get_or_create(&[("certificate", "ca")]).set(expiry.ca);
        registry.register(
            "certificate_expiry_timestamp_seconds",
            "When it expires; 0 without TLS",
            expiries,
        );
        let failures = self.tls.as_ref().map(|tls| tls.reload_failures.clone()).unwrap_or_default();
        registry.register(
            "certificate_reload_failures",
            "Changed TLS files that could not be used",
            failures,
        );

        let counters = &node.counters;
        registry.register(
            "leader_changes",
            "Leaderships that this node has seen",
            counters.leader_changes.clone(),
        );
        registry.register(
            "election_seconds",
            "Time without a leader, for each new one",
            counters.election_seconds.clone(),
        );
        registry.register(
            "leaderships_ended",
            "Changes of leader, by why the last one ended",
            counters.endings.clone(),
        );
        registry.register("refusals", "Peer connections refused", counters.refusals.clone());
        registry.register(
            "state_write_seconds",
            "Time to write the state file",
            counters.write_seconds.clone(),
        );
        registry.register(
            "state_write_failures",
            "Failed writes of the state file",
            counters.write_failures.clone(),
        );
        registry.register(
            "connections_dropped",
            "Connections closed at a listener's limit",
            self.dropped.clone(),
        );
        registry.register(
            "watchers",
            "Open WatchState and WatchElections streams",
            self.watchers.clone(),
        );
        registry.register("rpcs", "gRPC calls", self.calls.clone());
        registry.register(
            "rpc_seconds",
            "Time until a call's answer began",
            self.call_seconds.clone(),
        );

        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .expect("a String takes any text");
        text
    }
}

#[derive(Clone, Debug)]
pub(super) struct Count<S> {
    pub inner: S,
    pub metrics: Arc<Metrics>,
}

impl<S, A, B> Service<Request<A>> for Count<S>
where
    S: Service<Request<A>, Response = Response<B>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<S::Response, S::Error>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<A>) -> Self::Future {
        let index = METHODS.iter().take_while(|(path, ..)| *path != request.uri().path()).count();
        let (metrics, started, response) =
            (self.metrics.clone(), Instant::now(), self.inner.call(request));
        Box::pin(async move {
            let (response, method) = (response.await?, &metrics.methods[index]);
            // Only a call that fails outright has its status among the headers.
            let failed = response.headers().get("grpc-status").is_some_and(|status| status != "0");
            if failed { &method.failed } else { &method.succeeded }.inc();
            method.seconds.observe(started.elapsed().as_secs_f64());
            Ok(response)
        })
    }
}
