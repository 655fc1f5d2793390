//! The declaration of where a server differs from Apache's.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// What a comparison needs to know of one kind of server.
pub(crate) struct Apache<S: 'static> {
    pub(crate) defaults: &'static [ApacheDefault<S>],
    /// Whether the first settings delete messages that the second keep.
    pub(crate) deletes_sooner: fn(&S, &S) -> bool,
    /// Whether Apache was the last to run on this server's data.
    pub(crate) is_take_over: fn(&S) -> bool,
    pub(crate) paths: &'static [DataPath<S>],
}

impl<S> Apache<S> {
    pub(crate) const ALIKE: Self =
        Self { defaults: &[], deletes_sooner: |_, _| false, is_take_over: |_| false, paths: &[] };
}

/// A default of Apache's that is not Sprocket's.
pub(crate) struct ApacheDefault<S> {
    pub(crate) key: &'static str,
    pub(crate) value: &'static str,
    pub(crate) matters: fn(&S) -> bool,
    /// What Sprocket's default means for an operator.
    pub(crate) consequence: &'static str,
}

/// The values that Apache takes from a file. For any other key it keeps its default.
pub(crate) type ApacheValues = BTreeMap<&'static str, String>;

/// A setting that says where a server keeps something.
pub(crate) struct DataPath<S> {
    pub(crate) key: &'static str,
    /// `None` if the server does not use it.
    pub(crate) in_force: fn(&S) -> Option<PathBuf>,
    /// The default, if that is in the home directory.
    pub(crate) in_home: Option<&'static str>,
    pub(crate) has_data: fn(&Path) -> bool,
    /// Whether every server has such data, so that finding none is a sign of a wrong path.
    pub(crate) is_always_used: bool,
}

pub(crate) fn has_entry(directory: &Path, is_wanted: fn(&str) -> bool) -> bool {
    let mut entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.any(|entry| is_wanted(&entry.file_name().to_string_lossy()))
}
