//! The settings, some of which an operator can change while the broker runs.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use sprocket_protocol::Millis;
use sprocket_protocol::bodies::{DataVersion, SettingSources};
use sprocket_settings::{BrokerSettings, Settings, Sources, UpdateError};
use sprocket_sync::{Mutex, RwLock};

use crate::error::{ErrorKind, Result};

#[derive(Clone)]
pub struct LiveSettings(Arc<Shared>);

struct Shared {
    current: ArcSwap<BrokerSettings>,
    /// Held while `current` is replaced, so that the two can be read together.
    version: RwLock<DataVersion>,
    /// Saves changes. It is held throughout one, so that changes take turns and readers never wait.
    sources: Mutex<Sources>,
}

impl LiveSettings {
    pub(crate) fn new(settings: BrokerSettings, mut sources: Sources, now: Millis) -> Self {
        sources.drop_outdated();
        let version = DataVersion { timestamp: now, ..DataVersion::default() };
        let (current, version) = (ArcSwap::from_pointee(settings), RwLock::new(version));
        Self(Arc::new(Shared { current, version, sources: Mutex::new(sources) }))
    }

    pub fn get(&self) -> Arc<BrokerSettings> {
        self.0.current.load_full()
    }

    /// For a moment's use. It writes nothing that other threads read.
    #[inline]
    pub(crate) fn load(&self) -> Guard<Arc<BrokerSettings>> {
        self.0.current.load()
    }

    pub fn versioned(&self) -> (Arc<BrokerSettings>, DataVersion) {
        let version = self.0.version.read();
        (self.get(), *version)
    }

    pub fn changed_at(&self) -> Millis {
        self.0.version.read().timestamp
    }

    /// Waits while a change is being saved.
    pub fn sources(&self) -> SettingSources {
        self.0.sources.lock().report()
    }

    /// Saves and applies all of the changes in this settings text, or none. Waits for the disk.
    pub(crate) fn update(&self, properties: &[u8], now: Millis) -> Result<()> {
        let mut sources = self.0.sources.lock();
        let (present, version) = self.versioned();
        let (settings, changes) = present.updated(properties).map_err(|error| match error {
            UpdateError::Protected { .. } | UpdateError::NoEffect { .. } => ErrorKind::Forbidden.because(error),
            UpdateError::UnknownKey { .. } | UpdateError::BadValue(_) => ErrorKind::Failed.because(error),
        })?;
        if changes.is_empty() {
            return Ok(());
        }
        if settings.namesrv_addr.is_empty() && !present.namesrv_addr.is_empty() {
            return Err(ErrorKind::Failed.because("without a name server no client would find the broker; name one"));
        }
        sources.save(&changes).map_err(|error| ErrorKind::Failed.because(error))?;
        // Name servers tell by the time that a registration is new, so it moves on even if the clock does not.
        let version =
            DataVersion { counter: version.counter + 1, timestamp: now.max(version.timestamp + 1), ..version };
        let mut present_version = self.0.version.write();
        self.0.current.store(Arc::new(settings));
        *present_version = version;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_file(path: &std::path::Path) -> LiveSettings {
        LiveSettings::new(BrokerSettings::default(), BrokerSettings::default().review(Some(path), &[]).sources, 5)
    }

    #[test]
    fn a_change_is_saved_among_the_files_other_lines() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "# ours\nfileReservedTime=72\nbrokerName=a\n").unwrap();
        let settings = on_file(file.path());
        settings.update(b"fileReservedTime=48", 5).unwrap();
        assert_eq!(std::fs::read_to_string(&file).unwrap(), "# ours\nfileReservedTime=48\nbrokerName=a\n");
        assert_eq!((settings.get().file_reserved_time.as_secs(), settings.changed_at()), (48 * 3600, 6));
    }

    #[test]
    fn a_change_that_is_refused_or_cannot_be_saved_changes_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let settings = on_file(&directory.path().join("no/file"));
        let refused = |text: &str| settings.update(text.as_bytes(), 9).unwrap_err().kind;
        assert_eq!(refused("traceOn=false\nstorePathRootDir=/elsewhere"), ErrorKind::Forbidden);
        assert_eq!(refused("traceOn=false"), ErrorKind::Failed);
        assert_eq!((settings.get().trace_on, settings.changed_at()), (true, 5));
    }
}
