//! The calls of the `Disk` trait, on the simulated machine.

use std::io::{self, ErrorKind};
use std::panic::Location;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::MutexGuard;
use sprocket_store::disk::{Disk, DiskFile, FileId, IfMissing, Space};

use super::nodes::{Directory, File, Node};
use super::{CAPACITY, Machine, SimulatedDisk};

const EIO: i32 = 5;

struct Handle {
    disk: SimulatedDisk,
    node: usize,
    /// Where the file starts, if it is one of the commit log's.
    log_offset: Option<u64>,
}

impl SimulatedDisk {
    fn call(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let mut machine = self.machine();
        machine.enter(false).map(|()| machine)
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path, if_missing: IfMissing) -> io::Result<Arc<dyn DiskFile>> {
        let mut machine = self.call()?;
        let node = match machine.find(path) {
            Err(_) if if_missing == IfMissing::Create => machine.create(path, Node::File(File::default()))?,
            found => found?,
        };
        let log_offset = path.to_str().unwrap().split_once("/commitlog/").and_then(|(_, name)| name.parse().ok());
        Ok(Arc::new(Handle { disk: self.clone(), node, log_offset }))
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        Ok(self.call()?.directory(directory)?.cached.keys().rev().cloned().collect())
    }

    fn create_directory(&self, directory: &Path) -> io::Result<()> {
        let mut machine = self.call()?;
        match machine.find(directory) {
            Ok(_) => Err(ErrorKind::AlreadyExists.into()),
            Err(_) => machine.create(directory, Node::Directory(Directory::default())).map(drop),
        }
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let children: Vec<_> = self.machine().directory(path).iter().flat_map(|it| it.cached.keys().cloned()).collect();
        children.iter().try_for_each(|child| self.remove(&path.join(child)))?;
        let mut machine = self.call()?;
        let node = machine.find(path)?;
        if matches!(machine.nodes[node], Node::File(_)) {
            machine.release(node, 0);
        }
        machine.change(path, |name| vec![(name, None)])
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut machine = self.call()?;
        let (node, old_name) = (machine.find(from)?, from.file_name().unwrap().to_str().unwrap().to_owned());
        if let Ok(replaced) = machine.find(to) {
            machine.release(replaced, 0);
        }
        machine.change(to, |name| vec![(old_name, None), (name, Some(node))])
    }

    fn sync_directory(&self, directory: &Path) -> io::Result<()> {
        let mut machine = self.machine();
        machine.directory(directory)?;
        if machine.enter_sync(Location::caller(), "directory")? {
            machine.directory(directory)?.sync();
        }
        Ok(())
    }

    fn sync_volume(&self, _: &Path) -> io::Result<bool> {
        let mut machine = self.machine();
        if machine.has_failing_neighbour {
            return Err(io::Error::other("another program's write has failed"));
        }
        // It loses no file's pages by failing: a sync of that file would report it.
        let failed_syncs = machine.failed_syncs;
        let is_to_sync =
            if machine.can_sync_volume { machine.enter_sync(Location::caller(), "volume") } else { Ok(false) };
        machine.failed_syncs = failed_syncs;
        if is_to_sync? {
            machine.sync_all();
        }
        Ok(machine.can_sync_volume)
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        Ok(Space { total: CAPACITY, free: self.call()?.free, ..Space::default() })
    }
}

impl DiskFile for Handle {
    fn id(&self) -> io::Result<FileId> {
        self.disk.call().map(|_| FileId { inode: self.node as u64, created_at: 0 })
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.call()?.file(self.node).cached.size as u64)
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        let mut machine = self.disk.call()?;
        machine.file(self.node).resize(size as usize);
        machine.release(self.node, size);
        Ok(())
    }

    fn read_at(&self, buffer: &mut [u8], at: u64) -> io::Result<()> {
        let mut machine = self.disk.call()?;
        machine.lowest_log_read = machine.lowest_log_read.min(self.log_offset.map_or(u64::MAX, |start| start + at));
        if !machine.file(self.node).can_read(at, buffer.len(), true) {
            return Err(io::Error::from_raw_os_error(EIO));
        }
        let contents = &machine.file(self.node).cached;
        if at.saturating_add(buffer.len() as u64) > contents.size as u64 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        contents.read(buffer, at as usize);
        Ok(())
    }

    fn read_if_cached(&self, buffer: &mut [u8], at: u64) -> io::Result<bool> {
        self.read_at(buffer, at).map(|()| true)
    }

    fn read_from_device(&self, buffer: &mut [u8], at: u64) -> io::Result<()> {
        self.read_at(buffer, at)?;
        let mut machine = self.disk.machine();
        if !machine.file(self.node).can_read(at, buffer.len(), false) {
            return Err(io::Error::from_raw_os_error(EIO));
        }
        machine.file(self.node).past_the_cache().read(buffer, at as usize);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], at: u64) -> io::Result<()> {
        let machine = &mut *self.disk.machine();
        let may_write_a_part = machine.tears && !machine.is_dead;
        let result = machine.enter(false);
        let length = match result {
            Ok(()) => bytes.len(),
            Err(_) if may_write_a_part => machine.random.below(bytes.len() as u64 + 1) as usize,
            Err(_) => 0,
        };
        if length > 0 {
            if !machine.file(self.node).can_write(at, length) {
                return Err(io::Error::from_raw_os_error(EIO));
            }
            machine.allocate(self.node, at, length as u64)?;
            let sector_size = machine.sector_size;
            machine.file(self.node).write(&bytes[..length], at as usize, sector_size);
            machine.log_writes.extend(self.log_offset.map(|start| (start + at, bytes[..length].to_vec())));
        }
        result
    }

    fn sync(&self) -> io::Result<()> {
        let machine = &mut *self.disk.machine();
        let failed_before = machine.failed_syncs;
        let result = machine.enter_sync(Location::caller(), "file");
        let Node::File(file) = &mut machine.nodes[self.node] else { panic!("a directory is used as a file") };
        if machine.failed_syncs > failed_before {
            machine.has_lost_pages = true;
            file.fail_sync(|| machine.tears && machine.random.percent(30));
        }
        if result? {
            file.sync();
        }
        Ok(())
    }

    fn reserve(&self, at: u64, length: u64) -> io::Result<()> {
        self.disk.call()?.allocate(self.node, at, length)
    }

    fn zero_from(&self, at: u64) -> io::Result<()> {
        let mut machine = self.disk.call()?;
        let sector_size = machine.sector_size;
        machine.file(self.node).zero_from(at as usize, sector_size);
        machine.release(self.node, at);
        Ok(())
    }

    fn map(&self) -> io::Result<Option<Bytes>> {
        self.disk.call().map(|_| None)
    }

    fn try_lock(&self) -> io::Result<bool> {
        self.disk.call().map(|_| true)
    }
}
