//! The rules in force, which follow their files.

use std::fmt;
use std::net::IpAddr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use sprocket_sync::Mutex;

use crate::files::Texts;
use crate::rules::Rules;
use crate::{Account, FileError, Files, Secret};

const POLL_PERIOD: Duration = Duration::from_millis(500);

pub struct Accounts {
    pub(crate) files: Files,
    rules: ArcSwap<Rules>,
    /// Held throughout a reload or a change, so that those take turns and requests never wait for the disk.
    pub(crate) last_poll: Mutex<LastPoll>,
}

impl fmt::Debug for Accounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Accounts").field("files", &self.files).finish_non_exhaustive()
    }
}

/// What the last poll of the files found.
pub(crate) struct LastPoll {
    texts: Result<Texts, FileError>,
    is_handled: bool,
}

impl Accounts {
    /// Reads the files, and then watches them on a thread of its own for as long as the result lives.
    pub fn open(files: Files) -> Result<Arc<Self>, FileError> {
        let accounts = Arc::new(Self::read(files)?);
        let watched = Arc::downgrade(&accounts);
        let watcher = std::thread::Builder::new().name("accounts".into()).spawn(move || watch(&watched));
        watcher.map_err(|cause| FileError::new(&accounts.files.main, format_args!("cannot watch it: {cause}")))?;
        Ok(accounts)
    }

    pub fn login(&self, access_key: &str, secret_key: &str) -> Option<Arc<Account>> {
        let offered = Secret::new(secret_key);
        self.rules().accounts.get(access_key).filter(|account| account.secret_key == offered).cloned()
    }

    /// Whether `globalWhiteRemoteAddresses` lets this address do everything.
    pub fn trusts(&self, address: IpAddr) -> bool {
        self.rules().trusts(address)
    }

    pub(crate) fn rules(&self) -> Guard<Arc<Rules>> {
        self.rules.load()
    }

    pub(crate) fn install(&self, rules: Rules, texts: Texts, last_poll: &mut LastPoll) {
        log_rules(&rules);
        let former = self.rules.swap(Arc::new(rules));
        former.accounts.values().for_each(|account| account.is_outdated.store(true, Ordering::Relaxed));
        *last_poll = LastPoll { texts: Ok(texts), is_handled: true };
    }

    fn read(files: Files) -> Result<Self, FileError> {
        let texts = files.read()?;
        let rules = Rules::parse(&texts).inspect(log_rules)?;
        let last_poll = LastPoll { texts: Ok(texts), is_handled: true };
        Ok(Self { files, rules: ArcSwap::from_pointee(rules), last_poll: Mutex::new(last_poll) })
    }

    /// A change counts once two polls agree, as half of a file can be valid and still lack a `DENY`.
    fn poll(&self) {
        let mut last_poll = self.last_poll.lock();
        let texts = self.files.read();
        if texts != last_poll.texts {
            *last_poll = LastPoll { texts, is_handled: false };
        } else if !std::mem::replace(&mut last_poll.is_handled, true) {
            match texts.and_then(|texts| Ok((Rules::parse(&texts)?, texts))) {
                Ok((rules, texts)) => self.install(rules, texts, &mut last_poll),
                Err(error) => tracing::error!("the earlier accounts stay in force: {error}"),
            }
        }
    }
}

fn watch(accounts: &Weak<Accounts>) {
    loop {
        std::thread::sleep(POLL_PERIOD);
        let Some(accounts) = accounts.upgrade() else { return };
        accounts.poll();
    }
}

fn log_rules(rules: &Rules) {
    rules.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let files: Vec<_> = rules.versions.keys().map(|path| path.display().to_string()).collect();
    tracing::info!("accounts in force: {}, from {}", rules.accounts.len(), files.join(", "));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_counts_once_it_has_settled_and_a_broken_or_missing_file_never_does() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("plain_acl.yml");
        let write = |key: &str| std::fs::write(&path, format!("accounts:\n- accessKey: someone\n  secretKey: {key}"));
        write("first-key").unwrap();
        let accounts = Accounts::read(Files::one(&path)).unwrap();
        let key_after = |polls| {
            (0..polls).for_each(|_| accounts.poll());
            ["first-key", "second-key"].into_iter().find(|key| accounts.login("someone", key).is_some())
        };
        write("second-key").unwrap();
        assert_eq!(key_after(1), Some("first-key"));
        assert_eq!(key_after(1), Some("second-key"));
        write("[first-key").unwrap();
        assert_eq!(key_after(3), Some("second-key"));
        std::fs::remove_file(&path).unwrap();
        assert_eq!(key_after(3), Some("second-key"));
        write("first-key").unwrap();
        assert_eq!(key_after(2), Some("first-key"));
    }
}
