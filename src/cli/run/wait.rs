//! `--wait`: a first win that may not come in time.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_stream::StreamExt;

use crate::{
    client::{Campaign, Client, Error, Guard, Update},
    proto::State,
    text::printable,
};

/// How long `--wait 0s` gives an election that nobody is known to hold.
const ELECTION: Duration = Duration::from_secs(3);
/// How long it may take to find out why it has not won.
const INQUIRY: Duration = Duration::from_millis(200);

/// Gives the guard, or why there is none after `wait`.
pub(super) async fn win(
    client: &Client,
    campaign: &mut Campaign,
    wait: Option<Duration>,
) -> Result<Result<Guard, String>, Error> {
    let Some(wait) = wait else { return campaign.won().await.map(Ok) };
    let attempt = async {
        // Once it has bid, it cannot tell its own lead from that of another application on its node.
        if wait.is_zero()
            && let Ok(state @ State { leader: Some(_), .. }) = client.state().await
        {
            return Ok(Err(explain(&state)));
        }
        tokio::select! {
            biased;
            guard = campaign.won() => guard.map(Ok),
            state = held_elsewhere(client), if wait.is_zero() => Ok(Err(explain(&state))),
        }
    };
    tokio::select! {
        biased;
        outcome = attempt => return outcome,
        () = sleep(if wait.is_zero() { ELECTION } else { wait }) => {}
    }
    Ok(Err(match timeout(INQUIRY, client.state()).await {
        Ok(Ok(state)) => explain(&state),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "the node does not hear a majority of the voters, or does not answer".to_owned(),
    }))
}

async fn held_elsewhere(client: &Client) -> State {
    let mut updates = client.watch();
    loop {
        if let Some(Update::State(state)) = updates.next().await
            && state.leader.is_some()
            && !state.is_leader
        {
            return *state;
        }
    }
}

fn explain(state: &State) -> String {
    printable(&match &state.leader {
        Some(leader) => format!("{} holds it, in epoch {}", leader.name, state.epoch),
        None => state.reason.clone(),
    })
}
