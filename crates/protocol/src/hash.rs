//! The two hashes that RocketMQ's formats are built on.

/// CRC-32 with the top bit cleared, so that Java sees it as positive.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes) & 0x7FFF_FFFF
}

/// Java's `String.hashCode`, fed piece by piece.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JavaHash(pub i32);

impl JavaHash {
    pub fn of(text: &str) -> Self {
        Self::default().then(text)
    }

    pub fn then(self, text: &str) -> Self {
        let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
        if text.is_ascii() {
            // Four steps at once, so that each multiplication need not wait for the one before.
            let (fours, rest) = text.as_bytes().as_chunks::<4>();
            let four_steps = |hash: i32, four: &[u8; 4]| {
                let [a, b, c, d] = four.map(i32::from);
                hash.wrapping_mul(31 * 31 * 31 * 31).wrapping_add(a * (31 * 31 * 31) + b * (31 * 31) + c * 31 + d)
            };
            Self(rest.iter().map(|byte| u16::from(*byte)).fold(fours.iter().fold(self.0, four_steps), step))
        } else {
            Self(text.encode_utf16().fold(self.0, step))
        }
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
}
