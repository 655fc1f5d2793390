//! Reading a settings file, and changing some of its lines.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use encoding_rs::UTF_8;
use rustix::fs::Access;
use rustix::io::Errno;

use crate::properties::{self, escape};

/// Some fifty times a file that sets every key Apache has.
pub(crate) const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Contents {
    pub(crate) saved: Vec<u8>,
    pub(crate) text: String,
    is_utf8: bool,
}

impl Contents {
    pub(crate) fn read(path: &Path) -> io::Result<Self> {
        let invalid = |reason| io::Error::new(ErrorKind::InvalidData, reason);
        let mut saved = Vec::new();
        File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut saved)?;
        if saved.len() > MAX_BYTES {
            return Err(invalid("it is larger than 1 MiB; check that the path names a settings file"));
        }
        let (text, encoding, _) = UTF_8.decode(&saved);
        if text.contains('\0') {
            return Err(invalid("it holds zero bytes; save it as UTF-8 text"));
        }
        Ok(Self { text: text.into_owned(), is_utf8: encoding == UTF_8, saved })
    }

    fn read_or_empty(path: &Path) -> io::Result<Self> {
        Self::read(path)
            .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(Self::default()) } else { Err(error) })
    }
}

/// A file's bytes, in which ASCII is ASCII. Editing those keeps comments that are in another encoding.
struct Edited {
    bytes: Vec<u8>,
}

impl Edited {
    fn set(&mut self, key: &str, value: &str) {
        let mut found = false;
        // From the end, so that earlier spans stay valid.
        for entry in properties::parse(&self.bytes).into_iter().rev().filter(|entry| entry.key == key) {
            self.bytes.splice(entry.span, (entry.lead + &escape(value)).into_bytes());
            found = true;
        }
        if !found {
            self.append_line(&format!("{key}={}", escape(value)));
        }
    }

    fn append_line(&mut self, line: &str) {
        // The last line's own ending, so that a CR there cannot pair with an LF of ours.
        let ending: &[u8] = match self.bytes.iter().rposition(|byte| matches!(byte, b'\n' | b'\r')) {
            Some(at) if self.bytes[..=at].ends_with(b"\r\n") => b"\r\n",
            Some(at) if self.bytes[at] == b'\r' => b"\r",
            _ => b"\n",
        };
        if !self.bytes.is_empty() && !self.bytes.ends_with(ending) {
            self.bytes.extend_from_slice(ending);
        }
        // A final backslash would swallow the new line.
        if self.bytes.strip_suffix(ending).is_some_and(|rest| rest.ends_with(b"\\")) {
            self.bytes.extend_from_slice(ending);
        }
        self.bytes.extend_from_slice(line.as_bytes());
        self.bytes.extend_from_slice(ending);
    }
}

/// The text of each key's last value. A missing file has none.
pub(crate) fn values_in(path: &Path) -> io::Result<BTreeMap<String, String>> {
    let entries = properties::parse(Contents::read_or_empty(path)?.text.as_bytes());
    Ok(entries.into_iter().map(|entry| (entry.key, entry.value.unwrap_or_default())).collect())
}

/// Writes the changes that [`Settings::updated`](crate::Settings::updated) returned into a settings file.
///
/// Only those keys' lines change; a key that the file lacks is appended, and a missing file is created. One in UTF-16
/// becomes UTF-8.
/// After a crash the file is either the old one or the new one. Callers take turns.
pub fn save_changes(path: &Path, changes: &[(String, String)]) -> io::Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    // In a directory of ours, or as root, replacing it would succeed, against its owner's wish.
    if path.metadata().is_ok_and(|file| file.permissions().readonly())
        || rustix::fs::access(path, Access::WRITE_OK) == Err(Errno::ACCESS)
    {
        return Err(io::Error::new(ErrorKind::PermissionDenied, "it is read-only"));
    }
    let Contents { saved, text, is_utf8 } = Contents::read_or_empty(path)?;
    let mut file = Edited { bytes: if is_utf8 { saved } else { text.into() } };
    for (key, value) in changes {
        file.set(key, value);
    }
    sprocket_atomic_file::replace(path, &file.bytes)
}
