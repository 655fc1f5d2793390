//! One registration with one name server.
//!
//! Sprocket's name servers are sent only the topics that have changed since the last one. Any other is sent the whole
//! table each time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sprocket_broker::Identity;
use sprocket_protocol::bodies::{
    ChangeBase, DataVersion, RegistrationBody, TopicChanges, TopicConfig, TopicPage, TopicQueues, TopicTable,
};
use sprocket_protocol::requests::{
    ChangesRegistered, CompareVersion, RegisterBroker, RegisterChanges, Registered, StageTopics, VersionComparison,
};
use sprocket_protocol::{Name, Status, checksum};
use sprocket_remoting::{CallError, Peer};
use sprocket_state::Catalog;

/// The topics in one request. It is encoded on the network thread, which must not be held up for long.
const PAGE_SIZE: usize = 2048;

/// The topics as clients are to see them.
#[derive(Clone)]
pub(super) struct AdvertisedTopics {
    pub(super) catalog: Arc<Catalog>,
    /// No topic is shown with more permission than this.
    pub(super) permission_mask: u32,
    pub(super) version: DataVersion,
}

pub(super) struct Registration<'a> {
    pub(super) peer: &'a Peer,
    pub(super) timeout: Duration,
    pub(super) identity: &'a Identity,
    pub(super) broker_id: u64,
    pub(super) topics: &'a AdvertisedTopics,
}

pub(super) struct Outcome {
    /// Whether the next registration on this connection may build on this one.
    pub(super) accepts_changes: bool,
    /// What a slave is told: its master's address for clients, and for slaves.
    pub(super) master: Option<(String, String)>,
}

impl Registration<'_> {
    /// `earlier` is what was last registered on this connection, if that [accepts changes](Outcome::accepts_changes).
    pub(super) async fn send(&self, earlier: Option<&AdvertisedTopics>) -> Result<Outcome, CallError> {
        if earlier.is_none() && !self.accepts_changes().await? {
            let Registered { master_address, master_replication_address, .. } = self.send_table().await?;
            return Ok(Outcome { accepts_changes: false, master: master_address.zip(master_replication_address) });
        }
        let changes = earlier.and_then(|earlier| self.topics.changes_since(earlier));
        let mut reply = self.send_changes(changes.unwrap_or_else(|| self.topics.on(ChangeBase::default()))).await?;
        if reply.lacks_base {
            self.stage_table().await?;
            let base = ChangeBase { registered: None, staged: Some(self.topics.catalog.topic_count() as u64) };
            reply = self.send_changes(self.topics.on(base)).await?;
        }
        if reply.lacks_base {
            return Err(Status::SYSTEM_ERROR.because("it has lost the topics that it was just sent").into());
        }
        Ok(Outcome { accepts_changes: true, master: reply.master_address.zip(reply.master_replication_address) })
    }

    /// Asked with a request that every name server answers.
    async fn accepts_changes(&self) -> Result<bool, CallError> {
        let Identity { cluster, name, address, .. } = self.identity;
        let (broker_id, version) = (self.broker_id, self.topics.version);
        let request = CompareVersion { broker_name: name, broker_address: address, cluster, broker_id, version };
        let response = self.peer.exchange(CompareVersion::CODE, &request, self.timeout).await?;
        // If it is refused, the registration itself gets the reason.
        Ok(response.success().is_ok_and(|reply: VersionComparison| reply.accepts_changes))
    }

    async fn send_changes(&self, changes: TopicChanges) -> Result<ChangesRegistered, CallError> {
        let request = RegisterChanges {
            broker_name: &self.identity.name,
            broker_address: &self.identity.address,
            cluster: &self.identity.cluster,
            replication_address: &self.identity.replication_address,
            broker_id: self.broker_id,
            listeners: &self.identity.listeners.to_string(),
            changes,
        };
        self.peer.call(&request, self.timeout).await
    }

    async fn stage_table(&self) -> Result<(), CallError> {
        let mut rest = self.topics.catalog.topics();
        for number in 0..=self.topics.catalog.topic_count() / PAGE_SIZE {
            let topics = rest.by_ref().take(PAGE_SIZE).map(|topic| self.topics.entry(topic)).collect();
            self.peer.call(&StageTopics { is_first: number == 0, page: TopicPage { topics } }, self.timeout).await?;
        }
        Ok(())
    }

    async fn send_table(&self) -> Result<Registered, CallError> {
        let topics = self.topics.clone();
        let encoding = tokio::task::spawn_blocking(move || RegistrationBody::encode(&topics.table()));
        let body = encoding.await.map_err(|_| CallError::Closed(self.peer.address))?;
        let request = RegisterBroker {
            broker_name: &self.identity.name,
            broker_address: &self.identity.address,
            cluster: &self.identity.cluster,
            replication_address: &self.identity.replication_address,
            broker_id: self.broker_id,
            compressed: body.compressed,
            body_checksum: checksum(&body.bytes),
            heartbeat_timeout_millis: None,
            body: &body.bytes,
        };
        self.peer.call(&request, self.timeout).await
    }
}

impl AdvertisedTopics {
    /// `None` if they are too many for one request, or if the broker's permission has changed, which affects them all.
    fn changes_since(&self, earlier: &Self) -> Option<TopicChanges> {
        if self.permission_mask != earlier.permission_mask {
            return None;
        }
        let mut changes = self.on(ChangeBase { registered: Some(earlier.version), staged: None });
        let mut changed = self.catalog.topics_changed_since(&earlier.catalog);
        for (name, topic) in changed.by_ref().take(PAGE_SIZE) {
            match topic {
                Some(topic) => changes.put.extend([self.entry(topic)]),
                None => changes.deleted.push(name.clone()),
            }
        }
        changed.next().is_none().then_some(changes)
    }

    /// This version, with no changes to the base.
    fn on(&self, base: ChangeBase) -> TopicChanges {
        TopicChanges { base, data_version: self.version, put: BTreeMap::new(), deleted: Vec::new() }
    }

    fn entry(&self, topic: &TopicConfig) -> (Name, TopicQueues) {
        (topic.topic_name.clone(), TopicQueues { permission: topic.perm & self.permission_mask, ..topic.into() })
    }

    fn table(&self) -> TopicTable {
        let mut table = TopicTable { data_version: self.version, ..self.catalog.topic_table() };
        let limited = table.topic_config_table.values_mut().filter(|topic| topic.perm & !self.permission_mask != 0);
        limited.for_each(|topic| Arc::make_mut(topic).perm &= self.permission_mask);
        table
    }
}
