//! One entry of a consume queue: an `i64` log offset, an `i32` size and an `i64` tag code.
//!
//! A tag's hash has 32 bits, and Apache's filters look at no more. So the upper half of the tag code holds a checksum
//! of the entry, in a form that Apache does not take for the address of an extension: the bits `01`, and 30 of a CRC-32.

use sprocket_protocol::record::{RECORD_OVERHEAD, Record, flags};
use sprocket_protocol::{LogOffset, Millis, checksum, names, tag_code};
use sprocket_state::IndexedProperties;

use super::ENTRY_SIZE;
use crate::StoreConfig;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub offset: LogOffset,
    pub size: u32,
    /// The tag's hash, or in the delay topic the time when the message is due.
    pub tag_code: i64,
    /// `false` if it was read from a file and has no valid checksum. Apache's have none, nor has a delay's.
    pub is_checked: bool,
}

impl Entry {
    /// Apache's size for a slot that holds no message.
    const NO_MESSAGE: u32 = i32::MAX as u32;

    /// We never write a record that gets none, but Apache can.
    #[inline]
    pub(crate) fn of(record: &Record<'_>, indexed: &IndexedProperties<'_>, config: &StoreConfig) -> Option<Self> {
        let Record { message, placement, bytes } = record;
        let tag_code = match message.topic {
            names::DELAY_TOPIC => {
                placement.stored_at.saturating_add(config.delay_of(message.queue).as_millis() as Millis)
            }
            _ => indexed.tag.map_or(0, tag_code),
        };
        let is_queued = !matches!(message.system_flags & flags::TRANSACTION, flags::PREPARED | flags::ROLLED_BACK);
        is_queued.then_some(Self { offset: placement.log_offset, size: bytes.len() as u32, tag_code, is_checked: true })
    }

    /// Stands for a message that is not there. Its offset keeps the queue's entries in log order.
    pub(crate) fn filler(offset: LogOffset) -> Self {
        Self { offset, size: Self::NO_MESSAGE, tag_code: 0, is_checked: false }
    }

    pub fn is_filler(&self) -> bool {
        self.size == Self::NO_MESSAGE
    }

    /// Whether no broker can have written it for this topic.
    pub(crate) fn is_damaged(&self, topic: &str) -> bool {
        let is_tag_code = || i32::try_from(self.tag_code).is_ok() || topic == names::DELAY_TOPIC;
        !self.is_checked && ((self.size as usize) < RECORD_OVERHEAD || !is_tag_code())
    }

    pub(crate) fn mark_damaged(&mut self) {
        (self.size, self.is_checked) = (0, false);
    }

    pub(super) fn encode(&self) -> [u8; ENTRY_SIZE] {
        let mut bytes = [0; ENTRY_SIZE];
        bytes[..8].copy_from_slice(&self.offset.0.to_be_bytes());
        bytes[8..12].copy_from_slice(&self.size.to_be_bytes());
        bytes[12..].copy_from_slice(&self.tag_code.to_be_bytes());
        if self.is_checked && i32::try_from(self.tag_code).is_ok() {
            let sum = checksum_of(&bytes);
            bytes[12..16].copy_from_slice(&sum);
        }
        bytes
    }

    pub fn decode(bytes: &[u8; ENTRY_SIZE]) -> Self {
        let is_checked = bytes[12..16] == checksum_of(bytes);
        let tag_code = i64::from_be_bytes(std::array::from_fn(|at| bytes[12 + at]));
        Self {
            offset: LogOffset(u64::from_be_bytes(std::array::from_fn(|at| bytes[at]))),
            size: u32::from_be_bytes(std::array::from_fn(|at| bytes[8 + at])),
            tag_code: if is_checked { (tag_code as i32).into() } else { tag_code },
            is_checked,
        }
    }
}

fn checksum_of(bytes: &[u8; ENTRY_SIZE]) -> [u8; 4] {
    let covered: [u8; 16] = std::array::from_fn(|at| bytes[if at < 12 { at } else { at + 4 }]);
    (checksum(&covered) >> 2 | 1 << 30).to_be_bytes()
}
