//! The requests that pass between replicas beside the log: a slave's to its master, and a returning master's.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sprocket_protocol::bodies::{SlaveOffset, SlaveOffsets};
use sprocket_protocol::paging::PageQuery;
use sprocket_protocol::requests::*;
use sprocket_protocol::{Content, LogOffset, Request, Status, host_and_port};
use sprocket_remoting::{CallError, Link, Transport};
use sprocket_replication::Master;
use sprocket_store::MasterTables;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::capabilities::Capabilities;
use crate::live_settings::LiveSettings;
use crate::registration::Registrar;

const TIMEOUT: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// If this slave is promoted, what an Apache master delivered or was committed since the last poll comes again.
const POLL_EVERY: Duration = Duration::from_secs(2);
/// A master starts no later than this for the sake of a slave that does not answer.
const MAX_COLLECTION: Duration = Duration::from_secs(1);

pub(crate) struct Upstream {
    registrar: Arc<Registrar>,
    settings: LiveSettings,
    transport: Transport,
    link: Mutex<Option<Arc<Link>>>,
}

impl Upstream {
    pub(crate) fn new(registrar: Arc<Registrar>, settings: LiveSettings, transport: Transport) -> Self {
        Self { registrar, settings, transport, link: Mutex::default() }
    }

    pub(crate) async fn locate_master(&self) -> Result<Master, String> {
        let (_, replication_address) = self.addresses().ok_or("no name server knows of a master of this brokerName")?;
        self.describe(replication_address).await.map_err(|error| error.to_string())
    }

    /// A slave's work beside copying the log: handing offsets over, and polling an Apache master for its state.
    pub(crate) async fn run(broker: Arc<Capabilities>) {
        let (mut poll_at, mut last_failure) = (Instant::now(), None);
        loop {
            sleep(LOOK_EVERY).await;
            if broker.store.is_leading() || !broker.replica.is_linked() || broker.turns.is_suspended() {
                continue;
            }
            let (is_mirror, started) = (broker.store.state().is_mirrored(), Instant::now());
            let mut outcome = broker.upstream.hand_over_offsets(&broker, is_mirror).await.map_err(|e| e.to_string());
            if is_mirror && started >= poll_at {
                outcome = outcome.and(poll(&broker).await);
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

    async fn hand_over_offsets(&self, broker: &Capabilities, is_to_apache: bool) -> Result<(), CallError> {
        let committed = broker.offsets.overlay.some();
        if is_to_apache {
            for offset in &committed.offsets {
                self.commit_to_apache(offset).await?;
            }
        } else if !committed.offsets.is_empty() {
            self.call(&MergeSlaveOffsets { committed: committed.clone() }).await?;
        }
        broker.offsets.overlay.remove(committed);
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

    /// Returns the tables, and how far the log went after they were read, unless the peer has changed its role or kind.
    async fn tables(&self, asked_at: LogOffset) -> Result<Option<(MasterTables, LogOffset)>, CallError> {
        let timer_checkpoint = match self.call(&GetTimerCheckpoint {}).await {
            Err(CallError::Refused(_)) => None,
            checkpoint => Some(checkpoint?),
        };
        let tables = MasterTables {
            asked_at,
            timer_checkpoint,
            delays: self.call(&GetDelayOffsets {}).await?,
            offsets: self.call(&GetAllConsumerOffsets {}).await?,
            groups: self.call(&GetAllGroups::from(PageQuery::default())).await?.table,
            topics: self.call(&GetAllTopics::from(PageQuery::default())).await?.table,
        };
        // For its figures Apache 5 walks through a million timer slots, so only 4.9 is asked for those.
        let log_end = match self.call(&GetReplicationStatus {}).await {
            Err(CallError::Refused(_)) => self.describe(String::new()).await?.apache_log.map(|log| log.end),
            status => Some(status?).filter(|status| status.master).map(|status| status.master_commit_log_max_offset),
        };
        Ok(log_end.map(|log_end| (tables, log_end)))
    }
}

async fn poll(broker: &Arc<Capabilities>) -> Result<(), String> {
    let answered = broker.upstream.tables(broker.store.marks().written).await.map_err(|error| error.to_string())?;
    let Some((tables, log_end)) = answered else { return Ok(()) };
    while broker.store.marks().written < log_end {
        if !broker.replica.is_linked() {
            return Ok(());
        }
        sleep(LOOK_EVERY / 10).await;
    }
    let broker = broker.clone();
    let mirrored = tokio::task::spawn_blocking(move || {
        let _share = broker.turns.share();
        broker.store.mirror(tables).map_err(|error| error.to_string())
    });
    mirrored.await.map_err(|error| error.to_string())?
}

/// Consumers committed to the slaves while the master was away, and must not be told its older offsets.
pub(crate) async fn collect_slaves_offsets(broker: &Capabilities) {
    let collect = async {
        let ask = |address: String| {
            let link = Link::new(address, Arc::new(())).over(&broker.transport);
            async move { link.peer().await?.call(&GetSlaveOffsets {}, MAX_COLLECTION).await }
        };
        let mut answers: JoinSet<Result<SlaveOffsets, CallError>> =
            broker.registrar.slaves().await.into_iter().map(ask).collect();
        while let Some(answer) = answers.join_next().await {
            // Apache's slaves refuse, and one of ours that is missed here hands its offsets over by itself.
            if let Ok(Ok(committed)) = answer {
                broker.offsets.overlay.put(committed.offsets);
            }
        }
    };
    let _ = timeout(MAX_COLLECTION, collect).await;
}
