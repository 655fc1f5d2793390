//! Replacing a file so that a crash leaves all of its old contents or all of the new.
//!
//! [`FileSystem`] has the order of the steps. [`replace`] takes them on the operating system's files, and the store
//! on its `Disk`, where a simulation cuts the power between any two.

mod os;

use std::path::Path;

pub use os::{create_parents, replace};

/// Where a file is replaced. Implement the four steps, and call the two methods that put them in order.
pub trait FileSystem {
    type Temporary;
    type Error;

    /// Writes a file under another name in the directory of `path`.
    fn write_temporary(&self, path: &Path, contents: &[u8]) -> Result<Self::Temporary, Self::Error>;

    fn sync_temporary(&self, temporary: &Self::Temporary) -> Result<(), Self::Error>;

    fn rename(&self, temporary: Self::Temporary, path: &Path) -> Result<(), Self::Error>;

    /// Syncs the directory that holds `path`.
    fn sync_parent(&self, path: &Path) -> Result<(), Self::Error>;

    /// Once this returns, `path` has these contents after any crash.
    fn replace(&self, path: &Path, contents: &[u8]) -> Result<(), Self::Error> {
        self.put_in_place(self.write_temporary(path, contents)?, path)
    }

    /// As [`Self::replace`], for a temporary file that the caller has written.
    fn put_in_place(&self, temporary: Self::Temporary, path: &Path) -> Result<(), Self::Error> {
        // Without this, the new name can reach the disk before the contents do.
        self.sync_temporary(&temporary)?;
        self.rename(temporary, path)?;
        self.sync_parent(path)
    }
}
