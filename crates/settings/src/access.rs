//! What the access control settings of either server come to.

use std::path::Path;

use sprocket_access::{Accounts, AllowList, Cluster, Files, Gate, Networks, Secret};

use crate::error::{Error, Position};
use crate::format::Format;
use crate::notation::Notation;
use crate::{BrokerSettings, NamesrvSettings};

const MIN_CLUSTER_SECRET_LENGTH: usize = 16;

/// A secret, which is shown as a mask. Any text is one, so that no error quotes it.
pub(crate) struct Masked;

impl Format<Secret> for Masked {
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

    fn notation(&self) -> Notation {
        Notation::List
    }
}

macro_rules! access_control {
    ($($settings:ty),*) => {$(
        impl $settings {
            /// Reads the files that the settings name, and goes on watching the accounts.
            pub fn gate(&self) -> Result<Gate, Error> {
                let secret = cluster_secret(self.cluster_secret.as_ref(), self.cluster_secret_file.as_deref())?;
                let accounts = self.account_files()?.map(Accounts::open).transpose();
                let accounts = accounts.map_err(|error| Position::default().error(error.to_string()))?;
                let cluster = Cluster::new(secret, self.cluster_allowed_addresses.clone());
                let (networks, proxies) = (self.networks(), self.proxy_protocol_addresses.clone());
                Ok(Gate { cluster: cluster.with_accounts(accounts.clone()), accounts, networks, proxies })
            }

            /// The addresses that are served.
            pub fn networks(&self) -> Networks {
                if self.controls_access() {
                    return Networks::default();
                }
                Networks::local_and(vec![self.allowed_addresses.clone(), self.cluster_allowed_addresses.clone()])
            }

            pub fn has_cluster_secret(&self) -> bool {
                self.cluster_secret.is_some() || self.cluster_secret_file.is_some()
            }

            /// `None` if access control is off.
            fn account_files(&self) -> Result<Option<Files>, Error> {
                let files = || account_files(self.acl_file.as_deref(), self.acl_enable);
                self.controls_access().then(files).transpose()
            }
        }
    )*};
}

access_control!(BrokerSettings, NamesrvSettings);

impl BrokerSettings {
    pub fn controls_access(&self) -> bool {
        self.acl_enable || self.authentication_enabled || self.authorization_enabled
    }

    /// The settings for a name server in the same process, which admits those whom the broker admits.
    ///
    /// Where the broker would have to be a known node to register there, the two are given a secret of their own.
    pub fn share_access_control(&mut self) -> Result<NamesrvSettings, Error> {
        // The name server has only aclEnable, under which it would look for accounts where the broker does not.
        self.account_files()?;
        if !self.has_cluster_secret() && (self.controls_access() || !self.cluster_allowed_addresses.is_empty()) {
            self.cluster_secret = Some(Secret::random().map_err(|cause| Position::default().error(cause.to_string()))?);
        }
        Ok(NamesrvSettings {
            acl_enable: self.controls_access(),
            acl_file: self.acl_file.clone(),
            allowed_addresses: self.allowed_addresses.clone(),
            cluster_secret: self.cluster_secret.clone(),
            cluster_secret_file: self.cluster_secret_file.clone(),
            cluster_allowed_addresses: self.cluster_allowed_addresses.clone(),
            proxy_protocol_addresses: self.proxy_protocol_addresses.clone(),
            tls: self.tls.clone(),
            ..NamesrvSettings::default()
        })
    }
}

impl NamesrvSettings {
    pub fn controls_access(&self) -> bool {
        self.acl_enable
    }
}

fn account_files(file: Option<&Path>, acl_enable: bool) -> Result<Files, Error> {
    let home = std::env::var_os("ROCKETMQ_HOME").filter(|home| !home.is_empty());
    match (file, home) {
        (Some(file), _) => Ok(Files::one(file)),
        // Under ACL 2.0 Apache does not read the plain_acl.yml in its home, so that may well be the published sample.
        (None, _) if !acl_enable => Err(Position::default().error(
            "authenticationEnabled or authorizationEnabled is on, but Apache's ACL 2.0 users are not read: write the \
             accounts in a file, as docs/security.md shows, and set aclFile to it",
        )),
        (None, Some(home)) => Ok(Files::in_home(Path::new(&home))),
        (None, None) => {
            Err(Position::default().error("access control is on, but has no accounts: set aclFile, or ROCKETMQ_HOME"))
        }
    }
}

fn cluster_secret(given: Option<&Secret>, file: Option<&Path>) -> Result<Option<Secret>, Error> {
    let position = file.map(Position::file).unwrap_or_default();
    let secret = match (given, file) {
        (None, None) => return Ok(None),
        (Some(secret), None) => secret.clone(),
        (None, Some(file)) => Secret::from_file(file)
            .map_err(|cause| position.error(format!("cannot read clusterSecretFile: {cause}")))?,
        (Some(_), Some(_)) => {
            return Err(Position::default().error("clusterSecret and clusterSecretFile are both set; remove one"));
        }
    };
    if secret.expose().len() < MIN_CLUSTER_SECRET_LENGTH {
        return Err(position.error(format!(
            "the cluster secret needs at least {MIN_CLUSTER_SECRET_LENGTH} bytes; make one with `openssl rand -hex 32`"
        )));
    }
    Ok(Some(secret))
}
