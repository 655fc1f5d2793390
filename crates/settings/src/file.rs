//! Reading a settings file in the encoding it was saved in, and changing some of its lines.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use crate::properties::{self, escape};

/// Some fifty times a file that sets every key Apache has.
pub(crate) const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Contents {
    /// UTF-8 if the file was UTF-16; otherwise the file's own bytes, in which ASCII is ASCII.
    pub(crate) bytes: Vec<u8>,
    utf16: Option<ByteOrder>,
}

#[derive(Clone, Copy)]
enum ByteOrder {
    Little,
    Big,
}

impl Contents {
    pub(crate) fn read(path: &Path) -> io::Result<Self> {
        let invalid = |reason| io::Error::new(ErrorKind::InvalidData, reason);
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > MAX_BYTES {
            return Err(invalid("it is larger than 1 MiB; check that the path names a settings file"));
        }
        let utf16 = match bytes[..] {
            [0xff, 0xfe, ..] => Some(ByteOrder::Little),
            [0xfe, 0xff, ..] => Some(ByteOrder::Big),
            _ => None,
        };
        if let Some(order) = utf16 {
            bytes = order.decode(&bytes).ok_or_else(|| invalid("it is damaged UTF-16; save it as UTF-8"))?.into();
        }
        if bytes.contains(&0) {
            return Err(invalid("it holds zero bytes; save it as UTF-8 text"));
        }
        Ok(Self { bytes, utf16 })
    }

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

    fn into_file_bytes(self) -> Vec<u8> {
        match self.utf16 {
            Some(order) => order.encode(&String::from_utf8_lossy(&self.bytes)),
            None => self.bytes,
        }
    }
}

impl ByteOrder {
    fn decode(self, bytes: &[u8]) -> Option<String> {
        let (pairs, []) = bytes.as_chunks() else { return None };
        let unit = match self {
            Self::Little => u16::from_le_bytes,
            Self::Big => u16::from_be_bytes,
        };
        char::decode_utf16(pairs.iter().copied().map(unit)).map(Result::ok).collect()
    }

    fn encode(self, text: &str) -> Vec<u8> {
        let pair = match self {
            Self::Little => u16::to_le_bytes,
            Self::Big => u16::to_be_bytes,
        };
        text.encode_utf16().flat_map(pair).collect()
    }
}

/// Writes the changes that [`Settings::updated`](crate::Settings::updated) returned into a settings file.
///
/// Only those keys' lines change; a key that the file lacks is appended, and a missing file is created.
/// After a crash the file is either the old one or the new one. Callers take turns.
pub fn save_changes(path: &Path, changes: &[(String, String)]) -> io::Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    let mut contents = match Contents::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Contents::default(),
        contents => contents?,
    };
    for (key, value) in changes {
        contents.set(key, value);
    }
    sprocket_access::replace_file(path, &contents.into_file_bytes())
}
