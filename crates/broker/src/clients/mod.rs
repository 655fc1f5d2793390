//! Heartbeats, and what follows from them: membership, subscriptions and change notices.

mod roster;

use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use sprocket_access::Caller;
use sprocket_protocol::bodies::{ConsumerData, ConsumerIds, MessageModel, SubscriptionCheck};
use sprocket_protocol::requests::{Heartbeat, HeartbeatReply, NotifyConsumersChanged, UnregisterClient};
use sprocket_protocol::{Name, Refusal, Status, names};
use sprocket_remoting::{Call, Peer};

pub(crate) use roster::{Member, Roster};

use crate::filter::MessageFilter;
use crate::groups::Groups;
use crate::live_settings::LiveSettings;
use crate::topics::Topics;

pub(crate) struct Clients {
    topics: Arc<Topics>,
    groups: Arc<Groups>,
    settings: LiveSettings,
    roster: Mutex<Roster>,
}

impl Clients {
    pub(crate) fn new(topics: Arc<Topics>, groups: Arc<Groups>) -> Self {
        Self { settings: topics.settings.clone(), topics, groups, roster: Mutex::default() }
    }

    pub(crate) fn roster(&self) -> MutexGuard<'_, Roster> {
        self.roster.lock()
    }

    pub(crate) fn heartbeat(&self, call: &Call<'_>, caller: Caller) -> Result<(), Refusal> {
        let Heartbeat { data } = call.read()?;
        let member = Member {
            peer: call.peer.clone(),
            caller,
            client_id: data.client_id.clone(),
            language: call.header.language,
            version: call.header.version,
            seen_at: Instant::now(),
        };
        let outcome = self.roster().heartbeat(&member, &data)?;
        let has_new_topic =
            data.consumer_data_set.iter().fold(false, |any, consumer| self.prepare_group(consumer) | any);
        self.notify(&outcome.changed_groups);

        let is_fingerprinted = data.heartbeat_fingerprint != 0;
        let reply = HeartbeatReply {
            knows_fingerprints: is_fingerprinted.then_some(true),
            wants_subscriptions: is_fingerprinted.then_some(outcome.lacks_subscriptions),
        };
        if has_new_topic {
            // The consumer asks for its retry topic's route next, and would not ask again for half a minute.
            let (deferred, registrar) = (call.defer(), self.topics.registrar.clone());
            tokio::spawn(async move {
                registrar.caught_up().await;
                deferred.call().responder().answer(Ok(reply));
            });
        } else {
            call.responder().answer(Ok(reply));
        }
        Ok(())
    }

    pub(crate) fn unregister(&self, peer: &Peer, request: &UnregisterClient<'_>) {
        let changed = self.roster().leave(peer.id, request.producer_group, request.consumer_group);
        self.notify(changed.as_slice());
    }

    pub(crate) fn disconnected(&self, peer: &Peer) {
        let changed = self.roster().disconnect(peer.id);
        self.notify(&changed);
    }

    /// Drops the members whose heartbeats have stopped.
    pub(crate) fn expire(&self, now: Instant) {
        let Some(oldest) = now.checked_sub(self.settings.get().channel_expired_timeout) else { return };
        let changed = self.roster().expire(oldest);
        self.notify(&changed);
    }

    pub(crate) fn consumer_ids(&self, group: &str) -> Result<ConsumerIds, Refusal> {
        let ids = self.roster().consumers(group).map(|group| group.client_ids());
        let no_member = || Status::SYSTEM_ERROR.because(format_args!("no consumer of group {group:?} is connected"));
        ids.map(|consumer_id_list| ConsumerIds { consumer_id_list }).ok_or_else(no_member)
    }

    pub(crate) fn check_subscription(
        &self,
        SubscriptionCheck { subscription_data, .. }: &SubscriptionCheck,
    ) -> Result<(), Refusal> {
        let filter = MessageFilter::parse(&subscription_data.expression_type, &subscription_data.sub_string)?;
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
            let roster = self.roster();
            let sharing = roster.consumers(group).filter(|group| group.message_model == MessageModel::Clustering);
            for consumer in sharing.into_iter().flat_map(|group| group.members.values()) {
                // A member that misses this finds out at its next periodic rebalance.
                let _ = consumer.member.peer.notify(&NotifyConsumersChanged { group });
            }
        }
    }
}
