//! Raft's log and vote. Each change is durable before it can be read.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;

use super::{Types, record, recorded};
use crate::{Records, Storage};

const VOTE: &str = "vote";
const PURGED: &str = "purged";
const ENTRY_PREFIX: &str = "entry/";

#[derive(Clone)]
pub(super) struct Log {
    storage: Arc<dyn Storage>,
    saved: Arc<Mutex<Saved>>,
}

struct Saved {
    vote: Option<VoteOf<Types>>,
    purged: Option<LogIdOf<Types>>,
    entries: BTreeMap<u64, EntryOf<Types>>,
}

fn entry_key(index: u64) -> String {
    format!("{ENTRY_PREFIX}{index:020}")
}

impl Log {
    pub(super) fn load(storage: Arc<dyn Storage>, records: &Records) -> io::Result<Self> {
        let mut entries = BTreeMap::new();
        for (_, bytes) in records.iter().filter(|(key, _)| key.starts_with(ENTRY_PREFIX)) {
            let entry: EntryOf<Types> = serde_json::from_slice(bytes)?;
            entries.insert(entry.log_id.index, entry);
        }
        let saved = Saved { vote: recorded(records, VOTE)?, purged: recorded(records, PURGED)?, entries };
        Ok(Self { storage, saved: Arc::new(Mutex::new(saved)) })
    }

    fn deletions(&self, range: impl RangeBounds<u64>) -> Vec<(String, Option<Vec<u8>>)> {
        self.saved.lock().entries.range(range).map(|(&index, _)| (entry_key(index), None)).collect()
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let saved = self.saved.lock();
        Ok(saved.entries.iter().filter(|(index, _)| range.contains(index)).map(|(_, entry)| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.saved.lock().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let saved = self.saved.lock();
        let last_log_id = saved.entries.last_key_value().map(|(_, entry)| entry.log_id).or(saved.purged);
        Ok(LogState { last_purged_log_id: saved.purged, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.storage.save(vec![record(VOTE, vote)]).await?;
        self.saved.lock().vote = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>, IntoIter: Send> + Send,
    {
        let entries: Vec<_> = entries.into_iter().map(|entry| (entry.log_id.index, entry)).collect();
        self.storage.save(entries.iter().map(|(index, entry)| record(&entry_key(*index), entry)).collect()).await?;
        self.saved.lock().entries.extend(entries);
        callback.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        let end = last.next_index();
        self.storage.save(self.deletions(end..)).await?;
        self.saved.lock().entries.retain(|&index, _| index < end);
        Ok(())
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        let mut changes = self.deletions(..=last.index);
        changes.push(record(PURGED, &last));
        self.storage.save(changes).await?;
        let mut saved = self.saved.lock();
        saved.purged = Some(last);
        saved.entries.retain(|&index, _| index > last.index);
        Ok(())
    }
}
