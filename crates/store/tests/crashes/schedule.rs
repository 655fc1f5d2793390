//! One seeded life of a store: random steps, faults and restarts, with the promises checked after each restart.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sprocket_protocol::Millis;
use sprocket_protocol::names::DELAY_TOPIC;
use sprocket_simulation::disk::{CAPACITY, Fault, ScheduledFault, SimulatedDisk};
use sprocket_simulation::random::Random;
use sprocket_state::Reader;
use sprocket_store::{Error, Geometry, Result, Store, StoreConfig};

use crate::apache::Stopped;
use crate::audit::Audit;
use crate::consumers::Consumer;
use crate::model::{DELAYS, Model};
use crate::poppers::Poppers;
use crate::steps::STEPS;

type Files = BTreeMap<PathBuf, Vec<u8>>;

/// What the store has acknowledged. The counts are of records in the model's history.
#[derive(Default)]
pub(crate) struct Promised {
    /// These survive a kill.
    pub(crate) written: usize,
    /// These survive a power cut.
    pub(crate) synced: usize,
    /// Retention has relied on these, so nobody may truncate them.
    pub(crate) committed: usize,
    /// A restart reads no log before this offset.
    pub(crate) checkpointed: Option<u64>,
    pub(crate) unexpired_from: u64,
    set_aside: Files,
}

pub(crate) struct Schedule {
    pub(crate) random: Random,
    pub(crate) disk: SimulatedDisk,
    pub(crate) config: StoreConfig,
    pub(crate) model: Model,
    pub(crate) promised: Promised,
    pub(crate) now: Millis,
    /// How much of that is owed to setting the clock.
    pub(crate) stepped: Millis,
    pub(crate) consumers: BTreeMap<Reader, Consumer>,
    pub(crate) poppers: Poppers,
    pub(crate) messages: u64,
    pub(crate) queues: u64,
    pub(crate) paddings: [usize; 3],
    /// Each schedule leans on some steps and faults and leaves others out, which reaches more corners than an even mix.
    weights: Vec<u64>,
    faults: Vec<Fault>,
    pub(crate) fills_up: bool,
    pub(crate) loses_derived_files: bool,
    /// The settings with which the files were last changed.
    stopped_with: Option<StoreConfig>,
    is_traced: bool,
}

/// The store has reported a flipped bit, so only a repair can take it further.
struct DamageReported;

impl Schedule {
    pub(crate) fn new(seed: u64, is_traced: bool) -> Self {
        let mut random = Random(seed);
        let disk = SimulatedDisk::new(random.draw());
        let config = StoreConfig {
            log_directory: random.percent(20).then(|| "/other/volume/commitlog".into()),
            log_file_size: random.one_of(&[2048, 4096, 16384]),
            geometry: geometry(&mut random),
            delay_levels: DELAYS.iter().map(|delay| Duration::from_millis(*delay as u64)).collect(),
            checkpoint_interval: Duration::from_secs(random.one_of(&[1, 100])),
            ..StoreConfig::new("/data/store")
        };
        let mut faults = vec![Fault::Death; 4];
        faults
            .extend([ErrorKind::Other, ErrorKind::StorageFull].map(Fault::Error).iter().filter(|_| random.percent(60)));
        // Unsealed records have no defence against tears and flipped bits outside their bodies.
        match random.below(100) {
            0..10 => disk.machine().tears = false,
            10..30 => faults.push(Fault::FlippedBit),
            _ => {}
        }
        Self {
            weights: STEPS.iter().map(|(_, weight, _)| weight * random.one_of(&[0, 1, 1, 1, 1, 1, 4])).collect(),
            queues: random.one_of(&[1, 2, 12]),
            paddings: random.one_of(&[[0; 3], [0, 30, 200]]),
            fills_up: random.percent(20),
            loses_derived_files: random.percent(15),
            random,
            disk,
            config,
            faults,
            is_traced,
            model: Model::default(),
            promised: Promised::default(),
            now: 1_700_000_000_000,
            stepped: 0,
            consumers: BTreeMap::new(),
            poppers: Poppers::default(),
            messages: 0,
            stopped_with: None,
        }
    }

    /// Panics if a promise is broken.
    pub(crate) fn run(&mut self) {
        let lives = (0..8).try_for_each(|_| self.live());
        _ = lives.and_then(|()| self.finish());
    }

