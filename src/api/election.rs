//! `ElectionService`. `access` has checked the caller's privilege, and each method checks its scope.

use std::{
    pin::Pin,
    sync::Arc,
    time::{Duration, Instant},
};

use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_stream::Stream;
use tonic::{Code, Request, Response, Status, Streaming};

use super::{Lifelines, Scope, access::Caller, campaign, members::Members, messages};
use crate::{
    limits,
    node::{Handle, ReadError, ReelectError},
    proto::{
        CampaignManyRequest, CampaignManyResponse, CampaignRequest, CampaignResponse,
        CordonRequest, CordonResponse, CurrentVoteRequest, CurrentVoteResponse,
        ForceReelectionRequest, ForceReelectionResponse, ListChangesRequest, ListChangesResponse,
        ListMembersRequest, ListMembersResponse, ReportProgressRequest, ReportProgressResponse,
        WatchElectionsRequest, WatchElectionsResponse, WatchStateRequest, WatchStateResponse,
        election_service_server::ElectionService,
    },
    protocol::{Decline, NODE_NAMES, Name, Progress, Successor},
    text::printable,
};

pub type Answers<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;
pub type Reply<T> = Result<Response<T>, Status>;

pub fn shutting_down() -> Status {
    Status::unavailable("this node is shutting down; reconnect, or ask another")
}

impl From<ReadError> for Status {
    fn from(error: ReadError) -> Self {
        let code = if matches!(error, ReadError::Full) {
            Code::ResourceExhausted
        } else {
            Code::Unavailable
        };
        Self::new(code, error.to_string())
    }
}

fn caller<T>(request: &Request<T>) -> &Caller {
    request.extensions().get::<Arc<Caller>>().expect("`access` has seen every call")
}

pub struct Service {
    node: Handle,
    lifelines: Option<Arc<Lifelines>>,
    members: Members,
    watcher_slots: Arc<Semaphore>,
    watchers: Gauge,
}

impl Service {
    pub fn new(node: Handle, lifelines: Option<Arc<Lifelines>>, watchers: Gauge) -> Self {
        Self {
            node,
            lifelines,
            members: Members::default(),
            watcher_slots: Arc::new(Semaphore::new(limits::WATCHERS)),
            watchers,
        }
    }

    fn resolve<T>(&self, request: &Request<T>, election: &str) -> Result<Name, Status> {
        caller(request).reads.resolve(&self.node.config, election)
    }

    fn watcher_slot(&self) -> Result<WatcherSlot, Status> {
        let permit = self.watcher_slots.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!(
                "the limit of {} watchers is reached; watch another node",
                limits::WATCHERS
            ))
        })?;
        self.watchers.inc();
        Ok(WatcherSlot { watchers: self.watchers.clone(), _permit: permit })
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

fn keepalive(asked: Option<prost_types::Duration>) -> Result<Option<Duration>, Status> {
    match asked.map(Duration::try_from) {
        None | Some(Ok(Duration::ZERO)) => Ok(None),
        Some(Ok(interval)) if interval >= limits::KEEPALIVE => Ok(Some(interval)),
        Some(_) => Err(Status::invalid_argument(format!(
            "keepalive must be unset, or at least {:?}",
            limits::KEEPALIVE
        ))),
    }
}

/// `None` if the keep-alive is due first.
async fn within(keepalive: Option<Duration>, changed: impl Future<Output = bool>) -> Option<bool> {
    match keepalive {
        Some(interval) => tokio::time::timeout(interval, changed).await.ok(),
        None => Some(changed.await),
    }
}

#[tonic::async_trait]
impl ElectionService for Service {
    type WatchStateStream = Answers<WatchStateResponse>;
    type CampaignStream = Answers<CampaignResponse>;
    type CampaignManyStream = Answers<CampaignManyResponse>;
    type WatchElectionsStream = Answers<WatchElectionsResponse>;

    async fn current_vote(
        &self,
        request: Request<CurrentVoteRequest>,
    ) -> Reply<CurrentVoteResponse> {
        let name = self.resolve(&request, &request.get_ref().election)?;
        let view = self.node.read(&name)?.state().await?;
        Ok(Response::new(CurrentVoteResponse {
            state: Some(messages::state(&self.node.config, &name, view)),
        }))
    }

    async fn watch_state(
        &self,
        request: Request<WatchStateRequest>,
    ) -> Reply<Self::WatchStateStream> {
        let keepalive = keepalive(request.get_ref().keepalive)?;
        let (name, slot) =
            (self.resolve(&request, &request.get_ref().election)?, self.watcher_slot()?);
        let (config, mut reader) = (self.node.config.clone(), self.node.read(&name)?);
        Ok(Response::new(Box::pin(async_stream::stream! {
            let _slot = slot;
            let (mut changed, mut last) = (None, 0);
            while changed != Some(false) {
                let view = match reader.state().await {
                    Ok(view) => view,
                    Err(error) => return yield Err(error.into()),
                };
                if std::mem::replace(&mut last, view.revision) != view.revision || changed.is_none() {
                    yield Ok(WatchStateResponse { state: Some(messages::state(&config, &name, view)) });
                }
                changed = within(keepalive, reader.changed()).await;
            }
            yield Err(shutting_down());
        })))
    }

