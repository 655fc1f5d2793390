//! Finding a byte in short text, sixteen at a time. On header fields `memchr` takes longer to start than these to end.
//!
//! A search returns the position of the first match at or after `from`, or else the length.

use wide::u8x16;

const WIDTH: usize = 16;

#[inline(always)]
pub(crate) fn byte(bytes: &[u8], from: usize, wanted: u8) -> usize {
    either(bytes, from, wanted, wanted)
}

#[inline(always)]
pub(crate) fn either(bytes: &[u8], from: usize, one: u8, other: u8) -> usize {
    let mark = |block: u8x16| block.simd_eq(u8x16::splat(one)) | block.simd_eq(u8x16::splat(other));
    first_marked(bytes, from, mark, |byte| byte == one || byte == other)
}

/// Whether a JSON string cannot hold these bytes as they are.
#[inline(always)]
pub(crate) fn needs_escaping(bytes: &[u8]) -> bool {
    let [space, quote, backslash] = [u8x16::splat(b' '), u8x16::splat(b'"'), u8x16::splat(b'\\')];
    let mark = |block: u8x16| block.simd_lt(space) | block.simd_eq(quote) | block.simd_eq(backslash);
    first_marked(bytes, 0, mark, |byte| matches!(byte, ..b' ' | b'"' | b'\\')) < bytes.len()
}

/// `mark` and `is_marked` say the same, of a block and of a byte.
#[inline(always)]
fn first_marked(bytes: &[u8], mut from: usize, mark: impl Fn(u8x16) -> u8x16, is_marked: impl Fn(u8) -> bool) -> usize {
    let marks = |block: &[u8; WIDTH]| mark(u8x16::from_array(*block)).to_bitmask();
    while let Some(block) = bytes.get(from..).and_then(<[u8]>::first_chunk) {
        match marks(block) {
            0 => from += WIDTH,
            marks => return from + marks.trailing_zeros() as usize,
        }
    }
    let left = bytes.len().saturating_sub(from);
    // The last block reaches back over bytes that are done with, whose marks are shifted out.
    let unmarked = match bytes.last_chunk() {
        Some(block) => ((marks(block) | 1 << WIDTH) >> (WIDTH - left)).trailing_zeros() as usize,
        None => bytes[bytes.len() - left..].iter().take_while(|byte| !is_marked(**byte)).count(),
    };
    bytes.len() - left + unmarked
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_match_is_found_wherever_it_lies_and_the_search_starts() {
        for length in 0..=2 * WIDTH + 1 {
            for place in 0..length {
                let mut text = vec![b'x'; length];
                text[place] = 2;
                for from in 0..length + 3 {
                    let expected = if from <= place { place } else { length };
                    assert_eq!((byte(&text, from, 2), either(&text, from, 1, 2)), (expected, expected));
                    assert_eq!(byte(&text, from, 1), length);
                }
            }
        }
    }

    #[test]
    fn only_controls_quotes_and_backslashes_need_escaping() {
        for (length, place) in [(3, 1), (16, 15), (19, 0), (19, 18)] {
            for byte in 0..=u8::MAX {
                let mut text = vec![b'x'; length];
                text[place] = byte;
                assert_eq!(needs_escaping(&text), byte < 0x20 || byte == b'"' || byte == b'\\', "{byte}");
            }
        }
    }
}
