//! Finding a byte in short text, eight at a time. On header fields `memchr` takes longer to start than these to finish.
//!
//! Each function returns the position of the first match, or else the length.

const ONES: u64 = u64::from_le_bytes([1; 8]);

#[inline(always)]
pub(crate) fn byte(bytes: &[u8], wanted: u8) -> usize {
    first_marked(bytes, |word| equal(word, wanted))
}

#[inline(always)]
pub(crate) fn either(bytes: &[u8], one: u8, other: u8) -> usize {
    first_marked(bytes, |word| equal(word, one) | equal(word, other))
}

/// A byte that a JSON string cannot hold as it is.
#[inline(always)]
pub(crate) fn needing_escape(bytes: &[u8]) -> usize {
    first_marked(bytes, |word| below(word, b' ') | equal(word, b'"') | equal(word, b'\\'))
}

#[inline(always)]
fn first_marked(bytes: &[u8], mark: impl Fn(u64) -> u64) -> usize {
    let (words, rest) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let marks = mark(u64::from_le_bytes(*word));
        if marks != 0 {
            return index * 8 + marks.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + rest.iter().take_while(|byte| mark(u64::from(**byte)) & 0x80 == 0).count()
}

/// Sets the top bit of the lowest byte that is below `limit`, which is ASCII. The borrow may mark higher ones wrongly.
#[inline(always)]
fn below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7)
}

#[inline(always)]
fn equal(word: u64, byte: u8) -> u64 {
    below(word ^ (ONES * u64::from(byte)), 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pair_of_neighbours_is_judged_as_a_plain_loop_judges_it() {
        for at in [0, 6, 7, 9, 15, 17] {
            for pair in 0..=u16::MAX {
                let mut text = [b'x'; 19];
                text[at..at + 2].copy_from_slice(&pair.to_le_bytes());
                let plainly = |is_wanted: fn(u8) -> bool| text.iter().take_while(|byte| !is_wanted(**byte)).count();
                assert_eq!(byte(&text, 2), plainly(|byte| byte == 2));
                assert_eq!(either(&text, 1, b'"'), plainly(|byte| byte == 1 || byte == b'"'));
                assert_eq!(needing_escape(&text), plainly(|byte| byte < b' ' || byte == b'"' || byte == b'\\'));
            }
        }
    }
}
