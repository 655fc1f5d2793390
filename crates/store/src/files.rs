//! The disk as the store uses it: errors name their file, descriptors are cached, and a failed sync is final.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sprocket_atomic_file::FileSystem;
use sprocket_protocol::checksum;
use sprocket_sync::{Mutex, MutexGuard};

use crate::disk::{Disk, DiskFile, FileId, IfMissing, Space};
use crate::layout::numbered;
use crate::{Error, Result};

pub(crate) const PAGE_SIZE: u64 = 4096;
/// Leaves most of the usual limit of 1,024 descriptors to connections.
const MAX_CACHED: usize = 256;

pub struct Files {
    disk: Arc<dyn Disk>,
    cache: Mutex<Cache>,
    halted: Halted,
}

/// Why the store takes no more writes. The kernel drops the pages that it failed to sync, so a second sync that
/// succeeds proves nothing.
type Halted = Arc<OnceLock<String>>;

#[derive(Default)]
struct Cache {
    /// By the paths' bytes, which compare many times faster than their components.
    files: BTreeMap<OsString, (File, u64)>,
    uses: u64,
    removals: u64,
}

#[derive(Clone)]
pub struct File {
    inner: Arc<dyn DiskFile>,
    pub path: Arc<Path>,
    halted: Halted,
}

fn failed<'a>(action: &'static str, path: &'a Path) -> impl FnOnce(io::Error) -> Error + 'a {
    move |cause| match cause.kind() {
        io::ErrorKind::PermissionDenied => {
            Error::NotWritable { path: path.to_owned(), user: rustix::process::geteuid().as_raw() }
        }
        _ => Error::Io { action, path: path.to_owned(), cause },
    }
}

fn check_running(halted: &Halted) -> Result<()> {
    halted.get().map_or(Ok(()), |cause| Err(Error::Halted(cause.clone())))
}

fn halt(halted: &Halted, error: Error) -> Error {
    let cause = halted.get_or_init(|| {
        tracing::error!("the store takes no more writes: {error}");
        error.to_string()
    });
    Error::Halted(cause.clone())
}

/// Turns "not found" into `None`.
pub fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        result => result.map(Some),
    }
}

/// Turns a read of bytes that are gone into `None`.
pub fn if_readable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_gone() => Ok(None),
        result => result.map(Some),
    }
}

pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl Files {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, cache: Mutex::default(), halted: Halted::default() }
    }

    pub(crate) fn check_running(&self) -> Result<()> {
        check_running(&self.halted)
    }

    pub(crate) fn halt(&self, error: Error) -> Error {
        halt(&self.halted, error)
    }

    pub fn open(&self, path: &Path, if_missing: IfMissing) -> Result<File> {
        let inner = self.disk.open(path, if_missing).map_err(failed("open", path))?;
        Ok(File { inner, path: path.into(), halted: self.halted.clone() })
    }

    pub fn exists(&self, file: &Path) -> Result<bool> {
        Ok(if_found(self.open(file, IfMissing::Fail))?.is_some())
    }

    /// The file, if it is open already.
    pub(crate) fn if_cached(&self, path: &Path) -> Option<File> {
        self.cache.lock().get(path)
    }

    pub fn open_cached(&self, path: &Path, if_missing: IfMissing) -> Result<File> {
        let mut cache = self.cache.lock();
        if let Some(file) = cache.get(path) {
            return Ok(file);
        }
        // Opening and closing can hang, as on a frozen volume, and the network thread takes this lock.
        let removals = cache.removals;
        let file = MutexGuard::unlocked(&mut cache, || self.open(path, if_missing))?;
        // A file that was removed meanwhile must not be cached under a name that is about to be reused.
        let _evicted = (cache.removals == removals).then(|| cache.insert(file.clone()));
        drop(cache);
        Ok(file)
    }

    /// Has the next use of a file, or of those in a directory, open them anew.
    pub(crate) fn forget(&self, path: &Path) {
        let mut cache = self.cache.lock();
        cache.removals += 1;
        let _closed: Vec<_> = cache.files.extract_if(.., |cached, _| Path::new(cached).starts_with(path)).collect();
        drop(cache);
    }

    pub(crate) fn id(&self, path: &Path) -> Result<FileId> {
        self.disk.id(path).map_err(failed("look up", path))
    }

    /// Whether an open file still has the name that it was opened by.
    pub(crate) fn is_in_place(&self, file: &File) -> Result<bool> {
        Ok(if_found(self.id(&file.path))? == Some(file.inner.id().map_err(failed("look up", &file.path))?))
    }

    /// The names in a directory, sorted. A missing directory has none.
    pub fn list(&self, directory: &Path) -> Result<Vec<String>> {
        let mut names = if_found(self.disk.list(directory).map_err(failed("list", directory)))?.unwrap_or_default();
        names.sort_unstable();
        Ok(names)
    }

    /// The names that are numbers, in order.
    pub fn list_numbered(&self, directory: &Path) -> Result<Vec<u64>> {
        let mut numbers: Vec<u64> = self.list(directory)?.iter().filter_map(|name| name.parse().ok()).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Creates a directory whose parent exists, and says whether it is new. It is not durable yet.
    pub(crate) fn create_directory(&self, directory: &Path) -> Result<bool> {
        match self.disk.create_directory(directory) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            result => result.map(|()| true).map_err(failed("create", directory)),
        }
    }

    /// Creates a directory and any missing parents, durably.
    ///
    /// One that is there already may have been made by a process that was killed before it synced the name, so all
    /// are synced but those in a parent that we cannot have written to.
    pub fn create_directories(&self, directory: &Path) -> Result<()> {
        use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
        if directory.file_name().is_none() {
            return Ok(());
        }
        self.create_directories(parent(directory))?;
        let is_new = self.create_directory(directory)?;
        let is_not_ours =
            |kind| !is_new && matches!(kind, InvalidInput | PermissionDenied | ReadOnlyFilesystem | Unsupported);
        match self.disk.sync_directory(parent(directory)) {
            Err(cause) if !is_not_ours(cause.kind()) => {
                Err(self.halt_unless_benign(failed("sync", parent(directory))(cause)))
            }
            _ => Ok(()),
        }
    }

    /// Removes a file or a whole directory, if it is there.
    pub fn remove(&self, path: &Path) -> Result<()> {
        let removed = if_found(self.disk.remove(path).map_err(failed("remove", path)));
        self.forget(path);
        removed.map(drop)
    }

    /// Removes the files that are named by [`numbered`], but for those to keep.
    pub(crate) fn remove_numbered_but(&self, directory: &Path, is_kept: impl Fn(u64) -> bool) -> Result<()> {
        let mut unwanted = self.list_numbered(directory)?.into_iter().filter(|number| !is_kept(*number));
        unwanted.try_for_each(|number| self.remove(&directory.join(numbered(number))))
    }

    #[track_caller]
    pub fn sync_directory(&self, directory: &Path) -> Result<()> {
        self.check_running()?;
        self.disk
            .sync_directory(directory)
            .map_err(failed("sync", directory))
            .map_err(|error| self.halt_unless_benign(error))
    }

    /// With `false`, the caller syncs its files one by one. That also tells its own failures from other programs'.
    #[track_caller]
    pub fn sync_volume(&self, directory: &Path) -> Result<bool> {
        self.check_running()?;
        Ok(self.disk.sync_volume(directory).unwrap_or(false))
    }

    pub fn space(&self, directory: &Path) -> Result<Space> {
        self.disk.space(directory).map_err(failed("measure", directory))
    }

    pub fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        let Some(file) = if_found(self.open(path, IfMissing::Fail))? else { return Ok(None) };
        file.read_vec(0, file.size()? as usize).map(Some)
    }

    /// After a crash the file holds either all of its old contents or all of these.
    pub fn replace(&self, path: &Path, contents: &[u8]) -> Result<()> {
        FileSystem::replace(self, path, contents)
    }

    /// As [`Self::replace`], with what `fill` writes to an empty file.
    pub(crate) fn replace_with<T>(&self, path: &Path, fill: impl FnOnce(&File) -> Result<T>) -> Result<T> {
        let temporary = self.write_temporary(path, &[])?;
        // What was written of it may be the last space on the disk.
        let filled = fill(&temporary).inspect_err(|_| _ = self.remove(&temporary.path))?;
        self.put_in_place(temporary, path).map(|()| filled)
    }

    /// Replaces one of our own files: a line of JSON, then a line with its checksum.
    pub fn save(&self, path: &Path, value: &impl Serialize) -> Result<()> {
        let mut contents = serde_json::to_vec(value).expect("every map key is a string or a number");
        contents.extend(checksum_line(&contents).bytes());
        self.replace(path, &contents)
    }

    pub fn load<T: DeserializeOwned>(&self, path: &Path) -> Result<Option<T>> {
        let Some(contents) = self.read(path)? else { return Ok(None) };
        let value = checked_json(&contents).and_then(|json| serde_json::from_slice(json).ok());
        value.map(Some).ok_or_else(|| Error::DamagedFile { path: path.to_owned() })
    }

    /// Reads a file that the store can do without, and takes a damaged one for none.
    pub fn load_if_sound<T: DeserializeOwned>(&self, path: &Path) -> Result<Option<T>> {
        match self.load(path) {
            Err(Error::DamagedFile { .. }) => Ok(None),
            result => result,
        }
    }

    /// A directory that could not even be opened has not been half synced.
    fn halt_unless_benign(&self, error: Error) -> Error {
        let out_of_descriptors = |cause: &io::Error| matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE));
        match &error {
            Error::Io { cause, .. } if error.is_not_found() || out_of_descriptors(cause) => error,
            _ => self.halt(error),
        }
    }
}

impl FileSystem for Files {
    type Temporary = File;
    type Error = Error;

    /// Its name is fixed, so that what a crash leaves is used again.
    fn write_temporary(&self, path: &Path, contents: &[u8]) -> Result<File> {
        let temporary = self.open(&path.with_added_extension("tmp"), IfMissing::Create)?;
        temporary.set_size(0)?;
        temporary.reserve(0, contents.len().max(1) as u64)?;
        temporary.write_at(contents, 0).map(|()| temporary)
    }

