//! The checks that a pull passes once, when it arrives.

use std::sync::Arc;
use std::time::Instant;

use sprocket_access::Caller;
use sprocket_protocol::bodies::{GroupConfig, MASTER_ID, MessageModel};
use sprocket_settings::BrokerSettings;

use crate::catalog::groups::Groups;
use crate::catalog::topics::Topics;
use crate::clients::channel::{Connection, ConnectionId};
use crate::clients::filter::MessageFilter;
use crate::clients::heartbeats::Clients;
use crate::consume::offsets::consumer_offsets::ConsumerOffsets;
use crate::consume::offsets::position::Position;
use crate::consume::permissions;
use crate::consume::pull::open_pull::Pull;
use crate::consume::pull::request::{PullFilter, PullRequest};
use crate::consume::reply_limits::{MAX_REPLY_BYTES, MAX_WAIT};
use crate::error::{ErrorKind, Result};
use crate::live_settings::LiveSettings;

pub(crate) struct PullAdmission {
    pub(crate) topics: Arc<Topics>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) clients: Arc<Clients>,
    pub(crate) offsets: Arc<ConsumerOffsets>,
    pub(crate) settings: LiveSettings,
}

impl PullAdmission {
    pub(super) fn admit(
        &self,
        thread: usize,
        request: &PullRequest<'_>,
        connection: Connection,
        caller: Caller,
    ) -> Result<Pull> {
        let settings = self.settings.load();
        let (group, position) = self.check_readable(request, &settings)?;
        let (filter, own_expression) = match request.filter {
            PullFilter::Expression { kind, expression } => (MessageFilter::parse(kind, expression)?, expression.len()),
            PullFilter::Subscribed { version } => (self.subscribed_filter(request, version, &group, connection.id)?, 0),
        };
        filter.as_ref().map(|filter| filter.check_allowed(&settings)).transpose()?;

        // Only on arrival: by the time a long poll wakes, the consumer may have committed further.
        if let Some(offset) = request.commit {
            self.offsets.commit(position.clone(), offset);
        }
        let wait = request.wait.map(|wait| match settings.long_polling_enable {
            true => wait.min(MAX_WAIT),
            false => settings.short_polling_time_mills,
        });
        let requested = request.offset.unwrap_or_default();
        Ok(Pull {
            position,
            requested,
            from: requested,
            max_messages: request.max_messages.max(1).min(settings.max_transfer_count_on_message_in_memory as usize),
            max_bytes: (settings.max_transfer_bytes_on_message_in_memory as usize).min(MAX_REPLY_BYTES),
            filter,
            own_expression,
            wait_until: wait.map(|wait| Instant::now() + wait),
            repair_deadline: None,
            sources: match settings.slave_read_enable {
                true => (group.broker_id, group.which_broker_when_consume_slowly),
                false => (MASTER_ID, MASTER_ID),
            },
            caller,
            connection,
            thread,
        })
    }

    /// For a long poll that wakes. Its topic may have been deleted meanwhile.
    pub(super) fn readmit(&self, pull: &Pull) -> Result<()> {
        self.topics.get(&pull.position.1).map(drop)
    }

    fn check_readable(
        &self,
        &PullRequest { group: name, topic, queue, .. }: &PullRequest<'_>,
        settings: &BrokerSettings,
    ) -> Result<(Arc<GroupConfig>, Position)> {
        permissions::check_broker(settings)?;
        let group = permissions::consuming_group(&self.groups, name)?;
        let config = permissions::readable_topic(&self.topics, topic)?;
        permissions::check_not_banned(&self.groups, name, topic)?;
        let queue = permissions::read_queue(&config, queue.into())?;
        let position = (group.group_name.clone(), config.topic_name.clone(), queue);
        Ok((group, position))
    }

    /// The filter that the consumer gave in its heartbeats.
    fn subscribed_filter(
        &self,
        &PullRequest { group: name, topic, .. }: &PullRequest<'_>,
        version: i64,
        config: &GroupConfig,
        connection: ConnectionId,
    ) -> Result<Option<Arc<MessageFilter>>> {
        let unknown =
            || ErrorKind::NoSubscription.because(format_args!("no heartbeat has subscribed {name} to {topic} yet"));
        let registry = self.clients.registry();
        let group = registry.consumers(name).ok_or_else(unknown)?;
        if group.message_model == MessageModel::Broadcasting && !config.consume_broadcast_enable {
            let message = format_args!("group {name} may not broadcast; see `mqadmin updateSubGroup -d`");
            return Err(ErrorKind::Forbidden.because(message));
        }
        let subscription = group.subscription(topic, Some(connection)).ok_or_else(unknown)?;
        if subscription.data.sub_version < version {
            return Err(ErrorKind::StaleSubscription.because("the heartbeat with this subscription has not come yet"));
        }
        subscription.filter.clone()
    }
}
