//! The two hashes that RocketMQ's formats are built on.

/// CRC-32 with the top bit cleared, so that Java sees it as positive.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes) & 0x7FFF_FFFF
}

/// Java's `String.hashCode`, fed piece by piece.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JavaHash(pub i32);

impl JavaHash {
    #[inline]
    pub fn of(text: &str) -> Self {
        Self::default().then(text)
    }

    #[inline(always)]
    pub fn then(self, text: &str) -> Self {
        let (words, rest) = text.as_bytes().as_chunks::<8>();
        let (mut hash, mut bits) = (self, 0);
        for word in words.iter().map(|word| u64::from_le_bytes(*word)) {
            (hash, bits) = (hash.then_eight(word), bits | word);
        }
        for byte in rest {
            (hash, bits) = (hash.then_unit((*byte).into()), bits | u64::from(*byte));
        }
        let is_ascii = bits & 0x8080_8080_8080_8080 == 0;
        if is_ascii { hash } else { self.then_any(text) }
    }

    #[cold]
    fn then_any(self, text: &str) -> Self {
        text.encode_utf16().fold(self, Self::then_unit)
    }

    #[inline]
    fn then_unit(self, unit: u16) -> Self {
        Self(self.0.wrapping_mul(31).wrapping_add(unit.into()))
    }

    /// Eight steps at once: neighbouring bytes are hashed side by side in the word, and then neighbouring pairs.
    #[inline]
    fn then_eight(self, word: u64) -> Self {
        const BYTES: u64 = 0x00FF_00FF_00FF_00FF;
        const PAIRS: u64 = 0x0000_FFFF_0000_FFFF;
        let pairs = (word & BYTES) * 31 + (word >> 8 & BYTES);
        let fours = (pairs & PAIRS) * 31u64.pow(2) + (pairs >> 16 & PAIRS);
        let eight = (fours as i32).wrapping_mul(31i32.pow(4)).wrapping_add((fours >> 32) as i32);
        Self(self.0.wrapping_mul(31i32.wrapping_pow(8)).wrapping_add(eight))
    }
}

/// A tag as a queue entry holds it.
pub fn tag_code(tag: &str) -> i64 {
    JavaHash::of(tag).0.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_agree_with_java() {
        assert_eq!(tag_code("TagA"), 2_598_919);
        assert_eq!(tag_code("\u{1F600}"), 1_772_899);
        assert_eq!(tag_code("polygenelubricants"), i64::from(i32::MIN));
        assert_eq!(JavaHash::of("TopicTest").then("#").then("Aa"), JavaHash(2_744_770));
    }

    proptest::proptest! {
        #[test]
        fn eight_steps_at_once_are_eight_steps(start: i32, text in "[\\x00-\\x7F]{0,40}\\PC?[a-z]{0,9}") {
            assert_eq!(JavaHash(start).then(&text), JavaHash(start).then_any(&text));
        }
    }
}