    /// One process, from its start to its end.
    fn live(&mut self) -> Result<(), DamageReported> {
        let store = self.start()?;
        for _ in 0..self.random.one_of(&[0, 2, 8, 25, 60]) {
            self.now += self.random.one_of(&[0, 1, 50, 600]);
            if self.random.percent(6) {
                self.lay_ambush();
            }
            if self.fills_up && self.random.percent(5) {
                self.disk.machine().free = self.random.one_of(&[0, 2000, CAPACITY / 2]);
            }
            let mut ticket = self.random.below(self.weights.iter().sum());
            let index =
                self.weights.iter().position(|weight| ticket.checked_sub(*weight).map(|rest| ticket = rest).is_none());
            let (name, _, step) = STEPS[index.unwrap_or(0)];
            let result = self.attempt(name, |it| it.read_clocks(&store).and_then(|()| step(it, &store)));
            self.witness();
            let has_failed_sync = self.disk.machine().failed_syncs > 0;
            assert!(!has_failed_sync || store.sync().is_err(), "a failed sync is forgotten");
            if matches!(result?, Err(Error::Halted(_))) || self.disk.machine().is_dead || has_failed_sync {
                return self.end_process(store);
            }
        }
        // Half of all ends come in the middle of the calls that do most to the disk.
        if self.random.percent(40) {
            self.lay_ambush();
        }
        match self.random.below(4) {
            0 | 1 => return self.stop(store),
            2 => _ = self.attempt("checkpoint", |_| store.checkpoint())?,
            _ => {}
        }
        self.witness();
        self.end_process(store)
    }

    /// On a sound disk, every pending delay, timer and popped message arrives, and the store stops cleanly.
    fn finish(&mut self) -> Result<(), DamageReported> {
        (self.faults, self.disk.machine().scheduled_fault) = (Vec::new(), None);
        self.disk.machine().free = CAPACITY / 2;
        let store = self.start()?;
        self.now += 200_000;
        let drained = self.attempt("drain", |schedule| {
            store.maintain(schedule.now)?;
            schedule.read_clocks(&store)?;
            schedule.deliver(&store)?;
            store.publish(store.marks().written);
            let readers: Vec<_> = schedule.consumers.keys().cloned().collect();
            readers.iter().try_for_each(|reader| schedule.catch_up(&store, reader))?;
            schedule.drain_pops(&store)?;
            schedule.audit(&store)
        });
        drained?.expect("a sound disk gives no error");
        self.stop(store)
    }

    fn start(&mut self) -> Result<Store, DamageReported> {
        self.meddle();
        loop {
            self.now += 1;
            if self.random.percent(25) {
                self.lay_ambush();
            }
            let set_aside = self.set_aside();
            self.disk.machine().lowest_log_read = u64::MAX;
            let open = |it: &mut Self| Store::open(Arc::new(it.disk.clone()), it.config.clone(), it.now);
            let opened = self.attempt("open", open)?;
            self.disk.machine().log_writes.clear();
            match opened {
                Ok(store) if !self.disk.machine().is_dead => {
                    self.note_set_aside(&set_aside);
                    self.check_recovery(&store)?;
                    return Ok(store);
                }
                failed => {
                    self.disk.machine().free = CAPACITY / 2;
                    self.end_process(failed)?;
                }
            }
        }
    }

    /// Between processes, an operator may change the settings or lose a derived file.
    fn meddle(&mut self) {
        let root = &self.config.root;
        match self.random.below(30) {
            0 => self.config.geometry = geometry(&mut self.random),
            1..3 => {
                let derived = root.join(self.random.one_of(&[
                    "index",
                    "consumequeue",
                    "sprocket/timers",
                    "sprocket/snapshot",
                    "sprocket/snapshot-tables",
                ]));
                let mut machine = self.disk.machine();
                self.random.pick(machine.paths(&derived).pop()).inspect(|path| machine.lose(path));
            }
            _ => return self.config.append_record_crc = self.disk.machine().tears || self.random.percent(50),
        }
        (self.promised.checkpointed, self.stopped_with) = (None, None);
    }

