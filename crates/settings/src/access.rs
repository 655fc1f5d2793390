//! What the access control settings of either server come to.

use std::path::Path;
use std::sync::Arc;

use sprocket_access::{Accounts, AllowList, Cluster, Files, Gate, Secret};

use crate::error::{Error, Place};
use crate::format::Format;
use crate::{BrokerSettings, NamesrvSettings};

const SHORTEST_CLUSTER_SECRET: usize = 16;

/// A secret, which is shown as a mask. Any text is one, so that no error quotes it.
pub(crate) struct Hidden;

impl Format<Secret> for Hidden {
    fn parse(&self, text: &str) -> Option<Secret> {
        Some(Secret::new(text))
    }

    fn render(&self, _: &Secret) -> String {
        Secret::MASK.into()
    }

    fn expected(&self) -> String {
        "a secret, which is never shown".into()
    }
}

pub(crate) struct Patterns;

impl Format<AllowList> for Patterns {
    fn parse(&self, text: &str) -> Option<AllowList> {
        text.parse().ok()
    }

    fn render(&self, list: &AllowList) -> String {
        list.to_string()
    }

    fn expected(&self) -> String {
        "IP addresses or blocks such as 10.0.0.0/24, separated by semicolons or commas".into()
    }
}

macro_rules! access_control {
    ($($settings:ty),*) => {$(
        impl $settings {
            /// Reads the files that the settings name, and goes on watching the accounts.
            pub fn gate(&self) -> Result<Gate, Error> {
                Ok(Gate { cluster: self.cluster()?, accounts: self.accounts()? })
            }

            /// `None` if access control is off.
            pub fn accounts(&self) -> Result<Option<Arc<Accounts>>, Error> {
                self.controls_access().then(|| open_accounts(self.acl_file.as_deref())).transpose()
            }

            pub fn cluster(&self) -> Result<Cluster, Error> {
                let secret = cluster_secret(self.cluster_secret.as_ref(), self.cluster_secret_file.as_deref())?;
                Ok(Cluster::new(secret, self.cluster_allowed_addresses.clone()))
            }
        }
    )*};
}

access_control!(BrokerSettings, NamesrvSettings);

impl BrokerSettings {
    pub fn controls_access(&self) -> bool {
        self.acl_enable || self.authentication_enabled || self.authorization_enabled
    }
}

impl NamesrvSettings {
    pub fn controls_access(&self) -> bool {
        self.acl_enable
    }
}

fn open_accounts(file: Option<&Path>) -> Result<Arc<Accounts>, Error> {
    let home = || std::env::var_os("ROCKETMQ_HOME").filter(|home| !home.is_empty());
    let files = file.map(Files::one).or_else(|| Some(Files::in_home(Path::new(&home()?)))).ok_or_else(|| {
        Place::default().error("access control is on, but has no accounts: set aclFile, or ROCKETMQ_HOME")
    })?;
    Accounts::open(files).map_err(|error| Place::default().error(error.to_string()))
}

fn cluster_secret(given: Option<&Secret>, file: Option<&Path>) -> Result<Option<Secret>, Error> {
    let place = file.map(Place::file).unwrap_or_default();
    let secret = match (given, file) {
        (None, None) => return Ok(None),
        (Some(secret), None) => secret.clone(),
        (None, Some(file)) => {
            Secret::from_file(file).map_err(|cause| place.error(format!("cannot read clusterSecretFile: {cause}")))?
        }
        (Some(_), Some(_)) => {
            return Err(Place::default().error("clusterSecret and clusterSecretFile are both set; remove one"));
        }
    };
    if secret.expose().len() < SHORTEST_CLUSTER_SECRET {
        return Err(place.error(format!(
            "the cluster secret needs at least {SHORTEST_CLUSTER_SECRET} bytes; make one with `openssl rand -hex 32`"
        )));
    }
    Ok(Some(secret))
}