    async fn watch_elections(
        &self,
        request: Request<WatchElectionsRequest>,
    ) -> Reply<Self::WatchElectionsStream> {
        let (WatchElectionsRequest { prefix, keepalive: asked }, scope) =
            (request.get_ref(), caller(&request).reads.clone());
        let prefix = Scope::prefix(prefix).map_err(Status::invalid_argument)?;
        let (keepalive, slot) = (keepalive(*asked)?, self.watcher_slot()?);
        let (config, mut subscription) = (self.node.config.clone(), self.node.follow(prefix)?);
        Ok(Response::new(Box::pin(async_stream::try_stream! {
            let _slot = slot;
            let (mut last, mut answered) = (None, Instant::now());
            loop {
                let mut page = subscription.page().await?;
                page.leaders.retain(|(name, _)| scope.shows(&config, name));
                let (has_more, is_due) = (page.has_more, keepalive.is_some_and(|interval| answered.elapsed() >= interval));
                let is_news = page.reset || !page.leaders.is_empty() || !has_more && last != Some(page.is_complete());
                if is_news || is_due {
                    (last, answered) = (Some(page.is_complete()), Instant::now());
                    yield messages::elections(page);
                }
                let keepalive = keepalive.map(|interval| interval.saturating_sub(answered.elapsed()));
                if has_more {
                    tokio::task::yield_now().await;
                } else if within(keepalive, subscription.changed()).await == Some(false) {
                    Err(shutting_down())?;
                }
            }
        })))
    }

    async fn force_reelection(
        &self,
        request: Request<ForceReelectionRequest>,
    ) -> Reply<ForceReelectionResponse> {
        let election =
            caller(&request).controls.resolve(&self.node.config, &request.get_ref().election)?;
        let caller = caller(&request).to_string();
        let ForceReelectionRequest { successor, if_epoch, .. } = request.into_inner();
        let name = printable(successor.trim());
        let too_long = name.len() > limits::NAME;
        tracing::info!(
            caller,
            election = (election != self.node.config.election).then_some(&*election),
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
        let after = self
            .node
            .reelect(&election, successor, &caller, (if_epoch != 0).then_some(if_epoch))
            .await
            .map_err(|error| {
                let code = match &error {
                    ReelectError::Unread(ReadError::Full) => Code::ResourceExhausted,
                    ReelectError::NoLeader(_) | ReelectError::Stopped | ReelectError::Unread(_) => {
                        Code::Unavailable
                    }
                    ReelectError::OtherEpoch { .. }
                    | ReelectError::ZooKeeper
                    | ReelectError::Shard => Code::FailedPrecondition,
                    ReelectError::TimedOut(_) => Code::DeadlineExceeded,
                    ReelectError::Declined(declined) => match declined.cause {
                        Decline::Unknown => Code::NotFound,
                        Decline::Ambiguous => Code::InvalidArgument,
                        Decline::Ineligible | Decline::Shard => Code::FailedPrecondition,
                    },
                };
                Status::new(code, error.to_string())
            })?;
        Ok(Response::new(ForceReelectionResponse {
            state: Some(messages::state(&self.node.config, &election, after)),
        }))
    }

    async fn cordon(&self, request: Request<CordonRequest>) -> Reply<CordonResponse> {
        let (caller, CordonRequest { cordoned, leaving }) = (caller(&request), *request.get_ref());
        if !matches!(caller.controls, Scope::All) {
            return Err(Status::permission_denied(
                "a cordon is for all of a node's elections, and so needs a full member's certificate",
            ));
        }
        tracing::info!(caller = caller.to_string(), cordoned, "Cordon");
        if cordoned && leaving {
            self.node.announce_leaving().await;
        }
        let patience = self.node.handover_patience();
        match tokio::time::timeout(patience, self.node.cordon(cordoned)).await {
            Ok(true) => Ok(Response::new(CordonResponse {})),
            Ok(false) => Err(shutting_down()),
            Err(_) => Err(Status::deadline_exceeded(format!(
                "this node still leads after {patience:?}: an application has not stopped, or it was uncordoned meanwhile"
            ))),
        }
    }

    async fn list_changes(
        &self,
        request: Request<ListChangesRequest>,
    ) -> Reply<ListChangesResponse> {
        let name = self.resolve(&request, &request.get_ref().election)?;
        let changes = self.node.changes(&name);
        let latest = &changes[changes.len().saturating_sub(limits::CHANGES)..];
        let changes = latest.iter().map(|one| messages::change(&name, one)).collect();
        Ok(Response::new(ListChangesResponse { changes, election: name.to_string() }))
    }

    async fn campaign(
        &self,
        request: Request<Streaming<CampaignRequest>>,
    ) -> Reply<Self::CampaignStream> {
        Ok(Response::new(campaign::one(
            self.node.clone(),
            self.lifelines.clone(),
            request.into_inner(),
        )))
    }

    async fn campaign_many(
        &self,
        request: Request<Streaming<CampaignManyRequest>>,
    ) -> Reply<Self::CampaignManyStream> {
        Ok(Response::new(campaign::many(
            &self.node,
            self.lifelines.as_deref(),
            request.into_inner(),
        )))
    }

    async fn report_progress(
        &self,
        request: Request<ReportProgressRequest>,
    ) -> Reply<ReportProgressResponse> {
        let ReportProgressRequest { zxid, read_in, .. } = *request.get_ref();
        if zxid < 0 {
            return Err(Status::invalid_argument(format!("zxid must be zero or more, not {zxid}")));
        }
        let name = self.resolve(&request, &request.get_ref().election)?;
        if !self
            .node
            .report_progress(name.clone(), Progress { zxid, read_in })
            .await
            .ok_or_else(shutting_down)?
        {
            return Err(Status::resource_exhausted(format!(
                "{name}: the limit of {NODE_NAMES} elections with progress is reached; report 0 for those that are over"
            )));
        }
        Ok(Response::new(ReportProgressResponse { election: name.to_string() }))
    }

    async fn list_members(
        &self,
        request: Request<ListMembersRequest>,
    ) -> Reply<ListMembersResponse> {
        let name = self.resolve(&request, &request.get_ref().election)?;
        Ok(self.members.answer(&name, &self.node.members(&name).await?, self.node.roster().change))
    }
}