    fn check_recovery(&mut self, store: &Store) -> Result<(), DamageReported> {
        self.witness();
        let end = store.marks().written.0;
        let kept = self.model.count_before(end);
        self.note_restart(end);
        self.trace(format_args!("recovered {kept} of {} records, to {end}", self.model.history.len()));
        let last_end = kept.checked_sub(1).map_or(0, |last| self.model.history[last].end);
        assert!(
            end == last_end || end == last_end.next_multiple_of(self.config.log_file_size),
            "a torn record is kept"
        );

        let mut machine = self.disk.machine();
        if kept < self.promised.written {
            // Past the saved mark, damage cannot be told from a tear. It is cut off, and kept for the operator.
            let is_damage = self.model.damaged_at.is_some_and(|at| at >= last_end);
            let is_past_mark = self.promised.checkpointed.is_none_or(|checkpointed| last_end >= checkpointed);
            assert!(is_damage && is_past_mark && !self.promised.set_aside.is_empty(), "acknowledged records are lost");
            return Err(DamageReported);
        }
        let is_quick = self.promised.checkpointed.is_none_or(|offset| machine.lowest_log_read >= offset);
        assert!(
            is_quick || machine.flipped.is_some() || self.loses_derived_files,
            "recovery reads the log before its checkpoint"
        );
        // Readers see all that is recovered, so it must be durable, unless a failed sync has left it only in the cache.
        if std::mem::take(&mut machine.failed_syncs) == 0 {
            self.promised.synced = kept;
        }
        // The same goes for the snapshot, which a killed process may have left unsynced.
        let snapshot = machine.peek(self.config.root.join("sprocket/snapshot")).unwrap_or_default();
        let snapshot = serde_json::Deserializer::from_slice(&snapshot).into_iter::<serde_json::Value>().next();
        let snapshot_offset = snapshot.and_then(|snapshot| snapshot.ok()?["offset"].as_u64());
        self.promised.checkpointed = snapshot_offset.filter(|_| machine.flipped.is_none());
        let scheduled_fault = machine.scheduled_fault.take();
        drop(machine);

        self.model.rewind(kept);
        self.promised.written = kept;
        self.promised.committed = self.promised.committed.min(kept);
        self.attempt("audit", |schedule| schedule.audit(store))?.expect("a sound disk gives no error");
        self.disk.machine().scheduled_fault = scheduled_fault;
        Ok(())
    }

    fn stop(&mut self, store: Store) -> Result<(), DamageReported> {
        self.stopped_with = Some(self.config.clone());
        let is_closed = self.attempt("close", |_| store.close())?.is_ok();
        self.witness();
        if is_closed {
            self.note_checkpoint();
        }
        self.end_process(store)?;
        assert!(
            !is_closed || self.disk.machine().peek(self.config.root.join("abort")).is_none(),
            "a stop is not clean"
        );
        Ok(())
    }

    fn end_process<T>(&mut self, store: T) -> Result<(), DamageReported> {
        drop(store);
        let is_power_cut = self.random.percent(55);
        self.trace(format_args!("{}", if is_power_cut { "power cut" } else { "kill" }));
        let machine = &mut *self.disk.machine();
        if is_power_cut || machine.failed_syncs > 0 {
            self.promised.written = self.promised.synced;
        }
        if machine.failed_syncs > 0 {
            self.promised.checkpointed = None;
        }
        if is_power_cut {
            machine.cut_power()
        } else {
            machine.kill()
        }

        if machine.flipped.is_none() {
            for (path, contents) in &self.promised.set_aside {
                assert!(machine.peek(path).as_ref() == Some(contents), "{path:?} is lost");
            }
            if let (Some(config), None) = (&self.stopped_with, machine.peek(self.config.root.join("abort")))
                && !self.loses_derived_files
            {
                Stopped { machine, config, model: &self.model, unexpired_from: self.promised.unexpired_from }.check();
            }
        }
        Ok(())
    }

