//! What passes between replicas beside the log: offsets that were committed to a slave, and an Apache master's tables.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sprocket_broker::{Broker, SlaveCommits};
use sprocket_protocol::bodies::SlaveOffsets;
use sprocket_protocol::requests::GetSlaveOffsets;
use sprocket_remoting::{CallError, Link, Transport};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::registration::Registrar;
use crate::replication::master_client::MasterClient;

const HAND_OVER_EVERY: Duration = Duration::from_millis(250);
/// If this slave is promoted, what an Apache master delivered or was committed since the last poll comes again.
const POLL_EVERY: Duration = Duration::from_secs(2);
/// A master starts no later than this for the sake of a slave that does not answer.
const MAX_COLLECTION_TIME: Duration = Duration::from_secs(1);

/// A slave's work beside copying the log: handing offsets over, and polling an Apache master for its state.
pub(crate) async fn run(broker: Arc<Broker>, master: Arc<MasterClient>) {
    let (mut poll_at, mut last_failure) = (Instant::now(), None);
    loop {
        sleep(HAND_OVER_EVERY).await;
        if broker.store.is_leading() || !broker.replica.is_linked() || broker.quiesce.try_share(0).is_none() {
            continue;
        }
        let (is_mirror, started) = (broker.store.state().is_mirrored(), Instant::now());
        let mut outcome = master.hand_over_offsets(&broker.slave_commits, is_mirror).await.map_err(|e| e.to_string());
        if is_mirror && started >= poll_at {
            outcome = outcome.and(poll(&broker, &master).await);
            // Large tables must not keep the master busy.
            poll_at = Instant::now() + POLL_EVERY.max((10 * started.elapsed()).min(30 * POLL_EVERY));
        }
        if let Err(failure) = &outcome
            && last_failure.as_ref() != Some(failure)
        {
            tracing::warn!("cannot exchange topics and offsets with the master: {failure}; retrying");
        }
        last_failure = outcome.err();
    }
}

async fn poll(broker: &Arc<Broker>, master: &MasterClient) -> Result<(), String> {
    let answered = master.tables(broker.store.marks().written).await.map_err(|error| error.to_string())?;
    let Some((tables, log_end)) = answered else { return Ok(()) };
    while broker.store.marks().written < log_end {
        if !broker.replica.is_linked() {
            return Ok(());
        }
        sleep(HAND_OVER_EVERY / 10).await;
    }
    let broker = broker.clone();
    let mirrored = tokio::task::spawn_blocking(move || {
        let _share = broker.quiesce.share();
        broker.store.mirror(tables).map_err(|error| error.to_string())
    });
    mirrored.await.map_err(|error| error.to_string())?
}

/// Consumers committed to the slaves while the master was away, and must not be told its older offsets.
pub(crate) async fn collect_from_slaves(commits: &SlaveCommits, registrar: &Registrar, transport: &Transport) {
    let collect = async {
        let ask = |address: String| {
            let link = Link::new(address, Arc::new(())).over(transport);
            async move { link.peer().await?.call(&GetSlaveOffsets {}, MAX_COLLECTION_TIME).await }
        };
        let mut answers: JoinSet<Result<SlaveOffsets, CallError>> =
            registrar.slaves().await.into_iter().map(ask).collect();
        while let Some(answer) = answers.join_next().await {
            // Apache's slaves refuse, and one of ours that is missed here hands its offsets over by itself.
            if let Ok(Ok(committed)) = answer {
                commits.put(committed.offsets);
            }
        }
    };
    let _ = timeout(MAX_COLLECTION_TIME, collect).await;
}
