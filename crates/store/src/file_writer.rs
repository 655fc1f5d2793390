//! Writing JSON to a file as it is made, so that a large table is never in memory twice.

use std::io::{self, BufWriter, Write};

use serde::{Deserialize, Serialize};

use crate::files::File;
use crate::{Error, Result};

const BUFFER_SIZE: usize = 64 << 10;

pub(crate) struct FileWriter<'a>(BufWriter<Appender<'a>>);

/// How long a file is, and the CRC-32 of that much.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub(crate) length: u64,
    crc: u32,
}

impl Contents {
    pub(crate) fn extend(&mut self, bytes: &[u8]) {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.crc);
        hasher.update(bytes);
        (self.length, self.crc) = (self.length + bytes.len() as u64, hasher.finalize());
    }
}

impl<'a> FileWriter<'a> {
    /// Goes on after `contents`, whatever else the file holds.
    pub(crate) fn new(file: &'a File, contents: Contents) -> Self {
        Self(BufWriter::with_capacity(BUFFER_SIZE, Appender { file, contents }))
    }

    pub(crate) fn write_line(&mut self, value: &impl Serialize) -> Result<()> {
        serde_json::to_writer(&mut self.0, value).map_err(|error| store_error(error.into()))?;
        self.0.write_all(b"\n").map_err(store_error)
    }

    pub(crate) fn write_pretty(&mut self, value: &impl Serialize) -> Result<()> {
        serde_json::to_writer_pretty(&mut self.0, value).map_err(|error| store_error(error.into()))
    }

    /// Writes the rest. It does not sync.
    pub(crate) fn finish(mut self) -> Result<Contents> {
        self.0.flush().map_err(store_error)?;
        Ok(self.0.get_ref().contents)
    }
}

struct Appender<'a> {
    file: &'a File,
    contents: Contents,
}

impl Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (file, at) = (self.file, self.contents.length);
        // A full disk must show here. In the sync it would halt the store.
        file.reserve(at, bytes.len() as u64).and_then(|()| file.write_at(bytes, at)).map_err(io::Error::other)?;
        self.contents.extend(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn store_error(error: io::Error) -> Error {
    error.downcast().expect("every map key is a string or a number, so only the file can fail")
}
