//! Heartbeats, and what follows from them: membership, subscriptions and change notices.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use sprocket_protocol::bodies::{ConsumerData, HeartbeatData, MessageModel, SubscriptionData};
use sprocket_protocol::{Name, names};
use sprocket_sync::Mutex;

use crate::catalog::groups::Groups;
use crate::catalog::topics::Topics;
use crate::clients::channel::ConnectionId;
use crate::clients::filter::MessageFilter;
use crate::clients::registry::{Client, ClientRegistry};
use crate::error::{ErrorKind, Result};
use crate::live_settings::LiveSettings;

pub struct Clients {
    topics: Arc<Topics>,
    groups: Arc<Groups>,
    settings: LiveSettings,
    registry: Mutex<ClientRegistry>,
}

#[derive(Debug)]
pub struct Registered {
    /// The heartbeat left out subscriptions that the broker does not have.
    pub lacks_subscriptions: bool,
    /// A retry topic was created, which the name servers have yet to hear of.
    pub has_new_topic: bool,
}

impl Clients {
    pub(crate) fn new(topics: Arc<Topics>, groups: Arc<Groups>, settings: LiveSettings) -> Self {
        Self { topics, groups, settings, registry: Mutex::default() }
    }

    /// Pulls wait while this is held, so copy out and let go.
    pub fn registry(&self) -> impl Deref<Target = ClientRegistry> + '_ {
        self.registry.lock()
    }

    pub fn heartbeat(&self, client: &Client, data: &HeartbeatData) -> Result<Registered> {
        let outcome = self.registry.lock().heartbeat(client, data)?;
        let has_new_topic =
            data.consumer_data_set.iter().fold(false, |any, consumer| self.prepare_group(consumer) | any);
        self.notify(&outcome.changed_groups);
        Ok(Registered { lacks_subscriptions: outcome.lacks_subscriptions, has_new_topic })
    }

    pub fn unregister(&self, connection: ConnectionId, producer_group: Option<&str>, consumer_group: Option<&str>) {
        let changed = self.registry.lock().leave(connection, producer_group, consumer_group);
        self.notify(changed.as_slice());
    }

    pub(crate) fn disconnected(&self, connection: ConnectionId) {
        let changed = self.registry.lock().disconnect(connection);
        self.notify(&changed);
    }

    /// Drops the members whose heartbeats have stopped.
    pub(crate) fn expire(&self, now: Instant) {
        let Some(oldest) = now.checked_sub(self.settings.get().channel_expired_timeout) else { return };
        let changed = self.registry.lock().expire(oldest);
        self.notify(&changed);
    }

    /// Sorted, and each once.
    pub fn consumer_ids(&self, group: &str) -> Result<Vec<Name>> {
        let ids = self.registry().consumers(group).map(|group| group.client_ids());
        ids.ok_or_else(|| {
            ErrorKind::ClientUnreachable.because(format_args!("no consumer of group {group:?} is connected"))
        })
    }

    pub fn check_subscription(&self, subscription: &SubscriptionData) -> Result<()> {
        let filter = MessageFilter::parse(&subscription.expression_type, &subscription.sub_string)?;
        filter.map_or(Ok(()), |filter| filter.check_allowed(&self.settings.get()))
    }

    /// Creates the group and its retry topic if need be, and says whether the topic is new.
    fn prepare_group(&self, consumer: &ConsumerData) -> bool {
        // A group that cannot be created does not fail the heartbeat, which is for the client's other groups too.
        // Its pulls are refused with the reason.
        self.groups.get_or_create(&consumer.group_name).is_ok_and(|group| {
            let queues = u32::try_from(group.retry_queue_nums).unwrap_or(0);
            self.topics.ensure(&names::retry_topic(&group.group_name), queues) == Ok(true)
        })
    }

    /// Tells every member of these groups to share out the queues again.
    fn notify(&self, groups: &[Name]) {
        if !self.settings.get().notify_consumer_ids_changed_enable {
            return;
        }
        for group in groups {
            if self.groups.find(group).is_some_and(|config| !config.notify_consumer_ids_changed_enable) {
                continue;
            }
            let registry = self.registry();
            let sharing = registry.consumers(group).filter(|group| group.message_model == MessageModel::Clustering);
            for consumer in sharing.into_iter().flat_map(|group| group.members.values()) {
                // A member that misses this finds out at its next periodic rebalance.
                let _ = consumer.client.channel.notify_rebalance(group);
            }
        }
    }
}
