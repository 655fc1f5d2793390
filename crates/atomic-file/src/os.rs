//! The steps on the operating system's files, which an operator may have linked, or given an owner and a mode.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, absolute};

use tempfile::NamedTempFile;

use crate::FileSystem;

/// Replaces or creates a file, durably. It keeps its owner and mode, and a new one is private.
///
/// If `path` is a symbolic link, the file that it points to is replaced.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let path = match fs::canonicalize(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => absolute(path)?,
        target => target?,
    };
    Os.replace(&path, contents)
}

/// Creates the directories that are missing above a file, durably.
pub fn create_parents(file: &Path) -> io::Result<()> {
    let file = absolute(file)?;
    let directory = parent(&file)?;
    if directory.is_dir() {
        return Ok(());
    }
    create_parents(directory)?;
    fs::create_dir_all(directory)?;
    Os.sync_parent(directory)
}

fn parent(path: &Path) -> io::Result<&Path> {
    Ok(path.parent().ok_or(ErrorKind::IsADirectory)?)
}

/// Takes only absolute paths.
struct Os;

impl FileSystem for Os {
    type Temporary = NamedTempFile;
    type Error = io::Error;

    fn write_temporary(&self, path: &Path, contents: &[u8]) -> io::Result<NamedTempFile> {
        let mut temporary = NamedTempFile::new_in(parent(path)?)?;
        temporary.write_all(contents)?;
        if let Ok(old) = fs::metadata(path) {
            // Only root may give a file away; anyone else becomes its owner, as with any editor that renames.
            let _ = fchown(temporary.as_file(), Some(old.uid()), Some(old.gid()));
            temporary.as_file().set_permissions(old.permissions())?;
        }
        Ok(temporary)
    }

    fn sync_temporary(&self, temporary: &NamedTempFile) -> io::Result<()> {
        temporary.as_file().sync_all()
    }

    fn rename(&self, temporary: NamedTempFile, path: &Path) -> io::Result<()> {
        temporary.persist(path)?;
        Ok(())
    }

    fn sync_parent(&self, path: &Path) -> io::Result<()> {
        File::open(parent(path)?)?.sync_all()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn mode(path: &Path) -> u32 {
        fs::metadata(path).unwrap().mode() & 0o777
    }

    #[test]
    fn a_new_file_is_private_and_a_linked_one_keeps_its_link_and_mode() {
        let root = tempfile::tempdir().unwrap();
        let (file, link) = (root.path().join("a/b/file"), root.path().join("link"));
        create_parents(&file).unwrap();
        replace(&file, b"old").unwrap();
        assert_eq!(mode(&file), 0o600);

        fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
        symlink(&file, &link).unwrap();
        replace(&link, b"new").unwrap();
        assert!(link.is_symlink());
        assert_eq!((fs::read(&file).unwrap(), mode(&file)), (b"new".to_vec(), 0o640));
    }

    #[test]
    fn a_failure_leaves_no_temporary_file() {
        let root = tempfile::tempdir().unwrap();
        let directory = root.path().join("directory");
        fs::create_dir(&directory).unwrap();
        assert_eq!(replace(&directory, b"new").unwrap_err().kind(), ErrorKind::IsADirectory);
        assert_eq!(fs::read_dir(&root).unwrap().count(), 1);
    }
}
