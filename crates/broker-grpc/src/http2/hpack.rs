//! Header compression, from RFC 7541. Replies have so few headers that they are written without it.

use std::collections::VecDeque;

use super::huffman;

/// The protocol's default, which is never changed.
const MAX_TABLE_SIZE: usize = 4096;
/// What a field counts beside its name and value.
const FIELD_OVERHEAD: usize = 32;
/// The static table. No call is asked for a field with one of its values, so those are left out.
#[rustfmt::skip]
const STATIC_NAMES: [&str; 61] = [
    ":authority", ":method", ":method", ":path", ":path", ":scheme", ":scheme", ":status", ":status", ":status",
    ":status", ":status", ":status", ":status", "accept-charset", "accept-encoding", "accept-language",
    "accept-ranges", "accept", "access-control-allow-origin", "age", "allow", "authorization", "cache-control",
    "content-disposition", "content-encoding", "content-language", "content-length", "content-location",
    "content-range", "content-type", "cookie", "date", "etag", "expect", "expires", "from", "host", "if-match",
    "if-modified-since", "if-none-match", "if-range", "if-unmodified-since", "last-modified", "link", "location",
    "max-forwards", "proxy-authenticate", "proxy-authorization", "range", "referer", "refresh", "retry-after",
    "server", "set-cookie", "strict-transport-security", "transfer-encoding", "user-agent", "vary", "via",
    "www-authenticate",
];

/// `:status: 200` and `content-type: application/grpc`.
pub(super) const RESPONSE_HEADERS: &[u8] = b"\x88\x0F\x10\x10application/grpc";
/// `grpc-status: 0`.
pub(super) const SUCCESS: &[u8] = b"\x00\x0Bgrpc-status\x010";
/// Shrinks the table to nothing. It answers a client's change of the table's size.
pub(super) const NO_TABLE: u8 = 0x20;

pub(super) struct Decoder {
    /// Newest first. Each has the length of its name, and then name and value.
    table: VecDeque<(usize, Box<[u8]>)>,
    size: usize,
    max_size: usize,
}

impl Default for Decoder {
    fn default() -> Self {
        Self { table: VecDeque::new(), size: 0, max_size: MAX_TABLE_SIZE }
    }
}

impl Decoder {
    /// Passes on each field's name and value. `None` if the block is malformed, or its fields count more than `limit`.
    pub(super) fn decode(
        &mut self,
        mut block: &[u8],
        mut limit: usize,
        mut each: impl FnMut(&[u8], &[u8]),
    ) -> Option<()> {
        let (block, mut literal) = (&mut block, Vec::with_capacity(128));
        while let Some(&first) = block.first() {
            let (name, value) = match first {
                0x80.. => self.field(integer(block, 7)?)?,
                0x20..0x40 => {
                    self.max_size = integer(block, 5).filter(|size| *size <= MAX_TABLE_SIZE)?;
                    self.evict();
                    continue;
                }
                _ => {
                    let is_kept = first >= 0x40;
                    literal.clear();
                    match integer(block, if is_kept { 6 } else { 4 })? {
                        0 => string(block, &mut literal)?,
                        index => literal.extend_from_slice(self.field(index)?.0),
                    }
                    let name_length = literal.len();
                    string(block, &mut literal)?;
                    if is_kept {
                        self.table.push_front((name_length, literal[..].into()));
                        self.size += literal.len() + FIELD_OVERHEAD;
                        self.evict();
                    }
                    literal.split_at(name_length)
                }
            };
            limit = limit.checked_sub(name.len() + value.len() + FIELD_OVERHEAD)?;
            each(name, value);
        }
        Some(())
    }

    fn field(&self, index: usize) -> Option<(&[u8], &[u8])> {
        let index = index.checked_sub(1)?;
        match STATIC_NAMES.get(index) {
            Some(name) => Some((name.as_bytes(), b"")),
            None => self.table.get(index - STATIC_NAMES.len()).map(|(name_length, field)| field.split_at(*name_length)),
        }
    }

    fn evict(&mut self) {
        while self.size > self.max_size
            && let Some((_, oldest)) = self.table.pop_back()
        {
            self.size -= oldest.len() + FIELD_OVERHEAD;
        }
    }
}

/// It begins in the last `bits` of a byte.
fn integer(block: &mut &[u8], bits: u32) -> Option<usize> {
    let mask = (1 << bits) - 1;
    let mut number = usize::from(*block.split_off_first()?) & mask;
    if number < mask {
        return Some(number);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *block.split_off_first()?;
        number += usize::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

fn string(block: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (is_coded, length) = (*block.first()? >= 0x80, integer(block, 7)?);
    let bytes = block.split_off(..length)?;
    if is_coded {
        return huffman::decode(bytes, out);
    }
    out.extend_from_slice(bytes);
    Some(())
}

/// Writes a field that stays out of the table.
pub(super) fn encode(name: &str, value: &str, block: &mut Vec<u8>) {
    block.push(0);
    for text in [name, value] {
        block.push(text.len().min(0x7F) as u8);
        if let Some(rest) = text.len().checked_sub(0x7F) {
            prost::encoding::encode_varint(rest as u64, block);
        }
        block.extend_from_slice(text.as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(decoder: &mut Decoder, block: &[u8], limit: usize) -> Option<Vec<usize>> {
        let mut lengths = Vec::new();
        decoder.decode(block, limit, |_, value| lengths.push(value.len())).map(|()| lengths)
    }

    fn kept(length: usize) -> Vec<u8> {
        let mut block = Vec::new();
        encode("name", &"v".repeat(length), &mut block);
        block[0] = 0x40;
        block
    }

    #[test]
    fn the_table_keeps_the_newest_fields_that_fit() {
        let decoder = &mut Decoder::default();
        assert_eq!(values(decoder, &[126, 127, 2000, 1861].map(kept).concat(), 9999), Some(vec![126, 127, 2000, 1861]));
        assert_eq!(values(decoder, &[0xBE, 0xBF, 0xC0], 9999), Some(vec![1861, 2000, 127]));
        assert_eq!(values(decoder, &[0xC1], 9999), None);
        assert_eq!(values(decoder, &[NO_TABLE, 0xBE], 9999), None);
    }

    #[test]
    fn a_short_block_cannot_expand_past_the_limit() {
        let block = [kept(964), vec![0xBE; 3]].concat();
        assert_eq!([4000, 3999].map(|limit| values(&mut Decoder::default(), &block, limit).is_some()), [true, false]);
    }
}
