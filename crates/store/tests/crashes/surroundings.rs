//! What happens around a running store: the clock is set, files are removed, and the disk fills.

use std::path::PathBuf;

use sprocket_protocol::{LogOffset, Millis};
use sprocket_simulation::disk::CAPACITY;
use sprocket_store::disk::{Disk, IfMissing};
use sprocket_store::{Error, Expiry, Result, Store};

use crate::schedule::Schedule;

const HOUR: Millis = 3_600_000;

impl Schedule {
    /// As the broker does before it decides anything by the time.
    pub(crate) fn read_clocks(&mut self, store: &Store) -> Result<()> {
        store.read_clocks(|| (self.now, self.now - self.stepped));
        if store.by_present_clock(LogOffset(u64::MAX), self.now) != self.now {
            // The model knows only the steps that are in the log, so the process ends here.
            return Err(Error::Halted("a step of the clock cannot be recorded".into()));
        }
        if store.state().clock.skew() != self.model.world.skew {
            self.close_batch(store)?;
        }
        let last = self.model.history.last().map(|last| self.model.world.stored_at(last));
        assert!(last <= Some(self.now), "a record seems to be from the future");
        Ok(())
    }

    pub(crate) fn step_clock(&mut self, store: &Store) -> Result<()> {
        self.close_batch(store)?;
        let (by, skew) = (self.random.one_of(&[-HOUR, HOUR, -9000 * HOUR, 9000 * HOUR]), self.model.world.skew);
        (self.now, self.stepped) = (self.now + by, self.stepped + by);
        self.read_clocks(store)?;
        assert_eq!(self.model.world.skew, skew + by, "a step of the clock is not noticed");
        Ok(())
    }

    pub(crate) fn remove_log_file(&mut self, store: &Store) -> Result<()> {
        let directory = self.config.log_directory.clone().unwrap_or(self.config.root.join("commitlog"));
        let start_of = |path: &PathBuf| path.file_name()?.to_str()?.parse::<u64>().ok();
        let (marks, paths) = (store.marks(), self.disk.machine().paths(&directory));
        let newest = paths.into_iter().filter(|path| start_of(path) >= Some(marks.start.0)).rev().take(3);
        let Some(path) = self.random.pick(newest) else { return Ok(()) };
        let is_empty = start_of(&path) >= Some(marks.written.0) && start_of(&path) > Some(marks.start.0);

        // What only the open file holds is lost if the process ends before that is put back.
        let scheduled_fault = self.disk.machine().scheduled_fault.take();
        self.disk.machine().lose(&path);
        if self.random.percent(30) {
            self.disk.open(&path, IfMissing::Create).and_then(|it| it.set_size(self.config.log_file_size)).unwrap();
        }
        if !is_empty {
            self.disk.machine().free = CAPACITY / 2;
            store.maintain(self.now).and_then(|()| self.send(store))?;
        }
        self.disk.machine().scheduled_fault = scheduled_fault;
        Ok(())
    }

    pub(crate) fn remove_derived_file(&mut self, _: &Store) -> Result<()> {
        let areas = [
            "consumequeue",
            "index",
            "sprocket/index-sums",
            "sprocket/timers",
            "sprocket/snapshot",
            "sprocket/snapshot-tables",
        ];
        let (area, mut machine) = (self.config.root.join(self.random.one_of(&areas)), self.disk.machine());
        if let Some(path) = self.random.pick(machine.paths(&area)).filter(|_| self.loses_derived_files) {
            machine.lose(&path);
        }
        Ok(())
    }

    /// With sends refused and all of the log expired, retention must free what is not pending, and keep what is.
    pub(crate) fn empty_full_disk(&mut self, store: &Store) -> Result<()> {
        if !self.fills_up {
            return Ok(());
        }
        self.disk.machine().free = self.random.one_of(&[3 * self.config.log_file_size, CAPACITY / 21]);
        let errors = self.disk.machine().errors;
        store.maintain(self.now)?;
        self.witness();
        let is_measured = self.disk.machine().errors == errors;
        assert!(store.check_writable().is_err() || !is_measured, "sends are taken on a full disk");
        self.expire_by(store, Expiry { stored_before: Some(self.now), ..Expiry::default() })?;
        self.disk.machine().free = CAPACITY / 2;
        store.maintain(self.now).and_then(|()| store.check_writable())
    }
}
