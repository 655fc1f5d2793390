//! The whole state, written into the log in parts, so that the records before it may expire.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;

use serde::{Deserialize, Serialize};
use sprocket_protocol::{LogOffset, Name, QueueOffset};

use crate::State;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub state: State,
    /// By topic and queue. A queue whose messages have all expired would otherwise start again from 0.
    pub queue_ends: BTreeMap<Name, BTreeMap<u32, QueueOffset>>,
}

/// A piece of an [`Image`]'s JSON. Only a complete run of them counts. Other records may lie between them, but no
/// part of another image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImagePart {
    /// The point in the log that the image shows. The parts come after it.
    pub at: LogOffset,
    pub index: u32,
    pub count: u32,
    pub text: String,
}

impl Image {
    /// Hands the parts to `visit`, and keeps no more than one in memory.
    pub fn for_each_part<E>(
        &self,
        at: LogOffset,
        part_size: usize,
        mut visit: impl FnMut(ImagePart) -> Result<(), E>,
    ) -> Result<(), E> {
        // Every part says how many there are, so the JSON is made twice.
        let (mut count, mut index, mut outcome) = (0, 0, Ok(()));
        self.for_each_piece(part_size, |_| count += 1);
        self.for_each_piece(part_size, |text| {
            if outcome.is_ok() {
                outcome = visit(ImagePart { at, index, count, text: text.to_owned() });
                index += 1;
            }
        });
        outcome
    }

    pub fn split(&self, at: LogOffset, part_size: usize) -> Vec<ImagePart> {
        let mut parts = Vec::new();
        let Ok(()) = self.for_each_part::<Infallible>(at, part_size, |part| {
            parts.push(part);
            Ok(())
        });
        parts
    }

    /// The image that `parts` make up, if they are all there and in order.
    pub fn join(parts: &[ImagePart]) -> Option<Self> {
        let first = parts.first()?;
        if parts.len() != first.count as usize
            || !(0..).zip(parts).all(|(index, part)| part.index == index && part.at == first.at)
        {
            return None;
        }
        serde_json::from_str(&parts.iter().map(|part| part.text.as_str()).collect::<String>()).ok()
    }

    fn for_each_piece(&self, size: usize, visit: impl FnMut(&str)) {
        let mut splitter = Splitter { pending: Vec::new(), size, visit };
        serde_json::to_writer(&mut splitter, self).expect("every map key is a string or a number");
        splitter.hand_over(splitter.pending.len());
    }
}

/// Cuts text into pieces, each at the first character that starts at or after `size`.
struct Splitter<F> {
    pending: Vec<u8>,
    size: usize,
    visit: F,
}

impl<F: FnMut(&str)> Splitter<F> {
    fn hand_over(&mut self, length: usize) {
        (self.visit)(str::from_utf8(&self.pending[..length]).expect("JSON is text, and is cut between characters"));
        self.pending.drain(..length);
    }
}

impl<F: FnMut(&str)> io::Write for Splitter<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pending.extend_from_slice(bytes);
        while let Some(end) = (self.size..self.pending.len()).find(|index| self.pending[*index] & 0xC0 != 0x80) {
            self.hand_over(end);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
