//! `CampaignMany`, and `Campaign` as its case of one name.

use std::sync::Arc;

use tokio_stream::StreamExt;
use tonic::{Code, Status, Streaming};

use super::{Lifelines, election::Answers, messages::duration, scope::Scope};
use crate::{
    node::Handle,
    proto::{self, CampaignManyRequest, CampaignManyResponse, CampaignRequest, CampaignResponse},
    protocol::{
        Answer, CampaignError, Change, EndCause, Heartbeat, Hold, Name, OneHold, shard_name,
    },
    text::check_name,
};

/// So many entries of each list keep an answer below the 4 MiB that gRPC clients take by default.
const ENTRIES: usize = 2_048;

fn code(error: CampaignError) -> Code {
    match error {
        CampaignError::NotEnabled | CampaignError::NotOwn => Code::FailedPrecondition,
        CampaignError::Taken => Code::AlreadyExists,
        CampaignError::Replaced | CampaignError::LifelineClosed => Code::Aborted,
        CampaignError::Sequence
        | CampaignError::BadName
        | CampaignError::BadProgress
        | CampaignError::BadCount => Code::InvalidArgument,
        CampaignError::Forbidden => Code::PermissionDenied,
        CampaignError::NodeFull | CampaignError::VoterFull | CampaignError::TooManyGroups => {
            Code::ResourceExhausted
        }
    }
}

pub fn one(
    node: Handle,
    lifelines: Option<Arc<Lifelines>>,
    mut requests: Streaming<CampaignRequest>,
) -> Answers<CampaignResponse> {
    Box::pin(async_stream::try_stream! {
        let Some(first) = requests.message().await? else { return };
        let name = Scope::All.resolve(&node.config, &first.election)?;
        let (election, mut bid) = (name.to_string(), Some(Change::Bid(name.clone(), 0)));
        let requests = tokio_stream::once(first).chain(requests.map_while(Result::ok)).map(move |request| {
            let CampaignRequest { sequence, stopped_epoch: epoch, enforces_drain, cause, withdraws, .. } = request;
            let cause = [EndCause::Unwell, EndCause::ApplicationLost].into_iter().find(|known| known.words().0 == cause);
            let explained = cause.filter(|_| epoch != 0).map(|cause| Change::Explain(name.clone(), cause));
            let stopped = (epoch != 0).then(|| Change::Stopped(Hold { name: name.clone(), epoch }));
            let withdrawn = withdraws.then(|| Change::Withdraw(name.clone()));
            (Heartbeat { sequence, enforces_drain }, [bid.take(), explained, stopped, withdrawn].into_iter().flatten().collect())
        });
        let (stream, answers) = node.campaign(requests);
        let (mut hold, mut lifeline) = (OneHold::default(), lifelines.map(|all| all.offer(stream)));
        for await answer in answers {
            let answer = answer.and_then(|answer| hold.update(&answer).map(|()| answer));
            let answer = answer.map_err(|error| Status::new(code(error), format!("{election}: {error}")))?;
            yield CampaignResponse {
                sequence: answer.sequence,
                epoch: hold.epoch,
                valid_for: duration(answer.valid_for),
                stop_requested: hold.stop_requested,
                heartbeat_interval: duration(answer.heartbeat_interval),
                drain_timeout: duration(answer.drain_timeout),
                election: election.clone(),
                lifeline: lifeline.take(),
            };
        }
    })
}

pub fn many(
    node: &Handle,
    lifelines: Option<&Lifelines>,
    requests: Streaming<CampaignManyRequest>,
) -> Answers<CampaignManyResponse> {
    let own = node.config.election.clone();
    let requests = requests.map_while(move |request| Some(changes(&own, request.ok()?)));
    let (stream, answers) = node.campaign(requests);
    let mut lifeline = lifelines.map(|all| all.offer(stream));
    Box::pin(async_stream::try_stream! {
        let mut last = (0, None);
        for await answer in answers {
            let mut answer = answer.map_err(|error| Status::new(code(error), error.to_string()))?;
            // What does not fit goes ahead, with the old deadline, so that it extends nothing revoked.
            while answer.revoked.len().max(answer.stop_requested.len()).max(answer.refused.len()) > ENTRIES {
                let part = lists(&mut answer);
                yield CampaignManyResponse { sequence: last.0, valid_for: last.1, lifeline: lifeline.take(), ..part };
            }
            last = (answer.sequence, duration(answer.valid_for));
            let granted = take(&mut answer.granted, usize::MAX).map(|(granted, shards)| proto::Hold { shards, ..hold(granted) }).collect();
            yield CampaignManyResponse { sequence: last.0, valid_for: last.1, granted, lifeline: lifeline.take(), ..lists(&mut answer) };
        }
    })
}

fn changes(own: &Name, request: CampaignManyRequest) -> (Heartbeat, Vec<Change>) {
    let name = |asked: String| if asked.is_empty() { own.clone() } else { asked.into() };
    let withdrawn = request.withdrawn.into_iter().map(name).map(Change::Withdraw);
    let stopped = request
        .stopped
        .into_iter()
        .map(|hold| Change::Stopped(Hold { name: name(hold.election), epoch: hold.epoch }));
    let bids = request.bids.into_iter().map(|bid| match name(bid.election) {
        name if check_name(&name).is_err() => Change::Invalid(name, CampaignError::BadName),
        name if bid.zxid < 0 => Change::Invalid(name, CampaignError::BadProgress),
        name if bid.shards > 0 && check_name(&shard_name(&name, bid.shards - 1)).is_err() => {
            Change::Invalid(name, CampaignError::BadName)
        }
        name if bid.shards > 0 => Change::Join(name, bid.shards),
        name => Change::Bid(name, bid.zxid),
    });
    (
        Heartbeat { sequence: request.sequence, enforces_drain: request.enforces_drain },
        withdrawn.chain(stopped).chain(bids).collect(),
    )
}

fn take<T>(list: &mut Vec<T>, most: usize) -> impl Iterator<Item = T> {
    list.drain(list.len().saturating_sub(most)..)
}

fn hold(hold: Hold) -> proto::Hold {
    proto::Hold { election: hold.name.to_string(), epoch: hold.epoch, shards: 0 }
}

/// Takes as much as one message holds of all but the grants.
fn lists(answer: &mut Answer) -> CampaignManyResponse {
    let refusal = |(name, error): (Name, CampaignError)| proto::Refusal {
        election: name.to_string(),
        code: code(error).into(),
        reason: error.to_string(),
    };
    CampaignManyResponse {
        heartbeat_interval: duration(answer.heartbeat_interval),
        drain_timeout: duration(answer.drain_timeout),
        stop_requested: take(&mut answer.stop_requested, ENTRIES).map(hold).collect(),
        revoked: take(&mut answer.revoked, ENTRIES).map(hold).collect(),
        refused: take(&mut answer.refused, ENTRIES).map(refusal).collect(),
        ..CampaignManyResponse::default()
    }
}
