//! Consumer groups' settings. Who is in a group at the moment is in `clients`.

use std::sync::Arc;

use sprocket_protocol::bodies::GroupConfig;
use sprocket_protocol::{Refusal, Status, names};
use sprocket_state::Change;
use sprocket_store::Store;

use crate::clock;
use crate::journal::Journal;
use crate::live_settings::LiveSettings;
use crate::refusals::{OrRefuse, check_size};

const MAX_GROUPS: usize = 500_000;
/// Apache's tools use these without creating them.
const SYSTEM_GROUPS: [&str; 8] = [
    names::TOOLS_GROUP,
    "FILTERSRV_CONSUMER",
    "SELF_TEST_C_GROUP",
    "CID_ONS-HTTP-PROXY",
    "CID_ONSAPI_PULL",
    "CID_ONSAPI_PERMISSION",
    "CID_ONSAPI_OWNER",
    names::TRANSACTION_GROUP,
];
const SYSTEM_GROUP_PREFIX: &str = "CID_RMQ_SYS_";

pub(crate) fn is_system(group: &str) -> bool {
    SYSTEM_GROUPS.contains(&group) || group.starts_with(SYSTEM_GROUP_PREFIX)
}

pub(crate) struct Groups {
    pub(crate) store: Arc<Store>,
    pub(crate) journal: Arc<Journal>,
    pub(crate) settings: LiveSettings,
}

impl Groups {
    pub(crate) fn find(&self, group: &str) -> Option<Arc<GroupConfig>> {
        self.store.state().groups.get(group).cloned()
    }

    /// The group, which is created if the settings allow that.
    pub(crate) fn get_or_create(&self, group: &str) -> Result<Arc<GroupConfig>, Refusal> {
        if let Some(config) = self.find(group) {
            return Ok(config);
        }
        let missing = |cause: &dyn std::fmt::Display| {
            Status::SUBSCRIPTION_GROUP_NOT_EXIST.because(format_args!("group {group:?} does not exist: {cause}"))
        };
        names::check_group(group).map_err(|cause| missing(&cause))?;
        if !self.settings.get().auto_create_subscription_group && !group.starts_with(SYSTEM_GROUP_PREFIX) {
            return Err(missing(&"create it with `mqadmin updateSubGroup`, or set autoCreateSubscriptionGroup=true"));
        }
        let config = GroupConfig::new(group);
        match self.write(config.clone(), false) {
            // Reading must go on when the store cannot be written, and the defaults need no record to be known.
            Err(refusal) if refusal.status != Status::SERVICE_NOT_AVAILABLE => Err(refusal),
            _ => Ok(Arc::new(config)),
        }
    }

    pub(crate) fn install_system_groups(&self) -> Result<(), Refusal> {
        SYSTEM_GROUPS.into_iter().try_for_each(|group| self.write(GroupConfig::new(group), false))
    }

    pub(crate) fn put(&self, config: GroupConfig) -> Result<(), Refusal> {
        names::check_group(&config.group_name).or_refuse()?;
        check_size(&config)?;
        self.write(config, true)
    }

    fn write(&self, config: GroupConfig, overwrite: bool) -> Result<(), Refusal> {
        let mut sequencer = self.store.sequencer(clock::now()).or_refuse()?;
        match sequencer.state().groups.get(&config.group_name) {
            Some(present) if !overwrite || **present == config => return Ok(()),
            None if sequencer.state().groups.len() >= MAX_GROUPS => {
                return Err(
                    Status::SYSTEM_ERROR.because(format_args!("there are {MAX_GROUPS} groups; delete some first"))
                );
            }
            _ => sequencer.change(&Change::PutGroup(config)).or_refuse()?,
        }
        self.journal.wake();
        Ok(())
    }
}
