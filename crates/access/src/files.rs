//! Where accounts are kept.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

pub(crate) const MAX_FILE_SIZE: usize = 16 << 20;
/// Also ends a loop of symbolic links.
const MAX_DEPTH: usize = 8;

/// Each file with its bytes, in the order in which they count.
pub(crate) type Texts = Vec<(PathBuf, Vec<u8>)>;

#[derive(Clone, Debug)]
pub struct Files {
    /// Where new accounts go.
    pub(crate) main: PathBuf,
    directory: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct FileError {
    path: PathBuf,
    problem: String,
}

impl FileError {
    pub(crate) fn new(path: &Path, problem: impl ToString) -> Self {
        Self { path: path.into(), problem: problem.to_string() }
    }
}

impl Files {
    pub fn one(path: impl Into<PathBuf>) -> Self {
        Self { main: path.into(), directory: None }
    }

    /// Those that Apache reads under `$ROCKETMQ_HOME`.
    pub fn in_home(home: &Path) -> Self {
        Self { main: home.join("conf/plain_acl.yml"), directory: Some(home.join("conf/acl")) }
    }

    pub(crate) fn read(&self) -> Result<Texts, FileError> {
        let mut paths = Vec::new();
        if let Some(directory) = &self.directory {
            list(directory, MAX_DEPTH, &mut paths)?;
        }
        if paths.is_empty() || self.main.exists() {
            paths.push(self.main.clone());
        }
        paths.into_iter().map(|path| read(&path).map(|bytes| (path, bytes))).collect()
    }
}

fn list(directory: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Result<(), FileError> {
    let entries = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = match entries {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries.map_err(|cause| FileError::new(directory, format_args!("cannot list it: {cause}")))?,
    };
    // Editors keep their locks under such names, and Kubernetes further copies of a mounted secret.
    paths.retain(|path| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")));
    paths.sort();
    for path in paths {
        if path.extension().is_some_and(|extension| extension == "yml" || extension == "yaml") {
            found.push(path);
        } else if depth > 0 && path.is_dir() {
            list(&path, depth - 1, found)?;
        }
    }
    Ok(())
}

fn read(path: &Path) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_SIZE as u64 + 1).read_to_end(&mut bytes)) {
        Ok(..=MAX_FILE_SIZE) => Ok(bytes),
        Ok(_) => Err(FileError::new(path, "it is over 16 MiB; is it a file of accounts?")),
        Err(cause) => Err(FileError::new(
            path,
            format_args!("cannot read the accounts: {cause}; put them there, or point aclFile at them"),
        )),
    }
}