    /// Makes a call that may fail, but only for a reason that the disk has given it.
    fn attempt<T>(
        &mut self,
        name: &str,
        call: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Result<T>, DamageReported> {
        let errors_before = self.disk.machine().errors;
        let result = call(self);
        self.trace(format_args!("{name}: {:?}", result.as_ref().map(drop).map_err(Error::to_string)));
        let can_be_derived = ["consumequeue", "index", "index-sums"].iter().any(|area| self.is_flipped_in(area));
        let machine = self.disk.machine();
        match &result {
            Ok(_) => {}
            Err(_) if machine.errors > errors_before || machine.is_dead => {}
            Err(Error::Halted(_) | Error::NoSpace) if machine.errors > 0 => {}
            Err(Error::NoSpace) if self.fills_up => {}
            Err(_) if machine.flipped.is_some() && !can_be_derived => return Err(DamageReported),
            Err(error) => panic!("{name} fails for no reason: {error}"),
        }
        Ok(result)
    }

    fn lay_ambush(&mut self) {
        let Some(fault) = self.random.pick(self.faults.iter().copied()) else { return };
        let counts_only_syncs = self.random.percent(50);
        let reach = if counts_only_syncs { self.random.one_of(&[4, 30]) } else { self.random.one_of(&[8, 150]) };
        let strikes = if matches!(fault, Fault::Error(_)) { self.random.one_of(&[1, 1, 3]) } else { 1 };
        let scheduled_fault =
            ScheduledFault { fault, calls_spared: self.random.below(reach), counts_only_syncs, strikes };
        self.trace(format_args!("{scheduled_fault:?}"));
        self.disk.machine().scheduled_fault = Some(scheduled_fault);
    }

    /// Shows the model what has been written to the log.
    pub(crate) fn witness(&mut self) {
        let mut machine = self.disk.machine();
        self.model.damaged_at = machine
            .flipped
            .as_ref()
            .and_then(|(path, at)| Some(path.to_str()?.split_once("/commitlog/")?.1.parse::<u64>().ok()? + at));
        machine.log_writes.drain(..).for_each(|(offset, bytes)| self.model.witness(offset, &bytes));
    }

    pub(crate) fn audit(&mut self, store: &Store) -> Result<()> {
        self.close_batch(store)?;
        self.disk.machine().scheduled_fault.take_if(|scheduled_fault| scheduled_fault.fault == Fault::FlippedBit);
        let (unexpired_from, is_delay_flipped) = (self.promised.unexpired_from, self.is_flipped_in(DELAY_TOPIC));
        let (model, switches_record_crc) = (&self.model, !self.disk.machine().tears);
        Audit { store, model, random: &mut self.random, unexpired_from, is_delay_flipped, switches_record_crc }
            .run()?;
        let is_harmed = self.loses_derived_files || self.disk.machine().flipped.is_some();
        assert!(is_harmed || store.derived_damage_count() == 0, "a crash has damaged a queue or the key index");
        Ok(())
    }

    fn is_flipped_in(&self, directory: &str) -> bool {
        self.disk.machine().flipped.as_ref().is_some_and(|(path, _)| path.iter().any(|part| part == directory))
    }

    pub(crate) fn note_checkpoint(&mut self) {
        self.witness();
        assert!(self.model.sequenced.is_empty(), "a checkpoint leaves records unwritten");
        (self.promised.written, self.promised.synced) = (self.model.history.len(), self.model.history.len());
        self.promised.checkpointed = Some(self.model.end());
    }

    pub(crate) fn set_aside(&self) -> Files {
        self.disk.machine().peek_all(self.config.root.join("sprocket/set-aside"))
    }

    /// Notes what has been set aside since `before`, and says whether there is any.
    pub(crate) fn note_set_aside(&mut self, before: &Files) -> bool {
        let new: Files = self.set_aside().into_iter().filter(|(path, bytes)| before.get(path) != Some(bytes)).collect();
        let is_any = !new.is_empty();
        // On a full disk, the remains of a first attempt can stay beside the second.
        let finished = new.iter().filter(|(path, _)| !new.contains_key(&path.with_added_extension("again")));
        self.promised.set_aside.extend(finished.map(|(path, bytes)| (path.clone(), bytes.clone())));
        is_any
    }

    fn trace(&self, event: std::fmt::Arguments<'_>) {
        if self.is_traced {
            eprintln!("{event}");
        }
    }
}

fn geometry(random: &mut Random) -> Geometry {
    Geometry {
        entries_per_queue_file: random.one_of(&[2, 7, 50]),
        index_slots: random.one_of(&[3, 3, 40, 40, 1100]),
        index_entries: random.one_of(&[4, 20, 100, 400]),
    }
}
