//! A disk in memory that is as unkind as the `Disk` trait allows.
//!
//! - A power cut keeps any subset of the unsynced sectors, sizes and directory changes. A kill keeps them all.
//! - A [`Fault`] can strike any call. A write that is struck may have written a part.
//! - A sync that fails loses its pages, but they may still be read from the cache.
//! - Space is counted in blocks, and someone else may take what is free.

mod calls;
mod nodes;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use self::nodes::{Directory, DirectoryChange, File, Node};
use crate::random::Random;

pub const CAPACITY: u64 = 16 << 20;
const BLOCK: u64 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Error(ErrorKind),
    /// The process dies, so this call and all later ones do nothing.
    Death,
    FlippedBit,
}

/// A fault that is waiting for its call.
#[derive(Clone, Copy, Debug)]
pub struct ScheduledFault {
    pub fault: Fault,
    pub calls_spared: u64,
    /// The moment before a sync is when most is at stake.
    pub counts_only_syncs: bool,
    pub strikes: u64,
}

/// A line of the store's source that asks for a sync, and what it syncs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SyncSite {
    pub file: &'static str,
    pub line: u32,
    pub of: &'static str,
}

#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<Machine>>);

pub struct Machine {
    random: Random,
    nodes: Vec<Node>,
    sector_size: usize,
    can_sync_volume: bool,
    /// Whether a write can be kept in part.
    pub tears: bool,
    pub free: u64,
    /// Whether another program's writes fail, which a sync of the whole volume reports.
    pub has_failing_neighbour: bool,
    pub scheduled_fault: Option<ScheduledFault>,
    /// Syncs from here say that they worked, and do nothing.
    pub ignored_site: Option<SyncSite>,

    pub is_dead: bool,
    pub errors: u64,
    pub failed_syncs: u64,
    /// Whether a sync has ever failed, after which the cache may have what the device lacks.
    pub has_lost_pages: bool,
    pub flipped: Option<(PathBuf, u64)>,
    pub sites: BTreeSet<SyncSite>,
    /// What was written to the commit log, and at which offset.
    pub log_writes: Vec<(u64, Vec<u8>)>,
    /// Reading the log before the snapshot is what makes a restart slow.
    pub lowest_log_read: u64,
}

impl SimulatedDisk {
    pub fn new(seed: u64) -> Self {
        let mut random = Random(seed);
        Self(Arc::new(Mutex::new(Machine {
            sector_size: random.one_of(&[64, 128, 512]),
            can_sync_volume: random.percent(70),
            random,
            nodes: vec![Node::Directory(Directory::default())],
            tears: true,
            free: CAPACITY,
            has_failing_neighbour: false,
            scheduled_fault: None,
            ignored_site: None,
            is_dead: false,
            errors: 0,
            failed_syncs: 0,
            has_lost_pages: false,
            flipped: None,
            sites: BTreeSet::new(),
            log_writes: Vec::new(),
            lowest_log_read: u64::MAX,
        })))
    }

    /// Another disk that holds what this one does now, durably, as a snapshot of its frozen volume would.
    pub fn snapshot(&self, seed: u64) -> Self {
        let (copy, original) = (Self::new(seed), self.machine());
        let mut machine = copy.machine();
        (machine.nodes, machine.free, machine.sector_size) =
            (original.nodes.clone(), original.free, original.sector_size);
        machine.sync_all();
        drop(machine);
        copy
    }

    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.0.lock()
    }
}

impl Machine {
    pub fn kill(&mut self) {
        self.is_dead = false;
        if self.failed_syncs > 0 && self.random.percent(30) {
            self.drop_clean_pages();
        }
    }

    pub fn cut_power(&mut self) {
        self.is_dead = false;
        for node in &mut self.nodes {
            let chance = self.random.one_of(if self.tears { &[0, 0, 50, 90, 100] } else { &[0, 100] });
            match node {
                Node::File(file) => file.cut_power(|| self.random.percent(chance)),
                Node::Directory(directory) => directory.cut_power(|| self.random.percent(chance)),
            }
        }
    }

    /// The contents of a file, as a program would read them now.
    pub fn peek(&mut self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        let node = self.find(path.as_ref()).ok()?;
        let contents = &self.file(node).cached;
        let mut bytes = vec![0; contents.size];
        contents.read(&mut bytes, 0);
        Some(bytes)
    }

    /// Every file below a directory, with its contents.
    pub fn peek_all(&mut self, directory: impl AsRef<Path>) -> BTreeMap<PathBuf, Vec<u8>> {
        let paths = self.paths(directory.as_ref());
        paths.into_iter().map(|path| (path.clone(), self.peek(path).unwrap())).collect()
    }

    pub fn paths(&self, from: &Path) -> Vec<PathBuf> {
        match self.find(from).map(|node| &self.nodes[node]) {
            Ok(Node::Directory(directory)) => {
                directory.cached.keys().flat_map(|name| self.paths(&from.join(name))).collect()
            }
            Ok(Node::File(_)) => vec![from.to_owned()],
            Err(_) => Vec::new(),
        }
    }

    /// Changes bytes of a file behind the program's back.
    pub fn corrupt(&mut self, path: &Path, range: Range<u64>, change: impl Fn(&mut u8)) {
        let node = self.find(path).unwrap();
        range.for_each(|at| self.file(node).corrupt(at as usize, &change));
    }