    fn sync_temporary(&self, temporary: &File) -> Result<()> {
        temporary.sync()
    }

    fn rename(&self, temporary: File, path: &Path) -> Result<()> {
        self.disk.rename(&temporary.path, path).map_err(failed("replace", path))?;
        self.forget(path);
        Ok(())
    }

    fn sync_parent(&self, path: &Path) -> Result<()> {
        self.sync_directory(parent(path))
    }
}

/// The JSON in one of our own files, if it passes its checksum.
pub(crate) fn checked_json(contents: &[u8]) -> Option<&[u8]> {
    let (json, line) = contents.split_at(contents.len().saturating_sub(checksum_line(&[]).len()));
    (line == checksum_line(json).as_bytes()).then_some(json)
}

fn checksum_line(json: &[u8]) -> String {
    format!("\n{:08x}\n", checksum(json))
}

impl Cache {
    fn get(&mut self, path: &Path) -> Option<File> {
        let (file, last_use) = self.files.get_mut(path.as_os_str())?;
        self.uses += 1;
        *last_use = self.uses;
        Some(file.clone())
    }

    /// Returns the files that it makes room by.
    fn insert(&mut self, file: File) -> Vec<File> {
        let mut evicted = Vec::new();
        self.uses += 1;
        if self.files.len() >= MAX_CACHED {
            // At most half of the files can have been used this recently, so eviction is paid for in bulk.
            let recent = self.uses - MAX_CACHED as u64 / 2;
            evicted
                .extend(self.files.extract_if(.., |_, (_, last_use)| *last_use <= recent).map(|(_, (file, _))| file));
        }
        self.files.insert(file.path.as_os_str().into(), (file, self.uses));
        evicted
    }
}

impl File {
    pub fn size(&self) -> Result<u64> {
        self.inner.size().map_err(failed("measure", &self.path))
    }

    pub fn set_size(&self, size: u64) -> Result<()> {
        self.inner.set_size(size).map_err(failed("resize", &self.path))
    }

    pub fn read_at(&self, buffer: &mut [u8], at: u64) -> Result<()> {
        self.inner.read_at(buffer, at).map_err(failed("read", &self.path))
    }

    pub fn read_vec(&self, at: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read_at(&mut bytes, at).map(|()| bytes)
    }

    pub fn read_array<const N: usize>(&self, at: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_at(&mut bytes, at).map(|()| bytes)
    }

    pub(crate) fn read_if_cached(&self, buffer: &mut [u8], at: u64) -> Result<bool> {
        self.inner.read_if_cached(buffer, at).map_err(failed("read", &self.path))
    }

    pub(crate) fn read_from_device(&self, buffer: &mut [u8], at: u64) -> Result<()> {
        self.inner.read_from_device(buffer, at).map_err(failed("read", &self.path))
    }

    pub fn write_at(&self, bytes: &[u8], at: u64) -> Result<()> {
        self.inner.write_at(bytes, at).map_err(failed("write", &self.path))
    }

    pub(crate) fn cache(&self, at: u64, length: u64) {
        self.inner.cache(at, length);
    }

    pub(crate) fn write_vectored_at(&self, slices: &mut [io::IoSlice<'_>], at: u64) -> Result<()> {
        self.inner.write_vectored_at(slices, at).map_err(failed("write", &self.path))
    }

    /// The kernel reads a page before it changes a part of it. So one at either end that cannot be read is zeroed.
    pub(crate) fn make_writable(&self, Range { start, end }: Range<u64>) -> Result<()> {
        for edge in [start, end].into_iter().filter(|edge| !edge.is_multiple_of(PAGE_SIZE)) {
            let page = edge - edge % PAGE_SIZE;
            let length = PAGE_SIZE.min(self.size()?.saturating_sub(page)) as usize;
            match self.read_vec(page, length) {
                Err(error) if error.is_unreadable() => self.write_at(&vec![0; length], page)?,
                read => drop(read?),
            }
        }
        Ok(())
    }

    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        check_running(&self.halted)?;
        self.inner.sync().map_err(failed("sync", &self.path)).map_err(|error| halt(&self.halted, error))
    }

    pub(crate) fn reserve(&self, at: u64, length: u64) -> Result<()> {
        self.inner.reserve(at, length).map_err(failed("reserve space in", &self.path))
    }

    pub(crate) fn zero_from(&self, at: u64) -> Result<()> {
        self.inner.zero_from(at).map_err(failed("clear the end of", &self.path))
    }

    pub(crate) fn map(&self) -> Result<Option<Bytes>> {
        self.inner.map().map_err(failed("map", &self.path))
    }

    pub(crate) fn send(&self, socket: BorrowedFd<'_>, at: u64, length: usize) -> io::Result<Option<usize>> {
        self.inner.send(socket, at, length)
    }

    pub fn try_lock(&self) -> Result<bool> {
        self.inner.try_lock().map_err(failed("lock", &self.path))
    }
}
