//! Whether a group is to pull a topic or pop it. It matters only to consumers that ask the broker for their queues.

use std::sync::Arc;

use sprocket_protocol::bodies::{ModeChoice, RequestMode};
use sprocket_protocol::{Name, names};
use sprocket_settings::MessageRequestMode;
use sprocket_state::Change;
use sprocket_store::Store;

use crate::catalog::groups::Groups;
use crate::catalog::topics::Topics;
use crate::commit::appender::Appender;
use crate::error::{ErrorKind, Result};
use crate::live_settings::LiveSettings;

pub struct RequestModes {
    pub(crate) store: Arc<Store>,
    pub(crate) appender: Arc<Appender>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) settings: LiveSettings,
}

impl RequestModes {
    pub fn get(&self, group: &Name, topic: &Name) -> ModeChoice {
        let settings = self.settings.load();
        self.store.state().modes.value(group, topic).cloned().unwrap_or_else(|| ModeChoice {
            consumer_group: group.clone(),
            mode: match settings.default_message_request_mode {
                MessageRequestMode::Pop if !topic.starts_with(names::RETRY_PREFIX) => RequestMode::Pop,
                _ => RequestMode::Pull,
            },
            pop_share_queue_num: settings.default_pop_share_queue_num,
            topic: topic.clone(),
        })
    }

    pub fn set(&self, choice: ModeChoice) -> Result<()> {
        if choice.topic.starts_with(names::RETRY_PREFIX) {
            return Err(ErrorKind::Forbidden.because("a retry topic has no mode of its own"));
        }
        self.topics.get(&choice.topic)?;
        self.groups.get_or_create(&choice.consumer_group)?;
        let change = Change::PutMode(choice.clone());
        // A log that cannot record the mode has no group that pops.
        let is_implied = choice.mode == RequestMode::Pull && self.store.feature_level() < change.feature_level();
        if is_implied { Ok(()) } else { self.appender.change(&change) }
    }
}
