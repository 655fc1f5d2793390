//! Apache RocketMQ's settings files and the environment, and checking both.
//!
//! Each setting is declared once, in [`BrokerSettings`], [`NamesrvSettings`] or the [`TlsSettings`] that both have.
//! Parsing, the text that `mqadmin getBrokerConfig` shows and `docs/settings.md` all come from that declaration.
//! Apache's other keys are listed too, so that each is accepted, warned of or refused. [`Sources`] says where a
//! running server's values came from, and saves its run-time changes.

mod access;
mod apache;
mod broker;
mod environment;
mod error;
mod file;
mod finding;
mod format;
mod kept;
mod listeners;
mod loader;
mod namesrv;
mod notation;
mod peers;
mod properties;
mod proxy_file;
#[cfg(test)]
mod reference;
mod review;
mod schema;
mod sources;
mod tls;
mod unsupported;

use std::ffi::OsString;
use std::path::Path;

pub use broker::BrokerSettings;
pub use environment::variable_for;
pub use error::{Error, UpdateError, Warning};
pub use file::save_changes;
pub use finding::{Finding, FindingKind, Review};
pub use format::{BrokerRole, FlushDiskType, Hours, MessageRequestMode, MetricsExporter};
pub use listeners::{HostPort, ListenerAddresses, NamedListener};
pub use namesrv::NamesrvSettings;
pub use proxy_file::ProxyFile;
pub use sources::{SaveError, Sources};
pub use tls::{ClientAuth, TlsMode, TlsSettings};

/// The settings of one kind of server. A call that fails changes nothing.
pub trait Settings: Clone + Default {
    /// Applies a settings file over the present values, and then the environment: the `-Dtls.` options that Apache's
    /// scripts pass to Java, and the variables that start with `SPROCKET_`.
    ///
    /// It goes on past whatever is wrong, compares the outcome with Apache's, and writes nothing.
    fn review(self, file: Option<&Path>, variables: &[(OsString, OsString)]) -> Review<Self>;

    /// Applies the text of a settings file over the present values.
    fn load_text(&mut self, text: &str) -> Result<Vec<Warning>, Error>;

    /// Sets one value before start-up. A key that is unknown or would have no effect is an error.
    fn set(&mut self, key: &str, value: &str) -> Result<(), Error>;

    /// Every setting as a `key=value` line, sorted by key.
    fn to_properties(&self) -> String;

    /// What a line of a settings file comes to, as [`Self::to_properties`] writes it. `None` if the key is no setting.
    fn plain_value(key: &str, text: &str) -> Option<String>;

    /// Checks a run-time change. Returns the new settings and, for [`Sources::save`], the values that differ.
    fn updated(&self, properties_text: &[u8]) -> Result<(Self, Vec<(String, String)>), UpdateError>;
}
