//! A slave's requests to its master's main port.

use std::sync::Arc;
use std::time::Duration;

use sprocket_broker::{LiveSettings, SlaveCommits};
use sprocket_protocol::bodies::{GroupTable, SlaveOffset, TopicTable};
use sprocket_protocol::paging::read_pages;
use sprocket_protocol::requests::*;
use sprocket_protocol::{Content, LogOffset, Request, Status, host_and_port};
use sprocket_remoting::{CallError, Link, Transport};
use sprocket_replication::Master;
use sprocket_store::MasterTables;
use sprocket_sync::Mutex;

use crate::registration::Registrar;

const TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct MasterClient {
    registrar: Arc<Registrar>,
    settings: LiveSettings,
    transport: Transport,
    link: Mutex<Option<Arc<Link>>>,
}

impl MasterClient {
    pub(crate) fn new(registrar: Arc<Registrar>, settings: LiveSettings, transport: Transport) -> Self {
        Self { registrar, settings, transport, link: Mutex::default() }
    }

    pub(crate) async fn locate(&self) -> Result<Master, String> {
        let (_, replication_address) = self.addresses().ok_or("no name server knows of a master of this brokerName")?;
        self.describe(replication_address).await.map_err(|error| error.to_string())
    }

    /// The master's, for clients and for slaves.
    fn addresses(&self) -> Option<(String, String)> {
        let registered = self.registrar.master();
        let Some(fixed) = self.settings.get().ha_master_address.first().cloned() else { return registered };
        let below = |(host, port): (&str, u16)| format!("{host}:{}", port.saturating_sub(1));
        Some((registered.map(|(address, _)| address).or(host_and_port(&fixed).ok().map(below))?, fixed))
    }

    async fn call<'a, R, Reply>(&self, request: &R) -> Result<Reply, CallError>
    where
        R: Request<'a, Reply = Reply> + Sync,
        Reply: for<'b> Content<'b>,
    {
        let (address, _) = self.addresses().unwrap_or_default();
        let link = {
            let mut link = self.link.lock();
            link.take_if(|link| link.address() != address);
            link.get_or_insert_with(|| Arc::new(Link::new(address, Arc::new(())).over(&self.transport))).clone()
        };
        let peer = link.peer().await?;
        let reply = peer.call(request, TIMEOUT).await;
        if let Err(CallError::TimedOut(..)) = reply {
            peer.close();
        }
        reply
    }

    async fn describe(&self, replication_address: String) -> Result<Master, CallError> {
        let figures = self.call(&GetRuntimeInfo {}).await?.table;
        // Apache says -1 of a log without files.
        let offset = |name| LogOffset(figures.get(name).and_then(|offset| offset.parse().ok()).unwrap_or(0));
        let log = offset("commitLogMinOffset")..offset("commitLogMaxOffset");
        Ok(Master { replication_address, apache_log: (!figures.contains_key("sprocketVersion")).then_some(log) })
    }

    pub(super) async fn hand_over_offsets(&self, commits: &SlaveCommits, is_to_apache: bool) -> Result<(), CallError> {
        let committed = commits.next_batch();
        if is_to_apache {
            for offset in &committed.offsets {
                self.commit_to_apache(offset).await?;
            }
        } else if !committed.offsets.is_empty() {
            self.call(&MergeSlaveOffsets { committed: committed.clone() }).await?;
        }
        commits.remove(committed);
        Ok(())
    }

    /// Apache takes any offset, so it is given only one that is further on than its own.
    async fn commit_to_apache(
        &self,
        SlaveOffset { group, topic, queue, offset, .. }: &SlaveOffset,
    ) -> Result<(), CallError> {
        let present =
            match self.call(&QueryConsumerOffset { group, topic, queue: *queue, zero_if_not_found: false }).await {
                Err(CallError::Refused(refusal)) if refusal.status == Status::QUERY_NOT_FOUND => None,
                present => Some(present?.offset),
            };
        if present >= Some(*offset) {
            return Ok(());
        }
        match self.call(&UpdateConsumerOffset { group, topic, queue: *queue, offset: offset.0 as i64 }).await {
            // The topic or the group is gone.
            Err(CallError::Refused(refusal)) if refusal.status != Status::SYSTEM_BUSY => Ok(()),
            committed => committed,
        }
    }

    async fn topics(&self) -> Result<TopicTable, CallError> {
        let pages = read_pages(|query| async move {
            self.call(&GetAllTopics::from(query)).await.map(|page| (page.info(), page.table))
        });
        let mut all = TopicTable::default();
        for page in pages.await? {
            all.data_version = page.data_version;
            all.topic_config_table.extend(page.topic_config_table);
        }
        Ok(all)
    }

    async fn groups(&self) -> Result<GroupTable, CallError> {
        let pages = read_pages(|query| async move {
            self.call(&GetAllGroups::from(query)).await.map(|page| (page.info(), page.table))
        });
        let mut all = GroupTable::default();
        for page in pages.await? {
            all.data_version = page.data_version;
            all.forbidden_table.extend(page.forbidden_table);
            all.subscription_group_table.extend(page.subscription_group_table);
        }
        Ok(all)
    }

    /// Returns the tables, and how far the log went after they were read, unless the peer has changed its role or kind.
    pub(super) async fn tables(&self, asked_at: LogOffset) -> Result<Option<(MasterTables, LogOffset)>, CallError> {
        let timer_checkpoint = match self.call(&GetTimerCheckpoint {}).await {
            Err(CallError::Refused(_)) => None,
            checkpoint => Some(checkpoint?),
        };
        let modes = match self.call(&GetRequestModes {}).await {
            // Apache 4 has none.
            Err(CallError::Refused(_)) => Default::default(),
            modes => modes?,
        };
        let tables = MasterTables {
            asked_at,
            modes,
            timer_checkpoint,
            delays: self.call(&GetDelayOffsets {}).await?,
            offsets: self.call(&GetAllConsumerOffsets {}).await?,
            groups: self.groups().await?,
            topics: self.topics().await?,
        };
        // For its figures Apache 5 walks through a million timer slots, so only 4.9 is asked for those.
        let log_end = match self.call(&GetReplicationStatus {}).await {
            Err(CallError::Refused(_)) => self.describe(String::new()).await?.apache_log.map(|log| log.end),
            status => Some(status?).filter(|status| status.master).map(|status| status.master_commit_log_max_offset),
        };
        Ok(log_end.map(|log_end| (tables, log_end)))
    }
}
