//! Taking back a timer message that is not due yet.

use std::sync::Arc;

use sprocket_protocol::RecallHandle;
use sprocket_store::Store;

use crate::catalog::topics::Topics;
use crate::clock;
use crate::error::{ErrorKind, Result};
use crate::identity::Identity;
use crate::live_settings::LiveSettings;

pub struct Recalls {
    pub(crate) store: Arc<Store>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) identity: Arc<Identity>,
    pub(crate) settings: LiveSettings,
}

impl Recalls {
    /// `handle` is from the send's receipt. Returns the message's unique key. May wait for the disk.
    pub fn recall(&self, topic: &str, handle: &str) -> Result<String> {
        if !self.settings.get().recall_message_enable {
            return Err(ErrorKind::Forbidden.because("recall is off; set recallMessageEnable=true"));
        }
        self.topics.get(topic)?;
        let illegal = |message| ErrorKind::IllegalOperation.because(message);
        let handle =
            RecallHandle::decode(handle).ok_or_else(|| illegal("the handle is not one that a send returned"))?;
        if handle.topic != topic || handle.broker != *self.identity.name {
            return Err(illegal("the handle is for another topic or broker"));
        }
        if !self.store.recall(topic, handle.due, &handle.unique_key, clock::now())? {
            return Err(illegal("no such message is pending: it has been delivered or recalled already"));
        }
        Ok(handle.unique_key)
    }
}
