//! `ElectionService`. Who may call what is `access`'s business, not this file's.

use std::{pin::Pin, sync::Arc, time::Duration};

use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_stream::{Stream, StreamExt};
use tonic::{Code, Request, Response, Status, Streaming};

use super::{access::Caller, members::Members, messages};
use crate::{
    limits,
    node::{Handle, ReelectError},
    proto::{
        CampaignRequest, CampaignResponse, CurrentVoteRequest, CurrentVoteResponse,
        ForceReelectionRequest, ForceReelectionResponse, ListMembersRequest, ListMembersResponse,
        ReportProgressRequest, ReportProgressResponse, WatchStateRequest, WatchStateResponse,
        election_service_server::ElectionService,
    },
    protocol::{CampaignError, Decline, Heartbeat, Successor},
    text::printable,
};

pub type Answers<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;
pub type Reply<T> = Result<Response<T>, Status>;

pub fn shutting_down() -> Status {
    Status::unavailable("this node is shutting down; reconnect, or ask another")
}

pub struct Service {
    node: Handle,
    members: Members,
    watcher_slots: Arc<Semaphore>,
    watchers: Gauge,
}

impl Service {
    pub fn new(node: Handle, watchers: Gauge) -> Self {
        Self {
            node,
            members: Members::default(),
            watcher_slots: Arc::new(Semaphore::new(limits::WATCHERS)),
            watchers,
        }
    }
}

/// Counts one watcher for as long as it lives.
struct WatcherSlot {
    watchers: Gauge,
    _permit: OwnedSemaphorePermit,
}

impl Drop for WatcherSlot {
    fn drop(&mut self) {
        self.watchers.dec();
    }
}

fn keepalive(request: &WatchStateRequest) -> Result<Option<Duration>, Status> {
    match request.keepalive.map(Duration::try_from) {
        None | Some(Ok(Duration::ZERO)) => Ok(None),
        Some(Ok(interval)) if interval >= limits::KEEPALIVE => Ok(Some(interval)),
        Some(_) => Err(Status::invalid_argument(format!(
            "keepalive must be unset, or at least {:?}",
            limits::KEEPALIVE
        ))),
    }
}

#[tonic::async_trait]
impl ElectionService for Service {
    type WatchStateStream = Answers<WatchStateResponse>;
    type CampaignStream = Answers<CampaignResponse>;

    async fn current_vote(&self, _: Request<CurrentVoteRequest>) -> Reply<CurrentVoteResponse> {
        let state = Some(messages::state(&self.node.config, self.node.state()));
        Ok(Response::new(CurrentVoteResponse { state }))
    }

    async fn watch_state(
        &self,
        request: Request<WatchStateRequest>,
    ) -> Reply<Self::WatchStateStream> {
        let keepalive = keepalive(request.get_ref())?;
        let permit = self.watcher_slots.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!(
                "the limit of {} watchers is reached; watch another node",
                limits::WATCHERS
            ))
        })?;
        self.watchers.inc();
        let slot = WatcherSlot { watchers: self.watchers.clone(), _permit: permit };
        let (config, mut watcher) = (self.node.config.clone(), self.node.watch());
        Ok(Response::new(Box::pin(async_stream::stream! {
            let _slot = slot;
            let mut running = true;
            while running {
                yield Ok(WatchStateResponse { state: Some(messages::state(&config, watcher.state())) });
                running = match keepalive {
                    Some(interval) => tokio::time::timeout(interval, watcher.changed()).await.unwrap_or(true),
                    None => watcher.changed().await,
                };
            }
            yield Err(shutting_down());
        })))
    }

    async fn force_reelection(
        &self,
        request: Request<ForceReelectionRequest>,
    ) -> Reply<ForceReelectionResponse> {
        let caller = request.extensions().get::<Caller>().map(Caller::to_string);
        let ForceReelectionRequest { successor, if_epoch } = request.into_inner();
        let name = printable(successor.trim());
        let too_long = name.len() > limits::NAME;
        tracing::info!(
            caller,
            successor = if too_long { "(too long)" } else { &name },
            if_epoch,
            "ForceReelection"
        );
        if too_long {
            return Err(Status::invalid_argument(format!(
                "successor is longer than {} bytes",
                limits::NAME
            )));
        }
        if name.is_empty() && !successor.is_empty() {
            return Err(Status::invalid_argument(
                "successor is blank; give a node's name or id, or leave it empty to let any node lead",
            ));
        }
        if if_epoch < 0 {
            return Err(Status::invalid_argument(
                "if_epoch must be an epoch, or 0 for whichever leads",
            ));
        }
        let successor = if name.is_empty() { Successor::Any } else { Successor::Named(name) };
        let after =
            self.node.reelect(successor, (if_epoch != 0).then_some(if_epoch)).await.map_err(
                |error| {
                    let code = match &error {
                        ReelectError::NoLeader(_) | ReelectError::Stopped => Code::Unavailable,
                        ReelectError::OtherEpoch { .. } | ReelectError::ZooKeeper => {
                            Code::FailedPrecondition
                        }
                        ReelectError::TimedOut(_) => Code::DeadlineExceeded,
                        ReelectError::Declined(declined) => match declined.cause {
                            Decline::Unknown => Code::NotFound,
                            Decline::Ambiguous => Code::InvalidArgument,
                            Decline::Ineligible => Code::FailedPrecondition,
                        },
                    };
                    Status::new(code, error.to_string())
                },
            )?;
        Ok(Response::new(ForceReelectionResponse {
            state: Some(messages::state(&self.node.config, after)),
        }))
    }

    async fn campaign(
        &self,
        request: Request<Streaming<CampaignRequest>>,
    ) -> Reply<Self::CampaignStream> {
        let heartbeats = request.into_inner().map_while(|request| {
            let CampaignRequest { sequence, stopped_epoch, enforces_drain } = request.ok()?;
            Some(Heartbeat { sequence, stopped_epoch, enforces_drain })
        });
        let answers = self.node.campaign(heartbeats).map(|answer| {
            answer.map(messages::answer).map_err(|error| {
                let code = match error {
                    CampaignError::NotEnabled => Code::FailedPrecondition,
                    CampaignError::Taken => Code::AlreadyExists,
                    CampaignError::Replaced => Code::Aborted,
                    CampaignError::Sequence => Code::InvalidArgument,
                };
                Status::new(code, error.to_string())
            })
        });
        Ok(Response::new(Box::pin(answers)))
    }

    async fn report_progress(
        &self,
        request: Request<ReportProgressRequest>,
    ) -> Reply<ReportProgressResponse> {
        let zxid = request.get_ref().zxid;
        if zxid < 0 {
            return Err(Status::invalid_argument(format!("zxid must be zero or more, not {zxid}")));
        }
        let taken = self.node.report_progress(zxid).await;
        taken.then(|| Response::new(ReportProgressResponse {})).ok_or_else(shutting_down)
    }

    async fn list_members(&self, _: Request<ListMembersRequest>) -> Reply<ListMembersResponse> {
        Ok(self.members.answer(&self.node.roster().members))
    }
}
