use std::sync::Arc;

use crate::ledger::Ledger;
use crate::running::{Running, serve};

/// Small files and frequent checkpoints, so that kills land in the middle of rolling and saving them.
pub(crate) const BUSY_STORE: &str = "mappedFileSizeCommitLog=262144\nmappedFileSizeConsumeQueue=2000\n\
    maxHashSlotNum=500\nmaxIndexNum=700\nflushConsumerOffsetInterval=1\n";

async fn kill_repeatedly(flush: &str) {
    let rounds = std::env::var("KILL_ROUNDS").map_or(8, |rounds| rounds.parse().unwrap());
    let (directory, ledger) = (tempfile::tempdir().unwrap(), Arc::<Ledger>::default());
    let start = || Running::start(&mut serve(directory.path(), &format!("{BUSY_STORE}flushDiskType={flush}")));
    for round in 0..rounds {
        ledger.load_and_kill(start(), 1 + round * 617 % 1500).await;
    }
    assert_eq!(ledger.audit(&start()).await, 0, "of {} acknowledged messages", ledger.len());
}

#[tokio::test]
async fn sigkill_loses_nothing_acknowledged_under_asynchronous_flush() {
    kill_repeatedly("ASYNC_FLUSH").await;
}

#[tokio::test]
async fn sigkill_loses_nothing_acknowledged_under_synchronous_flush() {
    kill_repeatedly("SYNC_FLUSH").await;
}
