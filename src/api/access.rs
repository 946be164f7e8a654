//! The tower layer that decides who may call which method. A method that is not listed is denied.

use std::{
    convert::Infallible,
    fmt,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::{Context, Poll},
};

use http::{Request, Response};
use http_body_util::BodyExt;
use tonic::{Status, body::Body, codegen::BoxFuture};
use tower::{Layer, Service};

use super::{Scope, connection::Activity};
use crate::{clock, limits};

/// Each level may do all that the ones before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Privilege {
    /// Anyone who reaches `grpc_public`.
    Reader,
    /// There, with a certificate from the CA.
    Member,
    /// Anyone who reaches `grpc`.
    Local,
}

const CAMPAIGN: &str = "/electd.v1.ElectionService/Campaign";
pub const CAMPAIGN_MANY: &str = "/electd.v1.ElectionService/CampaignMany";

/// Each method's path, its name in metrics, and the privilege that it needs.
pub const METHODS: [(&str, &str, Privilege); 14] = [
    ("/electd.v1.ElectionService/CurrentVote", "CurrentVote", Privilege::Reader),
    ("/electd.v1.ElectionService/WatchState", "WatchState", Privilege::Reader),
    ("/electd.v1.ElectionService/ListMembers", "ListMembers", Privilege::Reader),
    ("/electd.v1.ElectionService/ForceReelection", "ForceReelection", Privilege::Member),
    ("/electd.v1.ElectionService/WatchElections", "WatchElections", Privilege::Reader),
    ("/electd.v1.ElectionService/ListChanges", "ListChanges", Privilege::Reader),
    ("/electd.v1.ElectionService/Cordon", "Cordon", Privilege::Member),
    (CAMPAIGN, "Campaign", Privilege::Local),
    (CAMPAIGN_MANY, "CampaignMany", Privilege::Local),
    ("/electd.v1.ElectionService/ReportProgress", "ReportProgress", Privilege::Local),
    ("/grpc.health.v1.Health/Check", "Health", Privilege::Reader),
    ("/grpc.health.v1.Health/Watch", "Health", Privilege::Reader),
    ("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "Reflection", Privilege::Reader),
    (
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
        "Reflection",
        Privilege::Reader,
    ),
];

/// Who is at the other end of a connection. The address is for the log; it confers nothing.
#[derive(Debug)]
pub struct Caller {
    pub privilege: Privilege,
    /// The elections that it may see, and those that it may force if its privilege allows.
    pub reads: Scope,
    pub controls: Scope,
    pub address: Option<SocketAddr>,
}

impl fmt::Display for Caller {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let who = match self.privilege {
            Privilege::Reader => "reader",
            Privilege::Member => "member",
            Privilege::Local => "local",
        };
        match self.address {
            Some(address) => write!(formatter, "{who} at {address}"),
            None => write!(formatter, "{who} on this machine"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct AccessLayer {
    pub caller: Arc<Caller>,
    pub activity: Arc<Activity>,
}

impl<S> Layer<S> for AccessLayer {
    type Service = Access<S>;

    fn layer(&self, inner: S) -> Access<S> {
        Access { inner, rules: self.clone() }
    }
}

#[derive(Clone, Debug)]
pub struct Access<S> {
    inner: S,
    rules: AccessLayer,
}

fn check(caller: &Caller, path: &str) -> Result<Privilege, Status> {
    match METHODS.iter().find(|(listed, ..)| *listed == path) {
        Some((_, _, needed)) if caller.privilege >= *needed => Ok(*needed),
        Some((_, name, Privilege::Member)) => {
            // Anyone can ask, so at most one line a second.
            static LOGGED: AtomicU64 = AtomicU64::new(0);
            let second = clock::uptime().as_secs();
            if LOGGED.swap(second, Ordering::Relaxed) != second {
                tracing::warn!(caller = caller.to_string(), "{name} denied");
            }
            Err(Status::permission_denied(format!(
                "{name} needs the node's own `grpc` listener, or grpc_public_tls and a member's certificate"
            )))
        }
        Some((_, name, _)) => Err(Status::permission_denied(format!(
            "{name} is served only on the node's own `grpc` listener"
        ))),
        None => {
            Err(Status::unimplemented("electd has no such method; reflection lists those it has"))
        }
    }
}

impl<S, B> Service<Request<B>> for Access<S>
where
    S: Service<Request<B>, Response = Response<Body>, Error = Infallible, Future: Send + 'static>,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Response<Body>, Infallible>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let (AccessLayer { caller, activity }, path) = (&self.rules, request.uri().path());
        let permit = check(caller, path).and_then(|needed| {
            Ok((needed, activity.call(matches!(path, CAMPAIGN | CAMPAIGN_MANY))?))
        });
        let (needed, permit) = match permit {
            Ok(admitted) => admitted,
            Err(status) => return Box::pin(std::future::ready(Ok(status.into_http()))),
        };
        request.extensions_mut().insert(caller.clone());
        let response = self.inner.call(request);
        Box::pin(async move {
            // The call lasts as long as its response's body does.
            let holding = move |frame| {
                let _ = &permit;
                frame
            };
            // What anyone may call answers at once, unless the request never arrives in full.
            let response = if needed == Privilege::Reader {
                let late = |_| {
                    Ok(Status::deadline_exceeded("the request did not arrive in time").into_http())
                };
                tokio::time::timeout(limits::HANDSHAKE_TIME, response).await.unwrap_or_else(late)
            } else {
                response.await
            };
            Ok(response?.map(|body| Body::new(body.map_frame(holding))))
        })
    }
}
