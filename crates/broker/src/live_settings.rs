//! The settings, some of which an operator can change while the broker runs.

use std::sync::Arc;

use parking_lot::RwLock;
use sprocket_protocol::Millis;
use sprocket_settings::BrokerSettings;

#[derive(Clone)]
pub(crate) struct LiveSettings(Arc<RwLock<(Arc<BrokerSettings>, Millis)>>);

impl LiveSettings {
    pub(crate) fn new(settings: BrokerSettings, now: Millis) -> Self {
        Self(Arc::new(RwLock::new((Arc::new(settings), now))))
    }

    pub(crate) fn get(&self) -> Arc<BrokerSettings> {
        self.0.read().0.clone()
    }

    pub(crate) fn changed_at(&self) -> Millis {
        self.0.read().1
    }
}
