//! A take-over that is killed before any one of its changes to the disk, and then run again.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};

use bytes::Bytes;
use sprocket_store::Store;
use sprocket_store::disk::{Disk, DiskFile, FileId, IfMissing, OsDisk, Space};
use sprocket_store_tools as tools;

use crate::fixture::{Fixture, LATER, NOW, bodies, deliver};
use crate::owner::LOCK_DAMAGES;
use crate::pending::with_apaches_timers;

/// Passes on so many changes and fails the rest. Syncs are left out: a kill does not show whether they were made.
struct Doomed<T> {
    inner: T,
    changes_left: Arc<AtomicIsize>,
}

impl<T> Doomed<T> {
    fn change(&self) -> io::Result<&T> {
        let is_alive = self.changes_left.fetch_sub(1, Ordering::Relaxed) > 0;
        is_alive.then_some(&self.inner).ok_or(io::Error::other("killed"))
    }
}

impl Disk for Doomed<OsDisk> {
    fn open(&self, path: &Path, if_missing: IfMissing) -> io::Result<Arc<dyn DiskFile>> {
        let disk = if if_missing == IfMissing::Create { self.change()? } else { &self.inner };
        Ok(Arc::new(Doomed { inner: disk.open(path, if_missing)?, changes_left: self.changes_left.clone() }))
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        self.inner.list(directory)
    }

    fn create_directory(&self, directory: &Path) -> io::Result<()> {
        self.change()?.create_directory(directory)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.change()?.remove(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change()?.rename(from, to)
    }

    fn sync_directory(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn sync_volume(&self, _: &Path) -> io::Result<bool> {
        Ok(false)
    }

    fn space(&self, directory: &Path) -> io::Result<Space> {
        self.inner.space(directory)
    }
}

impl DiskFile for Doomed<Arc<dyn DiskFile>> {
    fn id(&self) -> io::Result<FileId> {
        self.inner.id()
    }

    fn size(&self) -> io::Result<u64> {
        self.inner.size()
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.change()?.set_size(size)
    }

    fn read_at(&self, buffer: &mut [u8], at: u64) -> io::Result<()> {
        self.inner.read_at(buffer, at)
    }

    fn read_if_cached(&self, buffer: &mut [u8], at: u64) -> io::Result<bool> {
        self.inner.read_if_cached(buffer, at)
    }

    fn write_at(&self, bytes: &[u8], at: u64) -> io::Result<()> {
        self.change()?.write_at(bytes, at)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn reserve(&self, at: u64, length: u64) -> io::Result<()> {
        self.inner.reserve(at, length)
    }

    fn zero_from(&self, at: u64) -> io::Result<()> {
        self.change()?.zero_from(at)
    }

    fn map(&self) -> io::Result<Option<Bytes>> {
        self.inner.map()
    }

    fn try_lock(&self) -> io::Result<bool> {
        self.inner.try_lock()
    }
}

fn open_for(changes: isize, fixture: &Fixture) -> sprocket_store::Result<Store> {
    tools::open(Arc::new(Doomed { inner: OsDisk, changes_left: Arc::new(changes.into()) }), fixture.config.clone(), NOW)
}

fn kill_at_every_change(make: impl Fn() -> Fixture, meanwhile: fn(&Fixture), check: impl Fn(&Fixture, &Store)) {
    let fixture = make();
    let files = fixture.files("");
    for changes in 0.. {
        if open_for(changes, &fixture).is_ok() {
            assert!(changes > 30, "a take-over makes many changes");
            return;
        }
        meanwhile(&fixture);
        check(&fixture, &open_for(isize::MAX, &fixture).unwrap());
        fixture.remove("");
        files.iter().for_each(|(path, bytes)| fixture.write(path.to_str().unwrap(), bytes));
    }
}

#[test]
fn messages_and_progress_survive() {
    kill_at_every_change(Fixture::unpack, |_| (), Fixture::assert_intact);
}

#[test]
fn timers_are_neither_lost_nor_doubled_even_if_the_mark_is_damaged_meanwhile() {
    for meanwhile in [|_: &Fixture| (), LOCK_DAMAGES[0]] {
        kill_at_every_change(with_apaches_timers, meanwhile, |_, store| {
            deliver(store, LATER);
            assert_eq!(bodies(store, "T", 0), ["unread", "waiting", "rolled"]);
        });
    }
}