    /// Changes what the device has of a file. The page cache keeps what it had.
    pub fn scribble_on_device(&mut self, path: impl AsRef<Path>, at: u64, bytes: &[u8]) {
        let node = self.find(path.as_ref()).unwrap();
        self.file(node).scribble_on_device(bytes, at as usize);
    }

    /// Has the device fail to read the block around `at` until that is written again. The page cache keeps it.
    pub fn break_block(&mut self, path: impl AsRef<Path>, at: u64) {
        let node = self.find(path.as_ref()).unwrap();
        self.file(node).bad_blocks.insert(at / BLOCK, true);
    }

    pub fn drop_clean_pages(&mut self) {
        for node in &mut self.nodes {
            if let Node::File(file) = node {
                file.drop_clean_pages();
            }
        }
    }

    /// Removes a file for good, as an operator might.
    pub fn lose(&mut self, path: &Path) {
        self.change(path, |name| vec![(name, None)]).unwrap();
        self.directory(path.parent().unwrap()).unwrap().sync();
    }

    fn sync_all(&mut self) {
        for node in &mut self.nodes {
            match node {
                Node::File(file) => file.sync(),
                Node::Directory(directory) => directory.sync(),
            }
        }
    }

    /// Every call passes through here, before it has any effect.
    fn enter(&mut self, is_sync: bool) -> io::Result<()> {
        if self.is_dead {
            return Err(io::Error::other("the process is dead"));
        }
        let Some(scheduled_fault) =
            self.scheduled_fault.as_mut().filter(|scheduled_fault| is_sync || !scheduled_fault.counts_only_syncs)
        else {
            return Ok(());
        };
        if scheduled_fault.calls_spared > 0 {
            scheduled_fault.calls_spared -= 1;
            return Ok(());
        }
        let fault = scheduled_fault.fault;
        scheduled_fault.strikes -= 1;
        self.scheduled_fault.take_if(|scheduled_fault| scheduled_fault.strikes == 0);
        match fault {
            Fault::Error(kind) => {
                self.failed_syncs += u64::from(is_sync);
                Err(self.error(kind))
            }
            Fault::Death => {
                self.is_dead = true;
                Err(self.error(ErrorKind::Other))
            }
            Fault::FlippedBit => {
                self.flip_a_bit();
                Ok(())
            }
        }
    }

    /// Whether the sync is to be carried out.
    fn enter_sync(&mut self, caller: &'static Location<'static>, of: &'static str) -> io::Result<bool> {
        let site = SyncSite { file: caller.file(), line: caller.line(), of };
        self.sites.insert(site);
        self.enter(true).map(|()| self.ignored_site != Some(site))
    }

    fn error(&mut self, kind: ErrorKind) -> io::Error {
        self.errors += 1;
        io::Error::new(kind, "injected")
    }

    /// At most one, and not in `lock`, whose first bytes only say which broker ran last.
    fn flip_a_bit(&mut self) {
        let area = self.random.one_of(&["commitlog", "commitlog", "consumequeue", "consumequeue", "index", "sprocket"]);
        let paths = self.paths(Path::new("/")).into_iter().filter(|path| path.iter().any(|part| part == area));
        let Some(path) = self.random.pick(paths).filter(|_| self.flipped.is_none()) else { return };
        let node = self.find(&path).unwrap();
        let length = self.file(node).durable_length() as u64;
        let (at, bit) = (self.random.below(length), self.random.below(8));
        if length > 0 {
            self.file(node).corrupt(at as usize, |byte| *byte ^= 1 << bit);
            self.flipped = Some((path, at));
        }
    }

    fn allocate(&mut self, node: usize, at: u64, length: u64) -> io::Result<()> {
        for block in at / BLOCK..(at + length).div_ceil(BLOCK) {
            if !self.file(node).blocks.contains(&block) {
                self.free = self.free.checked_sub(BLOCK).ok_or_else(|| self.error(ErrorKind::StorageFull))?;
                self.file(node).blocks.insert(block);
            }
        }
        Ok(())
    }

    fn release(&mut self, node: usize, from: u64) {
        self.free += BLOCK * self.file(node).blocks.split_off(&from.div_ceil(BLOCK)).len() as u64;
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        path.to_str().unwrap().split('/').filter(|name| !name.is_empty()).try_fold(0, |node, name| {
            match &self.nodes[node] {
                Node::Directory(directory) => directory.cached.get(name).copied().ok_or(ErrorKind::NotFound.into()),
                Node::File(_) => Err(ErrorKind::NotADirectory.into()),
            }
        })
    }

    fn file(&mut self, node: usize) -> &mut File {
        match &mut self.nodes[node] {
            Node::File(file) => file,
            Node::Directory(_) => panic!("a directory is used as a file"),
        }
    }

    fn directory(&mut self, path: &Path) -> io::Result<&mut Directory> {
        let node = self.find(path)?;
        match &mut self.nodes[node] {
            Node::Directory(directory) => Ok(directory),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    /// Changes the directory that holds `path`.
    fn change(&mut self, path: &Path, change: impl FnOnce(String) -> DirectoryChange) -> io::Result<()> {
        let name = path.file_name().unwrap().to_str().unwrap().to_owned();
        self.directory(path.parent().unwrap()).map(|directory| directory.change(change(name)))
    }

    fn create(&mut self, path: &Path, node: Node) -> io::Result<usize> {
        let number = self.nodes.len();
        self.change(path, |name| vec![(name, Some(number))])?;
        self.nodes.push(node);
        Ok(number)
    }
}
