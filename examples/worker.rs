//! Writes to a store only while it holds a campaign, with the epoch on every write.
//!
//! Usage: `worker ELECTD_ENDPOINT STORE_ADDRESS NAME`

use std::{error::Error, time::Duration};

use electd::client::Client;
use tokio::{io::AsyncWriteExt, net::TcpStream};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [endpoint, store, name] = &arguments[..] else {
        return Err("usage: worker ELECTD_ENDPOINT STORE_ADDRESS NAME".into());
    };
    let mut store = TcpStream::connect(store).await?;
    let mut campaign = Client::new(endpoint)?.with_lifeline().campaign();
    loop {
        let guard = campaign.won().await?;
        let work = async {
            for count in 1_u64.. {
                store.write_all(format!("{} {name} {count}\n", guard.epoch()).as_bytes()).await?;
                tokio::select! {
                    () = guard.stop_requested() => break,
                    () = tokio::time::sleep(Duration::from_millis(20)) => {}
                }
            }
            Ok::<(), std::io::Error>(())
        };
        // The guard cancels the work if the grant runs out. Dropping it resigns.
        guard.run(work).await.transpose()?;
    }
}
